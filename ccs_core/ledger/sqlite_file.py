"""A ledger's files, watched over while people copy, delete and replace them.

SQLite trusts two things that don't hold in a project's folder: that its files stay where they
are, and that it keeps its POSIX locks, which any `open` and `close` elsewhere in the process
drops. For the first we look before each commit. For the second, on Linux, we add locks that can't
be dropped (see `file_locks`):

- Those that SQLite holds while it is open, so that no other process takes itself for the last
  user, or the first, and deletes or resets the log.
- One for the writer, which is also the only one who moves the log into the database.

A reader takes none. It compares the log's `mark` before and after, and reads again if it moved.
The offsets are those of sqlite.org/fileformat.html and sqlite.org/walformat.html.
"""

import mmap
import os
import sqlite3
import struct
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar
from weakref import WeakValueDictionary

from ccs_core.forks import in_forked_child, mutex
from ccs_core.interrupts import finishing
from ccs_core.ledger import file_locks
from ccs_core.ledger.file_locks import BY_DESCRIPTOR, Identity, identity, try_lock
from ccs_core.log import log

C = TypeVar("C", bound=sqlite3.Connection)

_IN_USE = (0x40000002, 510)
_LOG_IN_USE = 128
# Our own bytes, past any that SQLite locks.
_WRITER, _OPENER, _PARTNERS = 2**41, 2**41 + 2, 2**42
_HEADER, _JOURNAL_MODE = 100, slice(18, 20)
_LOGGED, _NOT_LOGGED = b"\2\2", b"\1\1"
_MARK = struct.Struct("32x 8s 56x I 28x I").unpack_from
"""In the log's index: its salt, how far checkpoints have got, and how far they have tried."""
_COMMITS = struct.Struct("8x I").unpack_from


class Busy(Exception):
    """Try again soon."""


class LogMoved(Exception):
    """The log was deleted. Once all its users have closed it, the database has all that it held."""


class Displaced(Exception):
    """The file at the path is not the one that was opened. The message says how."""


class LedgerFile:
    """One for each file and process. Its locks last while the process has a connection to it."""

    def __init__(self, path: Path) -> None:
        self.identity = identity(str(path))
        self._path, self._log_path, self._index_path = str(path), f"{path}-wal", f"{path}-shm"
        self._folder = str(path.parent)
        self._checked: tuple[int, int] | None = None
        self._mutex = mutex()
        self._users: set[object] = set()
        self._log: tuple[Identity | None, ...] | None = None
        """The log and its index, from when a connection has them open."""
        self._displaced = ""

    @property
    def logged(self) -> bool:
        return self._log is not None

    def open(self, connect: Callable[[], C]) -> C:
        """`connect` must have read from the database when it returns."""

        # It counts as a user meanwhile, since the garbage collector may close all the others.
        opener = object()

        def work() -> C:
            self.check()
            first = not self._users
            self._users.add(opener)
            if first:
                self._before_first()
            self._users.add(connection := connect())
            self.note_log(connection)
            return connection

        def leave() -> None:
            self._users.discard(opener)
            self._after_open()

        with self._mutex:
            return finishing(work, leave)

    def look(self, connection: sqlite3.Connection) -> None:
        self.check()
        self.note_log(connection)

    def note_log(self, connection: sqlite3.Connection) -> None:
        with self._mutex:
            if not self._log and connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                self._keep_log()

    def close(self, connection: sqlite3.Connection) -> None:
        with self._mutex:
            if self._users == {connection}:
                self._before_last()
            connection.close()
            self._users.discard(connection)
            if not self._users:
                self._let_go()

    def check(self) -> None:
        """No file can come or go without its folder's time changing, so that is looked at first."""
        folder = _stamp(self._folder)
        if folder and folder == self._checked and not self._displaced:
            return
        known = self._log
        if not self._displaced and (found := identity(self._path)) != self.identity:
            self._displaced = "was replaced" if found else "was deleted or moved"
        if self._displaced:
            raise Displaced(self._displaced)
        if known and known != self._log_on_disk():
            raise LogMoved
        self._checked = folder if folder and _has_settled(folder[1]) else None

    def mark(self) -> tuple[object, ...]:
        """Changes whenever pages that a reader relies on may have been written over."""
        return ()

    def commit_count(self) -> int | None:
        return None

    def begin_writing(self) -> None:
        """For one thread at a time, which has a connection. Raises `Busy`, or as `check` does."""
        self.check()

    def end_writing(self) -> None:
        pass

    def _log_on_disk(self) -> tuple[Identity | None, ...]:
        return identity(self._log_path), identity(self._index_path)

    def _before_first(self) -> None:
        pass

    def _keep_log(self) -> None:
        self._log = self._log_on_disk()

    def _after_open(self) -> None:
        if not self._users:
            self._let_go()

    def _before_last(self) -> None:
        pass

    def _let_go(self) -> None:
        self._log = None


class _LockedFile(LedgerFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._database: BinaryIO | None = None
        self._index: BinaryIO | None = None
        self._mapped: mmap.mmap | None = None
        self._opened = 0
        """Keeps the counts of one index apart from those of the next, which begin again."""
        self._last: tuple[tuple[object, ...], bytes] | None = None
        """The mark and the database's header, at the start of our last write."""

    def mark(self) -> tuple[object, ...]:
        try:
            return _MARK(self._mapped) if self._mapped else ()
        except (TypeError, ValueError):  # Another thread has just closed the last connection.
            return ()

    def commit_count(self) -> int | None:
        try:
            counted: int = _COMMITS(self._mapped)[0]  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return None
        return None if self._displaced else self._opened + counted

    def begin_writing(self) -> None:
        if (file := self._database) and file.writable():
            if not try_lock(file.fileno(), "exclusive", _WRITER):
                raise Busy
            if self._log:
                self._look_for_overwriting(file)
        self.check()

    def end_writing(self) -> None:
        with self._mutex:
            if self._database:
                try_lock(self._database.fileno(), "free", _WRITER)

    def _look_for_overwriting(self, file: BinaryIO) -> None:
        """Only a checkpoint changes the database itself, and that moves the mark."""
        before, header, mark = self.mark(), _header(file), self.mark()
        settled = before == mark and mark[1:2] == mark[2:]
        changed = settled and self._last and self._last[0] == mark and self._last[1] != header
        if changed or header[_JOURNAL_MODE] != _LOGGED:
            self._displaced = self._displaced or "was overwritten"
        self._last = (mark, header) if settled else None

    def _before_first(self) -> None:
        try:
            file = self._database = self._database or _open(self._path)
        except OSError:  # SQLite is about to say why.
            return
        if file.writable():
            if not try_lock(file.fileno(), "exclusive", _OPENER):
                raise Busy
            self._set_aside_a_foreign_log(file)
        if _has_other_partner(file, self._log_on_disk()):
            raise LogMoved

    def _set_aside_a_foreign_log(self, file: BinaryIO) -> None:
        """SQLite would mix the log of the database that was here before into this one."""
        journal, index = self._log_path, self._index_path
        if not os.path.exists(journal):
            return
        foreign = _header(file)[_JOURNAL_MODE] == _NOT_LOGGED
        if not foreign and os.path.exists(index) and not _is_taken(file, *_IN_USE):
            with _open(index) as opened:
                foreign = _has_other_partner(opened, [identity(file.fileno())])
        if foreign:
            aside = f"{journal}-{time.strftime('%Y%m%d-%H%M%S')}"
            os.replace(journal, aside)
            Path(index).unlink(missing_ok=True)
            log.warning("%s was replaced. The old one's log is now %s.", self._path, aside)

    def _keep_log(self) -> None:
        if (file := self._database) and os.path.exists(self._index_path):
            index = self._index = self._index or _open(self._index_path)
            try_lock(file.fileno(), "shared", *_IN_USE)
            try_lock(file.fileno(), "shared", _partner(self._log_on_disk()))
            try_lock(index.fileno(), "shared", _LOG_IN_USE)
            try_lock(index.fileno(), "shared", _partner([self.identity]))
            if not self._mapped and os.fstat(index.fileno()).st_size >= 136:
                self._mapped = mmap.mmap(index.fileno(), 136, access=mmap.ACCESS_READ)
        super()._keep_log()

    def _after_open(self) -> None:
        if self._database:
            try_lock(self._database.fileno(), "free", _OPENER)
        super()._after_open()

    def _before_last(self) -> None:
        """Let SQLite fold the log into the database, if no other process is using them."""
        if not ((file := self._database) and self._log):
            return
        self._look_for_overwriting(file)
        if identity(self._path) != self.identity:
            self._protect_replacement()
        elif not self._displaced:
            if file.writable():
                try_lock(file.fileno(), "exclusive", _OPENER)
            try_lock(file.fileno(), "free", *_IN_USE)

    def _protect_replacement(self) -> None:
        """Move our log away from the file that replaced ours. Later, it would pass for its own."""
        with suppress(OSError), _open(self._path) as successor:
            if successor.writable() and try_lock(successor.fileno(), "exclusive", _OPENER):
                self._set_aside_a_foreign_log(successor)

    def _let_go(self) -> None:
        opened = (self._mapped, self._index, self._database)
        self._mapped = self._last = self._log = None
        self._opened += 2**33
        for each in opened:
            if each is not None:
                each.close()
        self._index = self._database = None


def _stamp(folder: str) -> tuple[int, int] | None:
    try:
        found = os.stat(folder)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


def _has_settled(changed_at: int) -> bool:
    """A second change within one tick of the disk's clock would leave the time as it is."""
    tick = 50_000_000 if changed_at % 1_000_000_000 else 2_000_000_000
    return os.name == "posix" and time.time_ns() - changed_at > tick


def _open(path: str) -> BinaryIO:
    try:
        return open(path, "r+b", 0)
    except OSError:  # It is read-only.
        return open(path, "rb", 0)


def _header(file: BinaryIO) -> bytes:
    return os.pread(file.fileno(), _HEADER, 0)


def _partner(files: Sequence[Identity | None]) -> int:
    """The byte that stands for these files.

    A process locks its log's byte in the database, and its database's byte in the log's index.
    A lock on any other such byte shows a process that has paired the file with a different one.
    """
    inodes = (file[1] << 16 * place for place, file in enumerate(files) if file)
    return _PARTNERS + 1 + sum(inodes) % (2**32 - 5)


def _has_other_partner(file: BinaryIO, ours: Sequence[Identity | None]) -> bool:
    byte = _partner(ours)
    return _is_taken(file, _PARTNERS, byte - _PARTNERS) or _is_taken(file, byte + 1, 2**32)


def _is_taken(file: BinaryIO, byte: int, length: int) -> bool:
    return sys.platform == "linux" and file_locks.is_taken(file.fileno(), byte, length)


_mutex = mutex()
_files: WeakValueDictionary[tuple[Path, Identity | None], LedgerFile] = WeakValueDictionary()


def ledger_file(path: Path) -> LedgerFile:
    with _mutex:
        name = (path, identity(str(path)))
        file = _files.get(name)
        if file is None or file._displaced:
            file = _files[name] = (_LockedFile if BY_DESCRIPTOR else LedgerFile)(path)
        return file


@in_forked_child
def _leave_files_to_the_parent() -> None:
    for file in list(_files.values()):
        file._users.clear()
        file._let_go()
