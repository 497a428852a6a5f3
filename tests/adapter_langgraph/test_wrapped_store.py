import asyncio
import itertools
import os
import signal
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from functools import partial

import pytest
from hypothesis import given, settings
from langchain_core.embeddings import Embeddings
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore
from pydantic import BaseModel

from ccs_adapters.langgraph import CCSStore, coherent
from ccs_core import CoherenceAdapterCore, InvalidInput, StaleView
from tests.adapter_langgraph.operations import content, operations
from tests.adapter_langgraph.support import KEY, NS, add, elsewhere, lines, peer_adds, stored
from tests.support.postgres import PASSWORD

every_kind = pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
on_disk = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


class Topics(Embeddings):
    def __init__(self):
        self.texts, self.down = [], False

    def embed_documents(self, texts):
        if self.down:
            raise ConnectionError("the embedder is down")
        self.texts += texts
        return list(map(self.embed_query, texts))

    def embed_query(self, text):
        return [float("tea" in text), float("bike" in text), 0.1]


def indexed(embed):
    return InMemoryStore(index={"dims": 3, "embed": embed, "fields": ["text"]})


@every_kind
def test_one_caller_gets_the_answers_of_the_plain_store(kind, open_store):
    names = itertools.count()

    @settings(max_examples=25)
    @given(operations())
    def compare(ops):
        plain, inner = (open_store(kind, name) for name in ("plain", "inner"))
        for each in (plain, inner):
            each.batch([PutOp(i.namespace, i.key, None) for i in each.search((), limit=100)])
        core = CoherenceAdapterCore("memory://")
        ours = coherent(inner, core=core, name=f"store-{next(names)}")
        for name, args, options in [*ops, ("search", ((),), {"limit": 100})]:
            found, wanted = (getattr(store, name)(*args, **options) for store in (ours, plain))
            assert content(found) == content(wanted)
        assert not [event for event in core.trace() if event.kind in ("external", "refusal")]

    compare()


@every_kind
def test_an_item_that_was_there_is_guarded_against_peers_and_outside_edits(kind, open_store, core):
    inner = open_store(kind)
    add(inner, "start")
    store = coherent(inner, core=core)
    for change in (lambda: peer_adds(store), lambda: add(inner, "outside")):
        copy = lines(store)
        change()
        with pytest.raises(StaleView):
            store.put(NS, KEY, {"lines": copy})
    add(store, "mine")
    assert lines(inner) == ["start", "peer", "outside", "mine"]
    assert store.get(NS, KEY) == inner.get(NS, KEY)


@on_disk
def test_two_connections_to_one_storage_are_one_source(kind, open_store, core):
    first, second = (coherent(open_store(kind), core=core) for _ in range(2))
    add(first, "start")
    add(second, "peer")
    with pytest.raises(StaleView, match='changed by "application"'):
        first.put(NS, KEY, {})
    second.conn.close()
    add(first, "mine")
    assert stored(first) == ["start", "peer", "mine"]
    assert PASSWORD not in first.ledger_key(NS, KEY)


def test_a_pool_and_a_connection_name_a_database_alike(postgres_url, core):
    with (
        PostgresStore.from_conn_string(postgres_url) as direct,
        PostgresStore.from_conn_string(postgres_url, pool_config={"max_size": 1}) as pooled,
    ):
        keys = {coherent(store, core=core).ledger_key(NS, KEY) for store in (direct, pooled)}
    assert len(keys) == 1


@on_disk
def test_async_stores_are_guarded(kind, request, core):
    async def main(opening):
        async with opening as inner:
            store = coherent(inner, core=core)
            await store.setup()
            await store.aput(NS, KEY, {"lines": ["start"]})
            [hit] = await store.asearch(NS)
            await inner.aput(NS, KEY, {"lines": ["start", "outside"]})
            with pytest.raises(StaleView):
                await store.aput(NS, KEY, hit.value)
            await asyncio.gather(*(store.aput(NS, f"k{n}", {"n": n}) for n in range(20)))
            return await inner.aget(NS, KEY), await store.asearch(NS, limit=50)

    if kind == "sqlite":
        opening = AsyncSqliteStore.from_conn_string("store.db")
    else:
        opening = AsyncPostgresStore.from_conn_string(request.getfixturevalue("postgres_url"))
    item, everything = asyncio.run(main(opening))
    assert (item.value["lines"], len(everything)) == (["start", "outside"], 21)


def test_semantic_search_and_index_options_are_the_stores_own(core):
    embedders = Topics(), Topics()
    results = []
    for store in (indexed(embedders[0]), coherent(indexed(embedders[1]), core=core)):
        store.put(NS, "drink", {"text": "likes tea"})
        store.put(NS, "travel", {"text": "walks", "note": "has a bike"}, index=["note"])
        store.put(NS, "secret", {"text": "bike lock 1234"}, index=False)
        store.put(NS, "later", {"text": "tea and bike"}, index=False)
        store.put(NS, "later", {"text": "tea and bike"})
        results.append([(hit.key, hit.score) for hit in store.search(NS, query="bike")])
    assert results[0] == results[1]
    assert results[1][0][0] == "travel"
    assert embedders[0].texts == embedders[1].texts


def test_an_async_embedder_runs_on_the_callers_loop(core):
    loops = set()

    async def embed(texts):
        loops.add(asyncio.get_running_loop())
        return Topics().embed_documents(texts)

    async def main():
        store = coherent(indexed(embed), core=core)
        await store.aput(NS, "drink", {"text": "tea"})
        [hit] = await store.asearch(NS, query="tea")
        assert loops == {asyncio.get_running_loop()}
        return hit.score

    assert asyncio.run(main()) == pytest.approx(1)


def test_a_failed_embedding_keeps_the_old_value_and_the_new(core):
    store = coherent(indexed(embedder := Topics()), core=core)
    store.put(NS, KEY, {"text": "tea"})
    embedder.down = True
    with pytest.raises(ConnectionError):
        store.put(NS, KEY, {"text": "bike"})
    assert store.get(NS, KEY).value == {"text": "tea"}
    assert [refusal.value for refusal in core.refused()] == [{"text": "bike"}]


@pytest.mark.parametrize("overtaken", [1, 9])
@pytest.mark.parametrize("newer", [None, {"text": "coffee, no more tea"}])
def test_a_search_overtaken_by_a_write_returns_no_old_value(core, newer, overtaken):
    """`InMemoryStore` picks its candidates, and only then embeds the query."""

    def hits(wrap):
        pending = list(range(overtaken))

        class Slow(Topics):
            def embed_query(self, text):
                if text == "any tea?" and pending:
                    value = newer and {**newer, "round": pending.pop()}
                    elsewhere(store.batch, [PutOp(NS, KEY, value)])
                return super().embed_query(text)

        store = wrap(indexed(Slow()))
        store.put(NS, KEY, {"text": "likes tea"})
        found = [hit.value for hit in store.search(NS, query="any tea?")]
        return found, [hit.value for hit in store.search(NS)]

    assert hits(lambda store: store)[0] == [{"text": "likes tea"}]
    found, current = hits(lambda store: coherent(store, core=core))
    assert found == current


@on_disk
def test_the_stores_own_ttl_is_kept_and_its_expiry_is_a_forget(kind, open_store, core):
    store = coherent(open_store(kind, ttl={"default_ttl": 5}), core=core)

    def minutes():
        row = store.conn.execute("SELECT ttl_minutes FROM store").fetchone()
        return row["ttl_minutes"] if kind == "postgres" else row[0]

    add(store, "brief")
    assert (store.supports_ttl, minutes()) == (True, 5)
    store.put(NS, KEY, {"lines": ["brief"]}, ttl=7)
    assert minutes() == 7
    store.conn.execute("UPDATE store SET expires_at = '2001-01-01 00:00:00'")
    assert store.sweep_ttl() == 1
    with pytest.raises(StaleView, match="forgotten"):
        store.put(NS, KEY, {"lines": ["brief", "mine"]})


@pytest.mark.parametrize("guard", [CCSStore, partial(coherent, InMemoryStore())])
def test_a_delete_can_be_made_to_purge(guard):
    store = guard(core=CoherenceAdapterCore("memory://", purge_on_forget=True))
    add(store, "secret")
    store.delete(NS, KEY)
    assert [r.value for r in store.core.history(store.ledger_key(NS, KEY))] == [None, None]


def test_a_store_without_ttl_still_says_so(core):
    with pytest.raises(NotImplementedError, match="TTL"):
        coherent(InMemoryStore(), core=core).put(NS, KEY, {}, ttl=1)


class Person(BaseModel):
    name: str


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_values_beyond_json_come_back_as_from_the_plain_store(kind, open_store, core):
    value = {"at": datetime.now(UTC), "id": uuid.uuid4(), "pair": (1, 2)}
    if kind == "memory":
        value |= {"who": Person(name="Ana"), "set": {1}, "raw": b"\xff", "far": float("inf")}
    plain, store = open_store(kind, "plain"), coherent(open_store(kind), core=core)
    for each in (plain, store):
        each.get(NS, KEY)
        each.put(NS, KEY, value)
        each.put(NS, KEY, value | {"more": 1})
    assert store.get(NS, KEY).value == plain.get(NS, KEY).value
    assert [record.writer for record in core.history(store.ledger_key(NS, KEY))] == [
        "application"
    ] * 2


def test_changing_what_a_get_or_a_search_returned_changes_nothing_stored(core):
    store, given = coherent(InMemoryStore(), core=core), {"lines": ["given"]}
    store.put(NS, KEY, given)
    for value in (given, store.get(NS, KEY).value, store.search(NS)[0].value):
        value["lines"].append("slipped in")
    assert lines(store) == ["given"]


def test_wrapping_twice_is_harmless(core):
    inner = InMemoryStore()
    store = coherent(inner, core=core)
    assert coherent(store) is store
    assert coherent(inner).ledger_key(NS, KEY) == store.ledger_key(NS, KEY)
    assert coherent(InMemoryStore(), core=core).ledger_key(NS, KEY) != store.ledger_key(NS, KEY)


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_a_second_ledger_for_one_store_is_an_error(kind, open_store, core):
    coherent(inner := open_store(kind), core=core)
    with pytest.raises(InvalidInput, match="Two ledgers"):
        coherent(inner, core=CoherenceAdapterCore("sqlite:///other.db"))


def test_a_views_listing_reaches_the_stores_items(core):
    inner = InMemoryStore()
    inner.put(NS, KEY, {})
    inner.put(("other",), KEY, {})
    store = coherent(inner, core=core)
    store.get(NS, "none")
    assert core.agent("ana").keys(store.ledger_key(NS, "")) == [store.ledger_key(NS, KEY)]


DIE_IN_A_DELETE = """
import os, sys
from langgraph.store.base import PutOp
from langgraph.store.sqlite import SqliteStore
from ccs_adapters.langgraph import CCSStore, coherent

class Doomed(SqliteStore):
    def batch(self, ops):
        if isinstance(ops[0], PutOp):
            os.kill(os.getpid(), 9)
        return super().batch(ops)

with Doomed.from_conn_string(sys.argv[1]) as inner:
    namespace = ("team", "notes")
    coherent(inner).batch([PutOp(namespace, "plan", None), PutOp(namespace, "new", {"n": 1})])
"""


def test_a_search_finishes_the_batch_of_a_killed_process(open_store, core, tmp_path):
    store = coherent(open_store("sqlite"), core=core)
    add(store, "to be forgotten")
    (away := tmp_path / "away").mkdir()
    command = [sys.executable, "-c", DIE_IN_A_DELETE, tmp_path / "store.db"]
    assert subprocess.run(command, cwd=away).returncode == -signal.SIGKILL
    assert lines(open_store("sqlite")) == ["to be forgotten"]
    assert [hit.key for hit in store.search(NS)] == ["new"]
    assert os.listdir(away) == []  # It followed the marker to our ledger.


def test_the_command_line_restores_into_a_sqlite_store(open_store, core):
    store = coherent(inner := open_store("sqlite"), core=core)
    add(store, "first")
    add(store, "second")
    command = [sys.executable, "-m", "ccs_core.cli", "restore", store.ledger_key(NS, KEY), "1"]
    subprocess.run(command, env={**os.environ, "CCS_URL": core.url}, check=True)
    assert lines(inner) == ["first"]
