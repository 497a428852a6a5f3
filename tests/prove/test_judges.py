"""The scheduler and the checker, on cases whose answers are known."""

from functools import partial

import pytest

from tests.prove import Violation
from tests.prove.checker import CAUSE, LOST, check
from tests.prove.scheduler import Actor, pause, schedules

ORDER = "calls are strictly serializable"


def orders(*scripts):
    def act(steps):
        for step in steps:
            pause("step", **step)

    def cast():
        return [Actor(str(n), partial(act, steps)) for n, steps in enumerate(scripts)]

    taken = []
    return [tuple(taken) for _ in schedules(cast, taken)]


def test_every_order_of_steps_that_touch_one_thing_runs_once():
    found = orders(*[[{"writes": "x"}] * 2] * 3)
    assert len(found) == len(set(found)) == 90  # 6! / 2!³


def test_only_orders_that_could_differ_are_run():
    read, write = {"reads": "x"}, {"writes": "x"}
    assert len(orders([read, read], [read, {"writes": "y"}])) == 1
    assert len(orders([read], [read], [write])) == 4  # Each read is before the write, or after.


def test_an_actor_that_can_never_go_on_is_reported():
    with pytest.raises(Violation, match="blocked for ever"):
        orders([{"writes": "x"}], [{"ready": lambda: False}])


def read(name, view, start, **got):
    entry = write(name, view, start, *got) | {"op": "read"}
    return entry | {"got": {key: list(found) for key, found in got.items()}}


def write(name, view, start, *keys, **more):
    entry = {"id": name, "view": view, "op": "write", "keys": keys, "status": "ok"}
    return entry | {"start": start, "end": start + 1, **more}


NONE, ONE, TWO = (0, None), (1, "w1"), (2, "w2")
W1, W2 = (*ONE, "ana"), (*TWO, "bob")


@pytest.mark.parametrize(
    ("promise", "calls", "histories"),
    [
        pytest.param(LOST, [write("w1", "ana", 0, "a")], {"a": []}, id="a write is missing"),
        pytest.param(
            LOST,
            [read("r", "bob", 0, a=NONE), write("w1", "ana", 2, "a"), write("w2", "bob", 4, "a")],
            {"a": [W1, W2]},
            id="a stale write passed",
        ),
        pytest.param(
            ORDER,
            [write("w1", "ana", 0, "a"), read("r", "bob", 2, a=NONE)],
            {"a": [W1]},
            id="a read is out of date",
        ),
        pytest.param(
            ORDER,
            [write("w1", "ana", 0, "a", "b"), read("r", "bob", 0, a=ONE, b=NONE)],
            {"a": [W1], "b": [W1]},
            id="a snapshot is torn",
        ),
        pytest.param(
            ORDER,
            [
                read("r1", "ana", 0, a=NONE, b=NONE),
                read("r2", "bob", 0, a=NONE, b=NONE),
                write("w1", "ana", 2, "a", reads=["a", "b"]),
                write("w2", "bob", 2, "b", reads=["a", "b"]),
            ],
            {"a": [W1], "b": [(1, "w2", "bob")]},
            id="write skew",
        ),
        pytest.param(
            "no torn publish",
            [write("w1", "ana", 0, "a", "b", status="unknown")],
            {"a": [W1], "b": []},
            id="half of an unknown call happened",
        ),
        pytest.param(
            "one writer for each version",
            [write("w1", "ana", 0, "a", status="failed")],
            {"a": [W1]},
            id="a failed write happened",
        ),
        pytest.param(
            CAUSE,
            [
                read("r", "ana", 0, a=NONE),
                write("w1", "ana", 2, "a", status="stale_view", about=["a", 0]),
            ],
            {"a": []},
            id="a current write was refused",
        ),
    ],
)
def test_the_checker_finds(promise, calls, histories):
    with pytest.raises(Violation) as caught:
        check(calls, histories)
    assert caught.value.promise == promise


@pytest.mark.parametrize("history", [[], [W1]])
def test_a_call_of_unknown_outcome_may_happen_late_or_never(history):
    calls = [write("w1", "ana", 0, "a", status="unknown"), read("r", "bob", 5, a=NONE)]
    assert check(calls, {"a": history}) == {"unknown": 1, "ok": 1}
