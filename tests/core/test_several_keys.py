import asyncio
import threading

import pytest

from ccs_core import Conflict, InvalidInput, StaleView
from tests.support.processes import in_threads


@pytest.mark.parametrize("cut_of", [{"keys": ["p/a", "p/b", "p/c"]}, {"prefix": "p/"}])
def test_a_snapshot_is_one_cut_and_its_reads_count(ana, bob, cut_of):
    bob.atomic_publish({"p/a": 1, "p/b": 1})
    with ana.snapshot(**cut_of) as cut:
        first = cut.read("p/a").value
        bob.atomic_publish({"p/a": 2, "p/b": 2, "p/c": 2})
        assert (first, cut.read("p/b").value, cut.read("p/c").exists) == (1, 1, False)
        assert cut.keys() == ["p/a", "p/b"]
        with pytest.raises(InvalidInput, match="not in this snapshot"):
            cut.read("other")
    with pytest.raises(StaleView):
        ana.write("p/b", 3)


def test_snapshots_never_tear_under_a_busy_publisher(ana, bob):
    done = threading.Event()

    def publish():
        for number in range(60):
            bob.atomic_publish(dict.fromkeys("abc", number))
        done.set()

    def watch():
        while not done.is_set():
            cut = ana.snapshot(prefix="")
            assert len({cut.read(key).value for key in "abc"}) == 1

    in_threads(publish, watch)


def test_atomic_publish_is_all_or_nothing_and_keeps_every_refused_value(core, ana, bob):
    ana.read("b")
    bob.write("b", "his")
    with pytest.raises(StaleView):
        ana.atomic_publish({"a": 1, "b": 2})
    with pytest.raises(InvalidInput):
        ana.atomic_publish({"a": 1, "c": object()})
    assert ana.keys() == ["b"]
    assert [(kept.key, kept.value) for kept in core.refused()] == [("a", 1), ("b", 2)]


def test_a_commit_of_the_most_keys_allowed(ana):
    assert len(ana.atomic_publish({f"k{number}": number for number in range(10_000)})) == 10_000
    assert ana.read("k9999").value == 9999


def test_a_transaction_sees_its_own_writes_and_nobody_else_does_until_it_ends(ana, bob):
    bob.write("old", 1)
    with ana.transaction() as transaction:
        transaction.write("new", 2)
        transaction.forget("old")
        assert transaction.read("new").value == 2
        assert (transaction.keys(), bob.keys()) == (["new"], ["old"])
    assert bob.keys() == ["new"]
    with pytest.raises(InvalidInput, match="ended"):
        transaction.write("late", 1)


def test_a_transaction_that_raises_writes_nothing(ana):
    def fail():
        with ana.transaction() as transaction:
            transaction.write("a", 1)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert ana.keys() == []


@pytest.mark.parametrize("writes", [True, False])
@pytest.mark.parametrize(
    ("look", "meanwhile"),
    [
        (lambda tx: tx.read("p/a"), lambda bob: bob.write("p/a", 2)),
        (lambda tx: tx.read("p/absent"), lambda bob: bob.write("p/absent", 2)),
        (lambda tx: tx.keys("p/"), lambda bob: bob.write("p/new", 2)),
        (lambda tx: tx.keys("p/"), lambda bob: bob.forget("p/a")),
    ],
    ids=["value", "absence", "listing-grew", "listing-shrank"],
)
def test_a_transaction_checks_all_that_it_read(ana, bob, look, meanwhile, writes):
    bob.write("p/a", 1)
    transaction = ana.transaction()
    look(transaction)
    if writes:
        transaction.write("result", 1)
    meanwhile(bob)
    with pytest.raises(Conflict), transaction:
        pass
    assert not bob.read("result").exists


def test_a_transaction_is_not_refused_for_what_it_did_not_read(ana, bob):
    bob.write("p/a", 1)
    with ana.transaction() as transaction:
        transaction.write("p/count", len(transaction.keys("p/")))
        bob.atomic_publish({"p/a": 2, "q": 2})
    assert bob.read("p/count").value == 1


@pytest.mark.parametrize("check", ["keys", "reads"])
def test_of_racing_transactions_that_each_need_an_empty_room_one_commits(core, check):
    def enter(room, name, all_have_looked):
        try:
            with core.agent(name).transaction() as transaction:
                if check == "keys":
                    assert not transaction.keys(room)
                else:
                    assert not any(transaction.read(room + other).exists for other in "abcd")
                transaction.write(room + name, 1)
                all_have_looked.wait()
        except Conflict:
            pass

    for room in (f"room{number}/" for number in range(10)):
        barrier = threading.Barrier(4)
        in_threads(*(lambda name=name: enter(room, name, barrier) for name in "abcd"))  # noqa: B023
        assert len(core.agent("judge").keys(room)) == 1


def test_publishes_in_opposite_orders_do_not_deadlock(core):
    def publish(keys):
        for number in range(25):
            core.agent("w").atomic_publish(dict.fromkeys(keys, f"{keys}{number}"))

    in_threads(lambda: publish("abcd"), lambda: publish("dcba"), lambda: publish("cadb"))
    assert {core.history(key)[-1].version for key in "abcd"} == {75}


def test_async_forms(ana):
    async def main():
        async with ana.transaction() as transaction:
            await transaction.awrite("b", (await transaction.aread("a")).version)
        async with ana.asnapshot(["b"]) as cut:
            return (await cut.aread("b")).value

    assert asyncio.run(main()) == 0
