"""Apply a unified diff by what its lines say. The canvas goes by line numbers alone."""

from collections.abc import Sequence
from typing import NamedTuple

from ccs_core import InvalidInput, MissingDependency

try:
    from unidiff.patch import PatchSet
except ImportError as error:
    raise MissingDependency.for_extra("autogen", error) from error


class Hunk(NamedTuple):
    start: int
    old: list[str]
    new: list[str]


class Misfit(Exception):
    """A hunk has no one place in the text. The message says why."""


def parse(patch: str, *, one_file: bool) -> list[Hunk]:
    files = PatchSet(patch)
    if not files:
        raise ValueError("Empty patch text provided.")  # As the canvas does.
    if one_file and len(files) > 1:
        raise InvalidInput("The patch has several files. Send one patch for each file.")
    return [
        Hunk(
            hunk.source_start - 1,
            [line.value for line in hunk if line.is_removed or line.is_context],
            [line.value for line in hunk if line.is_added or line.is_context],
        )
        for hunk in files[0]
    ]


def apply(text: str, hunks: Sequence[Hunk], *, trust_numbers: bool) -> str:
    """`trust_numbers` says that the patch's author saw this very text."""
    lines, shift = text.splitlines(keepends=True), 0
    for hunk in hunks:
        start = hunk.start + shift
        if not (trust_numbers and _fits(lines, hunk, start)):
            start = _only_place(lines, hunk)
        lines[start : start + len(hunk.old)] = hunk.new
        shift = start - hunk.start + len(hunk.new) - len(hunk.old)
    return "".join(lines)


def apply_by_numbers(text: str, hunks: Sequence[Hunk]) -> str:
    """What the plain canvas makes of the patch."""
    lines, shift = text.splitlines(keepends=True), 0
    for hunk in hunks:
        lines[hunk.start + shift : hunk.start + shift + len(hunk.old)] = hunk.new
        shift += len(hunk.new) - len(hunk.old)
    return "".join(lines)


def _fits(lines: Sequence[str], hunk: Hunk, start: int) -> bool:
    found = lines[start : start + len(hunk.old)]
    return [line.rstrip() for line in found] == [line.rstrip() for line in hunk.old]


def _only_place(lines: Sequence[str], hunk: Hunk) -> int:
    if not hunk.old and lines:
        raise Misfit("has changed, and the patch has no context lines to place it by")
    first = hunk.old[0].rstrip() if hunk.old else None
    starts = [at for at, line in enumerate(lines) if line.rstrip() == first] if hunk.old else [0]
    places = [start for start in starts if _fits(lines, hunk, start)]
    if not places:
        raise Misfit("does not have the lines that the patch expects")
    if len(places) > 1:
        raise Misfit("has the patch's lines more than once, so it needs more context lines")
    return places[0]
