"""Line diffs with a bound on their cost."""

import json
from collections import Counter
from collections.abc import Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import clip

_STEPS = 2_000_000
_MAX_LINES = 200_000
_CONTEXT = 1
_LEAD = 40


class TooCostly(Exception):
    """Comparing these values would take too long. Callers fall back to a plain conflict."""


class Hunk(NamedTuple):
    """`old[start:end]` became `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


class Diff(NamedTuple):
    text: str
    whole: bool
    """The text holds every change in full, so that the new value follows from the old."""


class _BoundedMatcher(SequenceMatcher[str]):
    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new, autojunk=False)
        repeats = Counter(new)
        self._cost = [0, *accumulate(1 + repeats[line] for line in old)]
        self._budget = _STEPS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._budget -= self._cost[-1 if ahi is None else ahi] - self._cost[alo]
        if self._budget < 0:
            raise TooCostly
        return super().find_longest_match(alo, ahi, blo, bhi)


def check_lines(*texts: str) -> None:
    """Before splitting them: a list of short lines takes thirty times the memory of its text."""
    if any(text.count("\n") > _MAX_LINES for text in texts):
        raise TooCostly


def hunks(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    if max(len(old), len(new)) > _MAX_LINES:
        raise TooCostly
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[~i] != new[~i]), shorter - head)
    matcher = _BoundedMatcher(old[head : len(old) - tail], new[head : len(new) - tail])
    return [
        Hunk(*(head + index for index in span))
        for tag, *span in matcher.get_opcodes()
        if tag != "equal"
    ]


def render(payload: Payload) -> str:
    """A value as a person or a model reads it."""
    if payload.kind == "bytes":
        return f"<{len(payload.data):,} bytes, digest {payload.digest[:8]}>"
    if payload.structured:
        return json.dumps(payload.plain(), ensure_ascii=False, indent=1, sort_keys=True)
    return payload.plain() or ""


def diff(old: Payload, new: Payload, *, max_chars: int | None = 1200) -> Diff:
    """Lines marked `-` (removed), `+` (added) or a space (context), with `@@` between places."""
    try:
        before, after = _lines(old), _lines(new)
        changes = hunks(before, after)
    except TooCostly:
        sizes = f"{len(old.data):,} bytes, now {len(new.data):,}"
        return Diff(f"(too large to compare: {sizes})", whole=False)
    lines: list[str] = []
    shown = 0
    for change, following in zip(changes, [*changes[1:], None], strict=False):
        start = max(shown, change.start - _CONTEXT)
        if lines and start > shown:
            lines.append("@@")
        shown = min(change.end + _CONTEXT, following.start if following else len(before))
        lines += [f"  {line}" for line in before[start : change.start]]
        lines += [f"- {line}" for line in before[change.start : change.end]]
        lines += [f"+ {line}" for line in after[change.new_start : change.new_end]]
        lines += [f"  {line}" for line in before[change.end : shown]]
    text = "\n".join(lines)
    if max_chars is not None and len(text) > max_chars:
        lines = _from_first_difference(lines[:max_chars])
        clipped = "\n".join(clip(line, max_chars // 4) for line in lines)
        return Diff(clip(clipped, max_chars), False)
    return Diff(text, bool(lines) and "bytes" not in (old.kind, new.kind))


def _from_first_difference(lines: list[str]) -> list[str]:
    """A paragraph is one long line, whose change would be clipped off if it were near the end."""
    for at, (old, new) in enumerate(pairwise(list(lines))):
        pairs = enumerate(zip(old[2:], new[2:], strict=False))
        same = next((i for i, (a, b) in pairs if a != b), min(len(old), len(new)) - 2)
        if (old[0], new[0]) == ("-", "+") and same > 2 * _LEAD:
            lines[at : at + 2] = [f"{line[:2]}…{line[2 + same - _LEAD :]}" for line in (old, new)]
    return lines


def _lines(payload: Payload) -> list[str]:
    if payload.structured and payload.data.count(b",") > _MAX_LINES:
        raise TooCostly
    text = render(payload)
    if payload.structured:  # Documents are often kept in one JSON string.
        text = text.replace("\\n", "\\n\n")
    check_lines(text)
    return text.splitlines()
