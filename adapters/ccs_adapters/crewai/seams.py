"""How to reach CrewAI's private attributes. LanceDB's table is handled in `backends.py`."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from crewai import Agent, Crew, Flow
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.lite_agent import LiteAgent
from crewai.memory.memory_scope import MemoryScope, MemorySlice
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from ccs_core import MissingDependency

SUPPORTED = "crewai>=1.15.3,<2"

_MEMORY = "crewai.memory.unified_memory:Memory"
LANCE = "crewai.memory.storage.lancedb_storage"

REQUIRED = [
    *(f"{_MEMORY}.{name}" for name in ("_llm", "_embedder", "_background_encode_batch")),
    "crewai.agents.cache.cache_handler:CacheHandler._cache",
    "crewai.memory.encoding_flow:EncodingFlow.execute_plans",
    *(
        f"{LANCE}:LanceDBStorage.{name}"
        for name in ("_scan_rows", "_record_to_row", "_row_to_record", "_infer_dim_from_table")
    ),
    f"{LANCE}:store_lock",
]
"""What we use without patching it."""


def find(place: str) -> Any:
    """What `module:name` stands for. It may be missing only if `place` starts with "?"."""
    try:
        return resolve_name(place.lstrip("?"))
    except (ImportError, AttributeError) as error:
        if place.startswith("?"):
            return None
        raise MissingDependency(
            f"CrewAI {version('crewai')} has no {place.partition(':')[2]}, so its writes can't be "
            f"guarded. This adapter supports {SUPPORTED}."
        ) from error


signature = cache(inspect.signature)


def arguments(function: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name, with the defaults."""
    bound = signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


# Crews, agents and flows.


def get_private(target: Any, name: str) -> Any:
    return (getattr(target, "__pydantic_private__", None) or {}).get(f"_ccs_{name}")


def set_private(target: Any, name: str, value: object) -> None:
    """Among the private attributes, which `model_copy` keeps and a checkpoint leaves out."""
    target.__pydantic_private__[f"_ccs_{name}"] = value


def members(crew: Crew) -> list[Any]:
    found = [*crew.agents, crew.manager_agent, *(task.agent for task in crew.tasks)]
    return [agent for agent in found if agent is not None]


def tool_owners(target: Any) -> list[Any]:
    """A crew's tasks can have tools, as its agents do."""
    return [*members(target), *target.tasks] if isinstance(target, Crew) else [target]


def memories(target: Any) -> list[Memory]:
    """The memories that a crew, agent, flow, scope or slice works on."""
    if isinstance(target, Memory):
        return [target]
    parts: list[Any] = []
    if isinstance(target, Crew):
        parts = [target._memory, *members(target)]
    elif isinstance(target, MemoryScope | MemorySlice | LiteAgent):
        parts = [target._memory]
    elif isinstance(target, Agent | Flow):
        parts = [target.memory]
    return [memory for part in parts for memory in memories(part)]


def memories_in_run(agent: Any) -> list[Memory]:
    return memories(agent) or memories(getattr(getattr(agent, "crew", None), "_memory", None))


def is_internal(flow: Any) -> bool:
    """CrewAI runs its own executors and memory pipelines as flows."""
    private = getattr(flow, "__pydantic_private__", None) or {}  # Pydantic's own way is slow.
    return bool(private.get("_skip_auto_memory") or getattr(flow, "_skip_auto_memory", False))


def methods_of(flow: Any) -> dict[str, object]:
    """A flow's own steps, bound to it."""
    functions = {name: getattr(method, "_meth", method) for name, method in flow._methods.items()}
    own = (name for name in functions if not functions[name].__module__.startswith("crewai."))
    return {name: functions[name] for name in own}


def pause_of(flow: Any) -> Any:
    """What `from_pending` has loaded, if anything."""
    return flow._pending_feedback_context


def function_of(tool: Any) -> object:
    return getattr(tool, "func", None) or tool._run


def output_file_of(task: Any) -> str | None:
    """Before the inputs are put into it, so that it is the same for each run."""
    file: str | None = getattr(task, "_original_output_file", None) or task.output_file
    return file


def allow_repeat(agent: Any) -> None:
    """ReAct turns down a call identical to the last, but reading again is just what we ask for."""
    if handler := getattr(agent, "tools_handler", None):
        handler.last_used_tool = None


def native_functions(executor: Any) -> Any:
    return executor._available_functions


def wrap_cache_entries(tools_handler: Any, kind: type[dict[str, Any]]) -> None:
    """Have an agent's tool cache, if it has one, keep its entries in a dict of this class."""
    handler = getattr(tools_handler, "cache", None)
    if isinstance(handler, CacheHandler) and not isinstance(handler._cache, kind):
        handler._cache = kind(handler._cache)


def name_on_server(tool: Any) -> str | None:
    """An MCP tool's name without the server's, from its structured twin or its bound `run`."""
    return getattr(tool_behind(tool), "original_tool_name", None)


def tool_behind(tool: Any) -> Any:
    return getattr(tool, "_original_tool", None) or getattr(tool, "__self__", tool)


def client_factory_of(mcp_tool: Any) -> object:
    return getattr(mcp_tool, "_client_factory", None)


def default_file_of(reader: Any) -> tuple[str | None, str | None]:
    """The file that a `FileReadTool` was made for, and what the model is told that it is called."""
    path = getattr(reader, "_declared_realpath", None) or reader.file_path
    return path, getattr(reader, "_declared_label", None)


def clear_result_as_answer(outcome: Any, agent: Any, refusal: str) -> None:
    """A refusal from a `result_as_answer` tool goes back to the model instead of ending its run."""
    if isinstance(outcome, dict):
        outcome["original_tool"] = None
    else:
        outcome.result_as_answer = False
    for entry in getattr(agent, "tools_results", ()):
        if refusal in str(entry.get("result")):
            entry.pop("result_as_answer", None)


# Memory.


def storage_of(memory: Memory) -> Any:
    return memory._storage


def set_storage(memory: Memory, storage: Any) -> None:
    memory._storage = storage
    if not isinstance(memory.storage, str):  # A name or a path stays, to go into checkpoints.
        memory.storage = storage


def with_storage(memory: Memory, storage: Any) -> Memory:
    """A shallow copy on another storage."""
    duplicate = memory.model_copy()
    duplicate._storage = storage
    return duplicate


def embedder_of(memory: Memory) -> Any:
    return memory._embedder


def queued_save(memory: Memory, work: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
    """The arguments of a save that is queued as `work`, and whether it is `in_background`."""
    for name in ("_encode_batch", "_background_encode_batch"):
        if work == getattr(memory, name):
            asked = arguments(getattr(Memory, name), memory, *args, **kwargs)
            return asked | {"in_background": name != "_encode_batch"}
    return None


def planner_of(memory: Memory) -> Any:
    return memory._llm


def plan_saves(memory: Memory, storage: Any, llm: Any, items: list[dict[str, Any]]) -> list[Any]:
    """Run CrewAI's save pipeline on `storage`. Returns its `ItemState` for each item it kept."""
    flow = import_module("crewai.memory.encoding_flow").EncodingFlow(
        storage=storage, llm=llm, embedder=memory._embedder, config=memory._config
    )
    flow.kickoff(inputs={"items": items})
    return [item for item in flow.state.items if not item.dropped and item.plan is not None]


def record_of(item: Any) -> MemoryRecord:
    """The record that the pipeline would insert for an `ItemState`."""
    names = ("scope", "categories", "metadata", "importance", "source", "private")
    fields = {name: getattr(item, f"resolved_{name}") for name in names}
    return MemoryRecord(content=item.content, embedding=item.embedding or None, **fields)


def with_full_text(prompt: str, record: MemoryRecord) -> str:
    """The consolidation prompt, with all of the record's text in place of its beginning."""
    before, marker, after = prompt.partition(f"- id={record.id} |")
    if len(record.content) > 200:
        after = after.replace(f"{record.content[:200]}...", record.content, 1)
    return before + marker + after


def location(storage: Any) -> Path | None:
    """Where one of CrewAI's own storages keeps its records."""
    if is_lance(storage):
        return Path(storage._path) / f"{storage._table_name}.lance"
    qdrant = sys.modules.get("crewai.memory.storage.qdrant_edge_storage")
    if qdrant and isinstance(storage, qdrant.QdrantEdgeStorage):
        return Path(storage._base_path)
    return None


def is_remote(storage: Any) -> bool:
    """A LanceDB in S3 or the like. CrewAI makes a `Path` of its URI, which leaves one slash."""
    uri = is_lance(storage) and getattr(storage._db, "uri", storage._path)
    return bool(uri and re.match(r"(?!file:|memory:)[a-z][a-z0-9+]+:/", str(uri)))


def address(storage: Any) -> dict[str, str] | None:
    if not is_lance(storage):
        return None
    return {"kind": "crewai", "path": str(storage._path.resolve()), "table": storage._table_name}


def is_lance(storage: object) -> bool:
    module = sys.modules.get(LANCE)
    return module is not None and isinstance(storage, module.LanceDBStorage)


def before_next_row(storage: Any, hook: Callable[[], None]) -> None:
    """For the conformance driver: call `hook` when LanceDB is next about to write a record."""

    def to_row(record: MemoryRecord) -> Any:
        del storage._record_to_row
        hook()
        return storage._record_to_row(record)

    storage._record_to_row = to_row
