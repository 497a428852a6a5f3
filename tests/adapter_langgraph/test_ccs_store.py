import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from hypothesis import given, settings
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import CCSStore, outside, seams
from ccs_core import CoherenceAdapterCore, Conflict, InvalidInput, LimitExceeded, StaleView
from tests.adapter_langgraph.operations import content, nested_filters, operations
from tests.adapter_langgraph.support import (
    KEY,
    NS,
    PATIENCE,
    add,
    elsewhere,
    lines,
    meeting,
    peer_adds,
    stored,
)
from tests.support.processes import until


@settings(max_examples=60)
@given(operations(nested_filters))
def test_one_caller_gets_the_answers_of_an_in_memory_store(ops):
    plain, ours = InMemoryStore(), CCSStore(url="memory://")
    for name, args, options in [*ops, ("search", ((),), {"limit": 100})]:
        if name == "list_namespaces":  # InMemoryStore also lists namespaces that hold nothing.
            held, plain = plain.search((), limit=100), InMemoryStore()
            plain.batch(PutOp(item.namespace, item.key, item.value) for item in held)
        found, wanted = (getattr(store, name)(*args, **options) for store in (ours, plain))
        assert content(found) == content(wanted)
    assert ours.core.refused() == []


def test_a_refusal_says_what_changed_and_keeps_the_value(store, core):
    lines(store)
    peer_adds(store)
    with pytest.raises(StaleView, match=r'(?s)"team.notes/plan" was changed.*peer') as refusal:
        store.put(NS, KEY, {"lines": ["mine"]})
    assert (refusal.value.seen_version, refusal.value.current_version) == (1, 2)
    assert [r.value for r in core.refused(store.ledger_key(NS, KEY))] == [{"lines": ["mine"]}]


def test_force_overrides_a_refusal(store):
    async def overwrite_and_delete():
        await store.aget(NS, KEY)
        peer_adds(store)
        await store.aput(NS, KEY, {"lines": ["again"]}, force=True)
        peer_adds(store)
        with pytest.raises(StaleView):
            await store.adelete(NS, KEY)
        await store.adelete(NS, KEY, force=True)

    lines(store)
    peer_adds(store)
    store.put(NS, KEY, {"lines": ["forced"]}, force=True)
    assert stored(store) == ["forced"]
    asyncio.run(overwrite_and_delete())
    assert store.get(NS, KEY) is None


def test_two_stores_on_one_ledger_share_items_but_not_reads(store, core):
    other = CCSStore(url=core.url)
    assert lines(store) == ["start"]
    add(other, "peer")
    with pytest.raises(StaleView):
        store.put(NS, KEY, {"lines": []})


def test_a_batch_reads_first_and_its_last_put_of_a_key_wins(store):
    first, second = (PutOp(NS, KEY, {"lines": [word]}) for word in ("first", "second"))
    *_, got, hits = store.batch([first, second, GetOp(NS, KEY), SearchOp(NS)])
    assert got.value == hits[0].value == {"lines": ["start"]}
    assert stored(store) == ["second"]


def test_a_stale_put_stops_its_whole_batch_though_the_batch_gets_the_key(store, core):
    lines(store)
    peer_adds(store)
    with pytest.raises(StaleView):
        store.batch([GetOp(NS, KEY), PutOp(NS, "other", {}), PutOp(NS, KEY, {"lines": []})])
    assert store.get(NS, "other") is None
    assert len(core.refused()) == 2


def test_values_are_copied_both_ways(store):
    plain, given = InMemoryStore(), {"lines": ["given"]}
    for each in (plain, store):
        each.put(NS, "copy", {"lines": ["given"]})
        each.get(NS, "copy").value["lines"].append("by a reader")
    store.put(NS, KEY, given)
    given["lines"].append("by the writer")
    assert lines(plain, "copy") == ["given", "by a reader"]
    assert lines(store, "copy") == lines(store) == ["given"]


def test_searches_page_in_order_of_creation(store):
    for key in "cab":
        store.put(("letters",), key, {"n": 1})
        tick = store.get(("letters",), key).created_at.timestamp() + 0.002
        until(lambda tick=tick: time.time() > tick)
    store.put(("letters",), "c", {"n": 2})
    pages = [store.search(("letters",), limit=2, offset=offset) for offset in (0, 2)]
    assert [[hit.key for hit in page] for page in pages] == [["c", "a"], ["b"]]
    assert pages[0][0].created_at < pages[0][0].updated_at


def test_only_the_hits_of_a_search_count_as_read(store):
    store.search(NS, filter={"lines": ["something else"]})
    peer_adds(store)
    store.put(NS, KEY, {"lines": ["upsert"]})
    assert stored(store) == ["upsert"]


def test_a_search_is_traced_and_leaves_out_what_was_superseded(store, core):
    old, new = (store.ledger_key(NS, key) for key in (KEY, "new plan"))
    core.agent("ana").write(new, {"lines": ["new"]}, supersedes=old)
    assert [hit.key for hit in store.search(NS)] == ["new plan"]
    store.search(("nothing",))
    assert [e.detail["hits"] for e in core.trace() if e.kind == "search"] == [[new], []]
    store.put(NS, KEY, {"lines": ["current again"]})
    assert len(store.search(NS)) == 2


def test_ordering_filters_compare_dates_and_skip_items_without_the_field(store):
    for day in ("2030-01-01", "2030-02-01"):
        store.put(NS, day, {"due": day})
    assert [hit.key for hit in store.search(NS, filter={"due": {"$gt": "2030-01-15"}})] == [day]


def test_a_complete_search_reads_what_is_absent(store):
    assert store.search(("new",)) == []
    elsewhere(store.put, ("new", "deep"), "k", {"by": "peer"})
    with pytest.raises(Conflict, match="was created"):
        store.put(("new", "deep"), "k", {"by": "me"})

    lines(store)
    elsewhere(store.delete, NS, KEY)
    assert store.search(NS) == []
    store.put(NS, KEY, {"lines": ["anew"]})
    assert stored(store) == ["anew"]


def test_a_search_handed_to_a_pool_is_the_submitters_read(store):
    def manage():
        with ContextThreadPoolExecutor() as pool:
            [hit] = pool.submit(store.search, NS).result()
        peer_adds(store)
        with ContextThreadPoolExecutor() as pool:
            pool.submit(store.put, NS, KEY, hit.value).result()

    with pytest.raises(StaleView):
        elsewhere(manage)


def test_threads_that_retry_lose_no_increment(store):
    together = meeting(4)

    def count():
        together.wait()
        done = 0
        while done < 10:
            item = store.get(NS, "count")
            try:
                store.put(NS, "count", {"n": (item.value["n"] if item else 0) + 1})
                done += 1
            except StaleView:
                pass

    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(count) for _ in range(4)]:
            future.result()
    assert store.get(NS, "count").value == {"n": 40}


def test_async_calls_leave_the_event_loop_free(store, core):
    entered, released = threading.Event(), threading.Event()

    def hold_the_ledger(sql):
        entered.set()
        assert released.wait(PATIENCE)

    async def main():
        holder = asyncio.to_thread(core.engine.ledger.database.write, hold_the_ledger)
        holder = asyncio.create_task(holder)
        await asyncio.to_thread(entered.wait, PATIENCE)
        put = asyncio.create_task(store.aput(NS, KEY, {"lines": ["late"]}))
        await asyncio.sleep(0)
        assert not put.done()
        released.set()
        await asyncio.gather(holder, put)
        return await store.asearch(NS), await store.alist_namespaces()

    [hit], namespaces = asyncio.run(main())
    assert (hit.value, namespaces) == ({"lines": ["late"]}, [NS])


def test_a_long_lived_thread_remembers_only_its_latest_keys(store, monkeypatch):
    monkeypatch.setattr(outside, "REMEMBERED_KEYS", 10)
    for number in range(11):
        store.get(NS, f"k{number}")
    for key in ("k0", "k10"):
        peer_adds(store, key=key)
    store.put(NS, "k0", {})
    with pytest.raises(StaleView):
        store.put(NS, "k10", {})


def seconds_left(store, key=KEY):
    query = "SELECT expires_at - {now} FROM {ccs}heads WHERE key = ?"
    database = store.core.engine.ledger.database
    return database.read(lambda sql: sql.rows(query, store.ledger_key(NS, key)))[0][0]


def age(store, seconds):
    query = "UPDATE {ccs}heads SET expires_at = expires_at - ?"
    store.core.engine.ledger.database.write(lambda sql: sql.change(query, seconds))


def test_an_expiry_is_a_forget(store):
    store.put(NS, KEY, {"lines": ["brief"]}, ttl=60)
    lines(store)
    age(store, 3601)
    assert elsewhere(store.search, NS) == elsewhere(store.list_namespaces) == []
    with pytest.raises(StaleView, match='forgotten by "ttl"'):
        store.put(NS, KEY, {"lines": ["brief", "mine"]})
    assert store.get(NS, KEY) is None


@pytest.mark.parametrize(
    "read", [lambda s, **o: s.get(NS, KEY, **o), lambda s, **o: s.search(NS, **o)]
)
def test_a_read_refreshes_the_ttl_unless_told_not_to(core, read):
    store = CCSStore(core=core, ttl={"default_ttl": 60})
    store.put(NS, KEY, {})
    store.put(NS, "for good", {}, ttl=None)
    age(store, 3000)
    read(store, refresh_ttl=False)
    assert seconds_left(store) <= 600
    read(store)
    assert seconds_left(store) > 3000
    assert seconds_left(store, "for good") is None
    assert len(core.history(store.ledger_key(NS, KEY))) == 1


def test_settings_reach_the_core():
    store = CCSStore(url="memory://", on_stale_write={"team.notes/*": "merge"})
    store.put(NS, KEY, {"a": 1, "b": 1})
    store.get(NS, KEY)
    elsewhere(store.put, NS, KEY, {"a": 2, "b": 1})
    store.put(NS, KEY, {"a": 1, "b": 2})
    assert store.get(NS, KEY).value == {"a": 2, "b": 2}


def test_it_works_on_postgres(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        store = CCSStore(core=core)
        store.put(("a", "b"), "k", {"n": 1}, ttl=60)
        store.put(("a-b",), "k", {"n": 1})
        [hit] = store.search(("a",))
        elsewhere(store.delete, hit.namespace, hit.key)
        with pytest.raises(StaleView):
            store.put(hit.namespace, hit.key, hit.value)
        assert store.list_namespaces() == [("a-b",)]


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda s: s.put(NS, KEY, {"when": datetime.now()}), InvalidInput, "datetime"),
        (lambda s: s.put(NS, KEY, "text"), InvalidInput, "dict, not str"),
        (lambda s: s.put(NS, KEY, {}, ttl=-1), InvalidInput, "ttl must be a positive"),
        (lambda s: s.put(NS, "k" * 2000, {}), LimitExceeded, "key_bytes"),
        (lambda s: s.get(NS, "a\0b"), InvalidInput, "NUL"),
        (lambda s: s.put(("a.b",), KEY, {}), InvalidNamespaceError, "periods"),
        (lambda s: s.batch([PutOp(("",), KEY, {})]), InvalidNamespaceError, "empty"),
        (lambda s: s.batch(["get"]), InvalidInput, "not an operation"),
        (lambda s: s.search(NS, filter={"lines": {"$in": []}}), InvalidInput, r"\$in"),
        (lambda s: CCSStore(index={"dims": 2}), InvalidInput, "no semantic index"),
        (lambda s: CCSStore(core=s.core, url="memory://"), InvalidInput, "either"),
        (lambda s: CCSStore("eager", core=s.core), InvalidInput, "either"),
        (lambda s: CCSStore("hasty"), InvalidInput, "strategy"),
        (lambda s: CCSStore(core="sqlite:///x"), InvalidInput, "core="),
    ],
)
def test_bad_input_is_named_and_loses_nothing(store, act, error, words):
    with pytest.raises(error, match=words):
        act(store)
    assert stored(store) == ["start"]


def test_a_refusal_meant_for_a_tool_node_survives_pickling():
    seams.make_tool_error(refusal := StaleView("no", key="k"))
    copy = pickle.loads(pickle.dumps(refusal))
    assert (type(copy), str(copy), copy.key) == (StaleView, "no", "k")
