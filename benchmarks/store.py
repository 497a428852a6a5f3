"""`CCSStore` against LangGraph's own `SqliteStore`."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any, TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.sqlite import SqliteStore

from benchmarks.rows import Profile, Row, Side, compare
from benchmarks.timing import Bench, Local, Operation, bumped, interleave, value
from ccs_adapters.langgraph import CCSStore, coherent
from ccs_core import CoherenceAdapterCore

_ITEM = (("team", "notes"), "plan")
_READS = "Ours saves a trace event for each read, in batches"


def _get_and_put(store: BaseStore) -> None:
    item = store.get(*_ITEM)
    assert item is not None
    store.put(*_ITEM, {"text": bumped(item.value["text"])})


def _getting_many(bench: Bench, store: BaseStore) -> Operation:
    """Goes round more items than our ledger remembers the heads of."""
    names = [f"item-{number}" for number in range(bench.count(2000))]
    store.batch([PutOp(("team", "many"), name, {"text": value()}) for name in names])
    turns = cycle(names)
    return lambda: store.get(("team", "many"), next(turns))


class _State(TypedDict):
    work: Any
    result: Any


class _InGraph:
    """Gets, timed from inside a node so that the graph's own cost is left out."""

    def __init__(self, store: BaseStore, core: CoherenceAdapterCore | None = None) -> None:
        def node(state: _State) -> dict[str, Any]:
            store = get_store()
            return {"result": state["work"](Local(lambda: store.get(*_ITEM)))}

        builder = StateGraph(_State).add_node("node", node).add_edge(START, "node")
        graph = builder.compile(store=store)
        self._graph = coherent(graph, core=core) if core else graph

    def time(self, count: int) -> float:
        return float(self._graph.invoke({"work": partial(Local.time, count=count)})["result"])

    def profile(self, count: int) -> Profile:
        return dict(self._graph.invoke({"work": partial(Local.profile, count=count)})["result"])


def _gets(bench: Bench, ours: CCSStore, theirs: BaseStore) -> Iterator[Row]:
    outside = Local(lambda: ours.get(*_ITEM)), Local(lambda: theirs.get(*_ITEM))
    inside = _InGraph(ours, ours.core), _InGraph(theirs)
    in_turn = Local(_getting_many(bench, ours)), Local(_getting_many(bench, theirs))
    for where, pair in (
        ("outside a graph", outside),
        ("inside a graph", inside),
        ("of an item not read lately", in_turn),
    ):
        mine, plain = interleave(bench, *pair, batch=200, batches=20)
        baseline = Side("`SqliteStore.get`", plain)
        row = compare(f"`CCSStore.get`, {where}", mine, baseline, at_most=1, durability=_READS)
        yield row.explained(partial(pair[0].profile, bench.profiled))


def run(bench: Bench) -> list[Row]:
    with (
        CoherenceAdapterCore(f"sqlite:///{bench.folder}/ledger.db") as core,
        SqliteStore.from_conn_string(str(bench.folder / "store.db")) as theirs,
    ):
        theirs.setup()
        ours = CCSStore(core=core)
        for store in (ours, theirs):
            store.put(*_ITEM, {"text": value()})
        rows = [] if bench.on_another_disk else list(_gets(bench, ours, theirs))
        guarded = Local(partial(_get_and_put, ours))
        unguarded = Local(partial(_get_and_put, theirs))
        mine, plain = interleave(bench, guarded, unguarded, batch=50, batches=12)
        (journal,) = theirs.conn.execute("PRAGMA journal_mode").fetchone()
        (level,) = theirs.conn.execute("PRAGMA synchronous").fetchone()
        synchronous = ("OFF", "NORMAL", "FULL", "EXTRA")[level]
        row = compare(
            "`CCSStore` get and put",
            mine,
            Side("`SqliteStore`, unguarded", plain),
            at_most=0.5,
            durability="Ours: WAL, `synchronous=FULL`. Theirs, as it comes: "
            f"`journal_mode={journal}`, `synchronous={synchronous}`",
        ).using(guarded.cpu, unguarded.cpu)
        return [*rows, row.explained(partial(guarded.profile, bench.profiled))]
