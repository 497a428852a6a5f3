"""What a value says, in pieces small enough to tell whose change another value holds.

A *statement* is one line of text, or one other JSON scalar, with its path. `clauses` cuts lines
further, at sentence ends and commas, so that prose is compared as finely as a list is.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ccs_core.protocol.values import Payload, canonical
from ccs_core.protocol.wording import NOTICE

CLAUSE_END = r"[.!?;,](?=\s|$)|[\u3002\uff01\uff1f\uff1b\uff0c]"
BEFORE_CLAUSE_END = re.compile(rf"(?=\n|{CLAUSE_END})")
"""Splits text into pieces that each start with the line break or the mark before them."""

ITEM = "\0item"
"""In a path, stands for any place in a list."""
MAX_STATEMENTS = 500_000

_LARGEST = 2_000_000
_NUMBER = re.compile(r"-?\d+(?:[-.:T]\d+)*")
_QUANTITY = re.compile(r"[-+]?\d[-+.:\d TZe]*")
_BULLET = re.compile(r"^[-*+\u2022]\s+")
_WORD = re.compile(r"-?\d+(?:\.\d+)?|\w+")
_STAMP_NAME = re.compile(r"(last_?)?(creat|updat|modifi)ed_?(at|on|time)?", re.IGNORECASE)
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")


class Statement(NamedTuple):
    path: tuple[str, ...]
    text: str

    @property
    def shape(self) -> "Statement":
        return Statement(self.path, shape_of(self.text))

    @property
    def is_quantity(self) -> bool:
        return bool(_QUANTITY.fullmatch(self.text))

    def __str__(self) -> str:
        field = self.path[-1] if self.path and ITEM not in self.path[-2:] else ""
        return f"{field}: {self.text}" if field else self.text


def shape_of(text: str) -> str:
    """The text without its numbers: "count: 5" and "count: 6" have one shape."""
    return _NUMBER.sub("#", text)


def is_stamp(field: str, value: object) -> bool:
    """A field such as `updated_at`, which every writer sets, so that it is nobody's change."""
    if isinstance(value, str):
        return bool(_STAMP.match(value) and _STAMP_NAME.fullmatch(field))
    return isinstance(value, int | float) and value > 1e9 and bool(_STAMP_NAME.fullmatch(field))


def is_comparable(payload: Payload) -> bool:
    """Whether the ledger has the value, and taking it apart would not make a refusal slow."""
    return payload.kept and len(payload.data) <= _LARGEST


def lines(payload: Payload) -> Counter[Statement]:
    """Stops at one more than `MAX_STATEMENTS`."""
    return Counter(islice(_walk(_plain(payload), ()), MAX_STATEMENTS + 1) if payload.exists else ())


def clauses(payload: Payload) -> Counter[Statement]:
    """Bullets, time stamps and the layout of JSON text are left out: they are nobody's change.

    So is a notice of ours, which a model may copy from the result that it came in.
    """
    value = _plain(payload)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return Counter(
        Statement(path, clause.strip())
        for path, line in (_walk(value, (), stamps=False) if payload.exists else ())
        if not line.startswith(NOTICE)
        for clause in re.split(CLAUSE_END, _BULLET.sub("", line))
        if clause.strip()
    )


def words(statements: Counter[Statement]) -> set[str]:
    return {word for one in statements for word in _WORD.findall(one.text.casefold())}


def numbers(statements: Counter[Statement]) -> set[str]:
    """6 and 6.00 are one number, and "u6" has none."""
    found = (re.findall(rf"(?<!\w){_NUMBER.pattern}", one.text) for one in statements)
    return {one.rstrip("0").rstrip(".") if "." in one else one for some in found for one in some}


def statements_in(value: object) -> Counter[Statement]:
    return Counter(_walk(value, ()))


def _plain(payload: Payload) -> Any:
    value = payload.plain()
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def _walk(value: Any, path: tuple[str, ...], *, stamps: bool = True) -> Iterator[Statement]:
    if isinstance(value, dict):
        for name, item in value.items():
            if stamps or not is_stamp(name, item):
                yield from _walk(item, (*path, name), stamps=stamps)
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, (*path, ITEM, _identity(item)), stamps=stamps)
    elif isinstance(value, str):
        yield from (Statement(path, line.strip()) for line in value.splitlines() if line.strip())
    else:
        yield Statement(path, canonical(value))


def _identity(item: Any) -> str:
    """A list's record goes by its id, so that one row's value can't pass for another's."""
    names = [name for name in ("id", "key", "name") if isinstance(item, dict) and name in item]
    return canonical(item[names[0]]) if names else ""
