"""What makes calls cheap must never change their outcome."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from ccs_core import CoherenceAdapterCore, LeaseUnavailable, StaleView
from ccs_core.concurrency import PerCaller
from ccs_core.ledger.ledger import _HEAD
from tests.support.processes import in_thread
from tests.support.stores import FolderStore


def test_a_remembered_head_never_hides_what_another_process_did(open_core):
    mine, theirs = open_core().engine.ledger, open_core()
    bob, leases = theirs.agent("bob"), []
    for change in (
        lambda: bob.write("plan", "one"),
        lambda: bob.write("plan", "two"),
        lambda: leases.append(bob.lease("plan")),
        lambda: leases.pop().release(),
        lambda: bob.write("plan", "two", ttl=60),
        lambda: bob.write("plan", "two"),
        lambda: theirs.engine.ledger.applies.mark([mine.head("plan")], {"plan": ""}),
        lambda: bob.forget("plan"),
    ):
        before = mine.head("plan")
        change()
        assert before != mine.head("plan") == mine.heads(["plan", "other"])["plan"]


def test_a_write_on_a_remembered_head_still_meets_a_lease_or_a_newer_version(open_core):
    ana, bob = open_core().agent("ana"), open_core().agent("bob")
    ana.write("plan", "one")
    with bob.lease("plan"), pytest.raises(LeaseUnavailable):
        ana.write("plan", "two")
    ana.read("plan")
    bob.write("plan", "bob's")
    with pytest.raises(StaleView):
        ana.write("plan", "two")


def test_on_postgres_a_read_does_not_go_through_the_history(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        ana = core.agent("ana")
        for number in range(200):
            ana.write("plan", number)
        query = f"EXPLAIN (ANALYZE, FORMAT JSON) {_HEAD}"
        (([plan],),) = core.engine.ledger.database.rows(query, "plan")

    def rows_met(node):
        own = node["Actual Rows"] + sum(n for name, n in node.items() if "Rows Removed" in name)
        return max([own, *map(rows_met, node.get("Plans", ()))])

    assert rows_met(plan["Plan"]) == 1


def test_a_loser_waits_only_so_long_for_its_turn(open_core):
    core = open_core(timeout=1)
    ana, bob, tries = core.agent("ana"), core.agent("bob"), []

    def beaten_twice(count):
        tries.append(count)
        if len(tries) <= 2:
            bob.write("count", len(tries))
        return "ana's"

    with core.engine.ledger.locks.hold(["count"], purpose="update"):  # A peer whose turn is slow.
        in_thread(lambda: ana.update("count", beaten_twice))
    assert (tries, ana.read("count").value) == ([None, 1, 2], "ana's")


def test_after_a_lost_race_on_a_stores_key_updates_take_turns(core, tmp_path):
    core.engine.queue.slow = float("inf")
    key = (store := core.engine.attach(FolderStore(tmp_path / "folder"))).key("count")
    together, calls = threading.Barrier(2, timeout=60), []

    def add_one(count):
        calls.append(count)
        if len(calls) <= 2:
            together.wait()
        return (count or 0) + 1

    def updates(name):
        for _ in range(10):
            core.agent(name).update(key, add_one)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(updates, ("ana", "bob")))
    assert store.load("count") == 20
    assert len(calls) <= 22  # The first race, and one with an update that was already under way.


def test_slow_work_does_not_go_on_queueing(core):
    queue, keys = core.engine.queue, ["ccs:folder/count"]
    queue.lost(keys, tries=0, seconds=2 * queue.slow)
    assert not queue.is_due(keys, tries=0)
    queue.lost(keys, tries=0, seconds=0)
    assert queue.is_due(keys, tries=0)
    with core.engine.ledger.locks.hold(keys):
        assert not queue.is_due(keys, tries=0)
    queue.slow = -1
    (turn := queue.turn(keys)).wait()
    turn.close()
    assert not queue.is_due(keys, tries=0)


def test_what_a_thread_saw_goes_with_the_thread():
    class Seen:
        pass

    mapping, seen = PerCaller(), weakref.ref(value := Seen())
    in_thread(lambda value=value: mapping.own().update(key=value))
    del value
    gc.collect()
    assert seen() is None
