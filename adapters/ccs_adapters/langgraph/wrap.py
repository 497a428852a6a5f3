"""`coherent`: the one line."""

from contextlib import suppress
from typing import Any, Literal, TypeVar, Unpack, overload

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from ccs_adapters.langgraph import held_stores, seams
from ccs_adapters.langgraph.covered import survey_of
from ccs_adapters.langgraph.graph import AnyGraph, Wrapping, guard_graph, wrapping_of
from ccs_adapters.langgraph.opening import LazyGuard
from ccs_adapters.langgraph.parts import Parts, parts_of
from ccs_adapters.langgraph.store import GuardedStore
from ccs_adapters.langgraph.threads import take_turns
from ccs_adapters.langgraph.wrapped_store import WrappedStore
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.calls import GuardOptions
from ccs_core.kit import (
    StalePolicy,
    announce,
    check_core,
    check_coverage,
    default_core,
    log,
    running_loop,
)

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])


@overload
def coherent(
    target: G, *, retries: int = ..., name: str | None = ..., **options: Unpack[GuardOptions]
) -> G: ...
@overload
def coherent(
    target: BaseStore,
    *,
    name: str | None = ...,
    core: CoherenceAdapterCore | None = ...,
    on_stale_write: StalePolicy | None = ...,
    on_unguarded: Literal["warn", "raise", "ignore"] | None = ...,
) -> GuardedStore: ...
def coherent(
    target: Any, *, retries: int | None = None, name: str | None = None, **options: Any
) -> Any:
    """Guard a compiled graph, in place and with its store, or return a guarded twin of a store.

    `retries` is how often to run a refused node again; by default never, since it may have side
    effects. `name` identifies a store's storage, where that can't be told from the store.
    """
    seams.verify()
    core = options.get("core")
    check_core(core)
    if isinstance(target, BaseStore):
        given = {*options} if retries is None else {*options, "retries"}
        if extra := min(given - {"core", "on_stale_write", "on_unguarded"}, default=None):
            raise InvalidInput(
                f"A store takes only core=, name=, on_stale_write= and on_unguarded=, not {extra}=."
            )
        policy = LazyGuard(**options).on_stale_write
        guarded = _guard_store(target, core, name)
        guarded._on_stale_write = policy or guarded._on_stale_write
        return guarded
    if not isinstance(target, Pregel):
        hint = " Call its compile() first." if isinstance(target, StateGraph) else ""
        raise InvalidInput(
            f"coherent takes a compiled LangGraph graph, an agent or a store, "
            f"not {type(target).__name__}.{hint}"
        )
    if retries is not None and (type(retries) is not int or retries < 0):
        raise InvalidInput(f"retries must be 0, 1, 2, …, not {retries!r}.")
    # The options are checked before the store is claimed.
    parts = parts_of(target)
    invoked = [graph for graph in parts.invoked if _own_wrapping(graph) is None]
    ours_to_guard = {id(graph) for graph in (target, *invoked)}
    tools = [tool for tool, graph in parts.tools if id(graph) in ours_to_guard]
    LazyGuard(**options).check_tools((tool.name, tool.args) for tool in tools)
    earlier = _own_wrapping(target)
    if earlier:
        options = {**earlier.guard.options, **options, "core": core or earlier.guard.given_core}
        retries = earlier.retries if retries is None else retries
    store: Any = target.store
    ours = earlier.store if earlier else None
    if store is not None and (not isinstance(store, GuardedStore) or store is ours):
        store = ours = _guard_store(store, options.get("core"), name)
    wrapping = Wrapping(_guard(options, store, earlier), retries or 0, ours)
    if unseen := wrapping.guard.effects.keys() - {tool.name for tool in tools}:
        log.warning(
            "effects= names %s, which no ToolNode of this graph has. A tool that is called in "
            "another way is not gated, unless it has @requires_current().",
            ", ".join(map(repr, sorted(unseen))),
        )
    wrapping.twins = _twins(parts.stores, store, options.get("core"), ours=store is ours)
    guard_graph(target, wrapping)
    take_turns(target)
    target.store = store
    for graph in invoked:
        inner = Wrapping(wrapping.guard, wrapping.retries)
        inner.twins, inner.adopted = wrapping.twins, True
        guard_graph(graph, inner)
        take_turns(graph)
    _announce(target, wrapping, parts)
    return target


def _own_wrapping(graph: AnyGraph) -> Wrapping | None:
    wrapping = wrapping_of(graph)
    return None if wrapping is None or wrapping.adopted else wrapping


def _twins(
    held: list[BaseStore], own: Any, core: CoherenceAdapterCore | None, *, ours: bool
) -> dict[int, BaseStore]:
    """For each plain store that the graph's code holds, or may: it may get at the graph's own."""
    inner, twins = getattr(own, "__wrapped__", None), {}
    for store in [*held, *([inner] if ours and inner is not None else [])]:
        if not isinstance(store, GuardedStore):
            with suppress(InvalidInput):  # Another ledger has it. `coverage` then names it.
                twins[id(store)] = own if store is inner else WrappedStore(store, core, None)
                held_stores.route(store)
    return twins


def _announce(graph: AnyGraph, wrapping: Wrapping, parts: Parts) -> None:
    """A server may add a checkpointer later, and in an event loop we may not read sources."""

    def at_first_run(running: AnyGraph, config: Any) -> None:
        saved = running.checkpointer or seams.saved_thread(running, config)
        is_part = seams.task_of(config) is not None
        announce(wrapping.guard, survey_of(running, parts, saved), is_part=is_part)

    if running_loop() is None or wrapping.guard.options.get("on_unguarded") == "raise":
        found = survey_of(graph, parts, graph.checkpointer)
        if wrapping.guard.is_open:
            announce(wrapping.guard, found, more_may_come=True)
            if not found.guards_nothing:
                return
        else:
            check_coverage(wrapping.guard, found)
    wrapping.before_first_run.append(at_first_run)


def _guard(options: Any, store: GuardedStore | None, earlier: Wrapping | None) -> LazyGuard:
    """In an event loop the ledger is opened by the first run, which can do that off the loop."""

    def find_core() -> CoherenceAdapterCore:
        if earlier:
            return earlier.guard.core
        return default_core() if store is None else store._guard.core

    guard = LazyGuard(find_core, **options)
    if earlier:
        guard = earlier.guard.combined(guard)
    guard.open_unless_in_a_loop()
    return guard


def _guard_store(
    store: BaseStore, core: CoherenceAdapterCore | None, name: str | None
) -> GuardedStore:
    if not isinstance(store, GuardedStore):
        return WrappedStore(store, core, name)
    if core is not None:
        store._check_core(core)
    return store
