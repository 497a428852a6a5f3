"""Reading and replacing one file, so that a crash or a full disk leaves it whole."""

import errno
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ccs_core.protocol.values import Limits
from ccs_core.protocol.wording import quote
from ccs_core.sources.paths import DRAFT


def read_file(path: Path, limits: Limits) -> bytes | None:
    """None unless there is a regular file: a pipe or a device could keep us waiting for ever."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > limits.value_bytes:
            raise limits.exceeded("value_bytes", f"The size of {quote(path.name)}")
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError):
        return None


def replace_file(
    path: Path, data: bytes, tag: str, last_check: Callable[[], object] = lambda: None
) -> None:
    """Write a draft beside the file and rename it into place.

    `tag` names the draft. A write with the same tag clears away what a killed writer left.
    """
    existing = path.exists()
    if existing and not os.access(path, os.W_OK):  # A rename would ignore that.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    if not existing:
        _make_folder(path.parent)
    draft = path.with_name(f".{tag}{DRAFT}")
    draft.unlink(missing_ok=True)
    mode = 0o600 if existing else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            if existing:
                _copy_permissions(path, draft)
            os.fsync(file.fileno())
        last_check()
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    _sync_folder(path.parent)


def remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _copy_permissions(original: Path, draft: Path) -> None:
    import shutil  # Slow to import, and a process that only reads never needs it.

    with suppress(FileNotFoundError):
        status, own = original.stat(), draft.stat()
        if sys.platform != "win32" and (status.st_uid, status.st_gid) != (own.st_uid, own.st_gid):
            for owner in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(OSError):  # Only root may give a file away.
                    os.chown(draft, *owner)
        shutil.copystat(original, draft)  # The mode, and access lists where Python can.
        os.utime(draft)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network disks can't.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
