"""The ledger's keys as views see them: in step with their sources, and with expiries applied.

A write to a source's key takes the key's lock, commits the value to the ledger, applies it to the
source, and marks it applied. Between the second step and the last the key is *unfinished*: the
head says which content the source held before. So whoever comes next can tell, from the source's
content alone, whether to apply the write, mark it, or record an outside edit.

On a server a writer can lose its lock and live, and its apply can then land on top of a newer one.
So a version that is applied a second time is noted, and for a while its content is no outside edit.
Nor can its writer take it back any more.

A value that the ledger doesn't keep (see `unkept`) can be applied by its own writer only. If that
writer dies first, the write was never acknowledged, and what the source still holds stands.
"""

from collections import ChainMap
from collections.abc import Collection, Iterable, MutableMapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from weakref import WeakValueDictionary

from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.locks import holds_a_source_lock
from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput, LedgerError, OutcomeUnknown
from ccs_core.protocol.records import EXPIRY, EXTERNAL, Author, Version
from ccs_core.protocol.unkept import Unkept
from ccs_core.protocol.values import ABSENT, RESERVED, Limits, Payload, encode
from ccs_core.sources.applying import mark_applied, report_failure, take_back
from ccs_core.sources.source import MISSING, OWN_STORE, Source, source_prefix

_ROUNDS = 100
_LOCKS_AT_ONCE = 256
"""For each new lock on a file, the system goes through all that it has already."""
_WRITER_ONLY = "?"
"""A head's `source_digest` while an unkept value is applied. Nothing matches, so nobody retries."""
ON_TRIAL = "*"
"""The same while a tool runs whose write may yet be refused. If it dies, the head is put back."""


class WriteThrough:
    def __init__(self, ledger: Ledger, limits: Limits, *, purge_on_forget: bool) -> None:
        self._ledger = ledger
        self._limits = limits
        self._purge_on_forget = purge_on_forget
        self._shared: WeakValueDictionary[str, Source] = WeakValueDictionary()
        self.sources: MutableMapping[str, Source] = self._shared
        """By prefix. A source stays attached for as long as its adapter holds it."""
        ledger.sweeper.keyspace = self

    def through(self, source: Source) -> "WriteThrough":
        """The same keys, with this very source for its items, whichever the others use."""
        own = copy(self)
        own.sources = ChainMap({source.prefix: source}, self.sources)
        return own

    def share(self, source: Source) -> None:
        """Have the core's own commands use this source, the likeliest to be still connected."""
        self._shared[source.prefix] = source

    def expire(self, keys: Iterable[str]) -> None:
        """Write the tombstones of expired keys. A source's keys wait for their next use."""
        if keys := [key for key in keys if source_prefix(key) in ("", OWN_STORE)]:
            self._reconcile(keys)

    def source_of(self, key: str) -> Source | None:
        if not key.startswith(RESERVED) or key.startswith(OWN_STORE):
            return None
        return self.sources.get(source_prefix(key))

    def label(self, key: str) -> str:
        source = self.source_of(key)
        return source.label(source.item(key)) if source else key.removeprefix(OWN_STORE)

    def encode(self, key: str, value: object) -> Payload:
        if source := self.source_of(key):
            return source.encode(source.item(key), value, self._limits)
        return encode(value, self._limits)

    def load(self, key: str) -> Payload:
        """What the key's source holds."""
        source = self.sources[source_prefix(key)]
        return source.payload(source.item(key), self._limits) if source.knows(key) else ABSENT

    def heads(self, keys: Collection[str]) -> dict[str, Head]:
        """One consistent cut of current values. An unkept one is fetched from its source."""
        heads = self._heads_in_step(keys)
        if heads is None and len(keys) > _LOCKS_AT_ONCE:
            pending = iter(keys)
            while some := list(islice(pending, _LOCKS_AT_ONCE)):
                self.heads(some)
            heads = self._heads_in_step(keys)
        if heads is not None:
            return heads
        with self._ledger.locks.hold(filter(self.source_of, keys)):
            interrupted = self._reconcile(keys)
            heads = self._ledger.heads(keys)
            while any(head.expired for head in heads.values()):  # A TTL ran out just now.
                interrupted |= self._reconcile(keys)
                heads = self._ledger.heads(keys)
            for key, head in heads.items():
                if not head.payload.kept and self.source_of(key):
                    heads[key] = head._replace(payload=self.load(key))
        for source in interrupted:  # The same commit may have had other keys.
            self.finish(source)
        return heads

    def head(self, key: str) -> Head:
        return self._in_step(self._ledger.head(key)) or self.heads((key,))[key]

    def heads_under(self, prefix: str) -> dict[str, Head]:
        """One consistent cut of a prefix, tombstones included."""
        shortened = {}  # A key that was cut short may have lost the end of the prefix.
        if source := self.source_of(prefix):
            items = map(source.key, source.items(source.item(prefix)))
            listed = self.heads({*items, *self._ledger.keys(prefix)})
            shortened = {key: head for key, head in listed.items() if not key.startswith(prefix)}
        for _ in range(_ROUNDS):
            heads = {head.key: head for head in self._ledger.heads_under(prefix)}
            behind = [
                k for k, h in heads.items() if h.expired or h.unfinished or not h.payload.kept
            ]
            settled = self.heads(behind) if behind else {}
            if all(head.version == heads[key].version for key, head in settled.items()):
                return heads | settled | shortened
        raise LedgerError(f"The keys under {prefix!r} keep expiring while they are read.")

    def keys(self, prefix: str) -> list[str]:
        """The keys that exist. Listing a source does not adopt its items."""
        source = self.source_of(prefix)
        if source is None:
            return self._ledger.keys(prefix)
        if expired := self._ledger.expired_under(prefix):
            self.heads(expired)
        stuck, start = self.finish(source), source.item(prefix)
        found = set(map(source.key, source.items(start)))
        for head in stuck:
            (found.add if head.payload.exists else found.discard)(head.key)
        return sorted(key for key in found if source.item(key).startswith(start))

    def finish(self, source: Source) -> list[Head]:
        """Finish the source's interrupted writes, and return those that it still won't take."""
        statuses = self._ledger.statuses_under(source.prefix, unfinished=True)
        keys = [status.key for status in statuses]
        if not keys:
            return []
        locks = self._ledger.locks
        if holds_a_source_lock():  # A key that is locked has a writer at work, who will finish it.
            with locks.hold_free(keys) as free:
                self._reconcile(free)
                return [head for head in self._ledger.heads(keys).values() if head.unfinished]
        with locks.hold(keys):
            self._reconcile(keys)
            return [head for head in self._ledger.heads(keys).values() if head.unfinished]

    def commit(self, commit: Commit) -> dict[str, Head]:
        """Raises `Moved`, or whatever the source raised after the commit has been taken back."""
        sourced = [write.key for write in commit.writes if self.source_of(write.key)]
        unkept = [write for write in commit.writes if not write.payload.kept]
        for write in unkept:
            source = self.source_of(write.key)
            if not (isinstance(write.payload, Unkept) and source and source.writable):
                raise InvalidInput(f"That value of {write.key!r} was not kept, only its hash.")
        if not sourced:
            return self._ledger.commit(commit)
        with self._ledger.locks.hold(sourced):
            self._reconcile(sourced)
            for write in commit.writes:
                if write.over.source_digest is None and self.source_of(write.key):
                    write.source_digest = ""  # The source has had nothing from us yet.
                if write.changes and not write.payload.kept:
                    write.source_digest = _WRITER_ONLY
            heads = self._ledger.commit(commit)
            sourced = [key for key in sourced if self.sources[source_prefix(key)].writable]
            applied = [heads[w.key] for w in commit.writes if w.changes and w.key in sourced]
            try:
                for write in commit.writes:
                    if write.key in sourced:
                        # A hash can miss a difference, as between two open files.
                        same = not write.changes and write.payload.kept and write.over.payload.kept
                        self._apply(write.key, write.payload, same, write.given)
            except Exception as error:
                if self._take_back(commit, error) or not self._arrived(unkept):
                    raise
                marked = False
            else:
                marked = mark_applied(self._ledger, applied)
        if not marked:
            try:
                self._undo_late_apply(applied)
            except LedgerError as error:  # The write stands, so its caller must not hear "failed".
                log.warning("A late write is put right at the next access: %s", error)
            if not self._arrived(unkept):
                raise OutcomeUnknown(
                    f"A write of {unkept[0].key!r} lost its lock, and the store no longer shows "
                    "it. Read the key before you write again."
                )
        return heads

    def _arrived(self, writes: Iterable[Write]) -> bool:
        return all(self.load(write.key).digest == write.payload.digest for write in writes)

    def _heads_in_step(self, keys: Collection[str]) -> dict[str, Head] | None:
        heads = self._ledger.heads(keys)
        for key, head in heads.items():
            if (current := self._in_step(head)) is None:
                return None
            heads[key] = current
        return heads

    def _in_step(self, head: Head) -> Head | None:
        """The head with its value, or None if it must first be reconciled."""
        if head.expired:
            return None
        if self.source_of(head.key) is None:
            return head
        if head.unmarked:
            return None
        found = self.load(head.key)
        if found.digest != head.payload.digest:
            return None
        return head if head.payload.kept else head._replace(payload=found)

    def _reconcile(self, keys: Collection[str]) -> set[Source]:
        """Under the keys' locks, bring ledger and source together.

        Returns the sources in which a write had been interrupted.
        """
        interrupted: set[Source] = set()
        for _ in range(_ROUNDS):
            with suppress(Moved):
                if self._reconcile_once(keys, interrupted):
                    return interrupted
        raise LedgerError(f"Keys such as {next(iter(keys))!r} keep changing outside their lock.")

    def _reconcile_once(self, keys: Collection[str], interrupted: set[Source]) -> bool:
        """Returns False if there is more to do."""
        heads = self._ledger.heads(keys).values()
        expired = [self._expiry(head) for head in heads if head.expired]
        outside, applied, repairs = [], [], []
        for head in heads:
            if head.expired or (source := self.source_of(head.key)) is None:
                continue
            found = self.load(head.key)
            if found.digest == head.payload.digest:
                if head.unmarked:
                    applied.append(head)
            elif head.payload.kept and self._is_our_doing(source, head, found):
                applied += self._finish_one(head)
            elif head.source_digest == ON_TRIAL:
                unjudged = Write(head, found, "write" if found.exists else "forget")
                self._ledger.refusals.keep(EXTERNAL, "source_failed", [unjudged])
                self._ledger.applies.mark([head], {head.key: found.digest})
                applied += self._finish_one(head)
            elif earlier := self._half_replaced(source, head, found):
                repairs.append(Write(head, earlier, "repair", source_digest=""))
            else:
                op = "external" if head.version else "adopt"
                outside.append(Write(head, found, op, source_digest=found.digest))
            if head.unfinished:
                interrupted.add(source)
                source.tidy(source.item(head.key))
        if applied and not self._ledger.applies.mark(applied):
            return False  # We have lost the lock, and may have applied over a newer write.
        self._record(EXTERNAL, [*outside, *repairs])
        self._record(EXPIRY, expired)
        if expired and self._purge_on_forget:
            self._ledger.purge({write.key: write.version for write in expired}, expired=True)
        return not (expired or repairs)

    def _is_our_doing(self, source: Source, head: Head, found: Payload) -> bool:
        """Whether content other than the head's is down to a write of ours, and no outside edit."""
        half_replaced = head.unfinished and not found.exists and not source.replaces_atomically
        not_applied = found.digest == (head.source_digest or "")
        return not_applied or half_replaced or self._ledger.applies.may_land_late(head.key, found)

    def _half_replaced(self, source: Source, head: Head, found: Payload) -> Payload | None:
        """The value that an unkept write had deleted, and not yet replaced, when it died."""
        if head.source_digest != _WRITER_ONLY or found.exists or source.replaces_atomically:
            return None
        earlier = [version.payload for version in self._before(head)]
        return next((payload for payload in earlier if payload.exists and payload.kept), None)

    def _before(self, head: Head) -> list[Version]:
        """The version before this one, if it is kept."""
        return list(islice(self._ledger.versions.newest_first(head.key, before=head.version), 1))

    def _expiry(self, head: Head) -> Write:
        """If its writer died before the mark, the value must not pass for an outside edit later."""
        unsure = head.unfinished and self.source_of(head.key)
        applied = unsure and self.load(head.key).digest == head.payload.digest
        return Write(head, ABSENT, "expire", source_digest=head.payload.digest if applied else None)

    def _record(self, author: Author, writes: Sequence[Write]) -> None:
        if writes:
            events = [event(w.op, author, w.key, w.version, w.over.version) for w in writes]
            self._ledger.commit(Commit(author, writes, leases=None, events=events))

    def _finish_one(self, head: Head) -> list[Head]:
        if not self.sources[source_prefix(head.key)].writable:
            return []
        self._ledger.applies.note_retry(head)
        try:
            self._apply(head.key, head.payload)
        except Exception as error:  # Reads go on from the ledger; the next access tries again.
            log.error(
                "An interrupted write of %r can't be finished: %s", head.key, type(error).__name__
            )
            return []
        self._ledger.trace.add(event("finish", EXTERNAL, head.key, head.version))
        return [head]

    def _apply(self, key: str, payload: Payload, again: bool = False, given: object = None) -> None:
        source = self.sources[source_prefix(key)]
        if payload.exists:
            if not source.knows(key):
                raise InvalidInput(f"{key!r} is cut short. Use the item by its whole name.")
            value = payload.original if isinstance(payload, Unkept) else payload.value()
            source.apply(source.item(key), value, given, again=again)
        elif not again and source.knows(key):
            source.apply(source.item(key), MISSING, given, again=False)

    def _take_back(self, commit: Commit, error: Exception) -> bool:
        """Undo a commit that a source would not apply, unless peers may already have seen it.

        They may if it changed a key that has no source, and so no lock. Then it stands, and the
        source gets its part at the next access. They may too if we have lost the lock, and then
        they finish it. `Moved` means that they, or an outside edit, got in first.
        """
        changed = [write for write in commit.writes if write.changes]
        sourced = [write.key for write in changed if self.source_of(write.key)]
        unseen, failed = len(sourced) == len(changed), not isinstance(error, Moved)
        if unseen:
            undone = take_back(self._ledger, commit.author, changed, changed if failed else ())
            if undone is None:
                return False
            unseen = undone
        if failed:
            failures = [write for write in changed if write.key in sourced]
            report_failure(self._ledger, commit.author, failures, unseen)
        try:
            for write in changed if unseen else ():  # Only we still have an unkept old value.
                old, ours = write.over.payload, ("", write.payload.digest)
                if isinstance(old, Unkept) and self.load(write.key).digest in ours:
                    self._apply(write.key, old)
            if failed:  # A store that updates by delete-then-add may have lost the old value.
                held = {key: self.load(key).digest for key in sourced}
                # And what it held in place of an unfinished write is still no outside edit.
                known = [
                    w.key for w in changed if held.get(w.key) in ("", w.over.source_digest or "")
                ]
                self._ledger.applies.mark(map(self._ledger.head, known), held)
            self._reconcile(sourced)
        except Exception as later:
            log.error("The store is put right at its next use: %s", type(later).__name__)
        return unseen

    def _undo_late_apply(self, applied: Iterable[Head]) -> None:
        """We lost the lock and a peer wrote: our apply may have landed on top of the peer's."""
        for mine in applied:
            with self._ledger.locks.hold([mine.key]):
                head = self._ledger.head(mine.key)
                source = self.sources[source_prefix(mine.key)]
                if not source.replaces_atomically and not self.load(mine.key).exists:
                    self._ledger.applies.mark([head], {mine.key: ""})  # Only our delete landed.
                elif head.version <= mine.version or self.load(mine.key) != mine.payload:
                    continue
                elif head.writer == EXTERNAL.name and head.payload == mine.payload:
                    # A reader has already taken it for an outside edit.
                    (newer,) = (version.payload for version in self._before(head))
                    self._record(EXTERNAL, [Write(head, newer, "repair")])
                else:
                    self._ledger.applies.mark([head], {mine.key: mine.payload.digest})
                self._reconcile([mine.key])
