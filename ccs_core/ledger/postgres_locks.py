"""Key locks on PostgreSQL: any number of them, on one connection.

A lock is a row of `key_locks` that names its owner. An owner is one open transaction, which holds
an advisory lock on the owner's number. When a process dies the server ends that transaction, and
the rows that name it are free for the taking. An advisory lock for each key would be simpler, but
those come out of one small table that the whole server shares.
"""

import os
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from ccs_core.forks import mutex
from ccs_core.ledger.database import T
from ccs_core.ledger.postgres_pool import IDLE, keep_tidy
from ccs_core.ledger.postgres_session import Session
from ccs_core.protocol.errors import LedgerError

_GONE = "pg_try_advisory_xact_lock_shared"
_TAKE = f"""WITH taken AS (
        INSERT INTO {{ccs}}key_locks AS l SELECT unnest(?::bigint[]), ?::bigint
        ON CONFLICT (slot) DO UPDATE SET owner = excluded.owner
        WHERE l.owner = excluded.owner OR {_GONE}(l.owner) RETURNING slot)
    SELECT {_GONE}(?::bigint), ARRAY(SELECT slot FROM taken)"""
_FREE = """DELETE FROM {ccs}key_locks WHERE slot = ANY(ARRAY(
    SELECT slot FROM {ccs}key_locks WHERE slot = ANY(?::bigint[]) AND owner = ?::bigint
    ORDER BY slot FOR UPDATE))"""


class Retry(Protocol):
    def __call__(self, work: Callable[[Session], T], patience: float, /) -> T: ...


class Owner:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.number = int.from_bytes(os.urandom(8), signed=True)
        self.claims: set[RowLocks] = set()

    def begin(self, timeout: float) -> None:
        """The server is to notice a silent host within half a timeout, not in two hours."""
        half = max(2, int(timeout / 2))
        self.session.begin(idle_limit=False)
        self.session.change(
            f"""SET LOCAL tcp_keepalives_idle = {half // 2};
            SET LOCAL tcp_keepalives_interval = 1; SET LOCAL tcp_keepalives_count = {half // 2};
            SET LOCAL tcp_user_timeout = {half * 1000};
            SELECT pg_advisory_xact_lock(({self.number})::bigint)"""
        )


class LockTable:
    def __init__(self, connect: Callable[[], Session], retry: Retry, timeout: float) -> None:
        self._connect, self.retry, self.timeout = connect, retry, timeout
        self._mutex, self._connecting = mutex(), mutex()
        self._owner: Owner | None = None
        self.closed = False

    def join(self, claim: "RowLocks") -> Owner:
        with self._connecting:
            with self._mutex:
                if owner := self._owner:
                    claim.owner = owner
                    owner.claims.add(claim)
                    return owner
            keep_tidy(self)
            owner = claim.owner = Owner(self._connect())
            try:
                owner.begin(self.timeout)
            except BaseException:
                claim.owner = None
                owner.session.close()
                raise
            owner.claims.add(claim)
            self._owner = owner
            return owner

    def retire(self, owner: Owner | None) -> None:
        """End an owner, and so free all that it has."""
        with self._mutex:
            if owner:
                if self._owner is owner:
                    self._owner = None
                owner.session.close()

    def tidy(self) -> None:
        with self._mutex:
            owner = self._owner
            if owner and not owner.claims and time.monotonic() - owner.session.used_at > IDLE:
                self.retire(owner)

    def disown(self) -> None:
        self._owner = None

    def close(self) -> None:
        self.closed = True
        self.retire(self._owner)


class RowLocks:
    """A `Claim` on rows of the table."""

    def __init__(self, table: LockTable, slots: Sequence[int]) -> None:
        self._table, self._slots = table, list(slots)
        self._got = 0
        self.owner: Owner | None = None

    def try_lock(self) -> bool:
        return self._table.retry(self._take, self._table.timeout)

    def _take(self, session: Session) -> bool:
        for _ in range(2):
            owner, wanted = self.owner or self._table.join(self), self._slots[self._got :]
            ((gone, taken),) = session.rows(_TAKE, wanted, owner.number, owner.number)
            if not gone:
                break
            self._table.retire(owner)
            self.owner, self._got = None, 0
        else:
            return False
        taken = set(taken)
        run = next((at for at, slot in enumerate(wanted) if slot not in taken), len(wanted))
        if len(taken) > run:  # Free those after a busy one: locks must be taken in order.
            session.change(_FREE, wanted[run:], owner.number)
        self._got += run
        return run == len(wanted)

    def unlock(self) -> None:
        if (owner := self.owner) is None:
            return
        try:
            if not owner.session.connection.closed:
                patience = min(1, self._table.timeout)
                self._table.retry(
                    lambda sql: sql.change(_FREE, self._slots, owner.number), patience
                )
        except LedgerError:
            self._table.retire(owner)
        owner.session.used_at = time.monotonic()
        owner.claims.discard(self)
        self.owner = None
