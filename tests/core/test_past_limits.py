"""Our limits never break a store that worked."""

import itertools
import os
import subprocess
import sys
import threading
from datetime import date
from functools import reduce

import pytest

from ccs_core import CoherentVolume, InvalidInput, LimitExceeded, Limits, StaleView
from ccs_core.protocol.unkept import encode_any
from ccs_core.protocol.values import encode
from ccs_core.sources.source import MISSING, Source

LIMITS = Limits(key_bytes=100, value_bytes=200, nesting=5)


class Killed(BaseException):
    """Like a kill, it leaves the write where it was."""


class Shelf(Source):
    """A dict. It updates by delete-then-add, and calls `midway` between the two."""

    replaces_atomically = False

    def __init__(self, held):
        super().__init__("shelf", LIMITS)
        self.held = held
        self.before = self.midway = self.after = lambda: None

    def load(self, item):
        return self.held.get(item, MISSING)

    def store(self, item, value):
        self.before()
        self.held.pop(item, None)
        self.midway()
        self.held[item] = value
        self.after()

    def remove(self, item):
        self.held.pop(item, None)

    def items(self, prefix):
        return [item for item in self.held if item.startswith(prefix)]

    def fail_once(self, step, error):
        def fail():
            setattr(self, step, lambda: None)
            raise error

        setattr(self, step, fail)


class Point:
    def __init__(self, x):
        self.x = x


def nested(depth, core):
    return reduce(lambda inner, _: [inner], range(depth), core)


@pytest.fixture
def core(open_core):
    return open_core(limits=LIMITS, on_stale_write="merge")


@pytest.fixture
def shelf(core):
    return core.engine.attach(Shelf({}))


RECORDS = {
    "a long name": ("記" * 50, str),
    "a name with a NUL": ("a\0b", str),
    "a name with a surrogate": ("a\ud800", str),
    "long text": ("k", lambda n: f"{n}" * 300),
    "large JSON": ("k", lambda n: {"n": n, "pad": "x" * 300}),
    "deep JSON": ("k", lambda n: nested(10, n)),
    "not JSON": ("k", lambda n: {"on": date(2020, 1, n), 7: {n}}),
}


@pytest.mark.parametrize(("item", "make"), RECORDS.values(), ids=RECORDS)
def test_such_a_record_works_and_a_stale_write_of_it_is_refused(core, shelf, ana, bob, item, make):
    shelf.held |= {item: make(1), "good": 0}
    key = shelf.key(item)
    assert ana.read(key).value == bob.read(key).value == make(1)
    assert bob.write(key, make(2)).value == shelf.held[item] == make(2)
    with pytest.raises(StaleView):
        ana.write(key, make(3))
    assert ana.read(key).value == make(2)
    assert ana.write(key, make(3)).version == 3
    with ana.snapshot(prefix=shelf.prefix) as cut:
        found = {shelf.item(record.key): record.value for record in map(cut.read, cut.keys())}
    assert found == {item: make(3), "good": 0}
    assert ana.keys(shelf.key(item)) == [key]
    assert core.audit().clean
    shelf.held[item] = make(4)
    with pytest.raises(StaleView, match="external"):
        ana.write(key, make(5))
    ana.read(key)
    ana.forget(key)
    assert shelf.held == {"good": 0}


def test_the_ledger_says_that_it_has_no_copy(core, shelf, ana, bob, caplog):
    key = shelf.key("k")
    ana.write(key, "small")
    bob.write(key, "secret " * 50)
    with pytest.raises(StaleView, match="not kept"):
        ana.write(key, "mine " * 50)
    (refusal,) = core.refused(key)
    assert "value_bytes=200" in refusal.value["not kept"]
    assert "value_bytes=200" in core.history(key)[1].value["not kept"]
    assert core.engine.ledger.payload(key, 2) is None
    for which in ({"version": 2}, {"refused": refusal.id}):
        with pytest.raises(InvalidInput):
            core.restore(key, **which)
    assert shelf.held == {"k": "secret " * 50}
    assert caplog.text.count("versioned by its hash") == 1
    core.doctor()
    assert core.restore(key, 1).value == shelf.held["k"] == "small"


def test_an_update_works_on_a_copy_of_the_real_value(shelf, ana):
    shelf.held["k"] = {1}
    ana.update(shelf.key("k"), lambda found: found.add(len(found) + 1) or found)
    assert shelf.held == {"k": {1, 2}}


def test_values_that_hash_alike_are_still_stored(shelf, ana):
    for lock in (threading.Lock(), threading.Lock()):
        ana.write(shelf.key("k"), [lock])
        assert ana.read(shelf.key("k")).value == shelf.held["k"] == [lock]


def test_a_value_that_never_loads_the_same_can_be_replaced_and_deleted(shelf, ana):
    clock = itertools.count()
    shelf.load = lambda item: Point(next(clock)) if item in shelf.held else MISSING
    shelf.held["k"] = None
    ana.read(shelf.key("k"))
    ana.write(shelf.key("k"), "new")
    assert shelf.held == {"k": "new"}
    ana.read(shelf.key("k"))
    ana.forget(shelf.key("k"))
    assert shelf.held == {}


@pytest.mark.parametrize("step", ["before", "midway", "after"])
def test_a_killed_write_leaves_the_old_value_or_the_new(shelf, ana, bob, step):
    key = shelf.key("k")
    ana.write(key, "acknowledged")
    shelf.fail_once(step, Killed)
    with pytest.raises(Killed):
        ana.write(key, {1, 2})
    expected = {1, 2} if step == "after" else "acknowledged"
    assert bob.read(key).value == shelf.held["k"] == expected


@pytest.mark.parametrize("step", ["before", "midway", "after"])
@pytest.mark.parametrize(("old", "new"), [({1}, {2}), ({1}, "small"), ("small", {2})])
def test_a_failed_write_is_taken_back(shelf, ana, step, old, new):
    ana.write(shelf.key("k"), old)
    shelf.fail_once(step, OSError)
    with pytest.raises(OSError):  # noqa: PT011
        ana.write(shelf.key("k"), new)
    assert shelf.held == {"k": old}
    assert ana.write(shelf.key("k"), new).value == new


def test_a_write_that_nobody_can_finish_is_not_acknowledged(shelf, ana):
    shelf.fail_once("before", OSError("full"))
    with pytest.raises(OSError, match="full"):
        ana.atomic_publish({"ordinary": 1, shelf.key("k"): {1}})


def test_another_process_finds_a_long_name_or_waits_to_be_told_it(shelf, ana, open_core):
    there, new = "n" * 200 + "there", "n" * 200 + "new"
    ana.write(shelf.key(there), "old")
    for item in (there, new):
        shelf.fail_once("before", Killed)
        with pytest.raises(Killed):
            ana.write(shelf.key(item), "written")
    other = open_core(limits=LIMITS)
    reopened = other.engine.attach(Shelf(shelf.held))
    assert shelf.held == {there: "written"}
    assert other.agent("bob").read(reopened.key(new)).value == "written"
    assert shelf.held == {there: "written", new: "written"}


def test_ordinary_keys_keep_their_limits(ana):
    for key, value in (("k" * 101, 1), ("k", "x" * 201), ("k", nested(10, 0))):
        with pytest.raises(LimitExceeded):
            ana.write(key, value)


def test_an_oversized_file_is_listed_and_deleted_and_harms_no_other(core, tmp_path):
    volume = CoherentVolume(tmp_path / "v", core=core)
    volume.write("small", "text")
    big = volume.root / "big"
    big.write_text("x" * 201)
    assert volume.list() == ["big", "small"]
    with volume.snapshot(prefix="") as cut:
        assert cut.read("small") == "text"
    for act in (volume.read, volume.read_bytes, lambda path: volume.append(path, "x")):
        with pytest.raises(LimitExceeded, match=r'"big".*value_bytes'):
            act("big")
    with pytest.raises(LimitExceeded):
        volume.write("small", "x" * 201)
    assert core.audit().clean
    volume.forget("big", force=True)
    assert not big.exists()


def test_a_hash_goes_by_content():
    cycle = [1]
    cycle.append(cycle)
    makers = [
        lambda n: Point({"a": [n], "b": date(2020, 1, 1)}),
        lambda n: {n: "x"},
        lambda n: nested(20_000, n),
        lambda n: [cycle, n],
        lambda n: {10**5000 + n},
    ]
    for make in makers:
        one, again, other = (encode_any(make(n), LIMITS).digest for n in (1, 1, 2))
        assert one == again != other


def test_processes_agree_on_a_hash():
    code = (
        "from ccs_core import Limits; from ccs_core.protocol.unkept import encode_any; "
        "print(encode_any({'tags': set('abcdefgh'), 'at': range(3)}, Limits()).digest)"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(printed) == 1
    for value in ("x" * 300, b"x" * 300, {"b": "x" * 300, "a": nested(10, 0)}):
        assert encode_any(value, LIMITS).digest == encode(value, Limits()).digest
