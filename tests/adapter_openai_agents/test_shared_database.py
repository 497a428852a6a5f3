"""Sessions on a server, with no ledger named: several hosts, and several schemas."""

import asyncio
import gc
import os
import sys

import psycopg
import pytest
from agents import SQLiteSession
from agents.extensions.memory import SQLAlchemySession
from agents.memory import OpenAIConversationsSession
from sqlalchemy import NullPool, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from ccs_adapters.openai_agents import coherent, postgres
from ccs_adapters.openai_agents.storage import address
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.concurrency import running_loop
from tests.adapter_openai_agents.support import on_a_loop, said, texts
from tests.support.postgres import PASSWORD
from tests.support.processes import SPAWN


@pytest.fixture(autouse=True)
def no_secret_and_no_open_ledger(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if PASSWORD in record.getMessage()]
    postgres._opened_last.clear()
    gc.collect()


def plain(url, schema=None, *, translated=False):
    options = {}
    if schema:
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        options = {"connect_args": {"server_settings": {"search_path": schema}}}
    if translated:
        options = {"execution_options": {"schema_translate_map": {None: schema}}}
    url = make_url(url).set(drivername="postgresql+asyncpg")
    engine = create_async_engine(url, poolclass=NullPool, **options)
    return SQLAlchemySession("chat", engine=engine, create_tables=True)


def histories(core):
    """The changes of each session in the ledger."""
    keys = core.agent("test").keys("ccs:postgres")
    return sorted([record.value["op"] for record in core.history(key)] for key in keys)


def add_on_a_host(url, host, barrier):
    async def main():
        session = coherent(plain(url))
        barrier.wait()
        for n in range(5):
            await session.add_items([said(f"{host}{n}")])

    os.mkdir(host)
    os.chdir(host)
    asyncio.run(main())


def test_hosts_share_the_ledger_in_the_sessions_database(postgres_url):
    asyncio.run(plain(postgres_url).get_items())
    barrier = SPAWN.Barrier(2)
    hosts = [SPAWN.Process(target=add_on_a_host, args=(postgres_url, h, barrier)) for h in "ab"]
    for host in hosts:
        host.start()
    for host in hosts:
        host.join()
    with CoherenceAdapterCore(f"{postgres_url}?schema=ccs_ledger") as core:  # The role is ccs.
        assert histories(core) == [["append"] * 10]
    assert os.listdir("a") == os.listdir("b") == []


@on_a_loop
async def test_the_ledger_is_opened_off_the_loop(postgres_url, monkeypatch, caplog):
    loops, connect = [], psycopg.connect

    def noting_the_loop(*arguments, **settings):
        loops.append(running_loop())
        return connect(*arguments, **settings)

    monkeypatch.setattr(psycopg, "connect", noting_the_loop)
    sessions = [coherent(plain(postgres_url)) for _ in range(3)]
    await asyncio.gather(*(session.add_items([said("a")]) for session in sessions))
    assert set(loops) == {None}
    assert not caplog.records


@on_a_loop
async def test_a_local_history_stays_with_its_schema(postgres_url, caplog):
    with CoherenceAdapterCore("sqlite:///.ccs/ledger.db") as core:
        first = plain(postgres_url, "acme")  # With the name that the first release gave it.
        await coherent(first, core=core, name=address(first)[0]).add_items([said("a")])
        other = coherent(plain(postgres_url), core=core)
        await other.add_items([said("x"), said("y")])
        for _ in range(2):
            await coherent(plain(postgres_url, "acme")).add_items([said("b")])
        assert histories(core) == [["append"], ["append"] * 3]
    (warning,) = caplog.messages
    assert "ccs copy" in warning


@pytest.mark.parametrize("translated", [False, True])
@on_a_loop
async def test_two_schemas_are_two_storages(postgres_url, core, translated):
    acme, globex = (
        coherent(plain(postgres_url, schema, translated=translated), core=core)
        for schema in ("acme", "globex")
    )
    for session in (acme, globex, acme):
        await session.add_items([said("a")])
    assert histories(core) == [["append"], ["append"] * 2]


@on_a_loop
async def test_without_psycopg_the_ledger_stays_local(postgres_url, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "ccs_core.ledger.postgres", None)
    session = coherent(plain(postgres_url))
    await session.add_items([said("a")])
    assert (await texts(session), histories(CoherenceAdapterCore())) == (["a"], [["append"]])
    (warning,) = caplog.messages
    assert "[postgres]" in warning


@on_a_loop
async def test_a_second_ledger_is_an_error_at_the_first_use(postgres_url, core):
    first = coherent(plain(postgres_url))
    await first.get_items()
    with pytest.raises(InvalidInput, match="Two ledgers"):
        await coherent(plain(postgres_url), core=core).get_items()


class RedisSession(SQLiteSession):
    """Stands in for the SDK's, which is known by its name."""


@pytest.mark.parametrize(
    "make",
    [
        lambda: RedisSession("chat"),
        lambda: OpenAIConversationsSession(conversation_id=os.urandom(4).hex(), openai_client=...),
    ],
)
def test_another_session_on_a_server_is_warned_of_once(make, core, caplog):
    coherent(SQLiteSession("chat")), coherent(make(), core=core)
    assert not caplog.records
    coherent(make()), coherent(make())
    (warning,) = caplog.messages
    assert "CCS_URL" in warning
