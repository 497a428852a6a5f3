"""LangGraph's private run loop: its tasks, its checkpoint and its writes."""

import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cache, partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langgraph.cache.base import BaseCache, FullKey
from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.pregel import _algo
from langgraph.types import Command

from ccs_adapters.langgraph.seams import RUNTIME, Config, tool_call_id, tool_node_in, unsupported

_STAMP = "__ccs__"
_PUSH, _SCRATCHPAD, _RETURN = "__pregel_push", "__pregel_scratchpad", "__return__"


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

    def before_each_apply(self, act: Callable[[], None]) -> None:
        """When a step's tasks have ended, and their writes are yet to be applied. Set once."""
        alive, apply = self._loop, type(self._live).after_tick

        def after_tick() -> None:
            act()
            apply(alive())

        vars(self._live).setdefault("after_tick", after_tick)

    def step_writes(self, channel: str) -> tuple[Any, list[Any]]:
        """The channel's value, and this step's writes to it, in the order in which they apply."""
        held = self._live.channels[channel]
        writes = [new for task in self._in_order() for name, new in task.writes if name == channel]
        return held.get() if len(writes) > 1 and held.is_available() else None, writes

    def add_last_write(self, channel: str, value: object) -> None:
        """It is saved too, as some channels are rebuilt from their writes. It is not streamed."""
        loop = self._live
        task = [one for one in self._in_order() if any(name == channel for name, _ in one.writes)][
            -1
        ]
        task.writes.append((channel, value))
        vars(loop)["output_writes"] = lambda *_, **__: None
        try:
            loop.put_writes(task.id, task.writes, cached=True)
        finally:
            del vars(loop)["output_writes"]

    def _in_order(self) -> list[Any]:
        tasks = self._live.tasks.values()
        return sorted(tasks, key=lambda task: _algo.task_path_str(task.path))

    def tasks_cached_as(self, keys: Sequence[FullKey]) -> dict[FullKey, tuple[str, Config]]:
        waiting = (t for t in list(self._live.tasks.values()) if t.cache_key and not t.writes)
        found = {(t.cache_key.ns, t.cache_key.key): (t.id, t.config) for t in waiting}
        return {key: found[key] for key in keys if key in found}

    def facts(self, task_id: str, config: Config) -> TaskFacts:
        """From the config, since background work may use it long after the task's step."""
        try:
            configurable = config["configurable"]
            info = configurable[RUNTIME].execution_info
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
