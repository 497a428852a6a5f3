"""A store in PostgreSQL, with no ledger named: several hosts, and several schemas."""

import asyncio
import gc
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psycopg
import pytest
from blockbuster import blockbuster_ctx
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import SqliteStore
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from ccs_adapters.langgraph import coherent, opening
from ccs_adapters.langgraph.graph import wrapping_of
from ccs_adapters.langgraph.postgres import names_of
from ccs_core import CoherenceAdapterCore, StaleView
from ccs_core.ledger.copy import copy_ledger
from tests.support.postgres import PASSWORD
from tests.support.processes import SPAWN

NS, KEY = ("user",), "profile"
SETTINGS = {"autocommit": True, "row_factory": dict_row}


@pytest.fixture(autouse=True)
def no_secret_and_no_open_ledger(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if PASSWORD in record.getMessage()]
    opening._opened_last.clear()
    gc.collect()


@pytest.fixture
def plain(postgres_url):
    def open_one(schema=None, url=postgres_url):
        connection = stack.enter_context(psycopg.connect(url, **SETTINGS))
        if schema:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path TO {schema}")
        store = PostgresStore(connection)
        store.setup()
        return store

    with ExitStack() as stack:
        yield open_one


def on_host(name):
    os.makedirs(name, exist_ok=True)
    os.chdir(name)


def is_shared(store):
    return store.core.url.startswith("postgresql://")


def history(store):
    store.get(NS, KEY)
    return [record.value for record in store.core.history(store.ledger_key(NS, KEY))]


def as_first_released(store, *values):
    """Leave a history in the local ledger, under the name that the first release gave."""
    with CoherenceAdapterCore("sqlite:///.ccs/ledger.db") as core:
        guarded = coherent(PostgresStore(store.conn), core=core, name=names_of(store)[1])
        for value in values:
            guarded.put(NS, KEY, value)
        return guarded.ledger_key(NS, KEY)


def graph_on(store):
    builder = StateGraph(dict).add_node("node", lambda state: state).add_edge(START, "node")
    return builder.compile(store=store)


def count_on_a_host(url, host, barrier):
    on_host(host)
    with PostgresStore.from_conn_string(url) as inner:
        store, done = coherent(inner), 0
        barrier.wait()
        while done < 10:
            with suppress(StaleView):
                store.put(NS, KEY, {"n": store.get(NS, KEY).value["n"] + 1})
                done += 1


def test_hosts_lose_nothing_even_if_they_know_the_server_by_two_names(plain, postgres_url):
    store, barrier = plain(), SPAWN.Barrier(2)
    store.put(NS, KEY, {"n": 0})
    urls = {"one": postgres_url, "two": postgres_url.replace("127.0.0.1", "localhost")}
    hosts = [SPAWN.Process(target=count_on_a_host, args=(urls[h], h, barrier)) for h in urls]
    for host in hosts:
        host.start()
    for host in hosts:
        host.join()
    assert [host.exitcode for host in hosts] == [0, 0]
    assert store.get(NS, KEY).value == {"n": 20}
    assert len(history(coherent(store))) == 21
    assert os.listdir("one") == os.listdir("two") == []


@pytest.mark.parametrize("ledger", ["in its database", "elsewhere"])
def test_two_addresses_are_one_store_on_a_named_ledger_too(plain, postgres_url, core, ledger):
    urls = [postgres_url, postgres_url.replace("127.0.0.1", "localhost")]
    stores = [plain(url=url) for url in urls]
    with CoherenceAdapterCore(f"{postgres_url}?schema=named") as named:
        chosen = core if ledger == "elsewhere" else named
        assert len({coherent(store, core=chosen).ledger_key(NS, KEY) for store in stores}) == 1
        assert any("this database" in name for name in named.engine.ledger.facts()) == (
            chosen is named
        )


def test_the_ledger_holds_no_password_and_nothing_is_logged(plain, caplog):
    store = coherent(plain())
    store.put(NS, KEY, {"n": 1})
    assert is_shared(store)
    assert PASSWORD not in repr((store, store.core.engine.ledger.facts()))
    assert not caplog.records


def test_the_ledgers_schema_does_not_hide_the_table_from_a_role_of_that_name(plain):
    coherent(plain()).put(NS, KEY, {"n": 1})
    assert plain().conn.execute("SELECT current_user").fetchone() == {"current_user": "ccs"}
    assert plain().get(NS, KEY).value == {"n": 1}


def test_a_ledger_that_the_database_has_already_is_used(plain, postgres_url):
    inner = plain()
    with CoherenceAdapterCore(postgres_url) as core:
        assert coherent(inner).core.url == core.url


def test_a_local_history_is_kept_until_the_fix_in_the_warning_is_made(plain, postgres_url, caplog):
    key = as_first_released(plain(), {"n": 1}, {"n": 2})
    store, again = coherent(plain()), coherent(plain())
    assert (store.ledger_key(NS, KEY), history(again)) == (key, [{"n": 1}, {"n": 2}])
    (warning,) = caplog.messages
    target = f"{postgres_url}?schema=ccs_ledger"  # The tests' role is named ccs.
    assert f"ccs copy {store.core.url} '{target.replace(':' + PASSWORD, '')}'" in warning

    with CoherenceAdapterCore(target) as shared:
        copy_ledger(store.core.engine.ledger, shared.engine.ledger)
    store.core.close()
    moved = coherent(plain())
    assert is_shared(moved)
    assert history(moved) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("ledger_exists", [False, True])
def test_without_the_rights_the_ledger_stays_local(plain, postgres_url, caplog, ledger_exists):
    role, admin = f"app_{uuid.uuid4().hex}", plain()
    if ledger_exists:
        coherent(admin).put(NS, KEY, {"n": 0})
    admin.conn.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    admin.conn.execute(f"GRANT ALL ON store TO {role}")
    with PostgresStore.from_conn_string(postgres_url.replace("//ccs:", f"//{role}:")) as inner:
        store = coherent(inner)
        store.put(NS, KEY, {"n": 1})
    assert not is_shared(store)
    (warning,) = caplog.messages
    assert "GRANT CREATE" in warning


def test_only_a_ledger_that_nobody_named_is_warned_of(plain, core, caplog, monkeypatch):
    coherent(plain(), core=core).put(NS, KEY, {"n": 1})
    with monkeypatch.context() as patch:
        patch.setenv("CCS_URL", core.url)
        assert coherent(plain()).core.url == core.url
    assert not caplog.records

    unnamed = CoherenceAdapterCore()
    assert coherent(plain(), core=unnamed).core is unnamed
    assert coherent(plain()).core.url == unnamed.url
    assert "on this host only" in caplog.text


def test_a_core_that_names_no_ledger_joins_the_shared_one(plain, caplog):
    inner, eager = plain(), CoherenceAdapterCore(strategy="eager")
    first = coherent(inner)
    for store in (coherent(inner, core=eager), coherent(plain(), core=eager)):
        assert (store.core.url, store.core.engine.policy.strategy) == (first.core.url, "eager")
    coherent(graph_on(first), core=eager).invoke({})
    assert not caplog.records


def test_a_graphs_own_keys_follow_the_store_unless_the_local_ledger_has_them(plain):
    def core_of_a_graph():
        return wrapping_of(coherent(graph_on(plain()))).guard.core

    assert core_of_a_graph().url.startswith("postgresql://")
    CoherenceAdapterCore().agent("ana").write("notes", "from before")
    assert core_of_a_graph().agent("bob").read("notes").value == "from before"


def test_two_schemas_are_two_stores_however_they_are_chosen(plain, postgres_url, core):
    acme, globex = (coherent(plain(schema), core=core) for schema in ("acme", "globex"))
    by_option = coherent(plain(url=f"{postgres_url}?options=-csearch_path%3Dacme"), core=core)
    acme.put(NS, KEY, {"tenant": "acme"})
    globex.put(NS, KEY, {"tenant": "globex"})
    assert history(by_option) == history(acme) == [{"tenant": "acme"}]
    assert history(globex) == [{"tenant": "globex"}]


@pytest.mark.parametrize("other", ["public", "globex"])
def test_the_first_releases_name_stays_with_the_schema_that_has_its_history(plain, other):
    key = as_first_released(plain("acme"), {"n": 1}, {"n": 2})
    plain(other).put(NS, KEY, {"n": 7})
    core = CoherenceAdapterCore("sqlite:///.ccs/ledger.db")
    assert history(coherent(plain(other), core=core)) == [{"n": 7}]
    acme = coherent(plain("acme"), core=core)
    assert (acme.ledger_key(NS, KEY), history(acme)) == (key, [{"n": 1}, {"n": 2}])


def test_a_pool_can_be_wrapped_before_it_is_open(plain, postgres_url):
    def configure(connection):
        connection.execute("SET search_path TO acme")

    direct = coherent(plain("acme"))
    pool = ConnectionPool(postgres_url, kwargs=SETTINGS, configure=configure, open=False)
    store = coherent(PostgresStore(pool))
    assert store.ledger_key(NS, KEY) == direct.ledger_key(NS, KEY)
    with pool:
        store.put(NS, KEY, {"n": 1})
    assert history(direct) == [{"n": 1}]


def test_a_server_that_is_down_at_the_wrapping_is_asked_at_the_first_use(plain, postgres, caplog):
    url = postgres.url(name := f"late_{uuid.uuid4().hex}")
    pool = ConnectionPool(url, kwargs=SETTINGS, open=False)
    store = coherent(graph_on(PostgresStore(pool))).store
    plain().conn.execute(f"CREATE DATABASE {name}")
    with pool:
        store.setup()
        store.put(NS, KEY, {"n": 1})
    assert is_shared(store)
    assert not caplog.records


def test_wrapping_leaves_no_transaction_open(plain, postgres_url):
    plain()
    with psycopg.connect(postgres_url, row_factory=dict_row) as connection:
        coherent(PostgresStore(connection)).ledger_key(NS, KEY)
        connection.autocommit = True


@pytest.mark.parametrize("pool", [None, {"max_size": 2}])
def test_an_async_store_does_not_block_its_loop(plain, postgres_url, pool):
    key = coherent(plain()).ledger_key(NS, KEY)

    async def main():
        async with AsyncPostgresStore.from_conn_string(postgres_url, pool_config=pool) as inner:
            assert coherent(inner).ledger_key(NS, KEY) == key  # It blocks, but must not hang.
        async with AsyncPostgresStore.from_conn_string(postgres_url, pool_config=pool) as inner:
            with blockbuster_ctx():
                graph = coherent(graph_on(inner))
                puts = (graph.store.aput(NS, f"k{n}", {"n": n}) for n in range(20))
                await asyncio.gather(graph.ainvoke({}), *puts)
            assert is_shared(graph.store)

    asyncio.run(main())


def test_another_store_on_a_server_is_warned_of_once(core, caplog):
    redis = type("RedisStore", (InMemoryStore,), {"__module__": "langgraph.store.redis"})
    coherent(InMemoryStore()), coherent(redis(), core=core)
    assert not caplog.records
    coherent(redis()), coherent(redis())
    (warning,) = caplog.messages
    assert "CCS_URL" in warning
    assert "name=" in warning


def test_ccs_restore_in_a_copied_project_writes_to_the_copys_sqlite_store():
    def connect(project):
        path = Path(project, "store.db")
        return closing(sqlite3.connect(path, check_same_thread=False, isolation_level=None))

    os.mkdir("a")
    with connect("a") as connection, CoherenceAdapterCore("sqlite:///a/.ccs/ledger.db") as core:
        store = coherent(SqliteStore(connection), core=core)
        for n in (1, 2):
            store.put(NS, KEY, {"n": n})
        key = store.ledger_key(NS, KEY)
    shutil.copytree("a", "b")
    subprocess.run([sys.executable, "-m", "ccs_core.cli", "restore", key, "1"], cwd="b", check=True)
    for project, n in (("a", 2), ("b", 1)):
        with connect(project) as connection:
            assert SqliteStore(connection).get(NS, KEY).value == {"n": n}
