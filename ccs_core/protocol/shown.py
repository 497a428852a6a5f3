"""Which parts of a file a text has shown.

A file is cut into *pieces*: its lines, or for JSON its values, since a tool may print those in any
layout. A tool's result is searched for each. So we need not know how a tool counts pages, numbers
its lines, or cuts off a long answer:

    the file   "- tea\\n- dog\\n- Oslo\\n"
    a result   "     1\\t- tea\\n     2\\t- dog\\n[1 more line]"      hidden: "- Oslo"
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby, islice

from ccs_core.protocol.facts import normalised
from ccs_core.protocol.formats import is_json
from ccs_core.protocol.seen import Spans
from ccs_core.protocol.statements import is_stamp, values_in

_HAS_WORD = re.compile(r"[^\W_]")
_BEFORE_A_LINE = re.compile(r"^\d+ +|^> [+ ]|[\t|:\u2192]")
"""What ends a line's number, its file's name in a search, or its mark in one of our diffs."""
_PREFIXES = 4
_RUN = 20
"""A long line may be shown in parts, so it is looked for this many words at a time."""
_TELLING_WORDS = 3
_DEPTH = 12


def pieces(text: str) -> list[str]:
    """In order. A blank line, a bare bracket or a time stamp is nothing that a write could lose."""
    if is_json(text):
        found = [
            (path or ("",))[-1] if value in ("true", "false", "null") else value
            for path, value in values_in(json.loads(text))
        ]
    else:
        found = [line for line in map(str.strip, text.split("\n")) if not is_stamp_line(line)]
    return list(filter(_HAS_WORD.search, found))


def is_stamp_line(line: str) -> bool:
    field, _, value = line.partition(":")
    return is_stamp(field.strip(), value.strip(" \"'"))


def shown_in(
    texts: Iterable[str], wanted: Collection[str], *, exact: Collection[str] = ()
) -> set[str]:
    """Those of `wanted` that are among the texts' lines, or else word for word inside one.

    A short piece that is also in `exact` has to be a line, so that "- age" isn't found in prose.
    """
    found, other_rows = set(), []
    for row in (row.strip("\ufeff \t") for text in texts for row in re.split(r"[\r\n]", text)):
        starts = (one.end() for one in islice(_BEFORE_A_LINE.finditer(row), _PREFIXES))
        endings = (row[start:].lstrip("\ufeff \t") for start in (0, *starts))
        if (line := next(filter(wanted.__contains__, endings), None)) is not None:
            found.add(line)
        other_rows.append(row.removesuffix(line or ""))
    if rest := set(wanted) - found:
        words = normalised("\n".join(other_rows))
        vocabulary = set(words.split())
        for piece in rest:
            own = normalised(piece).split()
            if (piece not in exact or len(own) >= _TELLING_WORDS) and _has(words, vocabulary, own):
                found.add(piece)
    return found


def _has(words: str, vocabulary: set[str], piece: list[str]) -> bool:
    """Each cut in a long line spoils one run of its words. Its end has to be there."""

    def is_there(run: list[str]) -> bool:
        return vocabulary.issuperset(run) and f" {' '.join(run)} " in words

    if not is_there(piece[-_RUN:]):
        return False
    runs = [piece[at : at + _RUN] for at in range(0, len(piece), _RUN)]
    return sum(not is_there(run) for run in runs) <= len(runs) // 10


def changed_places(before: list[str], after: list[str]) -> set[str]:
    """The pieces that a reader of `before` has to see: the new ones, and those around a gap."""
    kept, places = set(after), set(after).difference(before)
    runs = [(stays, list(run)) for stays, run in groupby(before, kept.__contains__)]
    for at, (stays, run) in enumerate(runs):
        places.update(run[:1] if stays and at else ())
        places.update(run[-1:] if stays and at + 1 < len(runs) else ())
    return places


def spans_of(chosen: Collection[str], every: list[str]) -> Spans:
    spans, at = [], 0
    for is_chosen, run in groupby(every, chosen.__contains__):
        start, at = at, at + len(list(run))
        spans += [(start, at)] if is_chosen else []
    return tuple(spans)


def pieces_at(spans: Spans, every: list[str]) -> set[str]:
    return {piece for start, end in spans for piece in every[start:end]}


def texts_in(value: object, depth: int = _DEPTH) -> Iterator[str]:
    """All the text in a tool's result or in a list of messages, whatever their classes."""
    parts: Iterable[object] = ()
    if isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, str | int | float):
        yield str(value)
        with suppress(ValueError, RecursionError):  # Arguments and results often come as JSON.
            parts = [json.loads(value)] if isinstance(value, str) and value[:1] in '{["' else ()
    elif isinstance(value, Mapping):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif not callable(value):
        fields = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
        parts = [getattr(value, name) for name in fields if not name.startswith("_")]
    for part in parts if depth else ():
        yield from texts_in(part, depth - 1)
