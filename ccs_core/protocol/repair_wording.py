"""How a repair is put to a model: as the next call to make, with its value quoted as JSON.

Small models copy what they are shown and seldom work anything out, so the value comes first, whole,
and in the very form that the tool's argument takes. `make real-model` measures this wording.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ccs_core.protocol.changes import Lack
from ccs_core.protocol.diff import TooCostly, hunks
from ccs_core.protocol.statements import BEFORE_CLAUSE_END, is_stamp
from ccs_core.protocol.wording import DATA, quote

WHOLE = 2000
"""Characters. A longer value is given as the edits that lead to it."""

WRITE_TOOL = "memory_write"

_EDITS = 4
_NAMED = 3
_FIELDS = 200
_ABSENT: Any = object()


class Sides(NamedTuple):
    """Plain values, or the same part of each."""

    theirs: Any
    mine: Any
    merged: Any


def instruction(sides: Sides, tool: str, arguments: Mapping[str, Any]) -> str | None:
    """What to do, and then the data for it on a line of its own. None if that is too long."""
    argument, part = _argument_with_change(sides, arguments) or (None, sides)
    value = _quoted(part.merged)
    if len(value) <= WHOLE:
        how = f"call {tool} again with this as {quote(argument)}" if argument else "write this"
        return f"{how} {DATA}:\n{value}"
    if edits := _edits(_text(part.theirs), _text(part.merged)):
        how = "call memory_edit with" if tool == WRITE_TOOL else "make"
        what = "this edit" if len(edits) == 1 else "each of these edits"
        return "\n".join([f"{how} {what} to the current value {DATA}:", *edits])
    return None


def for_ready_made(sides: Sides, key: str, writer: str | None) -> str | None:
    """The whole answer to the ready-made write tool. None if the repair is too long.

    It has no diff. Shown one, small models make up an edit of their own, and get it wrong.
    """
    peers = f"what {quote(writer)} wrote to {quote(key)} after you saw it."
    if len(value := _quoted(sides.merged)) <= WHOLE:
        how = f'write it again with {WRITE_TOOL}, using this "content"'
        return f"{how} {DATA}:\n{value}\nIt includes {peers}"
    if edits := _edits(_text(sides.theirs), _text(sides.merged), key=key):
        what = "these arguments" if len(edits) == 1 else "each line in turn as the arguments"
        return "\n".join([f"call memory_edit, using {what} {DATA}:", *edits, f"It keeps {peers}"])
    return None


def _argument_with_change(sides: Sides, arguments: Mapping[str, Any]) -> tuple[str, Sides] | None:
    """The tool's argument that holds all of the change, and that part of each value.

    A file tool that stores {"content": ..., "modified_at": ...} is to be given only the content.
    """
    for part in _parts(sides):
        for name, given in arguments.items():
            if spells(given, part.mine):
                return name, part
    return None


def _parts(sides: Sides) -> Iterator[Sides]:
    """The whole, and then ever smaller parts, as long as just one field needs repairing."""
    yield sides
    theirs, mine, merged = sides
    if all(isinstance(side, dict) for side in sides) and len(merged) <= _FIELDS:
        differing = [
            field
            for field in {**mine, **merged}
            if mine.get(field, _ABSENT) != merged.get(field, _ABSENT)
            and not is_stamp(field, merged.get(field))
        ]
        if len(differing) == 1 and all(differing[0] in side for side in sides):
            yield from _parts(Sides(*(side[differing[0]] for side in sides)))
    elif all(isinstance(side, list) and all(isinstance(i, str) for i in side) for side in sides):
        yield Sides(*map("\n".join, (theirs, mine, merged)))  # Text that is stored as its lines.


def spells(given: object, value: object) -> bool:
    """Whether a tool's argument is this value, as a model would write it."""
    if isinstance(given, str) and isinstance(value, str):
        return given.strip().splitlines() == value.strip().splitlines()
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    return given == value


def _quoted(value: object) -> str:
    """On one line, whatever it holds, so that no part of it can pass for our own words."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _text(value: object) -> str:
    """As the read tool shows it."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=1, sort_keys=True)


def _edits(text: str, wanted: str, **arguments: str) -> list[str]:
    """Replacements that turn `text` into `wanted`, each of a piece that stands there just once."""
    old, new = BEFORE_CLAUSE_END.split(text), BEFORE_CLAUSE_END.split(wanted)
    try:
        changes = hunks(old, new)
    except TooCostly:
        return []
    edits = []
    for start, end, low, high in reversed(changes) if len(changes) <= _EDITS else ():
        put = new[low:high]
        left, right = start, end
        while not _is_unique("".join(old[left:right]), text):
            if right - left > end - start + 16 or (left, right) == (0, len(old)):
                return []
            left, right = (left - 1, right) if left else (left, right + 1)
        before = "".join(old[left:right])
        after = "".join([*old[left:start], *put, *old[end:right]])
        lead = len(before) - len(before.lstrip("\n.!?;, "))
        if after.startswith(before[:lead]) and _is_unique(before[lead:], text):
            before, after = before[lead:], after[lead:]
        edits.append(_quoted({**arguments, "old": before, "new": after}))
        old[start:end] = put
        text = "".join(old)
    return edits if sum(map(len, edits)) <= WHOLE else []


def _is_unique(piece: str, text: str) -> bool:
    first = text.find(piece)
    return bool(re.search(r"\w", piece)) and text.find(piece, first + 1) < 0


def named(lack: Lack) -> str:
    """As in 'drops "eggs" and brings back "ham"'."""
    parts = []
    for verb, statements in (("drops", lack.missing), ("brings back", lack.back)):
        if statements:
            more = f" and {len(statements) - _NAMED} more" if len(statements) > _NAMED else ""
            first = ", ".join(quote(str(one)) for one in statements[:_NAMED])
            parts.append(f"{verb} {first}{more}")
    return " and ".join(parts)
