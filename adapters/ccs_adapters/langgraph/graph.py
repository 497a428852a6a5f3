"""Guard a compiled graph: its store, and each of its nodes, tool calls and subgraphs."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeAlias
from weakref import WeakSet

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import RetryPolicy

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.hooks import CoherenceMiddleware, acting_as
from ccs_adapters.langgraph.runs import Task, task_of
from ccs_core.calls import Guard, GuardOptions
from ccs_core.concurrency import offload
from ccs_core.protocol.errors import Conflict

AnyGraph: TypeAlias = Pregel[Any, Any, Any, Any]

_curable: WeakSet[BaseException] = WeakSet()
"""Conflicts over what the refused node had read itself, and so would read again."""


def is_guarded(graph: AnyGraph) -> bool:
    return any(isinstance(node.node, GuardedNode) for node in graph.nodes.values())


def options_of(graph: AnyGraph) -> tuple[GuardOptions, int]:
    """What the graph has been guarded with so far."""
    for node in graph.nodes.values():
        if isinstance(node.node, GuardedNode):
            return node.node.options, node.node.retries
    return {}, 0


def guard_graph(graph: AnyGraph, options: GuardOptions, retries: int) -> None:
    guard, hooks = Guard(**options), CoherenceMiddleware(**options)
    rerun = RetryPolicy(
        retry_on=_curable.__contains__,
        max_attempts=retries + 1,
        initial_interval=0.002,
        jitter=False,
    )

    def guarded(name: str, node: Any) -> Any:
        if isinstance(node.node, GuardedNode):
            node = node.node.original
        bound = node.bound
        changes: dict[str, Any] = {}
        if isinstance(bound, Pregel):
            if not is_guarded(bound) or retries or options.get("effects"):
                its_options, its_retries = options_of(bound)
                effects = {**(options.get("effects") or {}), **(its_options.get("effects") or {})}
                bound = seams.copy_graph(bound)
                merged: GuardOptions = {**options, **its_options, "effects": effects}
                guard_graph(bound, merged, its_retries or retries)
                changes["subgraphs"] = [bound] if node.subgraphs else []
        elif isinstance(bound, ToolNode):
            bound = seams.hook_tools(bound, hooks.wrap_tool_call, hooks.awrap_tool_call)
        elif seams.is_agent_model(name, bound):
            bound = seams.hook_model(bound, hooks.wrap_model_call, hooks.awrap_model_call)
        elif retries:
            changes["retry_policy"] = [rerun, *(node.retry_policy or graph.retry_policy)]

        def around(runnable: Runnable[Any, Any]) -> GuardedNode:
            return GuardedNode(runnable, guard, node, options, retries)

        return seams.copy_node(node, around, bound=bound, **changes)

    graph.nodes = {name: guarded(name, node) for name, node in graph.nodes.items()}


class GuardedNode(Runnable[Any, Any]):
    """Runs a node with its view current. It adds nothing to traces or streams."""

    def __init__(
        self,
        inner: Runnable[Any, Any],
        guard: Guard,
        original: object,
        options: GuardOptions,
        retries: int,
    ) -> None:
        self.name = inner.name
        self.original = original
        self.options = options
        self.retries = retries
        self._inner = inner
        self._guard = guard

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        task = self._task(config)
        try:
            with self._running(task):
                return self._inner.invoke(input, config, **kwargs)
        except GraphInterrupt:
            self._pause(task)
            raise

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async with self._arunning(config):
            return await self._inner.ainvoke(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async with self._arunning(config):
            chunks = [chunk async for chunk in self._inner.astream(input, config, **kwargs)]
        for chunk in chunks:
            yield chunk

    def _task(self, config: RunnableConfig | None) -> Task:
        task = task_of(config, self._guard, wired=True)
        if task is None:
            raise seams.unsupported("a task id in a node's config")
        return task

    @contextmanager
    def _running(self, task: Task) -> Iterator[None]:
        try:
            with acting_as(self._guard, task):
                yield
        except Conflict as conflict:
            (_curable.add if task.has_read(conflict.key) else _curable.discard)(conflict)
            raise

    @asynccontextmanager
    async def _arunning(self, config: RunnableConfig | None) -> AsyncIterator[None]:
        task = self._task(config)
        try:
            with self._running(task):
                yield
        except GraphInterrupt:
            await offload(self._pause, task)
            raise

    def _pause(self, task: Task) -> None:
        if not task.runs_tools:
            task.pause()
