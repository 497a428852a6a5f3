"""Copy a SQLite ledger, whole, into an empty one."""

import sqlite3
from collections.abc import Iterator
from typing import cast

from ccs_core.ledger import schema
from ccs_core.ledger.database import Row, Sql
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import new_id
from ccs_core.ledger.sqlite import Sqlite
from ccs_core.protocol.errors import InvalidInput

_TABLES = [table for table in schema.TABLES if table != "meta"]
_BATCH_BYTES = 4_000_000


def copy_ledger(source: Ledger, target: Ledger) -> dict[str, int]:
    """All or nothing, with the source's writers held off. Returns each table's number of rows."""
    if not isinstance(source.database, Sqlite):
        raise InvalidInput("Only a SQLite ledger can be copied. For PostgreSQL, use pg_dump.")
    if source.id == target.id:
        raise InvalidInput("The source and the target are the same ledger.")
    attempt = new_id()

    def copy(old: Sql, new: Sql) -> None:
        new.lock_heads([], lists=True)
        if new.rows("SELECT 1 FROM {ccs}meta WHERE name = 'copy' AND value = ?", attempt):
            return  # Our own commit, whose reply was lost.
        if any(new.rows(f"SELECT 1 FROM {{ccs}}{table} LIMIT 1") for table in ("heads", "views")):
            raise InvalidInput(f"{target.url} is already in use. Copy into an empty ledger.")
        for table in _TABLES:
            for columns, rows in _batches(cast(sqlite3.Connection, old), table):
                marks = ", ".join("?" * len(columns))
                new.each(
                    f"INSERT INTO {{ccs}}{table} ({', '.join(columns)}) VALUES ({marks})", rows
                )
        facts: dict[str, str] = dict(
            old.rows("SELECT name, value FROM {ccs}meta WHERE name <> 'id'")
        )
        new.each(schema.SET_META, {**facts, "copy": attempt, "copied-from": source.id}.items())

    def with_source_held(old: Sql) -> dict[str, int]:
        target.database.write(lambda new: copy(old, new))
        return {table: old.rows(f"SELECT COUNT(*) FROM {{ccs}}{table}")[0][0] for table in _TABLES}

    return source.database.write(with_source_held)


def _batches(source: sqlite3.Connection, table: str) -> Iterator[tuple[list[str], list[Row]]]:
    """In order, and without `seq`, which the target gives out again."""
    cursor = source.execute(f"SELECT * FROM {table} ORDER BY 1")
    skip = cursor.description[0][0] == "seq"
    columns = [column[0] for column in cursor.description[skip:]]
    rows: list[Row] = []
    size = 0
    for row in cursor:
        rows.append(row[skip:])
        size += 1000 + sum(len(cell) for cell in row if isinstance(cell, bytes))
        if size > _BATCH_BYTES:
            yield columns, rows
            rows, size = [], 0
    yield columns, rows
