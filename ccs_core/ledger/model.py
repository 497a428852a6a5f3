"""What goes into a ledger and what comes out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ccs_core.protocol.records import CURRENT, Author, Event, Record, Standing, Version
from ccs_core.protocol.values import ABSENT, Payload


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
    top: int = 0
    """The highest version ever given out. An aborted write's number is never used again."""
    held: str | None = None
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
        return self.held is not None and self.held != self.payload.digest

    @property
    def current(self) -> Version:
        return Version(self.key, self.version, self.payload, self.writer, self.at, self.standing)

    def record(self) -> Record:
        return self.current.record()


class Write(NamedTuple):
    """Put a payload, or with `ABSENT` a tombstone, on top of a head that was just read."""

    over: Head
    payload: Payload
    op: str
    rested_on: int | None = None
    ttl: float | None = None
    held: str | None = None
    standing: Standing = CURRENT

    @property
    def key(self) -> str:
        return self.over.key

    @property
    def changes(self) -> bool:
        same = self.payload.digest == self.over.payload.digest
        return not same or (self.payload.exists and self.standing != self.over.standing)

    @property
    def version(self) -> int:
        """A rewrite with the same content takes no version."""
        return self.over.top + 1 if self.changes else self.over.version


@dataclass(slots=True)
class Commit:
    """All of these writes or none, on condition that nothing they rest on has moved."""

    author: Author
    writes: Sequence[Write]
    reads: Mapping[str, int] = field(default_factory=dict)
    listings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    leases: Mapping[str, str] | None = field(default_factory=dict)
    """The author's lease tokens. None for a fact (an outside edit, an expiry) that none stops."""
    events: Sequence[Event] = ()
    id: str = field(default_factory=new_id)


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
