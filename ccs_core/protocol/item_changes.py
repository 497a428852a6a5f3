"""One change to a list of items, with the list's *shape* before and after it.

A shape is the length and the digests of the last few items. It tells whether an interrupted change
landed, and shows an outside edit without a read of the whole list.
"""

import hashlib
import json
from typing import Any, NamedTuple, Self

from ccs_core.protocol.values import Payload

TAIL = 8


class Shape(NamedTuple):
    length: int
    tail: list[str]

    @classmethod
    def of(cls, items: list[Any]) -> Self:
        return cls(len(items), list(map(item_digest, items[-TAIL:])))

    def plus(self, items: list[Any]) -> "Shape":
        return Shape(self.length + len(items), (self.tail + Shape.of(items).tail)[-TAIL:])


class Change(NamedTuple):
    """The value of one version. The op is adopt, append, pop, clear, replace or external."""

    op: str
    items: list[Any]
    before: Shape
    after: Shape
    cleared: int
    """The version of the latest clear."""
    version: int

    @classmethod
    def parse(cls, version: int, payload: Payload | None) -> Self | None:
        """None for a version that was written as any key is, such as by a restore."""
        value = payload.plain() if payload else None
        if not isinstance(value, dict) or value.get("version") != version or "after" not in value:
            return None
        before, after = Shape(*value["before"]), Shape(*value["after"])
        return cls(value["op"], value["items"], before, after, value["cleared"], version)


NO_CHANGE = Change("adopt", [], Shape(0, []), Shape(0, []), 0, 0)


def item_digest(item: object) -> str:
    text = json.dumps(item, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
