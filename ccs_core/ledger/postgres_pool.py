"""A core's PostgreSQL connections: a fixed budget, lent for one transaction at a time."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol
from weakref import ref

from ccs_core.forks import in_forked_child, mutex
from ccs_core.ledger.database import T
from ccs_core.ledger.postgres_session import Session, cut_off_silent_servers
from ccs_core.ledger.waiting import Ticket, line_for

IDLE = 5.0
"""Seconds after which a connection that nobody has needed is closed."""


class NoConnection(Exception):
    """All of them were in use, and none came back, for all of the timeout."""


class Pool:
    def __init__(self, connect: Callable[[], Session], size: int, timeout: float) -> None:
        self._connect, self._timeout = connect, timeout
        self._line = line_for(object())
        self._line.width = size
        self._idle: list[Session] = []
        """The last one used is lent first, so that spare ones stay idle and get closed."""
        self.closed = False

    def run(self, work: Callable[[Session], T]) -> T:
        ticket, session = Ticket(self._line), None
        try:  # As `finishing` does it, without its calls.
            try:
                if not ticket.wait(self._timeout):
                    raise NoConnection
                try:
                    session = self._idle.pop()
                except IndexError:
                    session = self._connect()
                    keep_tidy(self)
                    session.configure()
                session.borrower = ticket
                return work(session)
            finally:
                self._give_back(ticket, session)
        except BaseException:
            self._give_back(ticket, session)
            raise

    def _give_back(self, ticket: Ticket, session: Session | None) -> None:
        if session and session.borrower is ticket:
            ticket.served = session.is_reusable()
            if ticket.served and not self.closed:
                session.used_at, session.borrower = time.monotonic(), None
                self._idle.append(session)
            else:
                session.close()
        ticket.leave()

    def tidy(self) -> None:
        with suppress(IndexError):
            while len(self._idle) > 1 and time.monotonic() - self._idle[0].used_at > IDLE:
                self._idle.pop(0).close()

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def disown(self) -> None:
        self._idle = []

    def close(self) -> None:
        self.closed = True
        self.drop_idle()


class HasConnections(Protocol):
    closed: bool

    def tidy(self) -> None:
        """Close what has been idle. Never waits for the server."""

    def disown(self) -> None:
        """In a forked child, forget them all."""


_mutex = mutex()
_kept: set[ref[HasConnections]] = set()
_cleaner: list[threading.Thread] = []


def keep_tidy(holder: HasConnections) -> None:
    """One thread looks after all connections, for as long as a core that has any is open."""
    with _mutex:
        _kept.add(ref(holder, _kept.discard))
        if not (_cleaner and _cleaner[0].is_alive()):
            _cleaner[:] = [threading.Thread(target=_clean_up, name="ccs-tidy", daemon=True)]
            try:
                _cleaner[0].start()
            except RuntimeError:  # The interpreter is exiting.
                _cleaner.clear()


def _open_holders() -> list[HasConnections]:
    return [holder for known in _kept.copy() if (holder := known()) and not holder.closed]


def _clean_up() -> None:
    while _clean_once():
        time.sleep(0.5)


def _clean_once() -> bool:
    cut_off_silent_servers()
    for holder in _open_holders():
        holder.tidy()
    with _mutex:
        if not _open_holders():
            _cleaner.clear()
        return bool(_cleaner)


@in_forked_child
def _start_afresh() -> None:
    for holder in _open_holders():
        holder.disown()
    _cleaner.clear()
