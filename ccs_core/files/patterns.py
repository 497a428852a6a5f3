"""Which files under a root are managed."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from math import inf
from os import PathLike
from pathlib import Path, PurePath
from typing import TypeAlias

from ccs_core.files.paths import AnyPath, Root, folded, spelled
from ccs_core.files.private import is_ignored, is_secret
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import quote

_Glob: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""The parts before the first wildcard, and the rest."""

_WILDCARD = re.compile(r"[*?\[]")


def has_wildcard(part: str) -> bool:
    return bool(_WILDCARD.search(part))


class Patterns:
    """Globs from the root. `**` crosses folders, and a folder's name stands for all in it.

    A bare `*` or `**` matches nothing that is `private`. Case counts only if it does on the disk.
    """

    def __init__(self, root: Root, patterns: str | Iterable[str]) -> None:
        self._root = root
        if isinstance(patterns, str | PathLike):
            patterns = [patterns]
        if not isinstance(patterns, Iterable):
            raise InvalidInput(f'managed= takes patterns such as ["memory/**"], not {patterns!r}.')
        globs: set[_Glob] = set()
        # One that was written on Windows must not match nothing elsewhere.
        for text in (form for p in map(spelled, patterns) for form in {p, p.replace("\\", "/")}):
            path = PurePath(text)
            if path.anchor or ".." in path.parts:
                raise InvalidInput(f"The pattern {quote(str(path))} must start from the root.")
            wild = [index for index, part in enumerate(path.parts) if has_wildcard(part)]
            split = wild[0] if wild else len(path.parts)
            fixed, rest = path.parts[:split], path.parts[split:] or ("**",)
            globs.add((fixed, rest))
            if target := root.find(PurePath(*fixed)):  # What a managed link points to is managed.
                globs.add((PurePath(target).parts, rest))
        self._starts = {("/".join(f), inf if "**" in rest else len(rest)) for f, rest in globs}
        self._fold: Callable[[str], str] = folded if root.ignores_case else str
        self._globs = frozenset(
            (tuple(map(self._fold, fixed)), tuple(map(self._fold, rest))) for fixed, rest in globs
        )

    def match(self, name: str) -> bool:
        return _any_match(self._globs, self._fold(name))

    def is_ignored(self, name: str) -> bool:
        """Whether git ignores the file, and only a pattern that names nothing matches it."""
        naming = (glob for glob in self._globs if "".join(glob[0] + glob[1]).strip("*"))
        named = _any_match(frozenset(naming), self._fold(name))
        return not named and is_ignored(self._root.path, name)

    def may_hold(self, name: str) -> bool:
        """Whether that is a managed file, or could be a folder that has one in it."""
        parts = PurePath(self._fold(name)).parts
        globs = (fixed + rest for fixed, rest in self._globs)
        return ".git" not in parts and any(
            _matches(glob[:end], parts) for glob in globs for end in range(len(glob) + 1)
        )

    def cover(self, path: AnyPath, name: str) -> bool:
        """Whether a file is managed, by its name or by the link through which `path` reaches it."""
        if self.match(name):
            return True
        if any(map(is_secret, name.split("/"))):
            return False
        given = self._root.path / path
        link = Path(self._root.real(given.parent), given.name)
        inside = link.is_relative_to(self._root.path)
        return inside and self.match(link.relative_to(self._root.path).as_posix())

    def files(self, prefix: str = "") -> set[str]:
        """The managed files whose names start with `prefix`. Only what can match is walked."""
        names = set()
        for found in self.spellings(prefix):
            with suppress(InvalidInput):
                if self.cover(found, name := self._root.name(found)):
                    names.add(name)
        return {name for name in names if name.startswith(prefix)}

    def spellings(self, prefix: str = "") -> set[str]:
        """The matches as they are found, with links not followed. That is much quicker."""
        # Where no pattern reaches, only links lead, and they may be anywhere.
        within = prefix if self.may_hold(prefix.rpartition("/")[0]) else ""
        starts = {(self._as_stored(start), depth) for start, depth in self._starts}
        walked = {found for start in starts for found in self._root.walk(*start, within)}
        return set(filter(self.match, walked))

    def _as_stored(self, start: str) -> str:
        """A folder may have been made since, in another case than the pattern's."""
        found = self._root.find(start) if start and self._root.ignores_case else None
        return found if found and folded(found) == folded(start) else start


def _matches(glob: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    if not glob:
        return not parts
    if glob[0] == "**":
        return any(_matches(glob[1:], parts[skip:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], glob[0]) and _matches(glob[1:], parts[1:])


@lru_cache(maxsize=256)
def _any_match(globs: frozenset[_Glob], name: str) -> bool:
    parts = PurePath(name).parts
    secrets = list(filter(is_secret, parts))
    return any(
        parts[: len(fixed)] == fixed
        and _matches(rest, parts[len(fixed) :])
        and all(_names(fixed + rest, secret) for secret in secrets)
        for fixed, rest in globs
    )


def _names(glob: tuple[str, ...], part: str) -> bool:
    return any(one.strip("*") and fnmatchcase(part, one) for one in glob)
