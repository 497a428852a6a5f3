"""The PostgreSQL back end: any number of hosts.

Session state (settings, prepared statements) is used only on a direct connection, so a pooler in
transaction mode may stand in between.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, cast
from weakref import WeakSet
from zlib import crc32

import psycopg
from psycopg import errors
from psycopg_pool import ConnectionPool, PoolTimeout

from ccs_core.ledger.database import Database, Row, Shortcut, Sql, T
from ccs_core.ledger.locks import lock_timeout
from ccs_core.ledger.model import Moved
from ccs_core.ledger.postgres_url import parse_url
from ccs_core.protocol.errors import LedgerError, OutcomeUnknown

_DIALECT = {
    "now": "date_part('epoch', clock_timestamp())",
    "among": "= ANY(ARRAY(SELECT json_array_elements_text(%s::json)))",
    # Given a plain join, the planner may go through all of a key's versions to find one.
    "with_version": """LEFT JOIN LATERAL (SELECT * FROM {ccs}versions
        WHERE key = h.key AND version = h.version LIMIT 1) v ON true""",
    # An index that named `digest` itself would keep every update of a head from staying in place.
    "unfinished": "h.unfinished",
    "unfinished_row": "unfinished",
    "derived": ", unfinished BOOLEAN GENERATED ALWAYS AS (held <> digest) STORED",
    "key": 'TEXT COLLATE "C"',
    "time": "DOUBLE PRECISION",
    "bytes": "BYTEA",
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "clustered": "",
}
_SCHEMA_LOCK, _LISTING_LOCK = -1, -2
_POOL_SIZE = 16
_CURSORS = 16
_DATA = "data"
_IDLE = psycopg.pq.TransactionStatus.IDLE
_RETRIED = (errors.DeadlockDetected, errors.SerializationFailure)
_databases: "WeakSet[Postgres]" = WeakSet()
_inherited: list[object] = []


@lru_cache(maxsize=512)
def _translate(statement: str, schema: str) -> str:
    text = statement.replace("?", "%s").format_map({**_DIALECT, "ccs": "{ccs}"})
    return text.replace("{ccs}", f'"{schema}".')


class _Connection(psycopg.Connection[Row]):
    direct = False
    """No pooler is in between, so this is one server session for as long as it lasts."""


class _Session:
    again = False

    def __init__(self, connection: _Connection, schema: str) -> None:
        self.connection = connection
        self.direct = connection.direct
        self._schema = schema
        self._cursors: dict[str, psycopg.Cursor[Row]] = {}

    def _cursor(self, statement: str) -> psycopg.Cursor[Row]:
        """A cursor that repeats one statement keeps what it has worked out about its types."""
        if statement not in self._cursors:
            if len(self._cursors) >= _CURSORS:
                self._cursors.clear()
            self._cursors[statement] = self.connection.cursor(binary=True)
        return self._cursors[statement]

    def now(self) -> float:
        now: float = self.rows("SELECT {now}")[0][0]
        return now

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        cursor = self._cursor(statement)
        rows = cursor.execute(_translate(statement, self._schema), parameters).fetchall()
        if len(rows) > 1:
            del self._cursors[statement]  # It would keep the whole result.
        return rows

    def change(self, statement: str, *parameters: object) -> int:
        query = _translate(statement, self._schema)
        prepare = None if parameters else False
        return (
            self._cursor(statement)
            .execute(query, parameters, prepare=prepare, binary=False)
            .rowcount
        )

    def each(self, statement: str, parameters: Iterable[Sequence[object]]) -> None:
        self.connection.cursor(binary=True).executemany(
            _translate(statement, self._schema), parameters
        )

    def advisory(self, number: int, *, shared: bool = False) -> None:
        function = "pg_advisory_xact_lock" + "_shared" * shared
        self.change(f"SELECT {function}(?::int, ?::int)", crc32(self._schema.encode()) >> 1, number)

    def lock_heads(self, keys: Sequence[str], *, lists: bool = False) -> None:
        # Writers share the listing lock, so they wait only for a commit that checks a listing.
        self.advisory(_LISTING_LOCK, shared=not lists)
        # Everyone locks in one order. A key with no row gets an empty one, to have it to lock.
        self.change(
            """INSERT INTO {ccs}heads AS h (key) SELECT unnest(?::text[])
            ON CONFLICT (key) DO UPDATE SET top = h.top WHERE false""",
            sorted(set(keys)),
        )

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?"
        return bool(self.rows(query, self._schema, name))

    def begin_schema(self) -> None:
        self.advisory(_SCHEMA_LOCK)
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.change(f'CREATE SCHEMA "{self._schema}"')


class Postgres(Database):
    lock_slots = 2048  # Advisory locks come out of a server-wide table of a few thousand.

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(timeout)
        self.doubt = 2 * timeout
        self._settings, self._schema, self.url = parse_url(url)
        self._secrets = [v for name, v in self._settings.items() if "password" in name and v]
        seconds = max(2, round(timeout / 3))
        self._settings = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "keepalives_interval": 1,
            "tcp_user_timeout": round(timeout * 1000),
            "client_encoding": "UTF8",
            **self._settings,
            "autocommit": True,
            "prepare_threshold": None,
        }
        self._closed = False
        self._reset()
        _databases.add(self)
        try:  # Directly, since a pool would answer a wrong password with a timeout.
            psycopg.connect(**self._settings).close()
        except psycopg.Error as error:
            raise self._error("can't be reached", error) from None

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._pools: dict[str, ConnectionPool[Any]] = {}
        self._spare: _Session | None = None
        """The last one used for data. Going through the pool would add a tenth to each call."""

    def _borrow(self, purpose: str) -> _Session:
        """Locks have pools of their own: their holders need a second connection to get on."""
        with self._mutex:
            if self._closed:
                raise LedgerError(f"The ledger {self.url} is closed. Nothing was written.")
            if purpose == _DATA and (spare := self._spare):
                self._spare = None
                return spare
            if purpose not in self._pools:
                self._pools[purpose] = ConnectionPool(
                    connection_class=_Connection,
                    kwargs=self._settings,
                    configure=self._configure,
                    min_size=0,
                    max_size=_POOL_SIZE,
                    num_workers=1,
                    reconnect_timeout=1,
                    open=True,
                )
            pool = self._pools[purpose]
        return _Session(pool.getconn(timeout=1), self._schema)

    def _give_back(self, purpose: str, session: _Session) -> None:
        connection = session.connection
        if connection.pgconn.transaction_status != _IDLE:
            with suppress(psycopg.Error):
                connection.execute("ROLLBACK")
        with self._mutex:
            fit = connection.pgconn.transaction_status == _IDLE
            if fit and purpose == _DATA and not (self._spare or self._closed):
                self._spare = session
                return
        self._pools[purpose].putconn(connection)

    def _rules(self, scope: str) -> str:
        return f"""SET {scope} lock_timeout = {max(1, round(self.timeout * 1000))};
            SELECT set_config('synchronous_commit', 'on', {scope == "LOCAL"})
            WHERE current_setting('synchronous_commit') = 'off'"""

    def _configure(self, connection: _Connection) -> None:
        # A pooler makes up the process id that it gives its clients.
        if connection.execute("SELECT pg_backend_pid()").fetchone() == (
            connection.info.backend_pid,
        ):
            connection.execute(self._rules("SESSION"))
            connection.execute("SET default_transaction_isolation = 'read committed'")
            connection.direct, connection.prepare_threshold = True, 1

    def _begin(self, session: _Session, *, idle_limit: bool, durable: bool = True) -> None:
        # The idle limit frees the rows of a client that vanished in the middle of a commit.
        idle = max(1, round(self.timeout * 500)) if idle_limit else 0
        session.change(
            f"""BEGIN ISOLATION LEVEL READ COMMITTED; {self._rules("LOCAL")};
            SET LOCAL idle_in_transaction_session_timeout = {idle};
            {"" if durable else "SET LOCAL synchronous_commit = off"}"""
        )

    def read(self, work: Callable[[Sql], T]) -> T:
        return self._retry(work, self.timeout, lambda: False)

    def write(
        self,
        work: Callable[[Sql], T],
        *,
        wait: bool = True,
        durable: bool = True,
        shortcut: Callable[[], Shortcut | None] | None = None,
    ) -> T:
        in_doubt = False

        def transact(session: _Session) -> T:
            nonlocal in_doubt
            session.again = in_doubt
            if shortcut and session.direct and not in_doubt and (single := shortcut()):
                in_doubt = True
                try:
                    rows = session.rows(single.statement, *single.parameters)
                except psycopg.Error as error:
                    in_doubt = _passing(error)  # Any other error is the server's "no".
                    raise
                if not rows:
                    raise Moved
                return cast(T, rows[0][0])
            self._begin(session, idle_limit=True, durable=durable)
            result = work(session)
            in_doubt = True
            session.change("COMMIT")
            return result

        return self._retry(transact, self.timeout if wait else 0, lambda: in_doubt)

    def _retry(
        self, work: Callable[[_Session], T], patience: float, in_doubt: Callable[[], bool]
    ) -> T:
        deadline = time.monotonic() + patience
        while True:
            try:
                session = self._borrow(_DATA)
                try:
                    return work(session)
                finally:
                    self._give_back(_DATA, session)
            except psycopg.Error as error:
                if _passing(error) and time.monotonic() < deadline:
                    time.sleep(0.02)
                elif in_doubt():
                    raise OutcomeUnknown(
                        f"The ledger {self.url} went away during a commit, which may have "
                        "happened. Read the key before you write it again."
                    ) from None
                else:
                    cause = "can't be reached" if _passing(error) else "refused the request"
                    raise self._error(cause, error) from None

    @contextmanager
    def lock(self, slots: Sequence[int]) -> Iterator[None]:
        deadline, purpose = time.monotonic() + self.timeout, f"locks-{slots[0] % 2}"
        while True:
            locked = False
            try:
                session = self._borrow(purpose)
                try:
                    self._begin(session, idle_limit=False)
                    session.change(self._watch_over_client())
                    for slot in slots:
                        session.advisory(slot)
                    locked = True
                    yield
                    return
                finally:
                    self._give_back(purpose, session)
            except psycopg.Error as error:
                if locked:  # From the caller's own store.
                    raise
                if isinstance(error, errors.LockNotAvailable):
                    raise lock_timeout(self) from None
                if not _passing(error) or time.monotonic() > deadline:
                    raise self._error("can't be reached", error) from None
                time.sleep(0.02)

    def _watch_over_client(self) -> str:
        """Have the server free a silent host's locks within half a timeout, not in two hours."""
        half = max(2, int(self.timeout / 2))
        return f"""SET LOCAL tcp_keepalives_idle = {half // 2};
            SET LOCAL tcp_keepalives_interval = 1; SET LOCAL tcp_keepalives_count = {half // 2};
            SET LOCAL tcp_user_timeout = {half * 1000}"""

    def _error(self, cause: str, error: psycopg.Error) -> LedgerError:
        # Only the primary message: the details of a failed statement may quote a value.
        reason = error.diag.message_primary or " ".join(str(error).split())
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        return LedgerError(f"The ledger {self.url} {cause}: {reason}. Nothing was written.")

    def scrub(self) -> None:
        """The server's own vacuum, log and backups are beyond a client's reach."""

    def destroy(self) -> None:
        self.write(lambda sql: sql.change(f'DROP SCHEMA IF EXISTS "{self._schema}" CASCADE'))

    def close(self) -> None:
        with self._mutex:
            self._closed, spare, self._spare = True, self._spare, None
        if spare:
            self._give_back(_DATA, spare)
        for pool in self._pools.values():
            pool.close(timeout=1)


def _passing(error: psycopg.Error) -> bool:
    """A lost connection, a server that is stopping or starting, or a transaction to run again."""
    state = error.sqlstate or ""
    lost = isinstance(error, psycopg.OperationalError) and not state
    return (
        lost
        or state.startswith(("08", "57P", "25P03", "53300"))
        or isinstance(error, (PoolTimeout, *_RETRIED))
    )


def _leave_connections_to_the_parent() -> None:
    for database in _databases:
        # Never closed: that would end the parent's sessions.
        _inherited.append((database._pools, database._spare))
        database._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_connections_to_the_parent)
