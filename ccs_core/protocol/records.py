"""What the library hands back. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

from ccs_core.protocol.values import PURGED, Payload


class State(StrEnum):
    """How a view stands to a key. Derived when asked for, never stored."""

    MODIFIED = "MODIFIED"
    EXCLUSIVE = "EXCLUSIVE"
    SHARED = "SHARED"
    INVALID = "INVALID"


Role: TypeAlias = Literal["current", "historical", "transition"]
"""Whether a value is true now, was true once, or tells of the change from one to the other."""


class Standing(NamedTuple):
    role: Role = "current"
    superseded_by: str | None = None


CURRENT = Standing()


@dataclass(frozen=True, slots=True)
class Record:
    """One version of a key. Version 0 is "never written"; a tombstone has `exists=False`."""

    key: str
    value: Any
    version: int
    exists: bool
    writer: str | None
    at: float | None
    purged: bool = False
    role: Role = "current"
    superseded_by: str | None = None


class Version(NamedTuple):
    """A `Record` whose value is still encoded."""

    key: str
    version: int
    payload: Payload
    writer: str | None
    at: float | None
    standing: Standing = CURRENT

    def record(self) -> Record:
        key, version, payload, writer, at, standing = self
        purged = payload.kind == PURGED.kind
        return Record(key, payload.value(), version, payload.exists, writer, at, purged, *standing)


@dataclass(frozen=True, slots=True)
class Refusal:
    """A write that was refused, with the value that it would have stored."""

    id: str
    key: str
    value: Any
    op: str
    code: str
    writer: str
    rested_on: int | None
    current_version: int
    at: float
    purged: bool


@dataclass(frozen=True, slots=True)
class Notice:
    """A peer moved a key that this view holds."""

    key: str
    seen_version: int
    version: int
    exists: bool
    writer: str | None


class Event(NamedTuple):
    """One line of the trace. It never holds a value."""

    at: float
    kind: str
    agent: str
    run: str
    key: str | None = None
    version: int | None = None
    rested_on: int | None = None
    detail: Mapping[str, Any] = MappingProxyType({})


class Author(NamedTuple):
    """Who is acting. The name is only a label: it gives no rights and shares no state."""

    name: str
    run: str


EXTERNAL = Author("external", "")
"""The writer of whatever changed in a source behind our back."""

EXPIRY = Author("ttl", "")


class RefusedWrite(NamedTuple):
    id: str
    key: str
    op: str
    code: str
    author: Author
    at: float
    rested_on: int | None
    current_version: int
    payload: Payload

    @property
    def is_whole(self) -> bool:
        """Otherwise it holds an edit's new text, or a tool's arguments."""
        return self.code != "edit_mismatch" and self.op != "call"
