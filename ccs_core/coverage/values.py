"""What we know of an expression's value, without running it. None stands for nothing."""

import posixpath
from collections import deque
from collections.abc import Hashable, MutableMapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, TypeAlias

from ccs_core.coverage.verbs import How

MEM0 = object()
"""Starts the identity of a mem0 memory, which has a line of its own."""


@dataclass(frozen=True)
class Place:
    """Somewhere that outlasts a call."""

    kind: Literal[
        "dict", "collection", "object", "attribute", "variable", "file", "table", "client"
    ]
    """An "object" is inside a singleton that is yet to be made, so we don't know its type."""
    identity: Hashable
    name: str = field(compare=False)
    """As the user's code spells it. For a file, a glob pattern."""


@dataclass(frozen=True)
class Text:
    """Text, a path or another plain value, worked out during the call."""

    pattern: str = "*"
    """With `*` for each part that varies."""
    source: str | None = None
    """An expression for it, if the tool's arguments and `run` are all that it takes."""
    arguments: tuple[str, ...] = ()
    """Those that went into it."""
    last: str | None = None
    """The argument that is a path's last part."""
    holds: "Part | None" = field(default=None, compare=False)
    """If it is a new collection of a place's items, as a filter makes."""


@dataclass(frozen=True)
class Held:
    """An object that exists already."""

    value: Any
    name: str


@dataclass(frozen=True)
class Part:
    """An item of a place, or a handle on it."""

    place: Place
    item: Text | None = None


@dataclass(frozen=True)
class Made:
    """An instance of one of the app's classes, made during the call."""

    kind: type
    attributes: dict[str, "Value"] = field(default_factory=dict)
    is_kept: bool = False
    """Later calls get the same one."""


Value: TypeAlias = Text | Held | Part | Made | None
UNSET: Any = object()
"""What a `Held` has, for a variable that the app will only set as it starts."""
UNIQUE = "<unique>"
"""Among a text's arguments, if a new UUID went into it."""
_COLLECTIONS = (MutableMapping, list, set, deque)


@dataclass(frozen=True)
class Access:
    place: Place
    how: How
    item: Text | None = None
    sets_a_field: bool = False
    """It saves data in which it has put an argument in the place of what was there."""


@dataclass
class Uses:
    accesses: list[Access] = field(default_factory=list)
    held: dict[int, Held] = field(default_factory=dict)
    """The framework's own stores, memories and agents."""
    guarded: bool = False
    """It uses a view, a guarded store or a volume."""
    given_store: bool = False
    """It uses the store that its run gives it."""
    leaves_its_thread: bool = False
    """It hands work to a thread that gets no view."""
    unseen: dict[str, None] = field(default_factory=dict)
    """What it does that we can't see into, in words."""


def as_text(value: Value) -> Text:
    if isinstance(value, Held) and isinstance(value.value, str | int | PurePath):
        plain = value.value if type(value.value) is int else str(value.value)
        return Text(str(plain), repr(plain))
    return value if isinstance(value, Text) else Text()


def arguments_in(*values: Value) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for value in values for name in as_text(value).arguments))


def joined(values: list[Value], separator: str = "") -> Text:
    texts = list(map(as_text, values))
    last = texts[-1].last if texts and (separator or len(texts) == 1) else None
    pattern = separator.join(text.pattern for text in texts)
    return Text(
        posixpath.normpath(pattern) if separator else pattern, None, arguments_in(*texts), last
    )


def kept(value: Value) -> Value:
    return replace(value, is_kept=True) if isinstance(value, Made) else value


def field_of(owner: Held, name: str) -> Place:
    return Place("attribute", (id(owner.value), name), f"{owner.name}.{name}")


def whole(value: Value) -> Value:
    """A collection as a place. Anything else stays as it is."""
    if not (isinstance(value, Held) and issubclass(type(value.value), _COLLECTIONS)):
        return value
    if isinstance(value.value, MutableMapping):
        return Part(Place("dict", id(value.value), value.name))
    return Part(Place("collection", id(value.value), value.name))


def part_of(owner: Value, key: Value = None) -> Part | None:
    """What is under a key. Within an item, any part is that item."""
    if not isinstance(found := whole(owner), Part):
        return None
    keyed = found.item is None and found.place.kind in ("dict", "object", "client")
    return Part(found.place, as_text(key)) if keyed else found


def any_item(of: Value) -> Part | None:
    return as_text(of).holds or part_of(of, Text())
