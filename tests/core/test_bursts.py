"""A holder never waits for something that waiters can use up, and nobody waits for ever."""

import asyncio
import os
import signal
import threading
from types import SimpleNamespace

import psycopg
import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput, LedgerError, workers
from ccs_core.calls import Guard
from ccs_core.ledger import postgres_locks, postgres_pool, waiting
from ccs_core.ledger.waiting import Line, Ticket
from ccs_core.workers import Workers
from tests.support.postgres import PASSWORD, drop_connections
from tests.support.processes import Peer, in_threads, until
from tests.support.systems import WINDOWS

RUNS = 300 if WINDOWS else 2000  # Wine takes minutes over so many threads.


def burst(core, path_of, inside):
    """Each run calls a tool that is declared to edit a file, and so holds the file's lock."""
    volume = CoherentVolume("files", core=core)
    guard = Guard(core=core, files=volume.tools(edits={"edit": "path"}))

    async def run(number):
        async with guard.agent("ana").tool_call("edit", None, {"path": path_of(number)}):
            await inside(volume, number)

    async def main():
        await asyncio.gather(*map(run, range(RUNS)))

    asyncio.run(main())
    return volume


def test_very_many_runs_take_turns_at_one_key(core):
    async def count(volume, _):
        await volume.aappend("count.md", "x")

    assert burst(core, lambda _: "count.md", count).read("count.md") == "x" * RUNS


def test_very_many_runs_each_hold_a_key_and_need_a_second(core):
    everyone = asyncio.Barrier(RUNS)

    async def log(volume, number):
        await asyncio.wait_for(everyone.wait(), 240)
        await volume.aappend(f"log/{number}.md", "done")

    assert len(burst(core, lambda number: f"{number}.md", log).list("log/")) == RUNS


def test_jobs_that_wait_for_a_later_job_get_it_run():
    pool, go = Workers(), threading.Event()
    waiters = [pool.submit(go.wait, 60) for _ in range(600)]
    pool.submit(go.set)
    assert all(waiter.result() for waiter in waiters)


def test_a_holders_job_does_not_wait_for_each_waiter_to_get_a_thread(monkeypatch):
    """Thousands of threads take longer than the timeout to start, in a process that is busy."""
    pool, queued, go, start = Workers(), threading.Event(), threading.Event(), workers._start
    spare = threading.Semaphore(1)

    def start_just_one_more(loop):
        if threading.current_thread() is pool._watcher:
            queued.wait(60)
            if not spare.acquire(blocking=False):
                raise RuntimeError("can't start new thread")
        return start(loop)

    monkeypatch.setattr(workers, "_start", start_just_one_more)
    waiters = [pool.submit(go.wait, 20) for _ in range(600)]
    pool.submit(go.set)
    queued.set()
    assert all(waiter.result() for waiter in waiters)


@pytest.mark.parametrize(("served", "left"), [(True, 30), (False, 10)])
def test_patience_is_renewed_only_by_a_line_that_moves(monkeypatch, served, left):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(waiting, "time", clock)
    first, second = Ticket(line := Line()), Ticket(line)
    assert (first.wait(0), second.wait(0)) == (True, False)
    clock.monotonic, first.served = lambda: 120, served
    first.leave()
    assert (second.is_up(), second.patience_left(30)) == (True, left)
    second.leave()


def test_a_process_that_is_always_at_a_key_lets_another_in(url, open_core):
    locks, stop = open_core(timeout=1).engine.ledger.locks, threading.Event()

    def hog():
        while not stop.is_set():
            with locks.hold(["plan"]):
                stop.wait(0.05)

    def visit():
        try:
            with Peer(url, timeout=20) as peer:
                return peer.open()("core.engine.ledger.locks.take(['plan']).release() or 'in'")
        finally:
            stop.set()

    assert in_threads(hog, hog, visit)[-1] == "in"


def connections(url):
    with psycopg.connect(url) as admin:
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'counted'"
        return [pid for (pid,) in admin.execute(f"{query} AND datname = current_database()")]


@pytest.mark.parametrize(("setting", "budget"), [("", 8), ("&max_connections=2", 2)])
def test_a_core_keeps_to_its_budget_and_gives_it_back(postgres_url, monkeypatch, setting, budget):
    most = []
    with CoherenceAdapterCore(f"{postgres_url}?application_name=counted{setting}") as core:
        volume = CoherentVolume("files", core=core)

        def work(number):
            for _ in range(3):
                volume.append(f"{number % 20}.md", "x")
            most.append(len(connections(postgres_url)))

        in_threads(*(lambda number=number: work(number) for number in range(40)))
        assert 2 <= max(most) <= budget
        for module in (postgres_pool, postgres_locks):
            monkeypatch.setattr(module, "IDLE", 0.1)
        until(lambda: len(connections(postgres_url)) == 1)
        volume.append("0.md", "y")
        assert volume.read("0.md") == "xxxxxxy"
    until(lambda: not connections(postgres_url))


def test_a_role_with_fewer_connections_than_the_budget_still_gets_its_locks(postgres_url):
    role = f"app_{os.urandom(4).hex()}"
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 3")
        admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO {role}")
    with CoherenceAdapterCore(postgres_url.replace("//ccs:", f"//{role}:"), timeout=3) as core:
        read = core.engine.ledger.database.read
        read(lambda _: read(lambda _: read(lambda _: None)))  # It now has all three.
        core.engine.ledger.locks.take(["plan"]).release()


@pytest.mark.parametrize(
    ("query", "named"),
    [("pgbouncer=true", "'pgbouncer'"), ("max_connections=1", "max_connections=")],
)
def test_a_bad_parameter_is_named(postgres_url, query, named):
    with pytest.raises(InvalidInput, match=named):
        CoherenceAdapterCore(f"{postgres_url}?sslmode=prefer&{query}")


def test_a_connection_to_a_read_only_node_is_not_kept(postgres, postgres_url):
    def make(setting):
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
            name = postgres_url.rpartition("/")[2]
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {setting}")

    with CoherenceAdapterCore(postgres_url) as core:
        ana = core.agent("ana")
        ana.write("plan", 1)
        make("on")
        drop_connections(postgres_url)
        assert ana.read("plan").value == 1
        make("off")
        assert ana.write("plan", 2).version == 2


def test_a_frozen_server_process_is_given_up_on(postgres_url):
    with CoherenceAdapterCore(f"{postgres_url}?application_name=counted", timeout=0.2) as core:
        ana = core.agent("ana")
        ana.write("plan", 1)
        (frozen,) = connections(postgres_url)
        os.kill(frozen, signal.SIGSTOP)
        try:
            with pytest.raises(LedgerError, match="can't be reached"):
                ana.read("plan")
        finally:
            os.kill(frozen, signal.SIGCONT)
        assert ana.read("plan").value == 1
