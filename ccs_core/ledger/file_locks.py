"""Locks on the bytes of a file. The system frees a process's bytes when it dies.

A classic POSIX lock is dropped as soon as its process closes any descriptor of the file, as a
`copytree` or a search of the folder does. Linux also has locks that belong to one descriptor, and
we use those wherever they exist. The two kinds exclude each other.
"""

import os
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE
from typing import Literal
from weakref import WeakValueDictionary

from ccs_core.forks import in_forked_child, mutex

Mode = Literal["shared", "exclusive", "free"]
Identity = tuple[int, int]

_mutex = mutex()
BY_DESCRIPTOR = sys.platform == "linux"

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, mode: Mode, byte: int, length: int) -> None:
        with _mutex:
            os.lseek(descriptor, byte % 2**43, os.SEEK_SET)  # Not past a file's largest size.
            how = msvcrt.LK_UNLCK if mode == "free" else msvcrt.LK_NBLCK
            msvcrt.locking(descriptor, how, length)

elif sys.platform == "linux":
    import fcntl

    _FLOCK = struct.Struct("hhqqi4x")
    _TYPES = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "free": fcntl.F_UNLCK}

    def _set(descriptor: int, mode: Mode, byte: int, length: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(_TYPES[mode], 0, byte, length, 0))

    def is_taken(descriptor: int, byte: int, length: int) -> bool:
        """Whether another descriptor has a lock on any of these bytes."""
        asked = _FLOCK.pack(fcntl.F_WRLCK, 0, byte, length, 0)
        found: int = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, asked))[0]
        return found != fcntl.F_UNLCK

else:
    import fcntl

    def _set(descriptor: int, mode: Mode, byte: int, length: int) -> None:
        how = fcntl.LOCK_UN if mode == "free" else fcntl.LOCK_EX | fcntl.LOCK_NB
        fcntl.lockf(descriptor, how, length, byte)


def try_lock(descriptor: int, mode: Mode, byte: int, length: int = 1) -> bool:
    try:
        _set(descriptor, mode, byte, length)
    except (BlockingIOError, PermissionError):
        return False
    return True


def identity(file: str | int) -> Identity | None:
    """Which file a path or a descriptor leads to, if any."""
    try:
        found = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


class LockFile:
    """The file beside a ledger that has one byte for each key lock. It holds no data."""

    def __init__(self, path: str, ledger: os.stat_result) -> None:
        self._file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb", 0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        found = os.fstat(self.descriptor)
        if sys.platform != "win32" and found.st_nlink == 1 and not os.path.islink(path):
            # Whoever may write to the ledger must be able to lock its keys.
            for owner, group in ((-1, ledger.st_gid), (ledger.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(self.descriptor, owner, group)
            with suppress(OSError):
                os.fchmod(self.descriptor, S_IMODE(ledger.st_mode))

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


_open: WeakValueDictionary[Identity | None, LockFile] = WeakValueDictionary()


def lock_file(ledger: Path) -> LockFile:
    """The one that is beside the ledger now, opened once for the whole process."""
    path = f"{ledger}-locks"
    with _mutex:
        found = _open.get(identity(path))
        if found is None:
            found = LockFile(path, ledger.stat())
            _open[identity(found.descriptor)] = found
        return found


@in_forked_child
def _leave_locks_to_the_parent() -> None:
    """A child's copy of a descriptor would keep the parent's locks alive after its death."""
    for file in list(_open.values()):
        file._file.close()
    _open.clear()


class ByteLocks:
    """A `Claim` on bytes of a lock file."""

    def __init__(self, file: LockFile | None, slots: Sequence[int]) -> None:
        self._file, self._slots = file, slots
        self._got = 0

    def try_lock(self) -> bool:
        while self._file and self._got < len(self._slots):
            if not try_lock(self._file.descriptor, "exclusive", self._slots[self._got]):
                return False
            self._got += 1
        return True

    def unlock(self) -> None:
        if self._file:
            for slot in self._slots[: self._got + 1]:  # One may be locked and not yet counted.
                try_lock(self._file.descriptor, "free", slot)
