"""Key locks that die with their process. They order writes to a source, and busy updaters."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from weakref import WeakValueDictionary, finalize

from ccs_core.ledger.database import Database
from ccs_core.protocol.errors import LedgerError

_Name = tuple[str, int]


class _ThreadLock:
    """`threading.Lock` in a form that a weak dictionary can hold."""

    def __init__(self) -> None:
        self.lock = threading.Lock()


# Process-wide, because a process's file locks don't exclude its own threads or its other cores.
_mutex = threading.Lock()
_thread_locks: WeakValueDictionary[_Name, _ThreadLock] = WeakValueDictionary()

# Each set is emptied on release, so that a context copied during a hold doesn't keep it.
_holds: ContextVar[tuple[set[_Name], ...]] = ContextVar("ccs_holds", default=())


class Hold:
    """Locks that are held until `release`, or until nothing refers to this object any more."""

    def __init__(self, names: set[_Name], stack: ExitStack) -> None:
        self._names = names
        self.release = finalize(self, stack.close)
        self.release.atexit = False

    def share(self) -> None:
        """Let the running context in, for as long as the locks are held."""
        _holds.set((*filter(None, _holds.get()), self._names))


class KeyLocks:
    def __init__(self, database: Database, ledger_id: str) -> None:
        self._database = database
        self._ledger_id = ledger_id

    @contextmanager
    def hold(self, keys: Iterable[str], *, purpose: str = "source") -> Iterator[None]:
        """Re-entrant within one context. Raises `LedgerError` after the ledger's timeout."""
        with ExitStack() as stack:
            names = self._take(stack, keys, purpose)
            stack.callback(_holds.reset, _holds.set((*_holds.get(), names)))
            yield

    def take(self, keys: Iterable[str]) -> "Hold":
        """Like `hold`, for a hold that may end in another thread or context than it began in."""
        with ExitStack() as stack:
            names = self._take(stack, keys, "source")
            return Hold(names, stack.pop_all())

    def _take(self, stack: ExitStack, keys: Iterable[str], purpose: str) -> set[_Name]:
        names = {(self._ledger_id, _slot(key, purpose, self._database.lock_slots)) for key in keys}
        names.difference_update(*_holds.get())
        for name in sorted(names):
            stack.enter_context(self._among_threads(name))
        if names:
            stack.enter_context(self._database.lock(sorted(slot for _, slot in names)))
        stack.callback(names.clear)
        return names

    @contextmanager
    def _among_threads(self, name: _Name) -> Iterator[None]:
        with _mutex:
            entry = _thread_locks.setdefault(name, _ThreadLock())
        if not entry.lock.acquire(timeout=self._database.timeout):
            raise lock_timeout(self._database)
        try:
            yield
        finally:
            entry.lock.release()


@lru_cache(maxsize=256)
def _slot(key: str, purpose: str, slots: int) -> int:
    """Updaters take even slots and sources odd ones, so that the two never wait in a circle."""
    number = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())
    return number % (slots // 2) * 2 + (purpose == "source")


class LockTimeout(LedgerError):
    """The ledger is well, but a peer has kept a lock for all of the timeout."""


def lock_timeout(database: Database) -> LedgerError:
    return LockTimeout(
        f"Another writer has kept a key of {database.url} locked for {database.timeout:g} seconds. "
        "Nothing was written. If writes to your store are this slow, raise timeout=."
    )


def holds_a_lock() -> bool:
    return any(_holds.get())


def jitter(low: float, high: float) -> float:
    """Not from `random`, whose state a user may seed and a fork copies."""
    return low + (high - low) * int.from_bytes(os.urandom(2)) / 65_536


def _forget_the_parents_locks() -> None:
    global _mutex, _thread_locks
    _mutex, _thread_locks = threading.Lock(), WeakValueDictionary()
    _holds.set(())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_locks)
