"""What we take from LangGraph and LangChain beyond their public interfaces. So does `loops`."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache, partial, update_wrapper
from types import CellType, FunctionType
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode, tool_node
from langgraph.pregel import Pregel, _retry
from langgraph.pregel._read import DEFAULT_BOUND
from langgraph.store.base import BaseStore
from langgraph.types import RetryPolicy

from ccs_core import Conflict, MissingDependency

SUPPORTED = "langgraph>=1.3.5,<2 with langchain>=1.6,<2"


Config = Mapping[str, Any]
Hook = Callable[[Any, Callable[[Any], Any]], Any]
AsyncHook = Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]]

_CALL, _TASK_ID, RUNTIME = "__pregel_call", "__pregel_task_id", "__pregel_runtime"
_SAVER = "__pregel_checkpointer"
_NO_WRITES = "__no_writes__"


def unsupported(seam: str) -> MissingDependency:
    return MissingDependency(
        f"The installed LangGraph lacks {seam}, so its writes can't be guarded. "
        f"The supported range is {SUPPORTED}."
    )


def verify() -> None:
    """Stop now for what can be seen to be missing before anything runs."""
    needed = {
        tool_node: ("ToolInvocationError", "_configs_for_tool_calls"),
        _retry: ("_should_retry_on",),
        ToolNode: ("_execute_tool_sync", "_execute_tool_async", "_func", "_afunc"),
    }
    for owner, names in needed.items():
        for name in names:
            if not hasattr(owner, name):
                raise unsupported(f"{owner.__name__}.{name}")  # type: ignore[attr-defined]


# Where the running code is.


def running_config() -> Config | None:
    return var_child_runnable_config.get()


def task_of(config: Config | None) -> tuple[Any, str] | None:
    """The run loop and the id of the task that a config belongs to, if it belongs to one."""
    configurable = config.get("configurable") if config else None
    if not configurable or _TASK_ID not in configurable:
        return None
    call = configurable.get(_CALL)
    if call is None and not getattr(configurable.get(RUNTIME), "execution_info", None):
        return None  # `update_state` runs edges with a task id and no loop.
    try:
        while not isinstance(call, partial):  # A node with a timeout has it wrapped.
            call = inspect.getclosurevars(call).nonlocals["call"]
        return call.keywords["schedule_task"].__self__, configurable[_TASK_ID]
    except (AttributeError, KeyError, TypeError) as error:
        raise unsupported("a task's way to its run loop") from error


def kept_on(loop: Any) -> dict[str, Any]:
    """A place for our state that lives exactly as long as the loop."""
    attributes: dict[str, Any] = vars(loop)
    return attributes


def tool_call_id(config: Config) -> str | None:
    metadata = config.get("metadata")
    return metadata.get("lc_tool_call_id") if metadata else None


# A note in a cache entry, as a write to the channel that every run loop ignores.


def with_note(writes: Iterable[Any], note: Mapping[str, Any]) -> list[Any]:
    return [*writes, (_NO_WRITES, {"ccs": note})]


def without_note(writes: Iterable[Any]) -> tuple[list[Any], Any]:
    writes = list(writes)
    if writes and writes[-1][0] == _NO_WRITES and isinstance(writes[-1][1], dict):
        return writes[:-1], writes[-1][1]["ccs"]
    return writes, {}


# Refusals that an unguarded `ToolNode` hands to the model.


def make_tool_error(conflict: Conflict) -> None:
    """Make a conflict also the one kind of exception that doesn't end the run by default."""
    kind: type = type(conflict)
    if not isinstance(conflict, tool_node.ToolInvocationError):
        conflict.__class__ = _tool_error_class(kind)
        vars(conflict)["message"] = str(conflict)


@cache
def _tool_error_class(kind: type[Conflict]) -> type[Conflict]:
    def plain(self: Conflict) -> tuple[Any, ...]:
        return kind, self.args, vars(self)

    return type(kind.__name__, (kind, tool_node.ToolInvocationError), {"__reduce__": plain})


# Guarded copies of a compiled graph's parts. The originals may be parts of other graphs too.


def copy_node(node: Any, around: Callable[[Runnable[Any, Any]], Any], **changes: Any) -> Any:
    """`around` wraps all that the node's task runs: its function, and then its edges."""
    copied = node.copy(changes)
    if copied.node is not None:
        vars(copied)["node"] = around(copied.node)
    return copied


def returning(node: Any, output: object, *, edges: bool) -> Runnable[Any, Any]:
    """What the node's task would run if its function returned `output`."""
    writers = node.writers if edges else node.writers[:1]
    bound: Runnable[Any, Any] = RunnableLambda(lambda _: output, name="refusal")
    runnable: Runnable[Any, Any] = node.copy({"bound": bound, "writers": writers}).node
    return runnable


def will_retry(policies: Iterable[RetryPolicy], config: Config, error: Exception) -> bool:
    attempt: int = config["configurable"][RUNTIME].execution_info.node_attempt
    policy = next((policy for policy in policies if _retry._should_retry_on(policy, error)), None)
    return policy is not None and attempt < policy.max_attempts


def store_in(config: Config) -> BaseStore | None:
    store: BaseStore | None = config["configurable"][RUNTIME].store
    return store


def with_store(config: Config, store: BaseStore) -> Any:
    configurable = config["configurable"]
    runtime = configurable[RUNTIME].override(store=store)
    return {**config, "configurable": {**configurable, RUNTIME: runtime}}


def copy_graph(graph: Pregel[Any, Any, Any, Any]) -> Pregel[Any, Any, Any, Any]:
    return copy.copy(graph)


def tool_node_in(runnable: object) -> ToolNode | None:
    """A `ToolNode`, also under `with_fallbacks`, `with_retry` or `with_config`."""
    if field := _inner_field(runnable):
        return tool_node_in(getattr(runnable, field))
    return runnable if isinstance(runnable, ToolNode) else None


def _inner_field(runnable: object) -> str | None:
    if isinstance(runnable, RunnableWithFallbacks):
        return "runnable"
    return "bound" if isinstance(runnable, RunnableBindingBase) else None


def hook_tools(tools: Any, hook: Hook, ahook: AsyncHook) -> Any:
    """The hooks run inside the user's own, and leave `handle_tool_errors` as it was."""
    if field := _inner_field(tools):
        return tools.model_copy(update={field: hook_tools(getattr(tools, field), hook, ahook)})
    hooked: Any = copy.copy(tools)
    run, arun = hooked._execute_tool_sync, hooked._execute_tool_async

    def execute(request: Any, *rest: Any) -> Any:
        return hook(request, lambda changed: run(changed, *rest))

    async def aexecute(request: Any, *rest: Any) -> Any:
        return await ahook(request, lambda changed: arun(changed, *rest))

    hooked._execute_tool_sync, hooked._execute_tool_async = execute, aexecute
    hooked.func, hooked.afunc = hooked._func, hooked._afunc
    return hooked


def is_agent_model(name: str, bound: object) -> bool:
    """Whether this is the model node of a `create_agent`."""
    function = getattr(bound, "func", None)
    return name == "model" and getattr(function, "__module__", "") == "langchain.agents.factory"


def model_handlers(bound: Any) -> list[object]:
    """The chains of middleware around a `create_agent`'s model calls."""
    cells = (inspect.getclosurevars(function).nonlocals for function in (bound.func, bound.afunc))
    return [found[name] for found in cells for name in found if name.endswith("model_call_handler")]


def function_in(bound: object) -> object:
    """The user's function behind a node or an `@entrypoint`, if it is one."""
    bound = getattr(bound, "steps", [bound])[0]
    function = getattr(bound, "func", None) or getattr(bound, "afunc", None)
    return function if bound is not DEFAULT_BOUND else None


def owner_of(function: Any) -> Any:
    """The middleware in whose method a tool's function was defined, if it was."""
    return _closed_over(function, "self")


def name_on_server(mcp_function: Any) -> str | None:
    return getattr(_closed_over(mcp_function, "tool"), "name", None)


def _closed_over(function: Any, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells[name].cell_contents if name in cells else None


def saved_thread(graph: Any, config: Config | None) -> tuple[object, object, str] | None:
    """A top-level run's checkpointer, thread and namespace, if it has them."""
    if not graph.checkpointer and _SAVER not in (config or {}).get("configurable", ()):
        return None
    given = ensure_config(graph.config, config)["configurable"]  # type: ignore[arg-type]
    saver, thread = given.get(_SAVER, graph.checkpointer), given.get("thread_id")
    if _TASK_ID in given or thread is None or not isinstance(saver, BaseCheckpointSaver):
        return None
    return saver, thread, given.get("checkpoint_ns") or ""


def hook_model(bound: Any, hook: Hook, ahook: AsyncHook) -> Any:
    """The hooks run inside all middleware, and so see the prompt that the model gets."""
    hooked = copy.copy(bound)
    hooked.func = _with_cell(bound.func, "_execute_model_sync", hook)
    hooked.afunc = _with_cell(bound.afunc, "_execute_model_async", ahook)
    return hooked


def _with_cell(function: Any, name: str, hook: Callable[..., Any]) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name not in cells:
        raise unsupported(f"create_agent's {name}")
    execute = cells[name].cell_contents
    cells[name] = CellType(lambda request: hook(request, execute))
    twin = FunctionType(function.__code__, function.__globals__, closure=tuple(cells.values()))
    return update_wrapper(twin, function)


def embeds_only_async(store: BaseStore) -> bool:
    embeddings = getattr(store, "embeddings", None)
    return hasattr(embeddings, "afunc") and not hasattr(embeddings, "func")


def store_cursor(store: Any) -> Any:
    """A PostgreSQL store's cursor, under its lock, as its `batch` gets one."""
    return store._cursor(pipeline=True)


def configure_as(pool: Any, connection: Any) -> Any:
    """Call the `configure=` of a psycopg pool, if it has one."""
    configure = getattr(pool, "_configure", None)
    return configure and configure(connection)
