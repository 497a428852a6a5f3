"""One file, with one byte for each lock. The system frees a process's bytes when it dies."""

import os
import sys
import threading
from pathlib import Path
from weakref import WeakValueDictionary, finalize

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, byte: int, locked: bool) -> None:
        with _mutex:
            os.lseek(descriptor, byte, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set(descriptor: int, byte: int, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


class LockFile:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        finalize(self, os.close, self._descriptor).atexit = False

    def try_lock(self, byte: int) -> bool:
        try:
            _set(self._descriptor, byte, True)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock(self, byte: int) -> None:
        _set(self._descriptor, byte, False)


_mutex = threading.Lock()
_open: WeakValueDictionary[tuple[Path, int], LockFile] = WeakValueDictionary()


def lock_file(ledger: Path) -> LockFile:
    """One for each process: closing any descriptor of a file drops all our locks on it."""
    identity = (ledger, ledger.stat().st_ino)
    with _mutex:
        found = _open.get(identity)
        if found is None:
            found = _open[identity] = LockFile(ledger.with_name(ledger.name + "-locks"))
        return found
