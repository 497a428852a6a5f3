"""`coherent`: the one line."""

from typing import Any, TypeVar, Unpack, overload

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.graph import Wrapping, guard_graph, tools_in, wrapping_of
from ccs_adapters.langgraph.store import GuardedStore
from ccs_adapters.langgraph.wrapped_store import WrappedStore
from ccs_core.calls import Guard, GuardOptions
from ccs_core.core import CoherenceAdapterCore, check_core
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])


@overload
def coherent(
    target: G, *, retries: int = ..., name: str | None = ..., **options: Unpack[GuardOptions]
) -> G: ...
@overload
def coherent(
    target: BaseStore, *, name: str | None = ..., core: CoherenceAdapterCore | None = ...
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
        if extra := sorted(options.keys() - {"core"}) or ["retries"] * (retries is not None):
            raise InvalidInput(f"A store takes only core= and name=, not {extra[0]}=.")
        return _guard_store(target, core, name)
    if not isinstance(target, Pregel):
        hint = " Call its compile() first." if isinstance(target, StateGraph) else ""
        raise InvalidInput(
            f"coherent takes a compiled LangGraph graph, an agent or a store, "
            f"not {type(target).__name__}.{hint}"
        )
    if retries is not None and (type(retries) is not int or retries < 0):
        raise InvalidInput(f"retries must be 0, 1, 2, …, not {retries!r}.")
    earlier: GuardOptions = {}
    if wrapping := wrapping_of(target):
        earlier, retries = wrapping.options, wrapping.retries if retries is None else retries
    core = core or earlier.get("core")
    store = None if target.store is None else _guard_store(target.store, core, name)
    merged: GuardOptions = {**earlier, **options}  # type: ignore[typeddict-item]
    merged["core"] = core or (store.core if store else Guard(**merged).core)
    if wrapping:
        merged = wrapping.guard.combined(Guard(**merged)).options
    wrapping = Wrapping(merged, retries or 0)
    if unseen := wrapping.guard.effects.keys() - set(tools_in(target)):
        log.warning(
            "effects= names %s, which no ToolNode of this graph has. A tool that is called in "
            "another way is not gated, unless it has @requires_current().",
            ", ".join(map(repr, sorted(unseen))),
        )
    guard_graph(target, wrapping)
    target.store = store
    return target


def _guard_store(
    store: BaseStore, core: CoherenceAdapterCore | None, name: str | None
) -> GuardedStore:
    return store if isinstance(store, GuardedStore) else WrappedStore(store, core, name)
