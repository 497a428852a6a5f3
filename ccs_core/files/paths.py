"""From any spelling of a path to the one name that its file has under a root."""

import os
import re
import stat
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from ccs_core.ledger import FOLDER
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import quote

AnyPath: TypeAlias = str | os.PathLike[str]

DRAFT = ".ccs-draft"
"""Ends the name of a file that is still being written."""

ASIDE = ".ccs-kept"
"""Ends the name of a file that was too large for the ledger, and has been replaced."""

_OURS = re.compile(r"\.ccs|\..*\.ccs(-\w+)?", re.IGNORECASE | re.DOTALL)
_LONG_FORM = re.compile(r"^[\\/]{2}[?.][\\/](?:(UNC[\\/])|(?=\w:))", re.IGNORECASE)
_PLAIN_DEPTH = 16
_REMEMBERED = 1024
_UNFIT = re.compile("[\0\ud800-\udfff]")


def spelled(path: object) -> str:
    text = path if isinstance(path, str) or not isinstance(path, os.PathLike) else os.fspath(path)
    if not isinstance(text, str) or not text or _UNFIT.search(text):
        raise InvalidInput(f"{path!a:.200} is not a path.")
    return text


class Root:
    """A file's name is its real path from the root, with "/" between the parts."""

    def __init__(self, path: AnyPath, ledger: Path | None = None) -> None:
        self.path = Path(_real(Path(spelled(path)).expanduser()))
        self._inside = os.path.join(self.path, "")
        self.ignores_case = sys.platform == "win32" or _ignores_case(self._inside + FOLDER)
        self._exact: set[str] = set()
        """Names that were met on a disk that tells upper case from lower."""
        self._ledger = None if ledger is None else str(ledger)

    def find(self, path: AnyPath) -> str | None:
        """The name for an absolute path or one from the root; None if it leads out of the root."""
        name = spelled(path)
        if not self._is_real(name):
            real = self.real(name)
            if not os.path.normcase(real + os.sep).startswith(os.path.normcase(self._inside)):
                return None
            name = real[len(self._inside) :].replace(os.sep, "/") or "."
        if _is_ours(self._inside, name, self._ledger):
            raise InvalidInput(f"{quote(spelled(path))} belongs to the ledger, and is off limits.")
        return name

    def real(self, path: AnyPath) -> str:
        return _real(os.path.join(self._inside, path), known=self.path)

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
            found = self.find(name)
        except InvalidInput:
            return None
        is_it = found == name or (found and self.ignores_case and folded(found) == folded(name))
        return _joined(self._inside, name) if is_it else None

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


def _real(path: AnyPath, known: Path | None = None) -> str:
    """With links followed, and each part spelled as the disk spells it, as `known` already is."""
    text = os.path.realpath(path)
    if sys.platform == "win32":  # It has found the spelling, but may have kept a prefix.
        return _LONG_FORM.sub(lambda prefix: "\\\\" if prefix[1] else "", text)
    if not _ignores_spelling(text):
        return text
    real = Path(text)
    stored = known if known and real.is_relative_to(known) else Path(real.anchor)
    for part in real.parts[len(stored.parts) :]:
        with suppress(OSError):
            if (found := _stat(str(stored / part))) and part not in (entries := os.listdir(stored)):
                alike = (entry for entry in entries if folded(entry) == folded(part))
                part = next(
                    (e for e in alike if os.path.samestat(os.lstat(stored / e), found)), part
                )
        stored /= part
    return str(stored)


def _ignores_spelling(path: str) -> bool:
    """macOS takes an accent in either of its forms, even on a disk that heeds case."""
    return (sys.platform == "darwin" and not path.isascii()) or _ignores_case(path)


def _ignores_case(path: str) -> bool:
    """Whether the disk takes the deepest name that exists in another case."""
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


def folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
