"""The write-through for lists, stopped at each of its steps."""

import pytest

from ccs_core import Limits, StaleView
from ccs_core.ledger.model import Commit, Head, Write
from ccs_core.protocol.item_changes import Reader
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import encode
from ccs_core.stores.sequence import ItemSequence
from tests.support.postgres import drop_connections, two_processes
from tests.support.processes import in_thread


class Killed(BaseException):
    """Like a kill, it gives the writer no chance to take its intent back."""


class Store:
    """It adds one item at a time, and raises `error` when its `steps` are used up."""

    def __init__(self, items):
        self.items, self.steps, self.error = list(items), None, Killed()

    def _step(self):
        if self.steps is not None:
            self.steps -= 1
            if self.steps < 0:
                self.steps = None
                raise self.error

    def load(self, last=None):
        return self.items[-last:] if last else list(self.items)

    def add(self, items):
        for item in items:
            self._step()
            self.items.append(item)
        self._step()

    def whole(self, items):
        return items, []

    def pop(self):
        self._step()
        self.items.pop()
        self._step()

    def clear(self):
        self._step()
        self.items.clear()
        self._step()


OLD = ["same"] * 10
CHANGES = {
    "append": (lambda s, reader: s.append(reader, ["same", "same"]), ["same"] * 12, 3),
    "pop": (lambda s, reader: s.pop(reader), ["same"] * 9, 2),
    "clear": (lambda s, reader: s.clear(reader), [], 2),
    "replace": (lambda s, reader: s.replace(reader, s.snapshot(), ["x", "y"]), ["x", "y"], 5),
}
every_step = pytest.mark.parametrize(
    ("op", "steps"), [(op, n) for op, (_, _, count) in CHANGES.items() for n in range(count)]
)


@pytest.fixture
def sequence(core):
    return ItemSequence(core.engine, "ccs:test/list", "the list")


def interrupt(sequence, op, steps, error):
    store = Store(OLD)
    store.steps, store.error = steps, error
    with pytest.raises(type(error)), sequence.open(store) as opened:
        CHANGES[op][0](opened, Reader(Author("ana", "run")))
    return store


@every_step
def test_the_next_access_finishes_an_interrupted_change_exactly_once(core, sequence, op, steps):
    store = interrupt(sequence, op, steps, Killed())
    for _ in range(2):
        with sequence.open(store) as opened:
            assert opened.snapshot().items == CHANGES[op][1]
    assert [record.value["op"] for record in core.history(sequence.key)] == ["adopt", op]


@every_step
def test_a_change_that_the_store_failed_is_kept_and_not_tried_again(core, sequence, op, steps):
    store = interrupt(sequence, op, steps, OSError("down"))
    left = list(store.items)
    with sequence.open(store) as opened:
        assert opened.snapshot().items == left
    assert left == OLD or op != "replace"
    assert [(kept.op, kept.code) for kept in core.refused()] == [(op, "source_failed")]


def test_an_outside_edit_after_a_crash_wins_and_the_change_is_kept(core, sequence):
    store = interrupt(sequence, "replace", 0, Killed())
    store.items.append("outside")
    with sequence.open(store) as opened:
        assert opened.snapshot().items == [*OLD, "outside"]
    assert core.refused()[0].value == ["x", "y"]


@pytest.mark.parametrize("steps", range(3))
def test_a_failed_replacement_that_the_ledger_cannot_hold_is_taken_back(sequence, steps):
    store = Store(OLD)
    store.steps, store.error = steps, OSError("down")
    with pytest.raises(OSError, match="down"), sequence.open(store) as opened:
        opened.replace(Reader(Author("ana", "run")), opened.snapshot(), [{"a set"}])
    assert store.items == OLD


def test_a_clear_in_the_first_releases_format_still_stands(core, sequence):
    shapes = {"before": [1, ["0" * 16]], "after": [0, []]}
    change = {"op": "clear", "items": [], **shapes, "cleared": 1, "version": 1}
    payload = encode(change, Limits())
    write = Write(Head(sequence.key), payload, "clear", source_digest=payload.digest)
    core.engine.ledger.commit(Commit(Author("bob", "run"), [write]))
    with pytest.raises(StaleView), sequence.open(Store([])) as opened:
        opened.append(Reader(Author("ana", "run"), Seen(0)), ["old"], fenced=True)


@pytest.mark.parametrize("op", CHANGES)
def test_a_change_that_a_peer_has_finished_is_not_taken_back(postgres_url, op):
    with two_processes(postgres_url) as (slow, peer):
        mine, peers = (ItemSequence(c.engine, "ccs:test/list", "the list") for c in (slow, peer))
        store, (change, changed, _) = Store(OLD), CHANGES[op]

        def overtake():
            with peers.open(store) as opened:
                opened.append(Reader(Author("bob", "run")), ["bob's"])

        def stall_and_fail():
            del store._step
            assert drop_connections(postgres_url, "state = 'idle in transaction'") == 1
            in_thread(overtake)
            raise TimeoutError

        store._step = stall_and_fail
        with mine.open(store) as opened:
            result = change(opened, Reader(Author("ana", "run")))
        assert store.items == [*changed, "bob's"]
        assert result == ("same" if op == "pop" else None)
        assert not slow.refused()
