"""What goes into a ledger and what comes out."""

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.records import CURRENT, Author, Event, Record, Standing, Version
from ccs_core.protocol.values import ABSENT, Payload

C = TypeVar("C", bound=Conflict)


def new_id() -> str:
    return os.urandom(8).hex()


class Head(NamedTuple):
    """A key's current version, and all that a commit on it is checked against."""

    key: str
    version: int = 0
    payload: Payload = ABSENT
    writer: str | None = None
    at: float | None = None
    standing: Standing = CURRENT
    highest_version: int = 0
    """The highest ever given out. An aborted write's number is never used again."""
    source_digest: str | None = None
    """The digest of what the key's source was last known to hold; None if it has no source."""
    created_at: float | None = None
    ttl: float | None = None
    expired: bool = False
    lease: str | None = None
    """The token of the live lease."""
    lease_holder: str | None = None

    @property
    def unfinished(self) -> bool:
        """The ledger has this version, and the source may not."""
        return self.source_digest is not None and self.source_digest != self.payload.digest

    @property
    def unmarked(self) -> bool:
        """For a source's key: unfinished, or written by a process that didn't have the source."""
        return self.unfinished or (self.version > 0 and self.source_digest is None)

    @property
    def current(self) -> Version:
        return Version(self.key, self.version, self.payload, self.writer, self.at, self.standing)

    def conflict(self, kind: type[C], message: str, seen: int | None = None, **more: Any) -> C:
        """The refusal of a write that met this head. Its writer had seen version `seen`."""
        about: dict[str, Any]
        about = {"key": self.key, "current_version": self.version, "writer": self.writer}
        return kind(message, seen_version=seen, **about | more)

    def record(self) -> Record:
        return self.current.record()


class Write:
    """Put a payload, or with `ABSENT` a tombstone, on top of a head that was just read."""

    given: object = None
    """Passed on to the key's source. The ledger makes no use of it."""

    def __init__(
        self,
        over: Head,
        payload: Payload,
        op: str,
        rested_on: int | None = None,
        ttl: float | None = None,
        source_digest: str | None = None,
        standing: Standing = CURRENT,
    ) -> None:
        self.over, self.key, self.payload, self.op = over, over.key, payload, op
        self.rested_on, self.source_digest, self.standing = rested_on, source_digest, standing
        self.ttl = ttl if payload.digest else None
        same = payload.digest == over.payload.digest
        self.changes = not same or (payload.exists and standing != over.standing)
        self.version = over.highest_version + 1 if self.changes else over.version
        """A rewrite with the same content takes no version."""


NOTHING: Mapping[str, Any] = MappingProxyType({})


class Commit(NamedTuple):
    """All of these writes or none, on condition that nothing they rest on has moved."""

    author: Author
    writes: Sequence[Write]
    reads: Mapping[str, int] = NOTHING
    listings: Mapping[str, Sequence[str]] = NOTHING
    leases: Mapping[str, str] | None = NOTHING
    """The author's lease tokens. None skips the lease check, as an outside edit or expiry does."""
    events: Sequence[Event] = ()


class Moved(Exception):
    """A commit's condition no longer holds. Nothing was written: read the heads and judge again."""


class Status(NamedTuple):
    """A key without its value."""

    key: str
    version: int
    exists: bool
    writer: str | None
    at: float | None
    unfinished: bool
    expired: bool
    """Its TTL has run out, and its tombstone is yet to be written."""
