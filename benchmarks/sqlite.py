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


def _with_history(connection: sqlite3.Connection) -> Operation:
    """The least that a history and a trace cost: their rows in plain SQL, and nothing else."""
    connection.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
        CREATE TABLE heads (key TEXT PRIMARY KEY, version INTEGER) WITHOUT ROWID;
        CREATE TABLE versions (key TEXT, version INTEGER, value TEXT, PRIMARY KEY (key, version));
        CREATE TABLE trace (seq INTEGER PRIMARY KEY, kind TEXT, key TEXT, version INTEGER);
        INSERT INTO heads VALUES ('key', 1)"""
    )
    connection.execute("INSERT INTO versions VALUES ('key', 1, ?)", (value(),))

    def swap() -> None:
        query = """SELECT version, value FROM heads CROSS JOIN versions USING (key, version)
            WHERE key = ?"""
        ((old, text),) = connection.execute(query, ("key",)).fetchall()
        connection.execute("BEGIN IMMEDIATE")
        query = "UPDATE heads SET version = version + 1 WHERE key = ? AND version = ?"
        assert connection.execute(query, ("key", old)).rowcount == 1
        connection.execute("INSERT INTO versions VALUES (?, ?, ?)", ("key", old + 1, bumped(text)))
        events = [("read", "key", old), ("write", "key", old + 1)]
        connection.executemany("INSERT INTO trace VALUES (NULL, ?, ?, ?)", events)
        connection.execute("COMMIT")

    return swap


def run(bench: Bench) -> list[Row]:
    with (
        CoherenceAdapterCore(f"sqlite:///{bench.folder}/ledger.db") as core,
        closing(sqlite3.connect(bench.folder / "bare.db", isolation_level=None)) as connection,
        closing(sqlite3.connect(bench.folder / "floor.db", isolation_level=None)) as another,
    ):
        ours = Local(guarded(core))
        swap, with_history = Local(_bare(connection)), Local(_with_history(another))
        mine, bare, floor = interleave(bench, ours, swap, with_history, batch=50, batches=20)
        baseline = Side("bare compare-and-swap", bare)
        row = compare(
            "Read-modify-write, SQLite",
            mine,
            baseline,
            at_most=1.8,
            durability="Both: WAL, `synchronous=FULL`",
        ).using(ours.cpu, swap.cpu)
        work = "For scale: plain SQL that keeps a history and a trace"
        return [
            row.explained(partial(ours.profile, bench.profiled)),
            compare(work, floor, baseline, durability=row.durability).using(
                with_history.cpu, swap.cpu
            ),
        ]
