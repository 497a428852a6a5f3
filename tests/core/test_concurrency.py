"""Processes, forks and event loops."""

import asyncio
import inspect
import os
import threading

import pytest

from ccs_core import CoherenceAdapterCore, StaleView, View
from tests.support.processes import in_processes, in_threads
from tests.support.stores import FolderStore
from tests.support.systems import forks


def _count_up(url, times):
    view = CoherenceAdapterCore(url).agent(f"worker-{os.getpid()}")
    return [view.update("count", lambda n: (n or 0) + 1).value for _ in range(times)]


def test_eight_processes_that_start_on_an_empty_database_count_to_400(url):
    counts = in_processes(_count_up, [(url, 50)] * 8)
    assert sorted(count for some in counts for count in some) == list(range(1, 401))
    with CoherenceAdapterCore(url) as core:
        assert core.agent("judge").read("count").value == 400
        assert core.refused() == []


def test_threads_share_an_in_memory_ledger():
    view = CoherenceAdapterCore("memory://").agent("ana")
    in_threads(*[lambda: [view.append("log", "x") for _ in range(50)]] * 8)
    assert view.read("log").value == "x" * 400


@forks
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_core_works_on_both_sides_of_a_fork(core, ana):
    def count_up():
        for _ in range(20):
            ana.update("count", lambda n: (n or 0) + 1)
        asyncio.run(ana.aread("count"))

    count_up()
    children = []
    for _ in range(3):
        if (child := os.fork()) == 0:
            status = 1
            try:
                count_up()
                core.close()
                status = 0
            finally:
                os._exit(status)
        children.append(child)
    count_up()
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    assert ana.read("count").value == 100
    assert sum(event.kind == "read" for event in core.trace()) == 6


def test_every_call_of_a_view_has_an_async_twin():
    names = {name for name, _ in inspect.getmembers(View, callable) if not name.startswith("_")}
    twins = {f"a{name}" for name in names} & names
    assert {f"a{name}" for name in names - twins} == twins


def test_a_read_under_wait_for_belongs_to_the_task_that_asked(ana, bob):
    async def main():
        await ana.aread("plan")
        await bob.awrite("plan", "his")
        await asyncio.wait_for(ana.aread("plan"), 60)
        return await ana.awrite("plan", "hers")

    assert asyncio.run(main()).version == 2


def test_aupdate_takes_an_async_function(ana):
    async def next_count(count):
        await asyncio.sleep(0)
        return (count or 0) + 1

    async def main():
        await asyncio.gather(*(ana.aupdate("count", next_count) for _ in range(20)))

    asyncio.run(main())
    assert ana.read("count").value == 20


def cancelled_midway(start, stall):
    """The loop can only get to the cancellation if the stalled call is not blocking it."""
    entered, go_on = threading.Event(), threading.Event()

    def pause(*_):
        entered.set()
        assert go_on.wait(60)

    async def main():
        stall(pause)
        task = asyncio.create_task(start())
        await asyncio.to_thread(entered.wait)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0)
        assert not task.done()
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())


def test_a_begun_write_settles_before_its_cancellation(core, ana, tmp_path):
    store = core.engine.attach(FolderStore(tmp_path / "store"))
    cancelled_midway(
        lambda: ana.awrite(store.key("plan"), "hers"), lambda p: setattr(store, "before_store", p)
    )
    assert store.load("plan") == "hers"
    assert core.audit().findings == []


def test_a_cancelled_read_is_not_a_read(core, ana, bob, tmp_path, monkeypatch):
    store = core.engine.attach(FolderStore(tmp_path / "store"))
    key, load = store.key("plan"), store.load
    ana.read(key)
    bob.write(key, "his")
    cancelled_midway(
        lambda: ana.aread(key),
        lambda pause: monkeypatch.setattr(store, "load", lambda item: pause() or load(item)),
    )
    with pytest.raises(StaleView):
        ana.write(key, "hers")
