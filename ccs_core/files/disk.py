"""Reading and replacing one file, so that a crash or a full disk leaves it whole."""

import errno
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

from ccs_core.files.paths import ASIDE, DRAFT
from ccs_core.ledger.marker_file import short_hash
from ccs_core.ledger.systems import despite_readers, flush
from ccs_core.protocol.values import Limits, past_limit
from ccs_core.protocol.wording import quote


def read_file(path: Path, limits: Limits) -> bytes | None:
    """None unless there is a regular file: a pipe or a device could keep us waiting for ever."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > limits.value_bytes:
            raise past_limit(limits, "value_bytes", f"The size of {quote(path.name)}")
        with despite_readers(FileIO, path) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError):
        return None


def replace_file(path: Path, data: bytes, last_check: Callable[[], object] = lambda: None) -> None:
    """Write a draft beside the file and rename it into place.

    No two drafts share a name, or a writer that had lost its lock could rename a peer's, half done.
    """
    target, folder = os.fspath(path), os.path.dirname(path) or "."
    try:
        old = os.stat(target)
    except (FileNotFoundError, NotADirectoryError):
        old = None
        _make_folder(path.parent)
    if old and not os.access(target, os.W_OK):  # A rename would ignore that.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    draft = os.path.join(folder, f"{_draft_prefix(path)}{os.urandom(8).hex()}{DRAFT}")

    def put_in_place() -> None:
        last_check()  # At each try: the reader that we waited for may have been an editor.
        os.replace(draft, target)

    try:
        with FileIO(draft, "x", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            left = memoryview(data)
            while left:
                left = left[file.write(left) :]
            if old:
                _copy_permissions(target, old, draft)
            flush(file.fileno())
        try:
            despite_readers(put_in_place)
        except PermissionError:
            if sys.platform != "win32" or not old:
                raise
            last_check()
            _overwrite(target, data)
            os.unlink(draft)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    _sync_folder(folder)


def _overwrite(target: str, data: bytes) -> None:
    """A reader that stays keeps Windows from renaming over a file, but not from writing into it."""
    with open(target, "r+b") as file:
        file.write(data)
        file.truncate()
        flush(file.fileno())


def remove_file(path: Path, last_check: Callable[[], object] = lambda: None) -> None:
    def remove() -> None:
        last_check()
        path.unlink(missing_ok=True)

    despite_readers(remove)
    _sync_folder(path.parent)


def remove_drafts(path: Path) -> None:
    """Clear away what killed writers of this file have left."""
    for draft in path.parent.glob(f"{_draft_prefix(path)}*{DRAFT}"):
        draft.unlink(missing_ok=True)


def aside_path(path: Path) -> Path:
    """Where `set_aside` puts the file as it is now. No volume lists such a name."""
    return path.with_name(f"{_draft_prefix(path)}{os.stat(path).st_mtime_ns}{ASIDE}")


def set_aside(path: Path) -> Path:
    """Give the file a second name, so that its content outlives its replacement."""
    aside = aside_path(path)
    try:
        os.link(path, aside)
    except OSError:  # The disk has no hard links, or an interrupted try has left one.
        if not (aside.exists() and aside.samefile(path)):
            import shutil

            shutil.copy2(path, aside)
            with open(aside, "r+b" if sys.platform == "win32" else "rb") as copy:
                flush(copy.fileno())
    _sync_folder(path.parent)
    return aside


def remove_asides(path: Path) -> None:
    for aside in path.parent.glob(f"{_draft_prefix(path)}*{ASIDE}"):
        aside.unlink(missing_ok=True)


def _draft_prefix(path: Path) -> str:
    """The file's own name may leave no room for more."""
    return f".{short_hash(path.name)}-"


def _copy_permissions(original: str, status: os.stat_result, draft: str) -> None:
    own = os.stat(draft)
    if sys.platform != "win32" and (status.st_uid, status.st_gid) != (own.st_uid, own.st_gid):
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(draft, *owner)
    os.chmod(draft, stat.S_IMODE(status.st_mode))
    with suppress(OSError):  # It has just been deleted, or the disk has no such attributes.
        if getattr(status, "st_flags", 0) or (sys.platform == "linux" and os.listxattr(original)):
            import shutil  # Slow to import, and rarely needed.

            shutil.copystat(original, draft)  # Access lists too, where Python can.
            os.utime(draft)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path | str) -> None:
    with suppress(OSError):  # Windows and some network disks can't.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)
