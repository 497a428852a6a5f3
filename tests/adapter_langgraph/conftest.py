import sqlite3
from contextlib import ExitStack, closing

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from ccs_adapters.langgraph import CCSStore
from tests.adapter_langgraph.support import seeded


@pytest.fixture
def store(core):
    return seeded(CCSStore(core=core))


@pytest.fixture
def open_store(request, tmp_path):
    """Opens one of LangGraph's own stores. Those of one kind and name share their storage."""
    databases = {}

    def open_store(kind, name="store", **options):
        if kind == "memory":
            return InMemoryStore(**options)
        if kind == "sqlite":
            path = tmp_path / f"{name}.db"
            connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            connection.execute("PRAGMA synchronous = OFF")
            opened = SqliteStore(stack.enter_context(closing(connection)), **options)
        else:
            if name not in databases:
                databases[name] = request.getfixturevalue("postgres").new_database()
            opened = stack.enter_context(PostgresStore.from_conn_string(databases[name], **options))
        opened.setup()
        return opened

    with ExitStack() as stack:
        yield open_store
