"""A ledger with ten times the keys, notices among many keys and many agents, and its size."""

import random
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import ledger_size, rows
from benchmarks.rows import Row, Side, compare, duration
from benchmarks.timing import Bench, Operation, interleave, remote, value
from ccs_core import CoherenceAdapterCore, View

_LISTED = 100
_PUBLISHED = 10_000
_COPIES = 10


def _key(number: int, copy: int = 0) -> str:
    return f"{copy}/{number // _LISTED:04}/{number % _LISTED:02}"


def _fill(ledger: Path, size: int) -> None:
    with CoherenceAdapterCore(f"sqlite:///{ledger}") as core:
        for first in range(0, size, _PUBLISHED):
            numbers = range(first, min(size, first + _PUBLISHED))
            core.agent("filler").atomic_publish({_key(n): value(n) for n in numbers})


def _multiply(ledger: Path) -> None:
    """Repeat each key's rows under nine more keys. Publishing them would take minutes."""
    with closing(sqlite3.connect(ledger, isolation_level=None)) as connection:
        for table in ("heads", "history", "trace"):
            query = "SELECT name FROM pragma_table_info(?) WHERE name NOT IN ('key', 'seq')"
            columns = ", ".join(name for (name,) in connection.execute(query, (table,)))
            for copy in range(1, _COPIES):
                connection.execute(
                    f"""INSERT INTO {table} (key, {columns}) SELECT ? || substr(key, 2), {columns}
                    FROM {table} WHERE key >= '0' AND key < '1' ORDER BY key""",
                    (copy,),
                )


@contextmanager
def _operation(kind: str, ledger: Path, size: int, copies: int) -> Iterator[Operation]:
    dice, fresh = random.Random(kind), count(size)
    with CoherenceAdapterCore(f"sqlite:///{ledger}") as core:
        view = core.agent("bench")

        def any_key() -> str:
            return _key(dice.randrange(size), dice.randrange(copies))

        def read() -> None:
            assert view.read(any_key()).exists

        def write() -> None:
            view.write(any_key(), value(next(fresh)))

        def listing() -> None:
            assert len(view.keys(any_key()[:-2])) == _LISTED

        yield {"read": read, "write": write, "prefix listing": listing}[kind]


def _more_keys(bench: Bench) -> Iterator[Row]:
    few = bench.count(100_000, 200)
    many = few * _COPIES
    small, large = bench.folder / "small.db", bench.folder / "large.db"
    bench.say(f"filling ledgers of {few:,} and {many:,} keys")
    _fill(small, few)
    shutil.copy(small, large)
    _multiply(large)
    name, peaks = f"{few:,} keys", []
    for kind, batch in (("read", 200), ("write", 50), ("prefix listing", 100)):
        with (
            remote(partial(_operation, kind, large, few, _COPIES)) as big,
            remote(partial(_operation, kind, small, few, 1)) as little,
        ):
            mine, base = interleave(bench, big, little, batch=batch, batches=12)
            peaks.append((big.ask("peak_memory"), little.ask("peak_memory")))
            row = compare(f"A {kind} among {many:,} keys", mine, Side(name, base), at_most=1.5)
            yield row.explained(partial(big.ask, "profile", bench.profiled))
    most, base_most = map(max, zip(*peaks, strict=True))
    yield compare(
        f"Peak memory among {many:,} keys",
        [most],
        Side(name, [base_most]),
        at_most=1.1,
        show=rows.size,
    )


@contextmanager
def _statements() -> Iterator[list[str]]:
    """All that SQLite itself runs, on connections that are opened meanwhile."""
    statements: list[str] = []
    connect: Callable[..., sqlite3.Connection] = sqlite3.connect

    def traced(*args: Any, **kwargs: Any) -> sqlite3.Connection:
        connection = connect(*args, **kwargs)
        connection.set_trace_callback(statements.append)
        return connection

    with patch("sqlite3.connect", traced):
        yield statements


def _notices(bench: Bench) -> Iterator[Row]:
    url = f"sqlite:///{bench.folder}/notices.db"
    with _statements() as statements, CoherenceAdapterCore(url) as core:

        def row(work: str, views: list[View], changed: int) -> Row:
            queries, seconds = 0, 0.0
            for view in views:
                core.engine.ledger.trace.flush()
                statements.clear()
                start = time.perf_counter()
                assert len(view.notices()) == changed
                seconds += time.perf_counter() - start
                queries = max(queries, len(statements))
            result = f"{queries} {'query' if queries == 1 else 'queries'}"
            return Row(work, duration(seconds / len(views)), "", result, "one query", queries == 1)

        keys = [_key(number) for number in range(bench.count(10_000, 200))]
        writer, reader = core.agent("writer"), core.agent("reader")
        writer.atomic_publish(dict.fromkeys(keys, value()))
        for key in keys:
            reader.read(key)
        writer.atomic_publish(dict.fromkeys(keys[::100], value(1)))
        yield row(f"Notices for a view of {len(keys):,} keys", [reader], len(keys[::100]))

        readers = [core.agent(f"reader-{number}") for number in range(bench.count(1000))]
        for reader in readers:
            reader.read(keys[0])
        writer.write(keys[0], value(2))
        yield row(f"Notices for one of {len(readers):,} agents on a key", readers, 1)


def run(bench: Bench) -> list[Row]:
    return [*_more_keys(bench), *_notices(bench), *ledger_size.rows(bench)]
