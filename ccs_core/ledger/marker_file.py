"""A marker on disk: what it holds, and which ledger it leads to.

A copy of a ledger's file has the original's id, so the id alone doesn't say which is meant. The
marker therefore also has the ledger's path from the marker, and that is tried first. After
`cp -r a b`, the marker in `b` still has the URL of `a/.ccs/ledger.db`, and leads to `b`'s.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from ccs_core.ledger import FOLDER
from ccs_core.ledger.facts import fact, glance
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import new_id
from ccs_core.ledger.systems import despite_readers, flush
from ccs_core.ledger.urls import default_url, sqlite_path
from ccs_core.ledger.waiting import tries
from ccs_core.protocol.errors import InvalidInput

_FORMAT = 1


class Marker(NamedTuple):
    """Markers of the first release have only the first three fields, and it ignores the others."""

    name: str
    url: str
    ledger: str
    """The ledger's id."""
    relative: str | None = None
    """The ledger's file, from the marker's folder."""
    path: str | None = None
    """Where the marker was when it was written."""
    inode: int | None = None
    """Of its folder at that time. A move keeps it, and a copy doesn't."""

    @classmethod
    def new(cls, place: Path, name: str, ledger: Ledger) -> Self:
        file = sqlite_path(ledger.url)
        relative = path_between(place.parent, file) if file else None
        return cls(name, ledger.url, ledger.id, relative, str(place), inode_of(place))

    def ledger_url(self, place: Path, known: Ledger | None = None) -> str | None:
        """The ledger that the marker at `place` leads to, or None if that is gone.

        `known` is a ledger that is open already, and so needs no look.
        """
        if sqlite_path(self.url) is None:
            return None if self.url == "memory://" else self.url
        for url in self._candidates(place):
            if (known.id if known and same_ledger(url, known.url) else id_at(url)) == self.ledger:
                return url
        return None

    def leads_to(self, place: Path, url: str, ledger_id: str) -> bool:
        """Whether it leads to this very ledger, and not to a copy. It opens as few as it can."""
        if self.ledger != ledger_id or sqlite_path(url) is None:
            return self.ledger == ledger_id
        candidates = self._candidates(place)
        for at, candidate in enumerate(candidates):
            if same_ledger(candidate, url):
                return ledger_id not in map(id_at, candidates[:at])
        return False

    def belongs_to(self, place: Path, ledger: Ledger) -> bool:
        """Whether it leads to this ledger, or to the one that `ccs copy` made this one from."""
        return self.leads_to(place, ledger.url, ledger.id) or (
            self.ledger == fact(ledger.database, "copied-from")
        )

    def _candidates(self, place: Path) -> list[str]:
        if self.relative is not None:
            return [f"sqlite:///{os.path.normpath(place.parent / self.relative)}", self.url]
        above = [folder for folder in place.parents if os.path.exists(folder / FOLDER)]
        readable = [folder for folder in above if os.access(folder / FOLDER, os.R_OK | os.X_OK)]
        return [*map(default_url, readable), self.url]


def marker_path(storage: Path) -> Path:
    """For a store that is the file or the folder `storage`."""
    storage = storage.resolve()
    return storage.with_name(f".{storage.name}.ccs")


def same_ledger(url: str, other: str) -> bool:
    one, two = sqlite_path(url), sqlite_path(other)
    return url == other or bool(one and two and same_file(one, two))


def same_file(one: Path, other: Path) -> bool:
    """By their folders, since `cp -al` makes a copy whose files are links to the original's."""
    try:
        return one.name == other.name and one.parent.samefile(other.parent)
    except OSError:
        return False


def inode_of(place: Path) -> int:
    return place.parent.stat().st_ino


def path_between(folder: Path, target: Path) -> str | None:
    try:
        return os.path.relpath(target, folder)
    except ValueError:  # They are on two drives.
        return None


def id_at(url: str) -> str | None:
    with glance(url) as database:
        return fact(database, "id") if database else None


def read_marker(place: Path) -> Marker | None:
    try:
        content = json.loads(despite_readers(place.read_bytes))
        if content["format"] != _FORMAT:
            raise InvalidInput(f"The marker {place} is from a newer ccs-adapters. Upgrade.")
        relative, path = (content.get(field) for field in ("relative", "path"))
        return Marker(
            *(str(content["name"]), str(content["url"]), str(content["ledger"])),
            *(relative and str(relative), path and str(path), content.get("inode")),
        )
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidInput(
            f"The marker {place} is unreadable ({error!r}). Restore it, or stop all users of the "
            "store and delete it."
        ) from error


def others_marker(place: Path) -> Marker | None:
    """Read another store's marker. One that is unreadable counts as missing."""
    try:
        return read_marker(place)
    except InvalidInput:
        return None


def swap_marker(place: Path, old: Marker | None, new: Marker) -> bool:
    """Write `new` if the marker is still `old`. Otherwise another process was first."""
    draft = place.with_name(f"{place.name}-draft{new_id()}")  # Unlike a copy's old marker.
    try:
        with draft.open("w", encoding="utf-8") as file:
            json.dump({"format": _FORMAT, **new._asdict()}, file)
            file.flush()
            flush(file.fileno())
        if old is None:
            os.link(draft, place)
            return True
        with _holding(place.parent):
            if unchanged := read_marker(place) == old:
                despite_readers(os.replace, draft, place)
        return unchanged
    except FileExistsError:
        return False
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """Held for one read and one rename. Where folders can't be locked, we go without."""
    if sys.platform == "win32":
        with ExitStack() as held:
            only_ours = os.O_CREAT | os.O_EXCL | os.O_TEMPORARY  # It goes when its process does.
            for _ in tries(2.0, 0.01):
                with suppress(OSError):
                    held.callback(os.close, os.open(folder / ".markers.ccs-lock", only_ours))
                    break
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for _ in tries(2.0, 0.01):  # Not for ever: any program may lock a folder.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            except OSError:
                pass
            break
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may have the descriptor too.
        os.close(descriptor)


def short_hash(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
