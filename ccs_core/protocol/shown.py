"""Which `pieces` of a file a text has shown.

A tool's result is searched for each. So we need not know how a tool counts pages, numbers its
lines, or cuts off a long answer:

    the file   "- tea\\n- dog\\n- Oslo\\n"
    a result   "     1\\t- tea\\n     2\\t- dog\\n[1 more line]"      hidden: "- Oslo"
"""

import json
import locale
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from ccs_core.protocol.facts import normalised
from ccs_core.protocol.pieces import Name

TELLING_WORDS = 3
"""Fewer words than this may stand in any prose by chance."""

_BEFORE_A_LINE = re.compile(r"^\d+ +|^> [+ ]|[\t|:\u2192]")
"""What ends a line's number, its file's name in a search, or its mark in one of our diffs."""
_PREFIXES = 4
_RUN = 20
"""A long line may be shown in parts, so it is looked for this many words at a time."""
_LONG = 1000
_DEPTH = 16


def places_shown(texts: Iterable[str], every: list[str]) -> set[int]:
    """A piece that has twins was shown only if the nearest one without, on either side, was too."""
    found, times = shown_in(texts, set(every)), Counter(every)
    names = {piece for piece in every if isinstance(piece, Name)}
    found |= names if found and found.isdisjoint(names) else set()
    places: set[int] = set()
    for order in (range(len(every)), reversed(range(len(every)))):
        is_near = 1 not in times.values()
        for at in order:
            is_near = every[at] in found if times[every[at]] == 1 else is_near
            places |= {at} if is_near and every[at] in found else set()
    return places


def shown_in(
    texts: Iterable[str], wanted: Collection[str], *, exact: Collection[str] = ()
) -> set[str]:
    """Those of `wanted` that are among the texts' lines, or else word for word inside one.

    A short piece that is also in `exact` has to be a line, so that "- age" isn't found in prose.
    """
    found, other_rows = set(), []
    rows = (row for text in texts for row in re.split(r"[\r\n]", text))
    for row in (form.strip("\ufeff \t") for one in rows for form in _readings(one)):
        starts = (one.end() for one in islice(_BEFORE_A_LINE.finditer(row), _PREFIXES))
        endings = (row[start:].lstrip("\ufeff \t") for start in (0, *starts))
        if (line := next(filter(wanted.__contains__, endings), None)) is not None:
            found.add(line)
        other_rows.append(row.removesuffix(line or ""))
    if rest := set(wanted) - found:
        words = normalised(prose := "\n".join(other_rows))
        found.update(piece for piece in rest if len(piece) > _LONG and piece in prose)
        vocabulary = set(words.split())

        def is_there(run: list[str]) -> bool:
            return vocabulary.issuperset(run) and f" {' '.join(run)} " in words

        for piece in rest:
            own = normalised(piece).split()
            if piece in exact:
                is_shown = len(own) >= TELLING_WORDS and is_there(own)
            else:
                is_shown = _is_mostly_there(own, is_there)
            if is_shown:
                found.add(piece)
    return found


def _readings(row: str) -> Iterator[str]:
    """On Windows, a tool that names no encoding shows "é" as "Ã©", and writes that back as "é"."""
    yield row
    with suppress(UnicodeError):
        if not row.isascii() and (meant := row.encode(locale.getencoding()).decode()) != row:
            yield meant


def _is_mostly_there(piece: list[str], is_there: Callable[[list[str]], bool]) -> bool:
    """Each cut in a long line spoils one run of its words. Its end has to be there."""
    if not is_there(piece[-_RUN:]):
        return False
    runs = [piece[at : at + _RUN] for at in range(0, len(piece), _RUN)]
    return sum(not is_there(run) for run in runs) <= len(runs) // 10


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
        parts = chain.from_iterable(value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif not callable(value):
        fields = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
        parts = [{name: getattr(value, name) for name in fields if not name.startswith("_")}]
    for part in parts if depth else ():
        yield from texts_in(part, depth - 1)
