"""Copy a ledger as it was at one instant: into an empty ledger, or into a backup file."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from ccs_core.ledger import schema
from ccs_core.ledger.database import Row, Sql
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import new_id
from ccs_core.ledger.sqlite import Sqlite
from ccs_core.ledger.systems import flush
from ccs_core.ledger.urls import sqlite_path
from ccs_core.protocol.errors import InvalidInput, LedgerError

_ORDER = {"heads": "key", "history": "key, version", "views": "session, agent, key"}
_TABLES = [table for table in schema.TABLES if table != "meta"]
_SHOWN_AS = {"history": "versions"}
_BATCH_BYTES = 4_000_000


def copy_ledger(source: Ledger, target: Ledger) -> dict[str, int]:
    """All or nothing. Returns each table's number of rows."""
    if source.instance == target.instance:
        raise InvalidInput("The source and the target are the same ledger.")
    attempt = new_id()

    def fill(old: Sql, new: Sql) -> None:
        new.lock_heads([], lists=True)
        if schema.fact(new, "copy") == attempt:
            return  # Our own commit, whose reply was lost.
        if any(new.rows(f"SELECT 1 FROM {{ccs}}{table} LIMIT 1") for table in ("heads", "views")):
            raise InvalidInput(f"{target.url} is already in use. Copy into an empty ledger.")
        _copy_rows(old, new, {"id": target.id, "copy": attempt, "copied-from": source.id})

    def copy(old: Sql) -> dict[str, int]:
        target.database.write(lambda new: fill(old, new))
        return _counts(old)

    return source.database.snapshot(copy)


def back_up(source: Ledger, target: Path) -> None:
    """Into a new SQLite file, which appears whole or not at all. Writers are not held up.

    The file is not in WAL mode, which is how it is told from the ledger that it may replace.
    """
    draft, timeout = target.with_name(f".{target.name}-{new_id()}"), source.database.timeout

    def fill(old: Sql, new: Sql) -> None:
        schema.create(new)
        _copy_rows(old, new, {})

    try:
        if os.path.lexists(target):
            raise InvalidInput(f"{target} exists. A backup never replaces a file.")
        draft.touch(mode=0o600)
        if path := sqlite_path(source.url):
            with closing(Sqlite(path, timeout)) as original:
                original.copy_to(draft)
        else:
            with closing(Sqlite(draft, timeout)) as copy:
                source.database.snapshot(lambda old: copy.write(partial(fill, old)))
            with closing(sqlite3.connect(draft)) as connection:
                connection.execute("PRAGMA journal_mode = DELETE")
        _flush(draft)
        draft.rename(target)
        if os.name == "posix":
            _flush(target.parent)
    except OSError as error:
        raise LedgerError(f"The backup {target} can't be written: {error.strerror}.") from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def _copy_rows(old: Sql, new: Sql, facts: Mapping[str, str]) -> None:
    for table in _TABLES:
        # Without `seq`, which the target gives out again.
        columns = [name for name in schema.columns(table) if name != "seq"]
        insert = f"INSERT INTO {{ccs}}{table} ({', '.join(columns)})"
        for rows in _batches(old, table, columns):
            new.each(f"{insert} VALUES ({', '.join('?' * len(columns))})", rows)
    new.each(schema.SET_META, {**schema.facts(old), "format": str(schema.FORMAT), **facts}.items())


def _batches(old: Sql, table: str, columns: list[str]) -> Iterator[list[Row]]:
    """In order, with a few megabytes in memory at a time."""
    order = _ORDER.get(table, "seq")
    width = order.count(",") + 1
    size = next((f"length({name})" for name in ("data", "body") if name in columns), "0")
    after, last = "", tuple[object, ...]()
    while True:
        rest = f"FROM {{ccs}}{table} {after} ORDER BY {order} LIMIT ?"
        total = count = 0
        for (length,) in old.rows(f"SELECT {size} {rest}", *last, 2000):
            if total < _BATCH_BYTES:
                total, count = total + length, count + 1
        if not count:
            return
        rows = old.rows(f"SELECT {order}, {', '.join(columns)} {rest}", *last, count)
        yield [row[width:] for row in rows]
        after, last = f"WHERE ({order}) > ({', '.join('?' * width)})", rows[-1][:width]


def _counts(sql: Sql) -> dict[str, int]:
    return {
        _SHOWN_AS.get(table, table): sql.rows(f"SELECT COUNT(*) FROM {{ccs}}{table}")[0][0]
        for table in _TABLES
    }
