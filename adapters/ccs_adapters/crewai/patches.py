"""The process-wide patches. `PATCHES` lists them all, and nothing else in CrewAI is replaced.

A place belongs here only if no instance offers a seam for it, and the comment above it says why.
Each wrapper calls straight through unless it runs for something that was given to `coherent`.
"""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from ccs_adapters.crewai import (
    flows,
    model_calls,
    output_files,
    recalls,
    runs,
    saves,
    seams,
    tool_calls,
    updates,
)
from ccs_adapters.crewai.storage import store_of
from ccs_core.kit import mutex

Wrapper = Callable[..., Any]
"""Called as `wrapper(original, *args, **kwargs)`."""

_MEMORY = "crewai.memory.unified_memory:Memory"
_UTILS = "crewai.utilities.agent_utils"
_CONVERSATIONAL = "?crewai.flow.conversational_mixin:_ConversationalMixin"
_OLD_EXECUTOR = "?crewai.agents.crew_agent_executor:CrewAgentExecutor"


def _if_guarded(handler: Callable[..., Any]) -> Wrapper:
    """For a method of `Memory`. If it is guarded, call `handler(proceed, memory, store, asked)`.

    `asked` has the arguments by name, and `proceed(memory)` passes them to CrewAI's own method.
    """

    def wrapper(original: Any, memory: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (store := store_of(memory)) is None:
            return original(memory, *args, **kwargs)
        asked = seams.arguments(original, memory, *args, **kwargs)
        return handler(lambda target: original(target, *args, **kwargs), memory, store, asked)

    return wrapper


# A place that starts with "?" is in only some of the supported releases.
PATCHES: dict[str, Wrapper] = {
    # A crew is guarded if it is built inside a guarded flow or tool, or only uses a guarded
    # memory. We never get hold of such a crew before it runs.
    "crewai.crew:Crew.kickoff": runs.crew_run,
    "crewai.crew:Crew.akickoff": runs.acrew_run,
    "crewai.crew:Crew.replay": runs.crew_run,
    # The same goes for an agent, and a hierarchical crew builds its manager as it runs.
    "crewai.agent.core:Agent.execute_task": runs.agent_run,
    "crewai.agent.core:Agent.aexecute_task": runs.aagent_run,
    "crewai.agent.core:Agent.kickoff": runs.agent_run,
    "crewai.agent.core:Agent.kickoff_async": runs.aagent_run,
    "crewai.lite_agent:LiteAgent.kickoff": runs.agent_run,
    # The same goes for a flow. A resumed flow runs its methods with no kickoff.
    "crewai.flow.runtime:Flow.kickoff_async": flows.flow_run,
    "crewai.flow.runtime:Flow.resume_async": flows.flow_resume,
    f"{_CONVERSATIONAL}._conversation_turn_scope": flows.chat_turn,
    "crewai.flow.runtime:Flow._execute_method": flows.flow_step,
    # These build a new object from dumped fields, which leave the guard out. A method set on the
    # instance would follow it into `model_copy()`, still bound to the original.
    "crewai.crew:Crew.copy": runs.copied,
    "crewai.agents.agent_builder.base_agent:BaseAgent.copy": runs.copied,
    # A function, and the only place that has both a restored object and the one it stands in for.
    "crewai.state.checkpoint_config:apply_checkpoint": runs.restored_for,
    # Class methods, so there is no instance yet.
    "crewai.crew:Crew.from_checkpoint": runs.from_checkpoint,
    "crewai.flow.runtime:Flow.from_checkpoint": runs.from_checkpoint,
    "crewai.agents.agent_builder.base_agent:BaseAgent.from_checkpoint": runs.from_checkpoint,
    # A crew copies its tasks for each run, from their fields.
    "crewai.task:Task._save_file": output_files.save,
    # Functions. An executor's hooks run before the prompt is summarised, and not for the forced
    # last answer. The LLM object is shared between agents, and also answers CrewAI's own prompts.
    f"{_UTILS}:get_llm_response": model_calls.model_call,
    f"{_UTILS}:aget_llm_response": model_calls.model_call,
    f"{_UTILS}:handle_max_iterations_exceeded": model_calls.model_call,
    # Functions. Tool hooks are process-wide too, and can't enclose a call or undo
    # `result_as_answer`.
    "crewai.utilities.tool_utils:execute_tool_and_check_finality": tool_calls.tool_request,
    "crewai.utilities.tool_utils:aexecute_tool_and_check_finality": tool_calls.atool_request,
    f"{_UTILS}:execute_single_native_tool_call": tool_calls.tool_request,
    # An executor is built and run within one call of its agent, so we never hold it beforehand.
    "crewai.agent.core:AgentExecutor._execute_single_native_tool_call": tool_calls.executor_request,
    f"{_OLD_EXECUTOR}._execute_single_native_tool_call": tool_calls.executor_request,
    "crewai.agents.step_executor:StepExecutor.execute": model_calls.planned_step,
    # Structured tools are made anew for each task, and a callback or guardrail may invoke one that
    # no executor holds.
    "crewai.tools.structured_tool:CrewStructuredTool.invoke": tool_calls.invoke,
    "crewai.tools.structured_tool:CrewStructuredTool.ainvoke": tool_calls.ainvoke,
    # A memory doesn't know its slices, which may be older than its guard.
    "crewai.memory.memory_scope:MemorySlice.recall": recalls.recall_slice,
    # The storage is the instance's seam, but can't tell which of its hits a caller was given, or
    # run an update again. A method set on the memory would miss `Memory(storage=guarded.storage)`,
    # a subclass's `Memory.recall(self, ...)`, and a tool that took `memory.recall` beforehand.
    f"{_MEMORY}.recall": _if_guarded(recalls.recall),
    f"{_MEMORY}.list_records": _if_guarded(recalls.list_records),
    f"{_MEMORY}.update": _if_guarded(updates.update),
    # The storage sees neither a save being queued nor its plan as a whole, and doesn't know the
    # memories that are built on it. `remember` and `remember_many` both come through here.
    f"{_MEMORY}._submit_save": saves.submit,
    f"{_MEMORY}._encode_batch": _if_guarded(saves.encode),
}

_mutex = mutex()
_installed = False


def install() -> None:
    """Apply every patch or, if this release lacks something that we need, none."""
    global _installed
    with _mutex:
        originals = {place: seams.find(place) for place in (*seams.REQUIRED, *PATCHES)}
        if not _installed:
            for place, wrapper in PATCHES.items():
                if originals[place] is not None:
                    _replace(place.lstrip("?"), originals[place], wrapper)
            _installed = True


def _replace(place: str, original: Any, wrapper: Wrapper) -> None:
    on_class = inspect.ismethod(original)
    original = original.__func__ if on_class else original

    @wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    @wraps(original)
    async def apatched(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    module, _, path = place.partition(":")
    owner, _, name = path.rpartition(".")
    if owner:
        homes = [resolve_name(f"{module}:{owner}")]
    else:  # A function is also bound in each module that has imported it.
        loaded = [m for n, m in list(sys.modules.items()) if n.startswith("crewai.") and m]
        homes = [module for module in loaded if vars(module).get(name) is original]
    # Only CrewAI calls a private coroutine function, and it never asks what kind that is.
    is_async = inspect.iscoroutinefunction(original) and not name.startswith("_")
    for home in homes:
        setattr(home, name, classmethod(patched) if on_class else apatched if is_async else patched)
