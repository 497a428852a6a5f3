"""What we know of an expression's value, without running it. None stands for nothing."""

import posixpath
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal, TypeAlias

from ccs_core.coverage.verbs import How


@dataclass(frozen=True)
class Place:
    """Somewhere that outlasts a call."""

    kind: Literal["dict", "collection", "attribute", "variable", "file", "table", "client"]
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


Value: TypeAlias = Text | Held | Part | Made | None


@dataclass(frozen=True)
class Access:
    place: Place
    how: How
    item: Text | None = None


@dataclass
class Uses:
    accesses: list[Access] = field(default_factory=list)
    held: dict[int, Held] = field(default_factory=dict)
    """The framework's own stores, memories and agents."""
    guarded: bool = False
    """It uses a view, a guarded store or a volume."""
    given_store: bool = False
    """It uses the store that its run gives it."""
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
