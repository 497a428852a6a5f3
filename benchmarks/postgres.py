"""The PostgreSQL ledger against bare SQL, on a temporary server on this machine."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from select import select
from statistics import median_high

import psycopg

from benchmarks.crowd import crowd
from benchmarks.rows import Row, Side, compare, not_run, rate
from benchmarks.sqlite import guarded
from benchmarks.timing import Bench, Local, Operation, bumped, interleave, processes, value
from ccs_core import CoherenceAdapterCore
from tests.support.postgres import PostgresServer, find_binaries

_DURABLE = "Both: `fsync=on`, `synchronous_commit=on`"


@contextmanager
def _ours(url: str, number: int) -> Iterator[Operation]:
    with CoherenceAdapterCore(url) as core:
        yield guarded(core, f"key/{number}")


@contextmanager
def _bare(url: str, number: int) -> Iterator[Operation]:
    with psycopg.connect(url, autocommit=True, prepare_threshold=0) as connection:
        cursor, key = connection.cursor(binary=True), f"key/{number}"
        cursor.execute("INSERT INTO items VALUES (%s, 1, %s)", (key, value()))

        def swap() -> None:
            query = "SELECT version, value FROM items WHERE key = %s"
            ((version, text),) = cursor.execute(query, (key,)).fetchall()
            query = (
                "UPDATE items SET version = version + 1, value = %s WHERE key = %s AND version = %s"
            )
            assert cursor.execute(query, (bumped(text), key, version)).rowcount == 1

        yield swap


def run(bench: Bench) -> list[Row]:
    if find_binaries() is None:
        return [not_run("PostgreSQL", "`pg_ctl` was not found")]
    processes.set_forkserver_preload([__name__, "ccs_core.ledger.postgres"])
    server = PostgresServer()
    try:
        url = server.new_database()
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute("CREATE TABLE items (key TEXT PRIMARY KEY, version BIGINT, value TEXT)")
            for setting in ("fsync", "synchronous_commit"):
                assert admin.execute(f"SHOW {setting}").fetchone() == ("on",)
        return [
            _one_client(bench, url),
            _round_trips(bench, url, server.port),
            _many_clients(bench, url),
        ]
    finally:
        server.remove()


def _one_client(bench: Bench, url: str) -> Row:
    with _ours(url, -1) as operation, _bare(url, -1) as swap:
        ours = Local(operation)
        mine, bare = interleave(bench, ours, Local(swap), batch=50, batches=12)
        baseline = Side("bare read and conditional update", bare)
        row = compare(
            "Read-modify-write, PostgreSQL", mine, baseline, at_most=2, durability=_DURABLE
        )
        return row.explained(partial(ours.profile, bench.profiled))


def _many_clients(bench: Bench, url: str) -> Row:
    size = bench.count(64)
    bench.say(f"{size} clients")
    with crowd(size, {"ours": partial(_ours, url), "bare": partial(_bare, url)}) as clients:
        clients.race(bench, seconds=2)
        ours, bare = clients.tallies.values()
        assert not ours.failed + bare.failed, "A client failed on a key of its own."
        row = compare(
            f"{size} processes on PostgreSQL, separate keys",
            ours.rates,
            Side("bare SQL", bare.rates),
            at_least=0.5,
            durability=_DURABLE,
            show=rate,
        )
        return row.explained(
            partial(clients.profile, bench, "ours"), "CPU time, in one of the processes"
        )


def _round_trips(bench: Bench, url: str, port: int) -> Row:
    with (
        closing(_Relay(port)) as relay,
        CoherenceAdapterCore(url.replace(f":{port}/", f":{relay.port}/")) as core,
    ):
        view, reads, writes = core.agent("bench"), [], []
        for number in range(bench.count(600, 15)):
            before = relay.requests
            view.read("counted")
            between = relay.requests
            view.write("counted", value(number))
            reads.append(between - before)
            writes.append(relay.requests - between)
    read, write = median_high(reads), median_high(writes)
    mean = (sum(reads) + sum(writes)) / (2 * len(reads))
    ours, result = f"read {read}, write {write}", f"{mean:.2f} on average, with set-up and sweeps"
    return Row("Round trips to PostgreSQL", ours, "", result, "one each", read == write == 1)


class _Relay:
    """Stands before the server, and counts each time that a client begins to speak."""

    def __init__(self, port: int) -> None:
        self.requests = 0
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        with client, socket.create_connection(self._target) as server, suppress(OSError):
            last = server
            while data := (speaker := select([client, server], [], [])[0][0]).recv(65536):
                self.requests += speaker is client and last is server
                last = speaker
                (server if speaker is client else client).sendall(data)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
