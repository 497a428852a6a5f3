"""A guarded read-modify-write on the SQLite ledger, against a bare compare-and-swap."""

import sqlite3
from contextlib import closing
from functools import partial

from benchmarks.rows import Row, Side, compare
from benchmarks.timing import Bench, Local, Operation, bumped, interleave, value
from ccs_core import CoherenceAdapterCore


def guarded(core: CoherenceAdapterCore, key: str = "key") -> Operation:
    view = core.agent("bench")
    view.write(key, value())
    return lambda: view.write(key, bumped(view.read(key).value))


def _bare(connection: sqlite3.Connection) -> Operation:
    connection.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
        CREATE TABLE items (key TEXT PRIMARY KEY, version INTEGER, value TEXT)"""
    )
    connection.execute("INSERT INTO items VALUES ('key', 1, ?)", (value(),))

    def swap() -> None:
        query = "SELECT version, value FROM items WHERE key = ?"
        ((version, text),) = connection.execute(query, ("key",)).fetchall()
        query = "UPDATE items SET version = version + 1, value = ? WHERE key = ? AND version = ?"
        assert connection.execute(query, (bumped(text), "key", version)).rowcount == 1

    return swap


def run(bench: Bench) -> list[Row]:
    with (
        CoherenceAdapterCore(f"sqlite:///{bench.folder}/ledger.db") as core,
        closing(sqlite3.connect(bench.folder / "bare.db", isolation_level=None)) as connection,
    ):
        ours = Local(guarded(core))
        mine, bare = interleave(bench, ours, Local(_bare(connection)), batch=50, batches=20)
        row = compare(
            "Read-modify-write, SQLite",
            mine,
            Side("bare compare-and-swap", bare),
            at_most=1.5,
            durability="Both: WAL, `synchronous=FULL`",
        )
        return [row.explained(partial(ours.profile, bench.profiled))]
