"""Writers that keep losing a race take turns, so that none starves and little work is wasted.

It is never needed for safety: every commit still checks the versions that it rests on.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from ccs_core.ledger.locks import Holding, KeyLocks, LockTimeout, holds_a_lock
from ccs_core.ledger.waiting import jitter
from ccs_core.sources.source import source_prefix

_FREE_TRIES = 2
_TURNS = 256
_KEYS = 256


class Queue:
    slow = 0.5
    """Seconds. Work that takes longer holds others up, so it queues only as a last resort."""

    def __init__(self, locks: KeyLocks) -> None:
        self._locks = locks
        self._busy: dict[str, int] = {}
        """For a source's key that a quick write was lost on: how many more queue from the start."""

    def is_due(self, keys: Collection[str], tries: int) -> bool:
        if tries >= _FREE_TRIES:
            return True
        # Whoever is at the front may be waiting for a lock that we hold.
        return not (self._busy.keys().isdisjoint(keys) or holds_a_lock())

    def turn(self, keys: Collection[str]) -> "Turn":
        return Turn(self, keys)

    def lost(self, keys: Collection[str], tries: int, seconds: float) -> None:
        """A try that took so many seconds met a newer version."""
        if seconds < self.slow:
            if len(self._busy) > _KEYS:
                self._busy.clear()
            self._busy |= dict.fromkeys(filter(source_prefix, keys), _TURNS)
        if tries > _FREE_TRIES:
            time.sleep(jitter(0, 0.001 * tries))


class Turn:
    """A writer's turn at its keys, from `wait` to `close`."""

    _holding: Holding | None = None
    joined_at: float | None = None

    def __init__(self, queue: Queue, keys: Collection[str]) -> None:
        self._queue, self._keys = queue, keys

    def wait(self) -> None:
        """Behind too slow a peer, go on without."""
        busy = self._queue._busy
        for key in self._keys:
            if (left := busy.pop(key, 0) - 1) > 0:
                busy[key] = left
        self.joined_at = time.monotonic()
        self._holding = self._queue._locks.hold(self._keys, purpose="update")
        with suppress(LockTimeout):
            self._holding.__enter__()

    def close(self) -> None:
        if self._holding:
            self._holding.close()
        if self.joined_at and time.monotonic() - self.joined_at > self._queue.slow:
            for key in self._keys:
                self._queue._busy.pop(key, None)
        self._holding = self.joined_at = None
