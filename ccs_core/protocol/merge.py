"""Three-way merge: by line for text, by field for JSON.

It errs towards a conflict. Changes that overlap conflict even when they are the same change,
because two agents that both turn 5 into 6 meant 7. The one exception is two different additions
at one place: both are kept, the peer's first, unless mine would then fall under its heading.

A plain merge is saved with nobody looking, so changes that merely touch conflict too. A `close`
merge is shown to a writer first. It also joins changes on neighbouring lines, and in different
sentences of one line: "Likes tea. Has a dog." and "Likes tea. Lives in Oslo."
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ccs_core.protocol.diff import Hunk, TooCostly, check_lines, hunks
from ccs_core.protocol.statements import BEFORE_CLAUSE_END, is_stamp, shape_of
from ccs_core.protocol.values import canonical

_MISSING: Any = object()
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_HEADING = re.compile(r"(#{1,6}) ")
_WORD = re.compile(r"\w+")


class Unmergeable(Exception):
    """Both sides changed the same thing."""


class _Edit(NamedTuple):
    start: int
    end: int
    lines: Sequence[str]


def merge(base: Any, theirs: Any, mine: Any, *, close: bool = False) -> Any:
    """Merge plain values. `base` is None when both sides created the key."""
    if base is None and isinstance(mine, str | list | dict):
        base = type(mine)()
    try:
        if all(isinstance(side, str) for side in (base, theirs, mine)):
            return _merge_text(base, theirs, mine, close)
        if any(isinstance(side, bytes) for side in (base, theirs, mine)):
            raise Unmergeable
        return _merge_json(base, theirs, mine, close)
    except TooCostly:
        raise Unmergeable from None


def _merge_json(base: Any, theirs: Any, mine: Any, close: bool, name: str = "") -> Any:
    if _same(base, mine):
        return theirs
    if _same(base, theirs):
        return mine
    if is_stamp(name, theirs) and is_stamp(name, mine) and type(theirs) is type(mine):
        return (min if "creat" in name.lower() else max)(theirs, mine)
    if is_stamp(name, theirs) and mine is _MISSING:  # It is set for its writers, not by them.
        return theirs
    if base is _MISSING and isinstance(mine, list | dict):
        base = type(mine)()
    sides = (base, theirs, mine)
    if all(isinstance(side, dict) for side in sides):
        merged = {}
        for field in {**theirs, **mine, **base}:
            was, their, my = (side.get(field, _MISSING) for side in sides)
            merged[field] = _merge_json(was, their, my, close, field)
        return {field: value for field, value in merged.items() if value is not _MISSING}
    if all(isinstance(side, list) for side in sides):
        items = _merge_lines([[canonical(item) for item in side] for side in sides], close)
        return [json.loads(item) for item in items]
    if all(isinstance(side, str) for side in sides) and (
        close or "\n" in base or ("\n" in theirs and "\n" in mine)
    ):
        return _merge_text(base, theirs, mine, close)
    raise Unmergeable


def _same(first: Any, second: Any) -> bool:
    if first is _MISSING or second is _MISSING:
        return first is second
    return canonical(first) == canonical(second)  # Unlike ==, tells 1 from True.


def _merge_text(base: str, theirs: str, mine: str, close: bool) -> str:
    sides = (base, theirs, mine)
    check_lines(*sides)
    if close and (old := set(_WORD.findall(base))):
        # What one side added may make no sense once the other has rewritten everything.
        close = all(old.intersection(_WORD.findall(side)) for side in (theirs, mine))
    unended = [bool(side) and not side.endswith("\n") for side in sides]
    # "Paris" and "Rome", where there was nothing, are two answers and not two lines.
    has_lines = bool(base) or "\n" in theirs or "\n" in mine
    if all(unended) or (close and any(unended) and has_lines):
        # Adding a line after an unterminated one is not a change to that line.
        base, theirs, ended = (s + "\n" if u else s for s, u in zip(sides, unended, strict=True))
        merged = _merge_text(base, theirs, ended, close)
        return merged.removesuffix("\n") if unended[1] and unended[2] else merged
    try:
        lines = _merge_lines([_LINE.findall(side) for side in sides], close)
    except Unmergeable:
        if not (close and base):
            raise
        return _merge_clauses(sides)
    if not all(line.endswith("\n") for line in lines[:-1]):
        raise Unmergeable  # Two lines would be glued into one that nobody wrote.
    return "".join(lines)


def _merge_clauses(sides: Sequence[str]) -> str:
    """Each piece starts with the mark before it: "a, b." is "a", ", b" and "."."""
    merged = "".join(_merge_lines([BEFORE_CLAUSE_END.split(side) for side in sides], True))
    for junction in set(re.findall(r"[.!?;,]{2}", merged)):
        if not any(junction in side for side in sides):
            raise Unmergeable
    return merged


def _merge_lines(sides: Sequence[Sequence[str]], close: bool) -> list[str]:
    base, theirs, mine = sides
    their_edits, my_edits = _edits(base, theirs), _edits(base, mine)
    if close and (_shifts(base, their_edits, my_edits) or _shifts(base, my_edits, their_edits)):
        raise Unmergeable
    merged: list[str] = []
    last = None
    edits = sorted(their_edits + my_edits, key=lambda edit: (edit.start, edit.end))
    for at, (first, second) in enumerate(pairwise(list(edits))):
        if first.start == first.end == second.start == second.end and _falls_under(first, second):
            edits[at : at + 2] = second, first
    for edit in edits:
        if last is not None and edit.start <= last.end and not _separate(last, edit, close):
            raise Unmergeable
        merged += base[last.end if last else 0 : edit.start]
        merged += edit.lines
        last = edit
    return [*merged, *base[last.end if last else 0 :]]


def _falls_under(first: _Edit, second: _Edit) -> bool:
    """Whether the second addition would look like a part of the first, if it came after that.

    "- likes tea" was written for the section above. It must not end up under a new "## Bob".
    """
    firsts, seconds = ([_depth(one) for one in e.lines if one.strip()] for e in (first, second))
    if not (firsts and seconds and seconds[0] > min(firsts)):
        return False
    if firsts[0] > min(seconds):
        raise Unmergeable
    return True


def _depth(line: str) -> int:
    """A heading's level. Any other line is deeper than all headings, by its indentation."""
    line = line.lstrip("\n")
    heading = _HEADING.match(line)
    return len(heading[1]) if heading else 7 + len(line) - len(line.lstrip())


def _separate(first: _Edit, second: _Edit, close: bool) -> bool:
    """Whether two edits that meet are still about different things."""
    filler = "." if close else ""
    shared = {line for line in {*first.lines} & {*second.lines} if line.strip().strip(filler)}
    both_add = first.start == first.end == second.start == second.end
    if first.lines == second.lines != []:
        return False
    if shared:  # Two sections under their own headings may well both end in "Status: done".
        headings = (next(filter(str.strip, edit.lines)) for edit in (first, second))
        return close and both_add and shared.isdisjoint(headings)
    if both_add:
        return True
    goes_on = "".join(second.lines[:1]).startswith((",", ";"))  # It adds to what the other changed.
    return close and first.end == second.start and not goes_on


def _shifts(base: Sequence[str], edits: Sequence[_Edit], others: Sequence[_Edit]) -> bool:
    """Whether the diff may have mixed up counters, one of which the other side changed.

    [1, 2, 3] → [2, 3, 4] reads as "drop 1, add 4", but it may be three increments.
    """
    balances: dict[str, set[bool]] = {}
    for start, end, lines in edits:
        balance = Counter(map(shape_of, lines))
        balance.subtract(map(shape_of, base[start:end]))
        for shape, gain in balance.items():
            if gain and "#" in shape:
                balances.setdefault(shape, set()).add(gain > 0)
    changed = (shape_of(line) for start, end, _ in others for line in base[start:end])
    return any(len(balances.get(shape, ())) == 2 for shape in changed)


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
