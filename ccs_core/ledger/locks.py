"""Key locks that die with their process. They order writes to a source, and busy updaters.

The threads of a process stand in line for a key, and the first of them polls the database for it.
A waiter has nothing that a holder could need: no connection, and no place in a pool.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from weakref import finalize

from ccs_core.forks import in_forked_child
from ccs_core.interrupts import Block, finishing
from ccs_core.ledger.database import Claim, Database
from ccs_core.ledger.waiting import Ticket, line_for, tries
from ccs_core.protocol.errors import LedgerError

_Name = tuple[str, int]
_SLOTS = 2**62
_POLL = 0.03  # Waiters that look more often only slow the holder down.

# Each set is emptied on release, so that a context copied during a hold doesn't keep it.
_holds: ContextVar[tuple[set[_Name], ...]] = ContextVar("ccs_holds", default=())
in_forked_child(lambda: _holds.set(()))


class LockTimeout(LedgerError):
    """The ledger works, but a peer has kept a lock for all of the timeout."""


class KeyLocks:
    def __init__(self, database: Database, ledger_id: str) -> None:
        self.database = database
        self._ledger_id = ledger_id
        self._streaks: dict[int, tuple[float, float]] = {}
        """Slot → the start and end of the time that this process has held it almost nonstop."""

    def hold(self, keys: Iterable[str], *, purpose: str = "source") -> "Holding":
        """Re-entrant within one context. Raises `LedgerError` after the ledger's timeout."""
        names = {(self._ledger_id, _slot(key, purpose)) for key in keys}
        names.difference_update(*_holds.get())
        return Holding(self, names)

    @contextmanager
    def hold_free(self, keys: Iterable[str]) -> Iterator[list[str]]:
        """Like `hold`, but it waits for none. Yields those that it has."""
        held = []
        with ExitStack() as holds:
            for key in keys:
                with suppress(LockTimeout):
                    names = {(self._ledger_id, _slot(key, "source"))}.difference(*_holds.get())
                    holds.enter_context(Holding(self, names, waits=False))
                    held.append(key)
            yield held

    def take(self, keys: Iterable[str]) -> "Hold":
        """Like `hold`, for a hold that may end in another thread or context than it began in."""
        return Hold(self.hold(keys))

    def join(self, key: str) -> "Waiter":
        """For a lock that is held for long. Its waiter chooses how to wait. This does no I/O."""
        return Waiter(self, (self._ledger_id, _slot(key, "source")))

    def ticket(self, name: _Name) -> Ticket:
        """A place in the lock's queue, which all the cores of this process share."""
        return Ticket(line_for(name))

    def give_way(self, slot: int) -> None:
        """Now and then leave a busy lock free for long enough that another process finds it so."""
        now = time.monotonic()
        since, until = self._streaks.get(slot, (now, 0))
        if now - until > _POLL:
            since = now
        elif now - since > max(0.5, self.database.timeout / 15):
            time.sleep(1.5 * _POLL)
            since = time.monotonic()
        if len(self._streaks) > 4096:
            self._streaks.clear()
        self._streaks[slot] = since, now

    def released(self, slot: int) -> None:
        if streak := self._streaks.get(slot):
            self._streaks[slot] = streak[0], time.monotonic()


class Holding(Block[None]):
    """Locks for the length of a `with` block. Everyone takes them in one order."""

    def __init__(self, locks: KeyLocks, names: set[_Name], *, waits: bool = True) -> None:
        self._locks, self._names = locks, names
        self._timeout = locks.database.timeout if waits else 0
        self._tickets: list[Ticket] = []
        self._slots: Sequence[int] = ()
        self._claim: Claim | None = None
        self._process = os.getpid()

    def __enter__(self) -> None:
        if self._names:
            try:
                self.acquire()
                self.share()
            except BaseException:
                self.close()
                raise

    def acquire(self) -> None:
        database, names = self._locks.database, sorted(self._names)
        if not names:
            return
        for name in names:
            self._tickets.append(ticket := self._locks.ticket(name))
            if not ticket.wait(self._timeout):
                raise _timeout(database)
        self._slots = [slot for _, slot in names]
        self._locks.give_way(self._slots[0])
        claim = self._claim = database.claim(self._slots)
        if not claim.try_lock():
            patience = min(ticket.patience_left(self._timeout) for ticket in self._tickets)
            if not any(claim.try_lock() for _ in tries(patience, _POLL)):
                raise _timeout(database)
        for ticket in self._tickets:
            ticket.served = True

    def share(self) -> None:
        """Make the locks re-entrant for the running context, for as long as they are held."""
        _holds.set((*filter(None, _holds.get()), self._names))

    def close(self) -> None:
        self._names.clear()
        if self._process != os.getpid():  # They are the parent's.
            return
        if self._claim:
            self._claim.unlock()
            self._locks.released(self._slots[0])
            self._claim = None
        for ticket in self._tickets:
            ticket.leave()


class Hold:
    """Locks that are held until `release`, or until nothing refers to this object any more."""

    def __init__(self, holding: Holding) -> None:
        self._holding = holding
        self._collected = finalize(self, holding.close)
        self._collected.atexit = False
        self.share = holding.share
        try:
            holding.acquire()
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        finishing(self._collected.detach, self._holding.close)


class Waiter:
    """A place in the line for one lock, and then the lock, until `leave` or its own end."""

    def __init__(self, locks: KeyLocks, name: _Name) -> None:
        self._locks, self._slot = locks, name[1]
        self._ticket = locks.ticket(name)
        self._claims: list[Claim] = []
        self._leave = partial(_leave, locks, self._slot, self._ticket, self._claims, os.getpid())
        self._collected = finalize(self, self._leave)
        self._collected.atexit = False
        self._ticket.wait(0)
        self.is_next = self._ticket.is_up
        self.patience_left = self._ticket.patience_left

    def try_lock(self) -> bool:
        if self.is_next() and not self._ticket.served:
            if not self._claims:
                self._locks.give_way(self._slot)
                self._claims.append(self._locks.database.claim([self._slot]))
            self._ticket.served = self._claims[0].try_lock()
        return self._ticket.served

    def leave(self) -> None:
        finishing(self._collected.detach, self._leave)


def _leave(locks: KeyLocks, slot: int, ticket: Ticket, claims: list[Claim], process: int) -> None:
    if process == os.getpid():  # Or else they are the parent's.
        if claims:
            claims[0].unlock()
            locks.released(slot)
            claims.clear()
        ticket.leave()


@lru_cache(maxsize=256)
def _slot(key: str, purpose: str) -> int:
    """Updaters take even slots and sources odd ones, so that the two can't deadlock."""
    number = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())
    return number % (_SLOTS // 2) * 2 + (purpose == "source")


def _timeout(database: Database) -> LedgerError:
    return LockTimeout(
        f"Another writer has kept a key of {database.url} locked for {database.timeout:g} seconds. "
        "Nothing was written. If writes to your store are this slow, raise timeout=."
    )


def holds_a_lock() -> bool:
    return any(_holds.get())


def holds_a_source_lock() -> bool:
    """Then waiting for another could deadlock, since the two were not taken in their order."""
    return any(slot % 2 for names in _holds.get() for _, slot in tuple(names))
