"""Keeping a list's store and its changes in the ledger in step.

Each version of the list's key is one change, which is written through like any value: lock, commit,
apply, mark. `WriteThrough` can't do that for us, since it compares and stores whole values.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any, Protocol

from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol import item_changes
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import EXTERNAL, Author
from ccs_core.protocol.seen import after_write
from ccs_core.protocol.values import Limits, Payload, encode
from ccs_core.sources.applying import mark_applied, report_failure, take_back
from ccs_core.views.engine import Engine

CHANGES_TOLD = 32


class ItemStore(Protocol):
    """The list itself. The methods block, and are called only under the key's lock.

    One whose `load` leaves out items that it can't read may also have `skipped()`, to count them.
    """

    def load(self, last: int | None = None) -> list[Any]: ...
    def add(self, items: list[Any]) -> object: ...
    def pop(self) -> Any: ...
    def clear(self) -> object: ...

    def whole(self, items: list[Any]) -> tuple[list[Any], list[Any]]:
        """A run's items as they can be added now, and those that can't be.

        A trim may have taken out an item that they depend on, as a tool's result does on its call.
        """


def changes_of(ledger: Ledger, key: str, *, after: int = 0) -> Iterator[item_changes.Change]:
    """Newest first, and fetched only as far as they are used."""
    versions = ledger.newest_first(key, after=after)
    return filter(None, (item_changes.Change.parse(one.version, one.payload) for one in versions))


class SequenceLog:
    """Made under the key's lock. It finishes an interrupted change, and records an outside one."""

    def __init__(self, engine: Engine, key: str, store: ItemStore) -> None:
        self._engine, self._key = engine, key
        self._ledger = engine.ledger
        self._store = store
        self._move_to(self._ledger.head(self._key))
        if self._last.version != self._head.version:
            self._obey_operator()
        elif self._head.unfinished:
            self._finish()
        if not self._tail_matches():
            self._load()

    def _next(
        self,
        op: str,
        items: list[Any],
        after: item_changes.Shape,
        lifts: item_changes.Clear | None = None,
    ) -> item_changes.Change:
        clears = self._last.without_clear(lifts) if lifts else self._last.clears
        version = self._head.highest_version + 1
        return item_changes.Change(op, items, self._last.after, after, version, clears, lifts)

    def _clearing(self, informed: bool, *, outside: bool = False) -> item_changes.Change:
        change = self._next("clear", [], item_changes.Shape.of([]))
        clear = item_changes.Clear(change.version, change.version, time.time(), informed, outside)
        return change._replace(clears=change.with_clear(clear))

    def _write(
        self,
        reader: item_changes.Reader,
        change: item_changes.Change,
        apply: Callable[[], Any],
        old: list[Any] | None = None,
        *,
        if_taken_over: Any = None,
    ) -> Any:
        """Returns the store's result, or `if_taken_over` if a peer has applied the change."""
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
                return if_taken_over
            reader.seen = before
            raise
        if write is None:
            self._commit(reader, change, applied=True)
        current = write is None or mark_applied(self._ledger, [self._head])
        if current and change.items and change.op != "pop" and not self._tail_matches():
            # Some stores add ids or drop fields. That is no peer's doing, but an extra item is.
            found = item_changes.Shape.of(self._store.load())
            if found.length <= change.after.length:
                self._commit(reader, self._next("adopt", [], found), applied=True)
        return result

    def _commit(
        self, reader: item_changes.Reader, change: item_changes.Change, *, applied: bool
    ) -> Write:
        over, seen, op = self._head, reader.seen, change.op
        try:
            payload = encode(change.value(), self._engine.policy.limits)
        except InvalidInput as error:
            if not applied:
                raise
            _warn_of_unkept_items(self._key, str(error))
            payload = encode(change._replace(items=[]).value(), Limits())
        rested_on = seen.version if seen else None
        write = Write(over, payload, op, rested_on, source_digest=payload.digest if applied else "")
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
        ledger, items = self._ledger, encode(self._last.items, self._engine.policy.limits)
        kept = Write(write.over, items, write.op, write.rested_on)
        # If the old items can't be put back, it stays unfinished, and the next access completes it.
        undo = not ledger.applies.taken_over([write]) and self._put_back(old)
        undone = take_back(ledger, author, [write], [kept], undo=undo)
        if undone is not None:
            report_failure(ledger, author, [write], undone)
        if undone:
            ledger.applies.mark([write.over])
            self._move_to(ledger.head(self._key))
        return undone == undo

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
        on_base = op == "replace" or (
            op == "append" and item_changes.Shape.of(found[:start]) == change.before
        )
        if item_changes.Shape.of(found) == change.after or (on_base and items and landed == items):
            pass
        elif item_changes.Shape.of(found) == change.before and op != "append":
            {"pop": self._store.pop, "clear": self._store.clear}.get(op, lambda: self._put(items))()
        elif on_base and found[start:] == items[: len(landed)]:
            self._store.add(items[len(landed) :])
        else:
            log.error("An interrupted change of %r met an outside edit. It is kept.", self._key)
            kept = Write(self._head, encode(items, self._engine.policy.limits), op)
            self._ledger.refusals.keep(Author(self._head.writer or "", ""), "source_failed", [kept])
        self._ledger.applies.mark([self._head])
        self._ledger.trace.add(event("finish", EXTERNAL, self._key, self._head.version))
        if op == "pop":
            self._purge_popped(change)
        elif op == "clear" and self._engine.policy.purge_on_forget:
            self._ledger.purge({self._key: self._head.version})

    def _purge_popped(self, pop: item_changes.Change) -> None:
        """Under `purge_on_forget`, erase each version that has the item, whatever else it has.

        A store may add an id to an item, so the change that put it in its place counts too.
        """
        if not self._engine.policy.purge_on_forget:
            return
        place, digests, versions = pop.after.length, set(pop.before.tail[-1:]), []
        earlier = (c for c in changes_of(self._ledger, self._key) if c.version < pop.version)
        for change in earlier:
            at = place - (change.after.length - len(change.items))
            if change.op in ("append", "replace") and 0 <= at < len(change.items):
                digests.add(item_changes.item_digest(change.items[at]))
                break
            if change.after.length <= place:
                break
        for _, version, payload, *_ in self._ledger.newest_first(self._key):
            found = _items_in(payload) if version < self._head.version else []
            if not digests.isdisjoint(map(item_changes.item_digest, found)):
                versions.append(version)
        self._ledger.purge_versions(self._key, versions)

    def _obey_operator(self) -> None:
        """The key was written directly. A forget clears the list, and restored items are appended.

        What `ccs undo` puts back goes to its old place.
        """
        operator, cleared = item_changes.Reader(Author(self._head.writer or "", "")), False
        items: list[Any] = []
        orders: list[item_changes.PutBack] = []
        for _, version, payload, *_ in self._ledger.newest_first(self._key):
            if change := item_changes.Change.parse(version, payload):
                self._last = change
                break
            cleared = cleared or not payload.exists
            if not cleared and (order := item_changes.PutBack.parse(payload)):
                orders.insert(0, order)
            elif not cleared:
                items = _items_in(payload) + items
        self._last = self._last._replace(after=item_changes.Shape.of(self._store.load()))
        if cleared:
            self._write(operator, self._clearing(informed=False), self._store.clear)
        if orders:
            found = self._store.load()
            whole = [*reduce(lambda now, order: order.applied_to(now), orders, found), *items]
            change = self._next("replace", whole, item_changes.Shape.of(whole))
            self._write(operator, change, lambda: self._put(whole), found)
        else:
            change = self._next("append", items, self._last.after.plus(items))
            self._write(operator, change, lambda: self._store.add(items))

    def _load(self) -> list[Any]:
        """The whole list. If it isn't what the ledger expects, that becomes a version."""
        found, known = self._store.load(), self._last.after
        if (shape := item_changes.Shape.of(found)) != known:
            added = found[known.length :]
            if not found:
                change = self._clearing(informed=True, outside=True)
            elif self._head.version == 0:
                change = self._next("adopt", [], shape)
            elif item_changes.Shape.of(found[: known.length]) == known:
                lifts = self._last.lifted_by(added, self._last.outside_clear, time.time())
                change = self._next("append", added[-CHANGES_TOLD:], shape, lifts)
            else:
                change = self._next("external", [], shape)
            self._commit(item_changes.Reader(EXTERNAL), change, applied=True)
            if shape.length < known.length and (rows := getattr(self._store, "skipped", int)()):
                where = (EXTERNAL, self._key, self._head.version)
                self._ledger.trace.add(event("unreadable", *where, cause="rows", items=rows))
                log.error(
                    "%d rows of %r can't be read. `ccs doctor` can undo that.", rows, self._key
                )
        return found

    def _tail_matches(self) -> bool:
        return (
            item_changes.Shape.of(self._store.load(item_changes.TAIL)).tail == self._last.after.tail
        )

    def _put(self, items: list[Any]) -> None:
        self._store.clear()
        self._store.add(items)

    def _move_to(self, head: Head) -> None:
        self._head, self._last = (
            head,
            item_changes.Change.parse(head.version, head.payload) or item_changes.NO_CHANGE,
        )


def _items_in(payload: Payload) -> list[Any]:
    """Those of a change, or of a list that was written to the key directly."""
    value = payload.plain()
    value = value.get("items") if isinstance(value, dict) else value
    return value if isinstance(value, list) else []


@lru_cache(maxsize=1024)  # Which says it once.
def _warn_of_unkept_items(key: str, why: str) -> None:
    log.warning("Items of %r are in its store, but the ledger has only their hashes. %s", key, why)
