"""Read and set a ledger's named facts, and inspect a ledger without opening it for use."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ccs_core.ledger import schema
from ccs_core.ledger.database import Database, Sql
from ccs_core.ledger.prefixes import UNDER, span
from ccs_core.ledger.urls import _connect, sqlite_path
from ccs_core.protocol.values import RESERVED

_TIMEOUT = 30


@contextmanager
def glance(url: str) -> Iterator[Database | None]:
    """The ledger's database, or None if there is no ledger. Nothing is created or migrated."""
    path = sqlite_path(url)
    if path and not path.is_file():
        yield None
        return
    with closing(_connect(url, _TIMEOUT, create=False)) as database:
        yield database if database.read(lambda sql: sql.has_table("meta")) else None


def fact(database: Database, name: str) -> str | None:
    return database.read(lambda sql: schema.fact(sql, name))


def swap_fact(database: Database, name: str, old: str | None, new: str) -> str | None:
    """Set a fact if it is still `old`. Returns what it is then, so that racers agree."""

    def work(sql: Sql) -> str | None:
        if old is None:
            sql.change("INSERT INTO {ccs}meta VALUES (?, ?) ON CONFLICT DO NOTHING", name, new)
        else:
            query = "UPDATE {ccs}meta SET value = ? WHERE name = ? AND value = ?"
            sql.change(query, new, name, old)
        return schema.fact(sql, name)

    return database.write(work)


def has_history(database: Database, prefix: str) -> bool:
    """Whether a key under `prefix` was ever written. Under "", only ordinary keys count."""
    low, high = span(prefix)
    ranges = [(low, high)] if prefix else [(low, RESERVED), (span(RESERVED)[1], high)]
    query = f"SELECT 1 FROM {{ccs}}heads h WHERE {UNDER} AND h.version > 0 LIMIT 1"
    return any(database.rows(query, *bounds) for bounds in ranges)
