"""`coherent`: the one line."""

from typing import Any, TypeVar, Unpack, overload

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.graph import Wrapping, guard_graph, tools_in, wrapping_of
from ccs_adapters.langgraph.opening import LazyGuard
from ccs_adapters.langgraph.store import GuardedStore
from ccs_adapters.langgraph.wrapped_store import WrappedStore
from ccs_core.calls import GuardOptions
from ccs_core.core import CoherenceAdapterCore, check_core, default_core
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput
from ccs_core.views.policy import StalePolicy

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
        if extra := min(given - {"core", "on_stale_write"}, default=None):
            raise InvalidInput(
                f"A store takes only core=, name= and on_stale_write=, not {extra}=."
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
    LazyGuard(**options).check_tools((tool.name, tool.args) for tool in tools_in(target))
    earlier = wrapping_of(target)
    if earlier:
        options = {**earlier.guard.options, **options, "core": core or earlier.guard.given_core}
        retries = earlier.retries if retries is None else retries
    store: Any = target.store
    ours = earlier.store if earlier else None
    if store is not None and (not isinstance(store, GuardedStore) or store is ours):
        store = ours = _guard_store(store, options.get("core"), name)
    wrapping = Wrapping(_guard(options, store, earlier), retries or 0, ours)
    if unseen := wrapping.guard.effects.keys() - {tool.name for tool in tools_in(target)}:
        log.warning(
            "effects= names %s, which no ToolNode of this graph has. A tool that is called in "
            "another way is not gated, unless it has @requires_current().",
            ", ".join(map(repr, sorted(unseen))),
        )
    guard_graph(target, wrapping)
    target.store = store
    return target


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
