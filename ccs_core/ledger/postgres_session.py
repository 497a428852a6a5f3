"""One PostgreSQL connection, speaking the ledger's SQL.

Session state (settings, prepared statements) is used only on a direct connection, so a pooler in
transaction mode may stand in between.
"""

import os
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakSet
from zlib import crc32

import psycopg

from ccs_core.forks import in_forked_child
from ccs_core.ledger.database import Row, T

_DIALECT = {
    "now": "date_part('epoch', clock_timestamp())",
    "among": "= ANY(ARRAY(SELECT json_array_elements_text(%s::json)))",
    # Given a plain join, the planner may go through all of a key's versions to find one.
    "with_version": """LEFT JOIN LATERAL (SELECT * FROM {ccs}history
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
READ_ONLY = (psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.FeatureNotSupported)
"""A standby answers the second when it is asked for a key lock."""
_SCHEMA_LOCK, _LISTING_LOCK = -1, -2
_FORMAT_1_SLOTS = 2048
_CURSORS = 16
_Status = psycopg.pq.TransactionStatus
_IDLE = _Status.IDLE
_sessions: "WeakSet[Session]" = WeakSet()
_inherited: list[object] = []


@lru_cache(maxsize=512)
def _translate(statement: str, schema: str) -> str:
    text = statement.replace("?", "%s").format_map({**_DIALECT, "ccs": "{ccs}"})
    return text.replace("{ccs}", f'"{schema}".')


class Session:
    again = False
    direct = False
    """No pooler is in between, so this is one server session for as long as it lasts."""
    borrower: object = None
    asked_at: float | None = None
    """When the statement was sent that the server has yet to answer."""

    def __init__(self, settings: Mapping[str, Any], schema: str, timeout: float) -> None:
        self.connection: psycopg.Connection[Row] = psycopg.connect(**settings)
        self.used_at = time.monotonic()
        self._schema, self._timeout = schema, timeout
        self._cursors: dict[str, psycopg.Cursor[Row]] = {}
        _sessions.add(self)

    def configure(self) -> None:
        # A pooler makes up the process id that it gives its clients.
        if self.rows("SELECT pg_backend_pid()") == [(self.connection.info.backend_pid,)]:
            isolation = "SET default_transaction_isolation = 'read committed'"
            self.change(f"{self._rules('SESSION')}; {isolation}")
            self.direct, self.connection.prepare_threshold = True, 1

    def _rules(self, scope: str) -> str:
        return f"""SET {scope} lock_timeout = {max(1, round(self._timeout * 1000))};
            SELECT set_config('synchronous_commit', 'on', {scope == "LOCAL"})
            WHERE current_setting('synchronous_commit') = 'off'"""

    def begin(self, *, idle_limit: bool, durable: bool = True) -> None:
        # The idle limit frees the rows of a client that vanished in the middle of a commit.
        idle = max(1, round(self._timeout * 500)) if idle_limit else 0
        self.change(
            f"""BEGIN ISOLATION LEVEL READ COMMITTED; {self._rules("LOCAL")};
            SET LOCAL idle_in_transaction_session_timeout = {idle};
            {"" if durable else "SET LOCAL synchronous_commit = off"}"""
        )

    def _cursor(self, statement: str) -> psycopg.Cursor[Row]:
        """A cursor that repeats one statement keeps what it has worked out about its types."""
        if statement not in self._cursors:
            if len(self._cursors) >= _CURSORS:
                self._cursors.clear()
            self._cursors[statement] = self.connection.cursor(binary=True)
        return self._cursors[statement]

    def _ask(self, send: Callable[..., T], statement: str, given: object, **options: Any) -> T:
        """If anything but the server's own error ends this, `asked_at` stays set."""
        self.asked_at = time.monotonic()
        try:
            answer = send(_translate(statement, self._schema), given, **options)
        except psycopg.Error as error:
            self.asked_at = None
            if isinstance(error, READ_ONLY):
                self.close()
            raise
        self.asked_at = None
        return answer

    def now(self) -> float:
        now: float = self.rows("SELECT {now}")[0][0]
        return now

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        rows = self._ask(self._cursor(statement).execute, statement, parameters).fetchall()
        if len(rows) > 1:
            del self._cursors[statement]  # It would keep the whole result.
        return rows

    def change(self, statement: str, *parameters: object) -> int:
        send, prepare = self._cursor(statement).execute, None if parameters else False
        return self._ask(send, statement, parameters, prepare=prepare, binary=False).rowcount

    def each(self, statement: str, parameters: Iterable[Sequence[object]]) -> None:
        self._ask(self.connection.cursor(binary=True).executemany, statement, parameters)

    def _advisory(self, number: int, *, shared: bool = False) -> None:
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        self.change(f"SELECT {function}(?::int, ?::int)", crc32(self._schema.encode()) >> 1, number)

    def lock_heads(self, keys: Sequence[str], *, lists: bool = False) -> None:
        # Writers share the listing lock, so they wait only for a commit that checks a listing.
        self._advisory(_LISTING_LOCK, shared=not lists)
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
        self._advisory(_SCHEMA_LOCK)
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.change(f'CREATE SCHEMA "{self._schema}"')
        if self.has_table("key_locks"):
            return
        if self.has_table("versions"):  # Wait for format 1's writers, which had other locks.
            self.change(
                f"""SELECT pg_advisory_xact_lock({crc32(self._schema.encode()) >> 1}, slot)
                FROM generate_series(1, {_FORMAT_1_SLOTS}, 2) AS slot"""
            )
        self.change(
            "CREATE UNLOGGED TABLE {ccs}key_locks (slot BIGINT PRIMARY KEY, owner BIGINT NOT NULL)"
        )

    def is_reusable(self) -> bool:
        """Whether it can serve the next caller, after ending what this one left open."""
        if self.asked_at is not None:
            return False
        if (status := self.connection.pgconn.transaction_status) == _IDLE:
            return True
        if status in (_Status.INTRANS, _Status.INERROR):
            with suppress(psycopg.Error):
                self.change("ROLLBACK")
        return self.connection.pgconn.transaction_status == _IDLE

    def close(self) -> None:
        self.connection.close()


def cut_off_silent_servers() -> None:
    """A frozen server or proxy keeps its socket alive, and would keep our caller for ever."""
    for session in _all():
        if (asked_at := session.asked_at) and time.monotonic() - asked_at > session._timeout + 3:
            with suppress(OSError, psycopg.Error):
                own = socket.dup(session.connection.fileno())
                with socket.socket(fileno=own) as wire:
                    wire.shutdown(socket.SHUT_RDWR)


def _all() -> list[Session]:
    return [session for known in _sessions.data.copy() if (session := known())]  # type: ignore[attr-defined]


@in_forked_child
def _leave_connections_to_the_parent() -> None:
    """Closing one would end the parent's session, and keeping it would outlast the parent."""
    with open(os.devnull, "rb") as nothing:
        for session in _all():
            _inherited.append(session)
            with suppress(psycopg.Error):
                os.dup2(nothing.fileno(), session.connection.fileno(), inheritable=False)
    _sessions.clear()
