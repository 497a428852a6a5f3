"""Writers that keep losing a race take turns, so that none starves and little work is wasted.

It is never needed for safety: every commit still checks the versions that it rests on.
"""

import time
from collections.abc import Collection
from contextlib import ExitStack, suppress

from ccs_core.ledger.locks import KeyLocks, LockTimeout, holds_a_lock, jitter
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

    def join(self, keys: Collection[str]) -> ExitStack:
        """Wait for a turn, which lasts until `close`. Behind too slow a peer, go on without."""
        for key in keys:
            if (left := self._busy.pop(key, 0) - 1) > 0:
                self._busy[key] = left
        turn = ExitStack()
        turn.callback(self._leave, keys, time.monotonic())
        with suppress(LockTimeout):
            turn.enter_context(self._locks.hold(keys, purpose="update"))
        return turn

    def _leave(self, keys: Collection[str], joined_at: float) -> None:
        if time.monotonic() - joined_at > self.slow:
            for key in keys:
                self._busy.pop(key, None)

    def lost(self, keys: Collection[str], tries: int, seconds: float) -> None:
        """A try that took so many seconds met a newer version."""
        if seconds < self.slow:
            if len(self._busy) > _KEYS:
                self._busy.clear()
            self._busy |= dict.fromkeys(filter(source_prefix, keys), _TURNS)
        if tries > _FREE_TRIES:
            time.sleep(jitter(0, 0.001 * tries))
