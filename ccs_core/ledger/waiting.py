"""How threads wait for what is scarce: in line within a process, and by polling between them."""

import os
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from weakref import WeakValueDictionary

from ccs_core.forks import in_forked_child, mutex


class Line(list["Ticket"]):
    """Its first `width` tickets are served together. Each change to it is one atomic step."""

    width = 1
    moved_at = 0.0
    """When someone last left it who had been served."""


_mutex = mutex()
_lines: WeakValueDictionary[Hashable, Line] = WeakValueDictionary()


def line_for(what: Hashable) -> Line:
    """The same for the whole process, for as long as anyone refers to it."""
    with _mutex:
        return _lines.setdefault(what, Line())


@in_forked_child
def _empty_the_lines() -> None:
    for line in list(_lines.values()):
        line.clear()


class Ticket:
    """A place in a line.

    The timeout restarts whenever the line moves, so only a stuck line times out, not a long one.
    """

    served = False
    """Set by its holder, on getting what it came for."""
    _wake_up: "threading.Lock | None" = None

    def __init__(self, line: Line) -> None:
        self._line = line
        self._joined_at = time.monotonic()

    def wait(self, patience: float) -> bool:
        """Whether its turn came. Either way, `leave` afterwards."""
        self._line.append(self)
        if len(self._line) <= self._line.width:
            return True
        wake_up = threading.Lock()
        wake_up.acquire()
        self._wake_up = wake_up
        while not self.is_up():
            if (left := self.patience_left(patience)) <= 0:
                return False
            wake_up.acquire(timeout=left)
        return True

    def is_up(self) -> bool:
        return self in self._line[: self._line.width]

    def patience_left(self, patience: float) -> float:
        return max(self._joined_at, self._line.moved_at) + patience - time.monotonic()

    def leave(self) -> None:
        line = self._line
        if self in line:
            if self.served:
                line.moved_at = time.monotonic()
            line.remove(self)
        for ticket in line[: line.width]:
            if ticket._wake_up:
                with suppress(RuntimeError):  # It has been woken already.
                    ticket._wake_up.release()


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
