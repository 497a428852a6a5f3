"""Code that passes on a plain store passes on its guarded twin."""

import asyncio
import copy
import pickle
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import reduce

import pytest
from langgraph.store.base import BaseStore, Item, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

from ccs_adapters.langgraph import CCSStore, CoherenceMiddleware, coherent
from ccs_core import CoherenceAdapterCore, InvalidInput, Limits, StaleView
from tests.adapter_langgraph.support import KEY, NS, elsewhere, lines, peer_adds, seeded
from tests.adapter_langgraph.world import builder


@dataclass
class OwnStore(BaseStore):
    """Unhashable, falsy while it is empty, and a context manager."""

    items: dict = field(default_factory=dict)
    writable: bool = True

    def batch(self, ops):
        return list(map(self._apply, ops))

    async def abatch(self, ops):
        return self.batch(ops)

    def _apply(self, op):
        if not isinstance(op, PutOp):
            value, now = self.items.get(op[:2]), datetime.now(UTC)
            place = {"namespace": op.namespace, "key": op.key}
            return value and Item(value=value, created_at=now, updated_at=now, **place)
        if not self.writable:
            raise PermissionError
        self.items[op[:2]] = op.value
        return None

    def __len__(self):
        return len(self.items)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.writable = False


def refuses_a_stale_put(store):
    lines(store)
    peer_adds(store)
    try:
        store.put(NS, KEY, {"lines": []})
    except StaleView:
        return True
    return False


def test_a_twin_has_its_stores_type_attributes_and_errors(core):
    inner = OwnStore()
    with coherent(inner, core=core) as store:
        assert isinstance(store, OwnStore)
        assert len(store) == 0
        assert refuses_a_stale_put(store)
    with pytest.raises(PermissionError):
        store.put(NS, "other", {"a": 1})
    store.writable = True
    assert inner.writable
    assert not hasattr(coherent(InMemoryStore(), core=core), "__enter__")


def test_a_twin_of_an_async_store_is_an_async_context_manager(core):
    async def main():
        async with AsyncSqliteStore.from_conn_string("store.db") as inner:
            store = coherent(inner, core=core)
            async with store as entered:
                await store.setup()
                assert entered is store

    asyncio.run(main())


def test_sqlites_own_error_for_a_value_that_it_cannot_hold(open_store, core):
    for store in (inner := open_store("sqlite"), coherent(inner, core=core)):
        with pytest.raises(TypeError):
            store.put(NS, KEY, {"it": object()})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_its_own_items_and_is_guarded(core, duplicate):
    store = coherent(seeded(OwnStore()), core=core)
    assert refuses_a_stale_put(other := duplicate(store))
    assert (lines(store), lines(other)) == (["start"], ["start", "peer"])
    assert isinstance(duplicate(CoherenceMiddleware()), CoherenceMiddleware)


ODD = {
    "long key": ("記" * 400, {"a": 1}),
    "NUL in key": ("a\0b", {"a": 1}),
    "large": (KEY, {"a": "x" * 5000}),
    "deep": (KEY, reduce(lambda inner, _: {"a": inner}, range(230), {})),
    "not JSON": (KEY, {"lock": threading.Lock(), "function": len}),
}


@pytest.mark.parametrize(
    ("kind", "odd"),
    [*(("memory", odd) for odd in ODD), ("sqlite", "long key"), ("sqlite", "large")],
)
@pytest.mark.parametrize("old", [True, False])
def test_a_record_past_a_limit_works_and_is_guarded(open_store, kind, odd, old):
    (key, value), inner = ODD[odd], open_store(kind)
    core = CoherenceAdapterCore("memory://", limits=Limits(value_bytes=4000))
    store = coherent(inner, core=core)
    (inner if old else store).put(NS, key, value)
    store.put(NS, "good", {})
    assert {hit.key: hit.value for hit in store.search(NS)} == {key: value, "good": {}}
    elsewhere(store.put, NS, key, {**value, "peer": 1})
    with pytest.raises(StaleView):
        store.put(NS, key, {**value, "mine": 1})
    (found := store.get(NS, key).value)["mine"] = 1
    store.put(NS, key, found)
    assert inner.get(NS, key).value == {**value, "peer": 1, "mine": 1}
    store.delete(NS, key)
    assert [hit.key for hit in inner.search(NS)] == ["good"]


def test_a_batch_past_the_limit_of_a_commit_is_saved_in_parts():
    core = CoherenceAdapterCore("memory://", limits=Limits(commit_keys=2))
    store = coherent(inner := InMemoryStore(), core=core)
    store.batch([PutOp(NS, key, {}) for key in "edcba"])
    assert [hit.key for hit in inner.search(NS)] == list("edcba")


def graph_on(store):
    return builder("read").compile(store=store)


AGAIN = {
    "the twin": lambda store, one, two: coherent(coherent(store, core=one), core=two),
    "by name": lambda store, one, two: [coherent(store, core=c, name="s") for c in (one, two)],
    "two graphs": lambda store, one, two: [coherent(graph_on(store), core=c) for c in (one, two)],
    "one graph": lambda store, one, two: coherent(coherent(graph_on(store), core=one), core=two),
    "CCSStore": lambda store, one, two: coherent(CCSStore(core=one), core=two),
}


@pytest.mark.parametrize("way", AGAIN)
def test_a_second_ledger_is_an_error(core, way):
    with pytest.raises(InvalidInput, match="Two ledgers"):
        AGAIN[way](InMemoryStore(), core, CoherenceAdapterCore("memory://"))


def test_a_mistyped_option_leaves_the_store_unclaimed(core):
    store = InMemoryStore()
    with pytest.raises(InvalidInput, match="sesion"):
        coherent(graph_on(store), core=CoherenceAdapterCore("memory://"), sesion="s")
    assert coherent(store, core=core).core is core
