"""All that we take from LangGraph and LangChain beyond their public interfaces."""

import copy
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cache, partial, update_wrapper
from types import CellType, FunctionType
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.cache.base import BaseCache, FullKey
from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode, tool_node
from langgraph.pregel import Pregel, _retry
from langgraph.store.base import BaseStore
from langgraph.types import Command, RetryPolicy

from ccs_core import Conflict, MissingDependency

SUPPORTED = "langgraph>=1.3.5,<2 with langchain>=1.6,<2"

_STAMP = "__ccs__"

Config = Mapping[str, Any]
Hook = Callable[[Any, Callable[[Any], Any]], Any]
AsyncHook = Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]]

_CALL, _TASK_ID, _RUNTIME = "__pregel_call", "__pregel_task_id", "__pregel_runtime"
_PUSH, _SCRATCHPAD = "__pregel_push", "__pregel_scratchpad"
_RETURN, _NO_WRITES = "__return__", "__no_writes__"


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
    if call is None and not getattr(configurable.get(_RUNTIME), "execution_info", None):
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


class TaskFacts(NamedTuple):
    name: str
    step: int
    checkpoint: str
    started: float | None
    caller: str | None
    """For a `@task` or an error handler, the id of the task that gave rise to it."""
    pushed: bool
    """One of possibly many runs of its node in this step: a `Send` or a `@task`."""
    runs_tools: bool
    writes: Iterable[tuple[str, Any]]
    """Fills up as the task ends."""


class Scheduled(NamedTuple):
    id: str
    name: str
    triggers: Sequence[str]
    input: Any
    writes: Iterable[tuple[str, Any]]
    pushed: bool


class Child(NamedTuple):
    """A `@task` or a subgraph that a task starts."""

    name: str
    """The same when the task runs again after a resume."""
    is_replayed: Callable[[], bool | None]
    """If an earlier run started it: whether that run's work is reused. None until that is known."""


class Loop:
    """One invocation of one graph or subgraph."""

    def __init__(self, loop: Any) -> None:
        self._loop = weakref.ref(loop)
        try:
            config, given = loop.config, loop.input
            self.nested: bool = loop.is_nested
            self.saver: object = loop.checkpointer
            self.thread: object = config["configurable"].get("thread_id")
            self.agent_name: str | None = config["metadata"].get("lc_agent_name")
            self.outer_call = tool_call_id(config)
            self.has_history: bool = loop._has_persisted_parent
            self.resumed = given is None or isinstance(given, Command)
            self.given_replies = _has_replies(given)
            self.first_step: int = loop.stop - config["recursion_limit"] - 1
            last = loop.checkpoint_ns[-1] if loop.checkpoint_ns else ""
            self.repeat: str = last if last.isdigit() else ""
            """Tells apart the subgraphs that one task calls."""
            self.turn = _turn(loop)
            self.stamp: dict[str, str] = dict(loop.checkpoint["versions_seen"].get(_STAMP, {}))
        except (AttributeError, KeyError) as error:
            raise unsupported(f"a part of the run loop ({error})") from error

    @property
    def _live(self) -> Any:
        return self._loop()

    @property
    def config(self) -> Config:
        """For a nested loop, the config of the task that invoked it."""
        config: Config = self._live.config
        return config

    def put_stamp(self, stamp: dict[str, str]) -> None:
        """Each later checkpoint inherits it, as an entry for a node that no graph has."""
        if self._live is not None:
            self._live.checkpoint["versions_seen"][_STAMP] = stamp

    def scheduled(self) -> list[Scheduled]:
        """The nodes of the current step."""
        tasks = list(self._live.tasks.values())
        return [
            Scheduled(
                task.id, task.name, task.triggers, task.input, task.writes, task.path[0] == _PUSH
            )
            for task in tasks
            if not _is_offshoot(task.path)
        ]

    def is_alone(self, task_id: str) -> bool:
        tasks = self._live.tasks
        return len(tasks) == 1 and task_id in tasks

    def config_of(self, task_id: str) -> Config | None:
        task = self._live.tasks.get(task_id)
        return task.config if task else None

    def writes_of(self, task_id: str) -> list[tuple[str, Any]]:
        """What a running task has written so far."""
        task = self._live.tasks.get(task_id)
        return list(task.writes) if task else []

    def at_end(self, end: Callable[[], None], aend: Callable[[], Awaitable[None]]) -> None:
        """When the loop ends or fails, but not when it pauses."""

        def leave(_kind: object, error: object, _trace: object) -> None:
            if not isinstance(error, GraphInterrupt):
                end()

        async def aleave(_kind: object, error: object, _trace: object) -> None:
            if not isinstance(error, GraphInterrupt):
                await aend()

        stack = self._live.stack
        stack.push_async_exit(aleave) if isinstance(stack, AsyncExitStack) else stack.push(leave)

    def watch_children(self, task_id: str, starts: Callable[[Child], None]) -> None:
        """LangGraph numbers a task's children as they start, to know them again after a resume."""
        if (task := self._live.tasks.get(task_id)) is None:
            return
        pad, path = task.config["configurable"][_SCRATCHPAD], task.path

        @cache
        def finished_earlier() -> set[str]:
            pending = self._live.checkpoint_pending_writes if self._live else ()
            return {writer for writer, channel, _ in pending if channel == _RETURN}

        def has_finished(number: int) -> bool | None:
            tasks = list(self._live.tasks.values()) if self._live else []
            found = (one.id for one in reversed(tasks) if one.path == (_PUSH, path, number, True))
            return next((child in finished_earlier() for child in found), None)

        def watch(counter: str, is_replayed: Callable[[int], bool | None]) -> None:
            count = getattr(pad, counter)

            def counted() -> int:
                finished_earlier()  # Noted before any child of this run can finish.
                number: int = count()
                starts(Child(f"{task_id} {counter} {number}", partial(is_replayed, number)))
                return number

            object.__setattr__(pad, counter, counted)

        watch("call_counter", has_finished)
        watch("subgraph_counter", lambda number: True)  # It goes on from its own checkpoint.

    def wrap_cache(self, wrap: Callable[[Any], object]) -> None:
        """For this loop only, and once."""
        loop = self._live
        if isinstance(loop.cache, BaseCache):
            loop.cache = wrap(loop.cache)

    def tasks_cached_as(self, keys: Sequence[FullKey]) -> dict[FullKey, tuple[str, Config]]:
        waiting = (t for t in list(self._live.tasks.values()) if t.cache_key and not t.writes)
        found = {(t.cache_key.ns, t.cache_key.key): (t.id, t.config) for t in waiting}
        return {key: found[key] for key in keys if key in found}

    def facts(self, task_id: str, config: Config) -> TaskFacts:
        """From the config, since background work may use it long after the task's step."""
        try:
            configurable = config["configurable"]
            info = configurable[_RUNTIME].execution_info
            *outer, own = configurable["checkpoint_ns"].split("|")
            task, name = self._live.tasks.get(task_id), own.partition(":")[0]
            path = task.path if task else config["metadata"]["langgraph_path"]
            return TaskFacts(
                name,
                configurable[_SCRATCHPAD].step,
                info.checkpoint_id,
                info.node_first_attempt_time,
                outer[-1].partition(":")[2] if _is_offshoot(path) else None,
                path[0] == _PUSH,
                tool_node_in(getattr(self._live.nodes.get(name), "bound", None)) is not None,
                task.writes if task else (),
            )
        except (AttributeError, KeyError) as error:
            raise unsupported(f"a part of a task's config ({error})") from error


def _is_offshoot(path: Sequence[Any]) -> bool:
    """Whether the task is a `@task` or a node's error handler, which run within another's step."""
    return bool(path[0] == _PUSH and path[-1] is True) or "node_error_handler" in path[2:]


def _turn(loop: Any) -> str:
    """Names the thread's latest input: the same after a resume, and in any process."""
    start = loop.channels.get(START)
    unconsumed = start is not None and start.is_available()
    checkpoint = loop.checkpoint
    versions = (
        checkpoint["channel_versions"] if unconsumed else checkpoint["versions_seen"].get(START)
    )
    return str((versions or {}).get(START))


def _has_replies(given: object) -> bool:
    messages = given.get("messages") if isinstance(given, Mapping) else None
    return isinstance(messages, list) and any(
        isinstance(message, AIMessage)
        or (isinstance(message, dict) and message.get("role") == "assistant")
        for message in messages
    )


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
    attempt: int = config["configurable"][_RUNTIME].execution_info.node_attempt
    policy = next((policy for policy in policies if _retry._should_retry_on(policy, error)), None)
    return policy is not None and attempt < policy.max_attempts


def store_in(config: Config) -> BaseStore | None:
    store: BaseStore | None = config["configurable"][_RUNTIME].store
    return store


def with_store(config: Config, store: BaseStore) -> Any:
    configurable = config["configurable"]
    runtime = configurable[_RUNTIME].override(store=store)
    return {**config, "configurable": {**configurable, _RUNTIME: runtime}}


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
