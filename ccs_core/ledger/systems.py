"""Where systems differ in how a file is made durable, and in who may have it open meanwhile."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from ccs_core.ledger.waiting import tries

P = ParamSpec("P")
T = TypeVar("T")

_READER_SECONDS = 2.0


def flush(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def despite_readers(act: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Windows won't replace or delete a file that is open, nor open one that is being replaced.

    Indexers, virus scanners and our own peers have one open briefly, so we wait for that.
    """
    if sys.platform == "win32":
        for _ in tries(_READER_SECONDS, 0.05):
            with suppress(PermissionError):
                return act(*args, **kwargs)
    return act(*args, **kwargs)
