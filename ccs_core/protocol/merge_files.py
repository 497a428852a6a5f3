"""Merging a structured file by its keys, with its comments and its layout.

A merge by line knows nothing of keys. Here it would give a file in which "april" hides "march":

    base: owner: ana      theirs: owner: ana      mine: owner: ana
                                  due: march            due: april

So the *data* is merged first, where that is a conflict. Then we look for a text that parses to the
merged data, from the least intrusive: both sides' lines, both sides' tokens, a library's printing.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ccs_core.protocol.diff import TooCostly, hunks
from ccs_core.protocol.formats import FIELDS, JSON, TOML, YAML, Format, format_of, front_matter
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.merge_records import merge_records
from ccs_core.protocol.values import canonical

_LINE = re.compile(r"[^\n]*\n")
_TOKEN = re.compile(r"""\s*(?:#.*|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|[\w.+-]+|\S)|\s+""")


def merge_file(name: str, base: str | None, theirs: str, mine: str, *, close: bool = False) -> str:
    """Raises `Unmergeable`. `close` is as for `merge`."""
    if base and not all(side.endswith("\n") for side in (base, theirs, mine) if side):
        ended = merge_file(name, _ended(base), _ended(theirs), _ended(mine), close=close)
        return ended if theirs[-1:] == mine[-1:] == "\n" else ended.removesuffix("\n")
    format_ = format_of(name)
    if format_ is None:
        return _merge_with_front_matter(base or "", theirs, mine, close)
    if max(len(theirs), len(mine)) > format_.largest:
        raise Unmergeable
    try:
        return merge_data(format_, base, theirs, mine, close=close)
    except Unmergeable:
        if (format_ is JSON and not close) or any(map(format_.holds_data, (theirs, mine))):
            raise
    # A template, say. Nobody is to save JSON with comments unseen, though.
    return str(merge(base, theirs, mine, close=close))


def merge_data(format_: Format, base: str | None, theirs: str, mine: str, *, close: bool) -> str:
    sides = [_ended(side or "") for side in (base, theirs, mine)]
    try:
        text = _merge_data(format_, sides, close)
    except (ValueError, LookupError, TooCostly) as error:
        raise Unmergeable from error
    return text if theirs.endswith("\n") else text.removesuffix("\n")


def _merge_data(format_: Format, sides: Sequence[str], close: bool) -> str:
    base, theirs, mine = sides
    was = format_.parse(base) if base.strip() else None
    merged = merge_records(was, format_.parse(theirs), format_.parse(mine), close=close)
    for text in _candidates(format_, sides, merged):
        with suppress(ValueError):
            if canonical(format_.parse(text)) == canonical(merged):
                return text
    raise Unmergeable


def _candidates(format_: Format, sides: Sequence[str], merged: Any) -> Iterator[str]:
    base, theirs, mine = sides
    for split in (_LINE.findall, _TOKEN.findall):
        yield from _interleaved(split, base, theirs, mine)
        yield from _interleaved(split, base, mine, theirs)
    before, after = format_.rewritten(theirs, mine, merged)
    old, their, my = map(_comments, sides)
    # Where the library prints `theirs` differently, only what it changed is taken from it.
    for text in (*_interleaved(_LINE.findall, before, theirs, after), after):
        if (their & my) | (their - old) | (my - old) <= _comments(text):
            yield text


def _interleaved(split: Callable[[str], list[str]], *sides: str) -> Iterator[str]:
    """The text with both sides' changes, unless they overlap. It may not be valid."""
    base, *others = map(split, sides)
    try:
        edits = [
            (h.start, h.end, o[h.new_start : h.new_end]) for o in others for h in hunks(base, o)
        ]
    except TooCostly:
        return
    parts, at = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        if start < at:
            return
        parts += [*base[at:start], *new]
        at = end
    yield "".join([*parts, *base[at:]])


def _comments(text: str) -> set[str]:
    return {token for token in map(str.strip, _TOKEN.findall(text)) if token.startswith("#")}


def _merge_with_front_matter(base: str, theirs: str, mine: str, close: bool) -> str:
    sides = (base, theirs, mine)
    found = [front_matter(side) for side in sides]
    fence = next((one[1] for one in found[::-1] if one), "")
    format_: Format = TOML if fence == "+++" else YAML
    texts = [one[2] for one in found if one and one[2].strip()]
    if format_ is YAML and not all(map(YAML.holds_data, texts)):
        format_ = FIELDS
    if not any(map(format_.holds_data, texts)):
        return str(merge(base, theirs, mine, close=close))  # Or they are two rules around prose.
    heads = [one[0] if one else "" for one in found]
    bodies = [side[len(head) :] for side, head in zip(sides, heads, strict=True)]
    if (head := _changed_by_one(*heads)) is None:
        if not (found[1] and found[2]):
            raise Unmergeable
        old, their, my = (one[2] if one else "" for one in found)
        head = f"{fence}\n{merge_data(format_, old, their, my, close=close)}{fence}\n"
    if (body := _changed_by_one(*bodies)) is None:
        body = merge(*bodies, close=close)
    return _ended(head) + body if body else head


def _changed_by_one(base: str, theirs: str, mine: str) -> str | None:
    return mine if base == theirs else theirs if base == mine else None


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else text + "\n"
