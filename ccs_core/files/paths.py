"""From any spelling of a path to the one name that its file has under a root."""

import os
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePath
from typing import TypeAlias

from ccs_core.files.private import is_ignored, is_secret
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import quote

AnyPath: TypeAlias = str | os.PathLike[str]

_Glob: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""The parts before the first wildcard, and the rest."""

DRAFT = ".ccs-draft"
"""Ends the name of a file that is still being written."""

ASIDE = ".ccs-kept"
"""Ends the name of a file that was too large for the ledger, and has been replaced."""

_OURS = re.compile(r"\.ccs|\..*\.ccs(-\w+)?", re.IGNORECASE | re.DOTALL)
_PLAIN_DEPTH = 16
_REMEMBERED = 1024
_UNFIT = re.compile("[\0\ud800-\udfff]")
_WILDCARD = re.compile(r"[*?\[]")


def spelled(path: object) -> str:
    text = path if isinstance(path, str) or not isinstance(path, os.PathLike) else os.fspath(path)
    if not isinstance(text, str) or not text or _UNFIT.search(text):
        raise InvalidInput(f"{path!a:.200} is not a path.")
    return text


def has_wildcard(part: str) -> bool:
    return bool(_WILDCARD.search(part))


class Root:
    """A file's name is its real path from the root, with "/" between the parts."""

    def __init__(self, path: AnyPath, ledger: Path | None = None) -> None:
        self.path = Path(_real(Path(spelled(path)).expanduser()))
        self._inside = os.path.join(self.path, "")
        self._exact: set[str] = set()
        """Names that were met on a disk that tells upper case from lower."""
        self._ledger = None if ledger is None else str(ledger)

    def find(self, path: AnyPath) -> str | None:
        """The name for an absolute path or one from the root; None if it leads out of the root."""
        name = spelled(path)
        if not self._is_real(name):
            real = _real(os.path.join(self._inside, name))
            if not os.path.normcase(real + os.sep).startswith(os.path.normcase(self._inside)):
                return None
            name = real[len(self._inside) :].replace(os.sep, "/") or "."
        if _is_ours(self._inside, name, self._ledger):
            raise InvalidInput(f"{quote(spelled(path))} belongs to the ledger, and is off limits.")
        return name

    def _is_real(self, name: str) -> bool:
        """Whether a file's name is already its real one. It spares most calls the slow way."""
        if os.sep != "/":
            return False
        steps = _steps(self._inside, name)
        try:
            if not steps or any(stat.S_ISLNK(os.lstat(path).st_mode) for path in steps):
                return False
        except OSError:
            return False
        if name not in self._exact:
            if _ignores_spelling(steps[-1]):
                return False
            if len(self._exact) < _REMEMBERED:
                self._exact.add(name)
        return True

    def name(self, path: AnyPath) -> str:
        name = self.find(path)
        if name is None:
            raise InvalidInput(f"{quote(spelled(path))} leads outside the folder {self.path}.")
        return name

    def file(self, name: str) -> Path | None:
        """None if that is no name, or no longer one because a link has taken the file's place."""
        try:
            return _joined(self._inside, name) if self.find(name) == name else None
        except InvalidInput:
            return None

    def walk(self, start: str = "", depth: float = float("inf"), prefix: str = "") -> Iterator[str]:
        """The files and the links to files at or under `start`, to `depth` levels below it.

        Nothing is looked at unless it starts with `prefix`, or is a folder on the way there.
        """
        if start and not (start.startswith(prefix) or prefix.startswith(f"{start}/")):
            return
        path = self.path / start
        if _is_ours(self._inside, start, self._ledger) or path.name == ".git":
            return
        if os.path.isfile(path):
            yield start
        elif depth > 0 and not os.path.islink(path):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                for entry in os.listdir(path):
                    yield from self.walk(f"{start}/{entry}" if start else entry, depth - 1, prefix)


class Patterns:
    """Globs from the root. `**` crosses folders, and a folder's name stands for all in it.

    A bare `*` or `**` matches nothing that is `private`.
    """

    def __init__(self, root: Root, patterns: str | Iterable[str]) -> None:
        self._root = root
        if isinstance(patterns, str | os.PathLike):
            patterns = [patterns]
        if not isinstance(patterns, Iterable):
            raise InvalidInput(f'managed= takes patterns such as ["memory/**"], not {patterns!r}.')
        globs: set[_Glob] = set()
        for pattern in patterns:
            path = PurePath(spelled(pattern))
            if path.anchor or ".." in path.parts:
                raise InvalidInput(f"The pattern {quote(str(path))} must start from the root.")
            wild = [index for index, part in enumerate(path.parts) if has_wildcard(part)]
            split = wild[0] if wild else len(path.parts)
            fixed, rest = path.parts[:split], path.parts[split:] or ("**",)
            globs.add((fixed, rest))
            if target := root.find(PurePath(*fixed)):  # What a managed link points to is managed.
                globs.add((PurePath(target).parts, rest))
        self._globs = frozenset(globs)

    def match(self, name: str) -> bool:
        return _any_match(self._globs, name)

    def is_ignored(self, name: str) -> bool:
        """Whether git ignores the file, and only a pattern that names nothing matches it."""
        naming = (glob for glob in self._globs if "".join(glob[0] + glob[1]).strip("*"))
        return not _any_match(frozenset(naming), name) and is_ignored(self._root.path, name)

    def may_hold(self, name: str) -> bool:
        """Whether that is a managed file, or could be a folder that has one in it."""
        parts = PurePath(name).parts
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
        link = Path(_real(given.parent), given.name)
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
        starts = {
            ("/".join(fixed), float("inf") if "**" in rest else len(rest))
            for fixed, rest in self._globs
        }
        walked = {found for start in starts for found in self._root.walk(*start, within)}
        return set(filter(self.match, walked))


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


@lru_cache(maxsize=256)
def _joined(folder: str, name: str) -> Path:
    return Path(folder, name)


@lru_cache(maxsize=256)
def _is_ours(folder: str, name: str, ledger: str | None) -> bool:
    if any(map(_OURS.fullmatch, name.split("/"))):
        return True
    return ledger is not None and f"{_joined(folder, name)}-".startswith(f"{ledger}-")


@lru_cache(maxsize=256)
def _steps(folder: str, name: str) -> tuple[str, ...]:
    """The path of each part of a name; none unless it leads straight down from the folder."""
    parts = name.split("/")
    if len(parts) > _PLAIN_DEPTH or not {"", ".", ".."}.isdisjoint(parts):
        return ()
    return tuple(folder + "/".join(parts[:end]) for end in range(1, len(parts) + 1))


def _real(path: AnyPath) -> str:
    """With links followed, and each part spelled as the disk spells it."""
    text = os.path.realpath(path)
    if not _ignores_spelling(text):
        return text
    real = Path(text)
    stored = Path(real.anchor)
    for part in real.parts[1:]:
        with suppress(OSError):
            entries = os.listdir(stored)
            if part not in entries:
                part = next((entry for entry in entries if _folded(entry) == _folded(part)), part)
        stored /= part
    return str(stored)


def _ignores_spelling(path: str) -> bool:
    """Whether the disk takes the deepest name that exists in another case, as macOS does."""
    folder, name = os.path.split(path)
    while name:
        if name != name.swapcase() and (mine := _stat(path)):
            other = _stat(os.path.join(folder, name.swapcase()))
            return other is not None and os.path.samestat(mine, other)
        path, (folder, name) = folder, os.path.split(folder)
    return False


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
