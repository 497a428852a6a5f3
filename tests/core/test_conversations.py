"""Runs on one conversation take turns."""

import asyncio
import contextvars
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ccs_core import CoherenceAdapterCore, ConversationBusy
from ccs_core.calls import Guard, conversations
from tests.support.processes import until


@pytest.fixture
def guard(core):
    return Guard(core=core)


def turn(guard, name="t1", storage="chats"):
    return guard.conversation(storage, name, f"the chat {name}")


def is_free(guard, *name):
    lock = turn(guard, *name)
    try:
        return lock.try_take()
    finally:
        lock.release()


def test_only_the_same_conversation_in_the_same_storage_waits(guard):
    with turn(guard):
        assert not is_free(guard)
        assert is_free(guard, "t2")
        assert is_free(guard, "t1", "other chats")
    assert is_free(guard)


def test_a_run_does_not_wait_for_itself(guard):
    with turn(guard):
        with turn(guard):
            pass
        assert not is_free(guard)


def test_the_timeout_says_what_to_do(guard):
    impatient = Guard(core=guard.core, turn_timeout=0.05)
    with turn(guard), pytest.raises(ConversationBusy, match=r"the chat t1 .* turn_timeout="):
        contextvars.Context().run(turn(impatient).__enter__)
    assert is_free(guard)


def test_many_async_runs_keep_their_order_and_lose_nothing(guard):
    saved = []

    async def run(number):
        async with turn(guard):
            loaded = list(saved)
            await asyncio.sleep(0)
            saved[:] = [*loaded, number]

    async def all_at_once():
        await asyncio.gather(*map(run, range(40)))

    asyncio.run(all_at_once())
    assert saved == list(range(40))


def test_a_cancelled_waiter_leaves_the_line(guard):
    async def main():
        waiter = turn(guard)
        task = asyncio.create_task(waiter.__aenter__())
        holder = turn(guard)
        assert holder.try_take()
        while not waiter.waited:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        holder.release()

    asyncio.run(main())
    assert is_free(guard)


def test_a_blocking_call_does_not_wait_for_a_run_on_its_own_loop(guard):
    async def main():
        async with turn(guard):
            with pytest.raises(ConversationBusy, match="async method"):
                contextvars.Context().run(turn(guard).__enter__)

    asyncio.run(main())


def test_a_turn_that_nothing_refers_to_ends(guard):
    assert turn(guard).try_take()
    gc.collect()
    assert is_free(guard)


HOLDER = """
import sys
from pathlib import Path
from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard

url, storage = sys.argv[1:]
guard = Guard(core=CoherenceAdapterCore(url) if url else None)
with guard.conversation(Path(storage) if "." in storage else storage, "t1", "it"):
    print("holding", flush=True)
    sys.stdin.read()
"""


def holder(url, storage, **options):
    command = [sys.executable, "-c", HOLDER, url, storage]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    assert process.stdout.readline().strip() == b"holding"
    return process


def test_another_process_is_waited_for_until_it_is_killed(guard, url):
    with holder(url, "chats") as process, ThreadPoolExecutor(1) as pool:
        lock = turn(guard)
        assert not lock.try_take()
        waiting = pool.submit(lock.wait)
        process.kill()
        waiting.result(60)
        lock.release()


def test_processes_in_different_folders_meet_at_the_file(tmp_path):
    Path("elsewhere").mkdir()
    with holder("", str(tmp_path / "chats.db"), cwd="elsewhere"):
        assert not is_free(Guard(), "t1", Path("chats.db"))


@pytest.mark.parametrize("another_runs", [False, True])
def test_a_stream_that_is_left_gives_way(guard, monkeypatch, another_runs):
    monkeypatch.setattr(conversations, "IDLE", 0.01)
    stream = turn(guard)
    assert stream.try_take()
    stream.pause()
    until(lambda: stream.gave_way)
    if another_runs:
        with turn(guard):
            pass
    stream.resume()
    assert stream.try_take()
    assert bool(stream.overtaken) == another_runs
    stream.release()


def test_a_core_that_observes_names_the_overlap(url):
    with CoherenceAdapterCore(url, observe_only=True) as core:
        guard = Guard(core=core)
        with turn(guard), turn(guard, "t2"):
            assert core.doctor().findings == []
            second = turn(guard)
            assert not second.try_take()
            second.wait()
        (finding,) = core.doctor().findings
        assert (finding.kind, finding.key) == ("lost-update", "the chat t1")
