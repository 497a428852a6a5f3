"""A list in a user's store, such as a chat history: versioned as a whole, recorded by its changes.

Each version of the list's key is one change, which is written through like any value: lock, commit,
apply, mark. `WriteThrough` can't do that for us, since it compares and stores whole values.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol import wording
from ccs_core.protocol.errors import InvalidInput, StaleView
from ccs_core.protocol.item_changes import (
    NO_CHANGE,
    TAIL,
    Change,
    Clear,
    Reader,
    Shape,
    Snapshot,
    item_digest,
)
from ccs_core.protocol.records import EXTERNAL, Author
from ccs_core.protocol.seen import Seen, after_read, after_write, peer_steps
from ccs_core.protocol.unkept import encode_any
from ccs_core.protocol.values import Limits, Payload, check_key, digest_of, encode, utf8
from ccs_core.views.engine import Engine
from ccs_core.views.writer import Writer

_CHANGES_TOLD = 32
_ONLY_COPY = Limits(value_bytes=2**29)
"""For items that are held back, and so are in no store."""


class ItemStore(Protocol):
    """The list itself. The methods block, and are called only under the key's lock."""

    def load(self, last: int | None = None) -> list[Any]: ...
    def add(self, items: list[Any]) -> object: ...
    def pop(self) -> Any: ...
    def clear(self) -> object: ...

    def whole(self, items: list[Any]) -> tuple[list[Any], list[Any]]:
        """A run's items as they can be added now, and those that can't be.

        A trim may have taken out an item that they depend on, as a tool's result does on its call.
        """


@dataclass(frozen=True)
class ItemSequence:
    engine: Engine
    key: str
    label: str
    """What to call the list in a refusal."""

    @classmethod
    def named(cls, engine: Engine, prefix: str, name: str, label: str) -> "ItemSequence":
        """A name that no key could hold is replaced by its hash."""
        try:
            check_key(prefix + name, engine.policy.limits)
        except InvalidInput:
            name = f"#{digest_of('name', utf8(name))}"
        return cls(engine, prefix + name, label)

    @contextmanager
    def open(self, store: ItemStore) -> Iterator["OpenSequence"]:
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
        changes = (Change.parse(v, ledger.payload(self.key, v)) for v in versions[-_CHANGES_TOLD:])
        appends = (c for c in changes if c and c.op == "append" and not c.lifts)
        added = [item for change in appends for item in change.items]
        reader.seen = seen._replace(told=head.version)
        if added:
            ledger.trace.add(event("notice", reader.author, self.key, head.version, seen.version))
        return None, added

    def past_items(self) -> list[Any]:
        """All that the ledger's history has of the list's items since its last forget."""
        versions = self.engine.ledger.history(self.key)
        changes = [c for v in versions if (c := Change.parse(v.version, v.payload))]
        return [item for c in changes if c.version > changes[-1].cleared for item in c.items]


class OpenSequence:
    """A list that is locked and in step with its store."""

    def __init__(self, sequence: ItemSequence, store: ItemStore) -> None:
        self._engine, self._key, self._label = sequence.engine, sequence.key, sequence.label
        self._ledger = sequence.engine.ledger
        self._store = store
        self._move_to(self._ledger.head(self._key))
        if self._last.version != self._head.version:
            self._obey_operator()
        elif self._head.unfinished:
            self._finish()
        if not self._tail_matches():
            self._load()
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

    def snapshot(self) -> Snapshot:
        items = self._load()
        return Snapshot(self._head.version, items)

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
        popped = self._write(reader, self._next("pop", last[-1:], after), self._store.pop)
        reader.mine = reader.mine[:-1]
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

    def replace(self, reader: Reader, base: Snapshot, items: list[Any]) -> None:
        """Put `items` in the place of `base`. What was appended since stays, after them."""
        found = self._load()
        replaced = found if self._engine.policy.observe_only else found[: len(base.items)]
        if self._last.cleared > base.version or replaced != base.items:
            stale = Reader(reader.author, Seen(base.version))
            self._refuse(stale, "replace", items, "Start again from what it holds now.")
        else:
            items = [*items, *found[len(base.items) :]]
        change = self._next("replace", items, Shape.of(items))
        self._write(reader, change, lambda: self._put(items), found)

    def replaced(self, reader: Reader) -> None:
        """Record a replacement that the store has just made in a transaction of its own."""
        items = self._store.load()
        self._commit(reader, self._next("replace", items, Shape.of(items)), applied=True)

    def _next(self, op: str, items: list[Any], after: Shape, lifts: Clear | None = None) -> Change:
        clears = self._last.without_clear(lifts) if lifts else self._last.clears
        return Change(op, items, self._last.after, after, self._head.top + 1, clears, lifts)

    def _clearing(self, informed: bool, *, outside: bool = False) -> Change:
        change = self._next("clear", [], Shape.of([]))
        clear = Clear(change.version, change.version, time.time(), informed, outside)
        return change._replace(clears=change.with_clear(clear))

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

    def _write(
        self, reader: Reader, change: Change, apply: Callable[[], Any], old: list[Any] | None = None
    ) -> Any:
        before = reader.seen
        try:
            write = self._commit(reader, change, applied=False)
        except InvalidInput:  # The ledger can't hold the items, so it can only follow the store.
            write = None
        try:
            result = apply()
        except Exception:
            if write is None:
                self._put_back(old)
            elif not self._abort(reader.author, write, old):
                return change.items[0] if change.op == "pop" else None
            reader.seen = before
            raise
        if write is None:
            self._commit(reader, change, applied=True)
        current = write is None or self._ledger.applies.mark([self._head])
        if current and change.items and change.op != "pop" and not self._tail_matches():
            # Some stores add ids or drop fields. That is no peer's doing, but an extra item is.
            found = Shape.of(self._store.load())
            if found.length <= change.after.length:
                self._commit(reader, self._next("adopt", [], found), applied=True)
        return result

    def _commit(self, reader: Reader, change: Change, *, applied: bool) -> Write:
        over, seen, op = self._head, reader.seen, change.op
        try:
            payload = encode(change.value(), self._engine.policy.limits)
        except InvalidInput as error:
            if not applied:
                raise
            _warn_of_unkept_items(self._key, str(error))
            payload = encode(change._replace(items=[]).value(), Limits())
        rested_on = seen.version if seen else None
        write = Write(over, payload, op, rested_on, held=payload.digest if applied else "")
        kind = "external" if reader.author == EXTERNAL else "forget" if op == "clear" else "write"
        kind = op if op == "adopt" else kind
        traced = event(kind, reader.author, self._key, write.version, rested_on, op=op)
        commit = Commit(reader.author, [write], leases=None, events=[traced])
        self._move_to(self._ledger.commit(commit)[self._key])
        reader.seen = after_write(seen, over.version, write.version, whole=seen is None)
        return write

    def _abort(self, author: Author, write: Write, old: list[Any] | None) -> bool:
        """The store raised. `old` is what it held, if the change may have emptied it on the way.

        Returns False if the change stands, since we have lost the lock and a peer has finished it.
        """
        if self._ledger.applies.taken_over([write]):
            return False
        log.error("The store failed to save %r. The change is kept.", self._key)
        self._ledger.trace.add(event("failed-save", author, self._key, write.version))
        kept = encode(self._last.items, self._engine.policy.limits)
        self._ledger.refusals.keep(
            author, "source_failed", [Write(write.over, kept, write.op, write.rested_on)]
        )
        if not self._put_back(old):
            return True  # It stays unfinished, so that the next access completes it.
        if not self._ledger.applies.abort([write]):
            return False
        self._ledger.applies.mark([write.over])
        self._move_to(self._ledger.head(self._key))
        return True

    def _put_back(self, old: list[Any] | None) -> bool:
        with suppress(Exception):
            if old is not None and self._store.load() != old:
                self._put(old)
            return True
        return False

    def _finish(self) -> None:
        try:
            self._ledger.applies.note_retry(self._head)
        except Moved:
            self._move_to(self._ledger.head(self._key))
            return
        change, found = self._last, self._store.load()
        op, items = change.op, change.items
        start = change.before.length if op == "append" else 0
        landed = found[start : start + len(items)]
        on_base = op == "replace" or (op == "append" and Shape.of(found[:start]) == change.before)
        if Shape.of(found) == change.after or (on_base and items and landed == items):
            pass
        elif Shape.of(found) == change.before and op != "append":
            {"pop": self._store.pop, "clear": self._store.clear}.get(op, lambda: self._put(items))()
        elif on_base and found[start:] == items[: len(landed)]:
            self._store.add(items[len(landed) :])
        else:
            log.error("An interrupted change of %r met an outside edit. It is kept.", self._key)
            kept = Write(self._head, encode(items, self._engine.policy.limits), op)
            self._ledger.refusals.keep(Author(self._head.writer or "", ""), "source_failed", [kept])
        self._ledger.applies.mark([self._head])
        self._ledger.trace.add(event("finish", EXTERNAL, self._key, self._head.version))

    def _obey_operator(self) -> None:
        """The key was written directly. A forget clears the list; restored items are appended."""
        operator, cleared = Reader(Author(self._head.writer or "", "")), False
        items: list[Any] = []
        for _, version, payload, *_ in reversed(self._ledger.history(self._key)):
            if change := Change.parse(version, payload):
                self._last = change
                break
            value = payload.plain()
            value = value.get("items") if isinstance(value, dict) else value
            cleared = cleared or not payload.exists
            items = value + items if isinstance(value, list) and not cleared else items
        self._last = self._last._replace(after=Shape.of(self._store.load()))
        if cleared:
            self._write(operator, self._clearing(informed=False), self._store.clear)
        change = self._next("append", items, self._last.after.plus(items))
        self._write(operator, change, lambda: self._store.add(items))

    def _load(self) -> list[Any]:
        """The whole list. If it isn't what the ledger expects, that becomes a version."""
        found, known = self._store.load(), self._last.after
        if (shape := Shape.of(found)) != known:
            added = found[known.length :]
            if not found:
                change = self._clearing(informed=True, outside=True)
            elif self._head.version == 0:
                change = self._next("adopt", [], shape)
            elif Shape.of(found[: known.length]) == known:
                lifts = self._last.lifted_by(added, self._last.outside_clear, time.time())
                change = self._next("append", added[-_CHANGES_TOLD:], shape, lifts)
            else:
                change = self._next("external", [], shape)
            self._commit(Reader(EXTERNAL), change, applied=True)
        return found

    def _tail_matches(self) -> bool:
        return Shape.of(self._store.load(TAIL)).tail == self._last.after.tail

    def _put(self, items: list[Any]) -> None:
        self._store.clear()
        self._store.add(items)

    def _move_to(self, head: Head) -> None:
        self._head, self._last = head, Change.parse(head.version, head.payload) or NO_CHANGE

    def _refuse(self, reader: Reader, op: str, items: list[Any] | None, advice: str) -> None:
        """Raises `StaleView`, unless the core only observes."""
        head, seen = self._head, reader.seen.version if reader.seen else None
        verb = "cleared" if self.cleared_since(reader) else "changed"
        what = "has not been read" if seen is None else f"was {verb} after you saw version {seen}"
        conflict = StaleView(
            f"{wording.REFUSED} {wording.quote(self._label)} {what}; it is now version "
            f"{head.version}, by {wording.quote(head.writer)}. {advice}",
            key=self._key,
            seen_version=seen,
            current_version=head.version,
            writer=head.writer,
        )
        kept = Write(head, _held_back(items), op, seen)
        Writer(self._engine, reader.author).object_to(conflict, [kept])


def _held_back(items: list[Any] | None) -> Payload:
    """Items that aren't JSON are kept as they print."""
    payload = encode_any(items, _ONLY_COPY)
    with suppress(RecursionError):
        return payload if payload.kept else encode_any(repr(items), _ONLY_COPY)
    return payload


@lru_cache(maxsize=1024)  # Which says it once.
def _warn_of_unkept_items(key: str, why: str) -> None:
    log.warning("Items of %r are in its store, but the ledger has only their hashes. %s", key, why)
