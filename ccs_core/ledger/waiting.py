"""How threads wait for what is scarce: in line within a process, and by polling between them."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import islice

from ccs_core.forks import in_forked_child, mutex


class _Line(OrderedDict["Ticket", None]):
    moved_at = 0.0
    """When someone last left it who had been served."""


_mutex = mutex()
_lines: dict[Hashable, _Line] = {}
in_forked_child(_lines.clear)


class Ticket:
    """A place in the process's line for `what`, whose first `width` places are served at once.

    Patience counts from when the line last moved, so a long line is no error and a stuck one is.
    """

    __slots__ = ("_bell", "_joined_at", "_line", "_what", "_width", "served")

    def __init__(self, what: Hashable, width: int = 1) -> None:
        self._what, self._width = what, width
        self._line: _Line | None = None
        self._bell: threading.Lock | None = None
        self._joined_at = time.monotonic()
        self.served = False
        """Set by its holder, on getting what it came for."""

    def wait(self, patience: float) -> bool:
        """Whether its turn came. Either way, `leave` afterwards."""
        with _mutex:
            line = None
            # The garbage collector may end a hold in the middle of this, and drop the empty line.
            while line is None or _lines.get(self._what) is not line:
                line = self._line = _lines.get(self._what) or _lines.setdefault(self._what, _Line())
                line[self] = None
            if len(line) <= self._width:
                return True
            bell = threading.Lock()
            bell.acquire()
            self._bell = bell
        while not self.is_up():
            if (left := self.patience_left(patience)) <= 0:
                return False
            bell.acquire(timeout=left)
        return True

    def is_up(self) -> bool:
        with _mutex:
            return self in list(islice(self._line or (), self._width))

    def patience_left(self, patience: float) -> float:
        moved_at = 0 if self._line is None else self._line.moved_at
        return max(self._joined_at, moved_at) + patience - time.monotonic()

    def leave(self) -> None:
        if (line := self._line) is None:
            return
        with _mutex:
            line.pop(self, None)
            if line:
                if self.served:
                    line.moved_at = time.monotonic()
                for ticket in list(islice(line, self._width)):
                    if ticket._bell:
                        with suppress(RuntimeError):  # It has rung already.
                            ticket._bell.release()
            elif _lines.get(self._what) is line:
                del _lines[self._what]
            self._line = None


def tries(patience: float, longest: float = 0.002) -> Iterator[bool]:
    """Yield at once, and then after random pauses that grow, until `patience` has run out."""
    yield True
    start = time.monotonic()
    while (waited := time.monotonic() - start) < patience:
        time.sleep(jitter(0.0002, min(0.002 + waited, longest)))
        yield True


def jitter(low: float, high: float) -> float:
    """Not from `random`, whose state a user may seed and a fork copies."""
    return low + (high - low) * int.from_bytes(os.urandom(2)) / 65_536
