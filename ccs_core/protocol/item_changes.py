"""One change to a list of items, with the list's *shape* before and after it.

A shape is the length and the digests of the last few items. It tells whether an interrupted change
landed, and shows an outside edit without a read of the whole list.

A list has no call for trimming it, so a trim is a clear and then an add, and until the add comes
it looks just like a forget. So every clear *stands*, and holds back the runs that began before it,
until an add shows that it was half of a trim. That add, a *refill*, lifts it:

    version 1  append  a run stores its question
    version 2  clear   stands; the run's answer is held back
    version 3  append  the caller that cleared adds a summary, which lifts the clear
    version 4  append  the answer
"""

import hashlib
import json
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, NamedTuple, Self

from ccs_core.protocol.facts import is_blank
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.unkept import encode_any
from ccs_core.protocol.values import Limits, Payload

TAIL = 8
_STANDING = 8
REFILL_SECONDS = 600
"""Long enough for a model to write a summary between a clear and its refill."""
_PATIENCE = 1.0


class Shape(NamedTuple):
    length: int
    tail: list[str]

    @classmethod
    def of(cls, items: list[Any]) -> Self:
        return cls(len(items), list(map(item_digest, items[-TAIL:])))

    def plus(self, items: list[Any]) -> "Shape":
        return Shape(self.length + len(items), (self.tail + Shape.of(items).tail)[-TAIL:])


class Clear(NamedTuple):
    version: int
    since: int
    """What was held back from this version on waits for this clear."""
    at: float = 0
    informed: bool = False
    """Its caller knew the items, as it must to trim them."""
    outside: bool = False
    """It went around us, so any caller that does the same may be the one that made it."""

    def worth_a_wait(self, now: float) -> bool:
        """Whether the clear is so recent that its refill may be on its way, as most are."""
        return self.informed and 0 <= now - self.at < _PATIENCE


class Change(NamedTuple):
    """The value of one version. The op is adopt, append, pop, clear, replace or external."""

    op: str
    items: list[Any]
    """Empty if they are past the ledger's limits. The shapes still have their digests."""
    before: Shape
    after: Shape
    version: int
    clears: tuple[Clear, ...] = ()
    """The latest of those that stand, oldest first."""
    lifts: Clear | None = None

    @property
    def cleared(self) -> int:
        """The version of the latest clear that stands."""
        return self.clears[-1].version if self.clears else 0

    @property
    def outside_clear(self) -> int | None:
        return max((clear.version for clear in self.clears if clear.outside), default=None)

    def with_clear(self, clear: Clear) -> tuple[Clear, ...]:
        return (*self.clears, clear)[-_STANDING:]

    def without_clear(self, lifted: Clear) -> tuple[Clear, ...]:
        """Trims may overlap. What this one held back must then wait for the next one too."""
        at = self.clears.index(lifted)
        heir = [clear._replace(since=lifted.since) for clear in self.clears[at + 1 : at + 2]]
        return (*self.clears[:at], *heir, *self.clears[at + 2 :])

    def releases(self, rested_on: int, held_at: int) -> bool:
        """Whether this refill frees an append that was held back at version `held_at`."""
        lifts = self.lifts
        return bool(lifts and self.cleared <= rested_on < lifts.version and lifts.since <= held_at)

    def forgot(self, items: list[Any], read: "Change") -> bool:
        """Whether some of the items were there at `read`, and a sure forget has come since."""
        forgets = [c for c in self.clears if c.version > read.version and not c.informed]
        return bool(forgets) and not set(read.after.tail).isdisjoint(map(item_digest, items))

    def lifted_by(self, items: list[Any], own_clear: int | None, now: float) -> Clear | None:
        """The clear that adding `items` next would show to be a trim.

        Either they put back the newest item that was cleared, or their caller has just made the
        clear, at version `own_clear`, knowing what it cleared.
        """
        newest = self.before.tail[-1:] if self.op == "clear" else []
        if newest and newest[0] in map(item_digest, items):
            return self.clears[-1]
        own = (clear for clear in self.clears if clear.version == own_clear and clear.informed)
        return next((clear for clear in own if now - clear.at < REFILL_SECONDS), None)

    def value(self) -> dict[str, Any]:
        return {**self._asdict(), "cleared": self.cleared}

    @classmethod
    def parse(cls, version: int, payload: Payload | None) -> Self | None:
        """None for a version that was written as any key is, such as by a restore."""
        value = payload.plain() if payload else None
        if not isinstance(value, dict) or value.get("version") != version or "after" not in value:
            return None
        before, after = Shape(*value["before"]), Shape(*value["after"])
        standing = value.get("clears", [[value["cleared"]] * 2] if value["cleared"] else [])
        clears = tuple(Clear(*clear) for clear in standing)
        lifts = Clear(*value["lifts"]) if value.get("lifts") else None
        return cls(value["op"], value["items"], before, after, version, clears, lifts)


NO_CHANGE = Change("adopt", [], Shape(0, []), Shape(0, []), 0)


class PutBack(NamedTuple):
    """An operator's order to return lost items to a list. It is written to the list's key."""

    items: list[Any]
    at: int
    replaces: int
    """So many items from there on were left by the loss. Those that add nothing make way."""

    def value(self) -> dict[str, Any]:
        return {"op": "put back", **self._asdict()}

    @classmethod
    def parse(cls, payload: Payload) -> Self | None:
        value = payload.plain()
        is_order = isinstance(value, dict) and value.get("op") == "put back"
        return cls(value["items"], value["at"], value["replaces"]) if is_order else None

    def applied_to(self, found: list[Any]) -> list[Any]:
        end, known = self.at + self.replaces, set(map(item_digest, self.items))
        left = [one for one in found[self.at : end] if item_digest(one) not in known]
        return [*found[: self.at], *self.items, *filterfalse(is_blank, left), *found[end:]]


@dataclass
class Reader:
    """What one caller knows of the list."""

    author: Author
    seen: Seen | None = None
    mine: tuple[tuple[int, str], ...] = ()
    """The position and digest of each item that it added itself."""
    informed: bool = False
    """It knows the items, so a clear of its own may be the first half of a trim."""
    own_clear: int | None = None
    """The version of its clear, while that is the last thing that it did."""
    read: Change = NO_CHANGE
    """The list's latest change when it last read the list."""


class ListSnapshot(NamedTuple):
    version: int
    items: list[Any]


def item_digest(item: object) -> str:
    try:
        text = json.dumps(item, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        text = encode_any(item, Limits()).digest
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
