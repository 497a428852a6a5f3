"""Reading and writing several keys as one: snapshots and transactions."""

from collections.abc import Mapping
from typing import Any

from ccs_core.concurrency import Scoped, twin
from ccs_core.ledger.model import Head
from ccs_core.ledger.prefixes import listed
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Record
from ccs_core.protocol.values import check_key
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import MISSING
from ccs_core.views.change import Change
from ccs_core.views.writer import Conditions, Writer


def _unless_forgotten(writer: Writer, head: Head) -> Head:
    """A head fetched earlier, unless the view has since seen that its value was forgotten."""
    newest = writer.observations.newest(head.key)
    if head.payload.exists and newest and newest.version > head.version:
        for version in writer.engine.ledger.tombstones(head.key, after=head.version):
            if version.version <= newest.version:
                return Head(*version)
    return head


class Cut(Scoped):
    """Heads as they all were at one instant, less what the view has since seen forgotten."""

    def __init__(self, writer: Writer, heads: Mapping[str, Head], prefix: str | None) -> None:
        """With `prefix`, a key under it that is not among `heads` was absent."""
        self._writer = writer
        self._heads = heads
        self._prefix = prefix

    def _head(self, key: str, label: str) -> Head:
        if key not in self._heads and (self._prefix is None or not key.startswith(self._prefix)):
            raise InvalidInput(f"{quote(label)} is not in this snapshot.")
        return _unless_forgotten(self._writer, self._heads.get(key) or Head(key))

    def _existing(self, prefix: str = "") -> list[str]:
        found = (key for key in self._heads if key.startswith(prefix))
        return sorted(key for key in found if self._head(key, key).payload.exists)

    def __exit__(self, *_: object) -> None:
        """Nothing is held but memory."""


class Snapshot(Cut):
    """Keys as they all were at one instant. The values are held in memory."""

    def read(self, key: str) -> Record:
        """Counts as the view's read, so a write that rests on it is refused if it has moved."""
        check_key(key, self._writer.engine.policy.limits)
        return self._writer.observe(self._head(key, key)).record()

    def keys(self, prefix: str = "") -> list[str]:
        return self._existing(prefix)

    aread = twin(read)
    akeys = twin(keys)


class Transaction(Scoped):
    """Writes wait until the block ends, and commit together if nothing that was read has moved."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._reacquired = self._writer.fences.reacquired.copy()
        self._heads: dict[str, Head] = {}
        self._listings: dict[str, list[str]] = {}
        self._changes: dict[str, Change] = {}
        self._ended = False

    def read(self, key: str) -> Record:
        """The transaction's own write, or else what its first read of the key found."""
        self._check(key)
        if (change := self._changes.get(key)) is not None:
            version = change.caller_saw.version if change.caller_saw else 0
            return Head(key, version, change.payload, self._writer.author.name).record()
        if key not in self._heads:
            self._heads[key] = self._writer.engine.keyspace.head(key)
        return self._writer.observe(_unless_forgotten(self._writer, self._heads[key])).record()

    def keys(self, prefix: str = "") -> list[str]:
        self._check(prefix, prefix=True)
        keyspace = self._writer.engine.keyspace
        if prefix not in self._listings:
            if keyspace.source_of(prefix):
                keyspace.heads_under(prefix)  # The ledger can only check items that it knows.
            self._listings[prefix] = self._writer.keys(prefix)
        found = set(self._listings[prefix])
        for key, change in self._changes.items():
            if key.startswith(prefix) and listed(key, prefix):
                (found.add if change.payload.exists else found.discard)(key)
        return sorted(found)

    def write(self, key: str, value: Any, *, force: bool = False, ttl: float | None = None) -> None:
        self._stage(key, "write", value, force=force, ttl=ttl)

    def forget(self, key: str, *, force: bool = False) -> None:
        self._stage(key, "forget", MISSING, force=force)

    def _stage(self, key: str, op: str, value: object, **details: Any) -> None:
        self._check(key)
        change = self._writer.change(key, op, value, **details)
        if key in self._heads and change.caller_saw:
            change.caller_saw = change.caller_saw._replace(version=self._heads[key].version)
        self._changes[key] = change

    def _check(self, key: str, *, prefix: bool = False) -> None:
        if self._ended:
            raise InvalidInput("This transaction has ended. Use it inside its `with` block.")
        check_key(key, self._writer.engine.policy.limits, prefix=prefix)

    aread = twin(read)
    akeys = twin(keys)
    awrite = twin(write)
    aforget = twin(forget)

    def __exit__(self, failure: type | None, *_: object) -> None:
        self._ended = True
        if failure is None:
            reads = {key: head.version for key, head in self._heads.items()}
            conditions = Conditions(reads, self._listings, self._reacquired)
            self._writer.commit(list(self._changes.values()), conditions)
