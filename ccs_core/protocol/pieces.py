"""A file as the *pieces* that a model may or may not have seen.

They are its lines, or for JSON its keys and values, since a tool may print those in any layout. A
piece that stands more than once, such as "status: done", is told from its twins by the last one
before it that doesn't, such as "## Task 35".
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from ccs_core.protocol.formats import is_json
from ccs_core.protocol.pages import parts_of
from ccs_core.protocol.seen import Spans
from ccs_core.protocol.statements import is_stamp

_HAS_WORD = re.compile(r"[^\W_]")
_UNDECODED = re.compile(r"\S*\\x[0-9a-f]{2}\S*")
"""A word of a file in a legacy encoding, which its own tools show in another way than we do."""


class Name(str):
    """A JSON key. A tool may well leave those out."""


def pieces(text: str) -> list[str]:
    """In order. A blank line, a bare bracket or a time stamp is nothing that a write could lose."""
    found = _in_json(json.loads(text)) if is_json(text) else _in_lines(text)
    return list(filter(_HAS_WORD.search, found))


def _in_lines(text: str) -> Iterator[str]:
    for line in parts_of(text):
        field, _, value = line.partition(":")
        if not is_stamp(field.strip(), value.strip(" \"'")):
            yield (max(_UNDECODED.split(line), key=len) if "\\x" in line else line).strip()


def _in_json(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from () if is_stamp(name, item) else (Name(name), *_in_json(item))
    elif isinstance(value, list):
        for item in value:
            yield from _in_json(item)
    elif value is not None:
        yield from _in_lines(value) if isinstance(value, str) else [json.dumps(value)]


def matched(old: list[str], new: list[str]) -> dict[int, int]:
    """For each place in `new` that has a piece of `old`, its place there."""
    in_old, in_new = Counter(old), Counter(new)

    def identities(every: list[str]) -> Iterator[tuple[str, str, int]]:
        anchor, times = "", Counter[tuple[str, str]]()
        for piece in every:
            anchor = piece if in_old[piece] == in_new[piece] == 1 else anchor
            times[anchor, piece] += 1
            yield anchor, piece, times[anchor, piece]

    places = {identity: at for at, identity in enumerate(identities(old))}
    return {at: places[one] for at, one in enumerate(identities(new)) if one in places}


def changed_places(old: list[str], new: list[str]) -> set[int]:
    """Those that a reader of `old` has to see: the new pieces, and those around a gap."""
    was = matched(old, new)
    kept, places = set(was.values()), set(range(len(new))) - was.keys()
    for at, before in was.items():
        for step in (-1, 1):
            is_gap = 0 <= before + step < len(old) and before + step not in kept
            if is_gap and (at + step in was or not 0 <= at + step < len(new)):
                places.add(at)
    return places


def spans_of(places: Collection[int]) -> Spans:
    runs = groupby(enumerate(sorted(places)), lambda pair: pair[1] - pair[0])
    return tuple((run[0][1], run[-1][1] + 1) for run in (list(run) for _, run in runs))


def places_in(spans: Spans, length: int) -> set[int]:
    return {at for start, end in spans for at in range(start, min(end, length))}
