"""A list in a user's store, such as a chat history: versioned as a whole, recorded by its changes.

This file decides what a caller may do to the list. `sequence_log` writes each change through.
"""

import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ccs_core.interrupts import block
from ccs_core.ledger.model import Head, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol import wording
from ccs_core.protocol.errors import InvalidInput, StaleView
from ccs_core.protocol.facts import is_blank
from ccs_core.protocol.item_changes import (
    NO_CHANGE,
    TAIL,
    Change,
    Clear,
    ListSnapshot,
    Reader,
    Shape,
    item_digest,
)
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen, after_read, peer_steps
from ccs_core.protocol.unkept import ONLY_COPY, encode_any
from ccs_core.protocol.values import Payload, check_key, digest_of, utf8
from ccs_core.sources.source import prefix_for
from ccs_core.stores.sequence_log import CHANGES_TOLD, ItemStore, SequenceLog, changes_of
from ccs_core.views.engine import Engine
from ccs_core.views.writer import Writer


@dataclass(frozen=True)
class ItemSequence:
    engine: Engine
    key: str
    label: str
    """What to call the list in a refusal."""

    @classmethod
    def named(cls, engine: Engine, storage: str, name: str, label: str) -> "ItemSequence":
        """`storage` is from `claim_storage`. A name that no key could hold goes by its hash."""
        prefix = prefix_for(storage)
        try:
            check_key(prefix + name, engine.policy.limits)
        except InvalidInput:
            name = f"#{digest_of('name', utf8(name))}"
        return cls(engine, prefix + name, label)

    @staticmethod
    def length_at(head: Head) -> int | None:
        """How many items a list had at one of its versions. None if that is not a list's."""
        change = Change.parse(head.version, head.payload)
        return change.after.length if change else None

    @block
    def open(self, store: ItemStore) -> Generator["OpenSequence", None, None]:
        """Take the lock, finish an interrupted change, and record an outside one."""
        check_key(self.key, self.engine.policy.limits)
        with self.engine.ledger.locks.hold([self.key]):
            yield OpenSequence(self, store)

    def news(self, reader: Reader) -> tuple[Clear | None, list[Any]]:
        """The clear that stands since the reader's read; if none does, what peers have added.

        Each addition is given once. This asks only the ledger, and takes no lock.
        """
        ledger, seen = self.engine.ledger, reader.seen
        head = ledger.head(self.key)
        if seen is None or head.version == seen.version:
            return None, []
        last = Change.parse(head.version, head.payload) or NO_CHANGE
        if last.cleared > seen.version:
            return last.clears[-1], []
        versions = [
            version
            for start, end in peer_steps(seen, head.version)
            for version in range(max(start, seen.told) + 1, end + 1)
        ]
        changes = (Change.parse(v, ledger.payload(self.key, v)) for v in versions[-CHANGES_TOLD:])
        appends = (c for c in changes if c and c.op == "append" and not c.lifts)
        added = [item for change in appends for item in change.items]
        reader.seen = seen._replace(told=head.version)
        if added:
            ledger.trace.add(event("notice", reader.author, self.key, head.version, seen.version))
        return None, added

    def past_items(self) -> list[Any]:
        """All that the ledger's history has of the list's items since its last forget."""
        ledger = self.engine.ledger
        last = next(changes_of(ledger, self.key), NO_CHANGE)
        changes = list(changes_of(ledger, self.key, after=last.cleared))
        return [item for one in reversed(changes) if one.op != "adopt" for item in one.items]


class OpenSequence(SequenceLog):
    """A list that is locked and in step with its store."""

    def __init__(self, sequence: ItemSequence, store: ItemStore) -> None:
        super().__init__(sequence.engine, sequence.key, store)
        self._label = sequence.label
        self._release()

    @property
    def length(self) -> int:
        return self._last.after.length

    def cleared_since(self, reader: Reader) -> bool:
        return reader.seen is not None and self._last.cleared > reader.seen.version

    def refill_is_due(self, reader: Reader) -> bool:
        return self.cleared_since(reader) and self._last.clears[-1].worth_a_wait(time.time())

    def observe(self, reader: Reader) -> None:
        reader.seen, reader.mine = after_read(None, self._head.version), ()
        reader.read, reader.own_clear = self._last._replace(items=[]), None
        self._ledger.trace.add(event("read", reader.author, self._key, self._head.version))

    def snapshot(self) -> ListSnapshot:
        items = self._load()
        return ListSnapshot(self._head.version, items)

    def append(self, reader: Reader, items: list[Any], *, fenced: bool = False) -> Any:
        """Never stale, unless `fenced`: then a clear since the reader's read holds it back.

        An append that is `fenced` is a run's, and refills only after a clear of its own.
        """
        if fenced and self.cleared_since(reader):
            self._refuse(reader, "append", items, "Do not bring back what it held.")
        if reader.informed and reader.own_clear and self._last.forgot(items, reader.read):
            stale = Reader(reader.author, Seen(reader.read.version))
            self._refuse(stale, "replace", items, "Do not bring back what it held.")
        mends = fenced and items and not self._engine.policy.observe_only
        if mends and not (items := self._whole(reader, items)):
            return None
        lifts = self._last.lifted_by([] if fenced else items, reader.own_clear, time.time())
        start, after = self.length, self._last.after.plus(items)
        change = self._next("append", items, after, lifts)
        result = self._write(reader, change, lambda: self._store.add(items))
        reader.mine += tuple(enumerate(map(item_digest, items), start))
        reader.own_clear = None
        self._release()
        return result

    def pop(self, reader: Reader) -> Any:
        """Remove the last item, if the reader is current or added that item itself."""
        last = self._store.load(TAIL + 1)
        if not last:
            return self._store.pop()
        top = (self.length - 1, item_digest(last[-1]))
        if reader.seen is None:
            allowed = self._engine.policy.on_blind_write != "raise"
        else:
            own = top in reader.mine[-1:] and not self.cleared_since(reader)
            allowed = own or reader.seen.version == self._head.version
        if not allowed:
            self._refuse(reader, "pop", None, "Read it again before you remove its last item.")
        after = Shape(self.length - 1, Shape.of(last[:-1]).tail)
        change = self._next("pop", [] if self._engine.policy.purge_on_forget else last[-1:], after)
        popped = self._write(reader, change, self._store.pop, if_taken_over=last[-1])
        reader.mine = reader.mine[:-1]
        self._purge_popped(change)
        return popped

    def clear(self, reader: Reader) -> Any:
        """Never refused: whoever asks for a history to be deleted means all of it."""
        if self.length or self._last.op == "clear":  # That one may yet be lifted.
            result = self._write(reader, self._clearing(reader.informed), self._store.clear)
            reader.own_clear = self._head.version
        else:
            result = self._store.clear()
        reader.seen, reader.mine = Seen(self._head.version, wrote=True), ()
        if self._engine.policy.purge_on_forget and self._last.cleared:
            self._ledger.purge({self._key: self._head.version})
        return result

    def replace(self, reader: Reader, base: ListSnapshot, items: list[Any]) -> None:
        """Put `items` in the place of `base`. What was appended since stays, after them."""
        found = self._load()
        replaced = found if self._engine.policy.observe_only else found[: len(base.items)]
        if self._last.cleared > base.version or replaced != base.items:
            stale = Reader(reader.author, Seen(base.version))
            self._refuse(stale, "replace", items, "Start again from what it holds now.")
        else:
            items = [*items, *found[len(base.items) :]]
        self._keep_if_wiped(reader, found, items)
        change = self._next("replace", items, Shape.of(items))
        self._write(reader, change, lambda: self._put(items), found)

    def replaced(self, reader: Reader, base: ListSnapshot) -> None:
        """Record that the store has just replaced `base`, in a transaction of its own."""
        items = self._store.load()
        self._keep_if_wiped(reader, base.items, items)
        self._commit(reader, self._next("replace", items, Shape.of(items)), applied=True)

    def _keep_if_wiped(self, reader: Reader, old: list[Any], new: list[Any]) -> None:
        """An empty summary must be undoable, and the ledger may lack the list's oldest items."""
        if old and (not new or any(map(is_blank, new))):
            self._commit(reader, self._next("adopt", old, Shape.of(old)), applied=True)

    def _whole(self, reader: Reader, items: list[Any]) -> list[Any]:
        items, loose = self._store.whole(items)
        if loose:
            log.error("Items of %r have lost what they answer. They are held back.", self._key)
            kept = Write(self._head, _held_back(loose), "append", self._head.version)
            self._ledger.refusals.keep(reader.author, StaleView.code, [kept])
        return items

    def _release(self) -> None:
        """If the last change is a refill, append what only the clear that it lifts held back."""
        refill = self._last
        for held in self._ledger.refusals.of(self._key) if refill.lifts else ():
            waits = (held.op, held.code) == ("append", StaleView.code) and type(held.value) is list
            if waits and refill.releases(held.rested_on or 0, held.current_version or 0):
                owner = Reader(Author(held.writer, ""))
                self.append(owner, held.value, fenced=True)
                self._engine.open_refusals.settle(owner.author, [held.id], self._head.version)
                log.warning("%r was trimmed, not cleared. A refused turn is stored.", self._key)

    def _refuse(self, reader: Reader, op: str, items: list[Any] | None, advice: str) -> None:
        """Raises `StaleView`, unless the core only observes."""
        head, seen = self._head, reader.seen.version if reader.seen else None
        verb = "cleared" if self.cleared_since(reader) else "changed"
        what = "has not been read" if seen is None else f"was {verb} after you saw version {seen}"
        now = f"it is now version {head.version}, by {wording.quote(head.writer)}"
        message = f"{wording.REFUSED} {wording.quote(self._label)} {what}; {now}. {advice}"
        conflict = head.conflict(StaleView, message, seen)
        kept = Write(head, _held_back(items), op, seen)
        Writer(self._engine, reader.author).refuse_or_trace(conflict, [kept])


def _held_back(items: list[Any] | None) -> Payload:
    """Items that aren't JSON are kept as they print."""
    payload = encode_any(items, ONLY_COPY)
    with suppress(RecursionError):
        return payload if payload.kept else encode_any(repr(items), ONLY_COPY)
    return payload
