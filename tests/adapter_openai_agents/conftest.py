import pytest
from agents import SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession, EncryptedSession, SQLAlchemySession
from sqlalchemy import NullPool, make_url

from tests.adapter_openai_agents.summaries import compacting

KINDS = ["sqlite", "postgres", "compaction", "encrypted", "advanced"]


@pytest.fixture(autouse=True)
def _no_wait_for_a_refill(monkeypatch):
    """Tests hold the gap in a trim open, or close it, by their order of events."""
    monkeypatch.setattr("ccs_core.protocol.item_changes._PATIENCE", 0)


@pytest.fixture
def open_sqlite():
    opened = []

    def open_one(cls=SQLiteSession, **details):
        opened.append(cls(session_id="chat", db_path="chat.db", **details))
        return opened[-1]

    yield open_one
    for session in opened:
        session.close()


@pytest.fixture
def open_postgres(request):
    def open_one():
        url = make_url(request.getfixturevalue("postgres_url")).set(drivername="postgresql+asyncpg")
        return SQLAlchemySession.from_url(
            "chat", url=url, engine_kwargs={"poolclass": NullPool}, create_tables=True
        )

    return open_one


@pytest.fixture(params=KINDS)
def open_session(request, open_sqlite, open_postgres):
    """Each call gives a new, plain session object on the same stored history."""
    return {
        "sqlite": open_sqlite,
        "postgres": open_postgres,
        "compaction": lambda: compacting(open_sqlite()),
        "encrypted": lambda: EncryptedSession("chat", open_sqlite(), "a test's key"),
        "advanced": lambda: open_sqlite(AdvancedSQLiteSession, create_tables=True),
    }[request.param]
