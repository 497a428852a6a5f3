"""Guard a compiled graph: its store, and each of its nodes, tool calls and subgraphs."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakSet

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.types import RetryPolicy

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.hooks import CoherenceMiddleware, acting_as
from ccs_adapters.langgraph.runs import Task, task_of
from ccs_adapters.langgraph.store import GuardedStore
from ccs_adapters.langgraph.wrapped_store import WrappedStore
from ccs_core.calls import Guard, GuardOptions
from ccs_core.concurrency import offload
from ccs_core.protocol.errors import Conflict

AnyGraph: TypeAlias = Pregel[Any, Any, Any, Any]

_curable: WeakSet[BaseException] = WeakSet()
"""Conflicts over what the refused node had read itself, and so would read again."""


class Wrapping:
    """One graph's `coherent(...)`."""

    def __init__(self, options: GuardOptions, retries: int) -> None:
        self.options = options
        self.retries = retries
        self.guard = Guard(**options)
        self._supplied: tuple[BaseStore, GuardedStore] | None = None

    def with_guarded_store(self, config: Any) -> Any:
        """A parent graph or LangGraph Server may supply a store that we weren't given."""
        store, supplied = seams.store_in(config), self._supplied
        if store is None or isinstance(store, GuardedStore):
            return config
        if supplied is None or supplied[0] is not store:
            supplied = self._supplied = store, WrappedStore(store, self.guard.core, None)
        return seams.with_store(config, supplied[1])


def wrapping_of(graph: AnyGraph) -> Wrapping | None:
    runnables = (node.node for node in graph.nodes.values())
    return next((node.wrapping for node in runnables if isinstance(node, GuardedNode)), None)


def tools_in(graph: AnyGraph) -> Iterator[str]:
    """The names of the tools whose calls `guard_graph` can reach."""
    for node in graph.nodes.values():
        if isinstance(node.bound, Pregel):
            yield from tools_in(node.bound)
        elif tools := seams.tool_node_in(node.bound):
            yield from tools.tools_by_name


def guard_graph(graph: AnyGraph, wrapping: Wrapping) -> None:
    hooks = CoherenceMiddleware(**wrapping.options)
    rerun = RetryPolicy(
        retry_on=_curable.__contains__,
        max_attempts=wrapping.retries + 1,
        initial_interval=0.002,
        jitter=False,
    )

    def guarded(name: str, node: Any) -> Any:
        if isinstance(node.node, GuardedNode):
            node = node.node.original
        bound = node.bound
        changes: dict[str, Any] = {}
        if isinstance(bound, Pregel):
            bound = _guarded_copy(bound, wrapping)
            changes["subgraphs"] = [bound] if node.subgraphs else []
        elif seams.tool_node_in(bound):
            bound = seams.hook_tools(bound, hooks.wrap_tool_call, hooks.awrap_tool_call)
        elif seams.is_agent_model(name, bound):
            bound = seams.hook_model(bound, hooks.wrap_model_call, hooks.awrap_model_call)
        elif wrapping.retries:
            changes["retry_policy"] = [rerun, *(node.retry_policy or graph.retry_policy)]
        return seams.copy_node(node, partial(GuardedNode, wrapping, node), bound=bound, **changes)

    graph.nodes = {name: guarded(name, node) for name, node in graph.nodes.items()}


def _guarded_copy(subgraph: AnyGraph, outer: Wrapping) -> AnyGraph:
    """A subgraph that was wrapped by itself keeps its own options, and gains its parent's."""
    wrapping = outer
    if own := wrapping_of(subgraph):
        options = outer.guard.combined(own.guard).options
        wrapping = Wrapping(options, own.retries or outer.retries)
    copy = seams.copy_graph(subgraph)
    guard_graph(copy, wrapping)
    return copy


class GuardedNode(Runnable[Any, Any]):
    """Runs a node with its view current. It adds nothing to traces or streams."""

    def __init__(self, wrapping: Wrapping, original: object, inner: Runnable[Any, Any]) -> None:
        self.name = inner.name
        self.wrapping = wrapping
        self.original = original
        self._inner = inner

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        task = self._task(config)
        try:
            with acting_as(self.wrapping.guard, task):
                return self._inner.invoke(input, self.wrapping.with_guarded_store(config), **kwargs)
        except Conflict as conflict:
            _note_cure(task, conflict)
            raise
        except GraphInterrupt:
            task.pause()
            raise

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async with self._arunning(config) as guarded:
            return await self._inner.ainvoke(input, guarded, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async with self._arunning(config) as guarded:
            chunks = [chunk async for chunk in self._inner.astream(input, guarded, **kwargs)]
        for chunk in chunks:
            yield chunk

    def _task(self, config: RunnableConfig | None) -> Task:
        task = task_of(config, self.wrapping.guard, wired=True)
        if task is None:
            raise seams.unsupported("a task id in a node's config")
        return task

    @asynccontextmanager
    async def _arunning(self, config: RunnableConfig | None) -> AsyncIterator[RunnableConfig]:
        task = self._task(config)
        try:
            with acting_as(self.wrapping.guard, task):
                yield self.wrapping.with_guarded_store(config)
        except Conflict as conflict:
            _note_cure(task, conflict)
            raise
        except GraphInterrupt:
            await offload(task.pause)
            raise


def _note_cure(task: Task, conflict: Conflict) -> None:
    (_curable.add if task.has_read(conflict.key) else _curable.discard)(conflict)
