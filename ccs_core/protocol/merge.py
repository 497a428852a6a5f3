"""Three-way merge: by line for text, by field for JSON.

It errs towards a conflict. Changes that touch or overlap conflict even when they are the same
change, because two agents that both turn 5 into 6 meant 7. The one exception is two different
additions at one place: both are kept, the peer's first.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ccs_core.protocol.diff import Hunk, TooCostly, check_lines, hunks
from ccs_core.protocol.values import canonical

_MISSING: Any = object()
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Unmergeable(Exception):
    """Both sides changed the same thing."""


class _Edit(NamedTuple):
    start: int
    end: int
    lines: Sequence[str]


def merge(base: Any, theirs: Any, mine: Any) -> Any:
    """Merge plain values. `base` is None when both sides created the key."""
    if base is None and isinstance(mine, str | list | dict):
        base = type(mine)()
    try:
        if all(isinstance(side, str) for side in (base, theirs, mine)):
            return _merge_text(base, theirs, mine)
        if any(isinstance(side, bytes) for side in (base, theirs, mine)):
            raise Unmergeable
        return _merge_json(base, theirs, mine)
    except TooCostly:
        raise Unmergeable from None


def _merge_json(base: Any, theirs: Any, mine: Any) -> Any:
    if _same(base, mine):
        return theirs
    if _same(base, theirs):
        return mine
    if base is _MISSING and isinstance(mine, list | dict):
        base = type(mine)()
    sides = (base, theirs, mine)
    if all(isinstance(side, dict) for side in sides):
        merged = {
            name: _merge_json(*(side.get(name, _MISSING) for side in sides))
            for name in {**theirs, **mine, **base}
        }
        return {name: value for name, value in merged.items() if value is not _MISSING}
    if all(isinstance(side, list) for side in sides):
        items = _merge_lines(*([canonical(item) for item in side] for side in sides))
        return [json.loads(item) for item in items]
    if all(isinstance(side, str) for side in sides) and "\n" in base:
        return _merge_text(*sides)
    raise Unmergeable


def _same(first: Any, second: Any) -> bool:
    if first is _MISSING or second is _MISSING:
        return first is second
    return canonical(first) == canonical(second)  # Unlike ==, tells 1 from True.


def _merge_text(base: str, theirs: str, mine: str) -> str:
    sides = (base, theirs, mine)
    check_lines(*sides)
    if all(side and not side.endswith("\n") for side in sides):
        # Adding a line after an unterminated one is not a change to that line.
        return _merge_text(*(side + "\n" for side in sides)).removesuffix("\n")
    lines = _merge_lines(*(_LINE.findall(side) for side in sides))
    if not all(line.endswith("\n") for line in lines[:-1]):
        raise Unmergeable  # Two lines would be glued into one that nobody wrote.
    return "".join(lines)


def _merge_lines(base: Sequence[str], theirs: Sequence[str], mine: Sequence[str]) -> list[str]:
    edits = sorted(_edits(base, theirs) + _edits(base, mine), key=lambda edit: edit[:2])
    merged: list[str] = []
    last = None
    for edit in edits:
        if last is not None and edit.start <= last.end and not _separate_additions(last, edit):
            raise Unmergeable
        merged += base[last.end if last else 0 : edit.start]
        merged += edit.lines
        last = edit
    return [*merged, *base[last.end if last else 0 :]]


def _separate_additions(first: _Edit, second: _Edit) -> bool:
    at_one_place = first.start == first.end == second.start == second.end
    shared = set(first.lines) & set(second.lines)
    return at_one_place and first.lines != second.lines and not any(map(str.strip, shared))


def _edits(base: Sequence[str], side: Sequence[str]) -> list[_Edit]:
    """One side's changes. A move is one edit over all the lines that it crosses.

    Otherwise the result would depend on which lines the diff happened to call moved.
    """
    changes = hunks(base, side)
    in_base, in_side = Counter(base), Counter(side)
    removed_in = {
        line: index
        for index, change in enumerate(changes)
        for line in base[change.start : change.end]
        if in_base[line] == in_side[line] == 1
    }
    reach = list(range(len(changes)))
    for index, change in enumerate(changes):
        for line in side[change.new_start : change.new_end]:
            low, high = sorted((index, removed_in.get(line, index)))
            reach[low] = max(reach[low], high)
    fused: list[Hunk] = []
    covered = -1
    for index, change in enumerate(changes):
        if index <= covered:
            fused[-1] = fused[-1]._replace(end=change.end, new_end=change.new_end)
        else:
            fused.append(change)
        covered = max(covered, reach[index])
    return [_Edit(start, end, side[low:high]) for start, end, low, high in fused]
