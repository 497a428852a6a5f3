"""The PostgreSQL back end: any number of hosts."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import psycopg
from psycopg import errors

from ccs_core.ledger.database import Claim, Database, FastPath, T, Work
from ccs_core.ledger.model import Moved
from ccs_core.ledger.postgres_locks import LockTable, RowLocks
from ccs_core.ledger.postgres_pool import NoConnection, Pool
from ccs_core.ledger.postgres_session import READ_ONLY, Session
from ccs_core.ledger.postgres_url import parse_url
from ccs_core.protocol.errors import LedgerError, OutcomeUnknown

_RETRIED = (errors.DeadlockDetected, errors.SerializationFailure)


class Postgres(Database):
    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(timeout)
        self.unsettled_seconds = 2 * timeout
        given, self._schema, connections, self.url = parse_url(url)
        self._secrets = [value for name, value in given.items() if "password" in name and value]
        seconds = max(2, round(timeout / 3))
        settings = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "keepalives_interval": 1,
            "tcp_user_timeout": round(timeout * 1000),
            "client_encoding": "UTF8",
            **({"target_session_attrs": "read-write"} if "," in given.get("host", "") else {}),
            **given,
            "autocommit": True,
            "prepare_threshold": None,
        }
        connect = partial(Session, settings, self._schema, timeout)
        self._pool = Pool(connect, connections - 1, timeout)
        self._locks = LockTable(connect, self._retry, timeout)
        self._retry(lambda _: None, 0)  # A wrong password or host is told at once.

    def read(self, work: Work[T]) -> T:
        return self._retry(work, self.timeout)

    def snapshot(self, work: Work[T]) -> T:
        def in_a_transaction(session: Session) -> T:
            session.change("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            return work(session)

        return self._retry(in_a_transaction, self.timeout)

    def write(
        self, work: Work[T], *, wait: bool = True, durable: bool = True, shortcut: FastPath = None
    ) -> T:
        in_doubt = False

        def transact(session: Session) -> T:
            nonlocal in_doubt
            session.again = in_doubt
            if shortcut and session.direct and not in_doubt and (single := shortcut()):
                in_doubt = True
                try:
                    rows = session.rows(single.statement, *single.parameters)
                except psycopg.Error as error:
                    in_doubt = _is_transient(error)  # Any other error is the server's "no".
                    raise
                if rows == [(None,)]:
                    raise Moved
                if rows:
                    return cast(T, rows[0][0])
                in_doubt = False
            session.begin(idle_limit=True, durable=durable)
            result = work(session)
            in_doubt = True
            session.change("COMMIT")
            return result

        return self._retry(transact, self.timeout if wait else 0, lambda: in_doubt)

    def _retry(
        self, work: Callable[[Session], T], patience: float, in_doubt: Callable[[], bool] = bool
    ) -> T:
        deadline, reconnected = time.monotonic() + patience, False

        while True:
            if self._pool.closed:
                raise LedgerError(f"The ledger {self.url} is closed. Nothing was written.")
            try:
                return self._pool.run(work)
            except (psycopg.Error, NoConnection) as error:
                # A new connection may lead to the new primary, or need the room for our locks.
                if isinstance(error, READ_ONLY) or "too many c" in str(error):
                    self._pool.drop_idle()
                if isinstance(error, READ_ONLY) and not reconnected:
                    reconnected = True
                elif _is_transient(error) and time.monotonic() < deadline:
                    time.sleep(0.02)
                elif in_doubt():
                    raise OutcomeUnknown(
                        f"The ledger {self.url} went away during a commit, which may have "
                        "happened. Read the key before you write it again."
                    ) from None
                else:
                    raise self._error(error) from None

    def claim(self, slots: Sequence[int]) -> Claim:
        return RowLocks(self._locks, slots)

    def _error(self, error: psycopg.Error | NoConnection) -> LedgerError:
        reason = f"none of its connections has been served for {self.timeout:g} seconds"
        if isinstance(error, psycopg.Error):
            # Only the primary message: the details of a failed statement may quote a value.
            reason = error.diag.message_primary or " ".join(str(error).split())
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        cause = "can't be reached" if _is_transient(error) else "refused the request"
        return LedgerError(f"The ledger {self.url} {cause}: {reason}. Nothing was written.")

    def scrub(self, *, rebuild: bool = True) -> None:
        """The server's own vacuum, log and backups are beyond a client's reach."""

    def destroy(self) -> None:
        self.write(lambda sql: sql.change(f'DROP SCHEMA IF EXISTS "{self._schema}" CASCADE'))

    def close(self) -> None:
        self._pool.close()
        self._locks.close()


def _is_transient(error: psycopg.Error | NoConnection) -> bool:
    """A lost connection, a server that is stopping or starting, or a transaction to run again."""
    if isinstance(error, (NoConnection, *_RETRIED)):
        return True
    state = error.sqlstate or ""
    lost = isinstance(error, psycopg.OperationalError) and not state
    return lost or state.startswith(("08", "57P", "25P03", "53300"))
