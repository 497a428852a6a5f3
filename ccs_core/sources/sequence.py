"""A list in a user's store, such as a chat history: versioned as a whole, recorded by its changes.

Each version of the list's key is one change, which is written through like any value: lock, commit,
apply, mark. `WriteThrough` can't do that for us, since it compares and stores whole values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol import wording
from ccs_core.protocol.errors import StaleView
from ccs_core.protocol.item_changes import NO_CHANGE, TAIL, Change, Shape, item_digest
from ccs_core.protocol.records import EXTERNAL, Author
from ccs_core.protocol.seen import Seen, after_read, after_write, peer_steps
from ccs_core.protocol.values import check_key, encode
from ccs_core.views.engine import Engine
from ccs_core.views.writer import Writer

_CHANGES_TOLD = 32


class ItemStore(Protocol):
    """The list itself. The methods block, and are called only under the key's lock."""

    def load(self, last: int | None = None) -> list[Any]: ...
    def add(self, items: list[Any]) -> object: ...
    def pop(self) -> Any: ...
    def clear(self) -> object: ...


@dataclass
class Reader:
    """What one caller knows of the list."""

    author: Author
    seen: Seen | None = None
    mine: tuple[tuple[int, str], ...] = ()
    """The position and digest of each item that it added itself."""


class Snapshot(NamedTuple):
    version: int
    items: list[Any]


@dataclass(frozen=True)
class ItemSequence:
    engine: Engine
    key: str
    label: str
    """What to call the list in a refusal."""

    @contextmanager
    def open(self, store: ItemStore) -> Iterator["OpenSequence"]:
        """Take the lock, finish an interrupted change, and record an outside one."""
        check_key(self.key, self.engine.policy.limits)
        with self.engine.ledger.locks.hold([self.key]):
            yield OpenSequence(self, store)

    def news(self, reader: Reader) -> tuple[bool, list[Any]]:
        """Whether the list was cleared since the reader read it; if not, what peers have added.

        Each addition is given once. This asks only the ledger, and takes no lock.
        """
        ledger, seen = self.engine.ledger, reader.seen
        head = ledger.head(self.key)
        if seen is None or head.version == seen.version:
            return False, []
        if (Change.parse(head.version, head.payload) or NO_CHANGE).cleared > seen.version:
            return True, []
        versions = [
            version
            for start, end in peer_steps(seen, head.version)
            for version in range(max(start, seen.told) + 1, end + 1)
        ]
        changes = (Change.parse(v, ledger.payload(self.key, v)) for v in versions[-_CHANGES_TOLD:])
        added = [item for c in changes if c and c.op == "append" for item in c.items]
        reader.seen = seen._replace(told=head.version)
        if added:
            ledger.trace.add(event("notice", reader.author, self.key, head.version, seen.version))
        return False, added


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

    @property
    def length(self) -> int:
        return self._last.after.length

    @property
    def was_cleared(self) -> bool:
        return self._last.cleared > 0

    def cleared_since(self, reader: Reader) -> bool:
        return reader.seen is not None and self._last.cleared > reader.seen.version

    def observe(self, reader: Reader) -> None:
        reader.seen, reader.mine = after_read(None, self._head.version), ()
        self._ledger.trace.add(event("read", reader.author, self._key, self._head.version))

    def snapshot(self) -> Snapshot:
        items = self._load()
        return Snapshot(self._head.version, items)

    def append(self, reader: Reader, items: list[Any], *, fenced: bool = False) -> None:
        """Never stale, unless `fenced`: then a clear since the reader's read refuses it."""
        if fenced and self.cleared_since(reader):
            self._refuse(reader, "append", items, "Do not bring back what it held.")
        start, after = self.length, self._last.after.plus(items)
        self._write(reader, "append", items, after, lambda: self._store.add(items))
        reader.mine += tuple(enumerate(map(item_digest, items), start))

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
        popped = self._write(reader, "pop", last[-1:], after, self._store.pop)
        reader.mine = reader.mine[:-1]
        return popped

    def clear(self, reader: Reader) -> None:
        """Never refused: whoever asks for a history to be deleted means all of it."""
        if self.length:
            self._write(reader, "clear", [], Shape.of([]), self._store.clear)
        else:
            self._store.clear()
        reader.seen, reader.mine = Seen(self._head.version, wrote=True), ()
        if self._engine.policy.purge_on_forget and self.was_cleared:
            self._ledger.purge({self._key: self._head.version})

    def replace(self, reader: Reader, base: Snapshot, items: list[Any]) -> None:
        """Put `items` in the place of `base`. What was appended since stays, after them."""
        found = self._load()
        replaced = found if self._engine.policy.observe_only else found[: len(base.items)]
        if self._last.cleared > base.version or replaced != base.items:
            stale = Reader(reader.author, Seen(base.version))
            self._refuse(stale, "replace", items, "Start again from what it holds now.")
        else:
            items = [*items, *found[len(base.items) :]]
        self._write(reader, "replace", items, Shape.of(items), lambda: self._put(items), found)

    def replaced(self, reader: Reader) -> None:
        """Record a replacement that the store has just made in a transaction of its own."""
        items = self._store.load()
        self._commit(reader, "replace", items, Shape.of(items), applied=True)

    def _write(
        self,
        reader: Reader,
        op: str,
        items: list[Any],
        after: Shape,
        apply: Callable[[], Any],
        old: list[Any] | None = None,
    ) -> Any:
        before = reader.seen
        write = self._commit(reader, op, items, after, applied=False)
        try:
            result = apply()
        except Exception:
            if self._abort(reader.author, write, old):
                reader.seen = before
                raise
            return items[0] if op == "pop" else None
        current = self._ledger.applies.mark([self._head])
        if current and items and op != "pop" and not self._tail_matches():
            # Some stores add ids or drop fields. That is no peer's doing, but an extra item is.
            found = Shape.of(self._store.load())
            if found.length <= after.length:
                self._commit(reader, "adopt", [], found, applied=True)
        return result

    def _commit(
        self, reader: Reader, op: str, items: list[Any], after: Shape, *, applied: bool
    ) -> Write:
        over, seen = self._head, reader.seen
        cleared = over.top + 1 if op == "clear" else self._last.cleared
        change = Change(op, items, self._last.after, after, cleared, over.top + 1)
        payload = encode(change._asdict(), self._engine.policy.limits)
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
        if old is not None:
            try:
                if self._store.load() != old:
                    self._put(old)
            except Exception:
                return True  # It stays unfinished, so that the next access completes it.
        if not self._ledger.applies.abort([write]):
            return False
        self._ledger.applies.mark([write.over])
        self._move_to(self._ledger.head(self._key))
        return True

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
            self._write(operator, "clear", [], Shape.of([]), self._store.clear)
        self.append(operator, items)

    def _load(self) -> list[Any]:
        """The whole list. If it isn't what the ledger expects, that becomes a version."""
        found, known = self._store.load(), self._last.after
        if Shape.of(found) != known:
            if not found:
                op = "clear"
            elif self._head.version == 0:
                op = "adopt"
            else:
                op = "append" if Shape.of(found[: known.length]) == known else "external"
            added = found[known.length :][-_CHANGES_TOLD:] if op == "append" else []
            self._commit(Reader(EXTERNAL), op, added, Shape.of(found), applied=True)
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
        kept = Write(head, encode(items, self._engine.policy.limits), op, seen)
        Writer(self._engine, reader.author).object_to(conflict, [kept])
