"""Guard a compiled graph: its store, and each of its nodes, tool calls and subgraphs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakSet

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.types import RetryPolicy

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.cache import RunCache
from ccs_adapters.langgraph.graph_run import label_for
from ccs_adapters.langgraph.held_stores import routed_to
from ccs_adapters.langgraph.hooks import GraphHooks, acting_as
from ccs_adapters.langgraph.opening import LazyGuard
from ccs_adapters.langgraph.runs import Task, task_of
from ccs_adapters.langgraph.state_files import file_channels, keep_all_changes
from ccs_adapters.langgraph.store import GuardedStore
from ccs_adapters.langgraph.summaries import Summary, summary_in
from ccs_adapters.langgraph.tool_nodes import ToolAnswers
from ccs_adapters.langgraph.wrapped_store import WrappedStore
from ccs_core import LedgerError
from ccs_core.kit import FirstComeFirstServed, acting, conflict_in, offload, setting

AnyGraph: TypeAlias = Pregel[Any, Any, Any, Any]
AnyRunnable: TypeAlias = Runnable[Any, Any]

_curable: WeakSet[BaseException] = WeakSet()
"""Conflicts over what the refused node had read itself, and so would read again."""


class Wrapping:
    """One graph's `coherent(...)`."""

    def __init__(self, guard: LazyGuard, retries: int, store: GuardedStore | None = None) -> None:
        self.guard = guard
        self.retries = retries
        self.store = store
        """The graph's store, if it was this call that guarded it."""
        self._supplied: tuple[BaseStore, GuardedStore] | None = None
        self.twins: dict[int, BaseStore] = {}
        """For the stores that the graph's code holds. See `held_stores`."""
        self.adopted = False
        """The graph was wrapped only because a wrapped one invokes it."""
        self.before_first_run: list[Callable[[AnyGraph, Any], None]] = []
        self.arrivals = FirstComeFirstServed()

    def first_run(self, graph: AnyGraph, config: Any) -> None:
        with suppress(IndexError):
            self.before_first_run.pop()(graph, config)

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


def guard_graph(graph: AnyGraph, wrapping: Wrapping) -> None:
    hooks, files = GraphHooks(wrapping.guard), file_channels(graph.channels)
    rerun = RetryPolicy(
        retry_on=_curable.__contains__,
        max_attempts=wrapping.retries + 1,
        initial_interval=0.002,
        jitter=False,
    )

    def guarded(name: str, node: Any) -> Any:
        if isinstance(node.node, GuardedNode):
            node = node.node.original
        bound, answers = node.bound, None
        changes: dict[str, Any] = {}
        if isinstance(bound, Pregel):
            bound = _guarded_copy(bound, wrapping)
            changes["subgraphs"] = [bound] if node.subgraphs else []
        elif seams.tool_node_in(bound):
            bound = seams.hook_tools(bound, hooks.wrap_tool_call, hooks.awrap_tool_call)
        elif seams.is_agent_model(name, bound):
            bound = seams.hook_model(bound, hooks.wrap_model_call, hooks.awrap_model_call)
        else:
            policies = node.retry_policy or graph.retry_policy
            if wrapping.retries:
                policies = changes["retry_policy"] = [rerun, *policies]
            answers = ToolAnswers(graph, node, policies)
        around = partial(GuardedNode, wrapping, node, answers, files)
        return seams.copy_node(node, around, bound=bound, **changes)

    graph.nodes = {name: guarded(name, node) for name, node in graph.nodes.items()}


def _guarded_copy(subgraph: AnyGraph, outer: Wrapping) -> AnyGraph:
    """A subgraph that was wrapped by itself keeps its own options, and gains its parent's."""
    wrapping = outer
    if own := wrapping_of(subgraph):
        options = outer.guard.combined(own.guard).options | {"core": own.guard.given_core}
        wrapping = Wrapping(LazyGuard(own.guard.open, **options), own.retries or outer.retries)
        wrapping.twins = outer.twins | own.twins
    copy = seams.copy_graph(subgraph)
    guard_graph(copy, wrapping)
    return copy


class GuardedNode(Runnable[Any, Any]):
    """Runs a node with its view current. It adds nothing to traces or streams."""

    def __init__(
        self,
        wrapping: Wrapping,
        original: object,
        answers: ToolAnswers | None,
        file_channels: Sequence[str],
        inner: AnyRunnable,
    ) -> None:
        self.name = inner.name
        self.wrapping = wrapping
        self.original = original
        self._answers = answers
        self._file_channels = file_channels
        self._inner = inner

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        task, guarded = self._begin(input, config)
        try:
            with acting_as(self.wrapping.guard, task), routed_to(self.wrapping.twins):
                result = self._invoke(task, input, guarded, kwargs)
            if summary := summary_in(input, result):
                self._record(task, summary)
            return result
        except GraphInterrupt:
            task.pause()
            raise
        finally:
            task.end()

    def _invoke(self, task: Task, input: Any, config: RunnableConfig, kwargs: Any) -> Any:
        try:
            return self._inner.invoke(input, config, **kwargs)
        except Exception as error:
            if (answering := self._after(error, task, config)) is None:
                raise
        return answering.invoke(input, config, **kwargs)

    def _record(self, task: Task, summary: Summary) -> None:
        with suppress(LedgerError), setting(acting, None):  # It is only evidence.
            self.wrapping.guard.core.compacted(*summary, agent=label_for(task.graph.name))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._arun(input, config, lambda node, its: node.ainvoke(input, its, **kwargs))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def chunks(node: AnyRunnable, its: RunnableConfig) -> list[Any]:
            return [chunk async for chunk in node.astream(input, its, **kwargs)]

        for chunk in await self._arun(input, config, chunks):
            yield chunk

    async def _arun(
        self,
        input: Any,
        config: RunnableConfig | None,
        run: Callable[[AnyRunnable, RunnableConfig], Awaitable[Any]],
    ) -> Any:
        await self.wrapping.guard.aopen()
        task, guarded = self._begin(input, config)
        try:
            with acting_as(self.wrapping.guard, task), routed_to(self.wrapping.twins):
                answering = None
                try:
                    result = await run(self._inner, guarded)
                except Exception as error:
                    if (answering := self._after(error, task, guarded)) is None:
                        raise
                if answering:
                    result = await run(answering, guarded)
            if summary := summary_in(input, result):
                await offload(self._record, task, summary)
            return result
        except GraphInterrupt:
            await offload(task.pause)
            raise
        finally:
            await task.aend()

    def _begin(self, input: Any, config: RunnableConfig | None) -> tuple[Task, RunnableConfig]:
        guard = self.wrapping.guard
        task = task_of(config, guard, wired=True)
        if task is None:
            raise seams.unsupported("a task id in a node's config")
        if self._answers and not task.open_calls:
            task.open_calls = self._answers.open_calls(task, input)
        guarded = self.wrapping.with_guarded_store(config)
        graph = task.graph
        graph.loop.wrap_cache(lambda cache: RunCache(cache, graph, guard, seams.store_in(guarded)))
        if self._file_channels:
            graph.loop.before_each_apply(
                partial(keep_all_changes, graph, guard, self._file_channels)
            )
        return task, guarded

    def _after(self, error: Exception, task: Task, config: RunnableConfig) -> AnyRunnable | None:
        """What to run in place of a node that has failed, if anything."""
        if (conflict := conflict_in(error)) is None:
            return None
        (_curable.add if task.has_read(conflict.key) else _curable.discard)(conflict)
        answers = self._answers
        return answers.in_place_of_node(task, config, error, conflict) if answers else None
