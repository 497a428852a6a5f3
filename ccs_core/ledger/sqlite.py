"""The SQLite back end: one host, any number of threads and processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from weakref import WeakSet

from ccs_core.ledger.database import Claim, Database, FastPath, LedgerLost, Row, T, Work
from ccs_core.ledger.file_locks import ByteLocks, LockFile, lock_file
from ccs_core.ledger.sqlite_file import Busy, Displaced, LogMoved, ledger_file
from ccs_core.ledger.waiting import Ticket, line_for, tries
from ccs_core.protocol.errors import LedgerError

_DIALECT = {
    "ccs": "",
    "now": "((julianday('now') - 2440587.5) * 86400.0)",
    "among": "IN (SELECT value FROM json_each(?))",
    "with_version": "LEFT JOIN history v ON v.key = h.key AND v.version = h.version",
    "unfinished": "h.held <> h.digest",
    "unfinished_row": "held <> digest",
    "derived": "",
    "key": "TEXT",
    "time": "REAL",
    "bytes": "BLOB",
    "serial": "INTEGER PRIMARY KEY",
    "clustered": " WITHOUT ROWID",
}
_APPLICATION_ID = int.from_bytes(b"CCSL")
_IDLE_CONNECTIONS = 8
_LOOK_EVERY = 1.0
"""Seconds between a reader's looks at whether the files are still there."""
_UNLOCKED_READS = 3
_LOG_MOVED = (
    "is in use by a process whose log is not the one beside it. Its -wal or -shm file was "
    "deleted, or the file is linked or mounted without its folder. Stop that process"
)
_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_CANTOPEN: "can't be opened; check its path and its folder's permissions",
    sqlite3.SQLITE_CORRUPT: "is corrupt; restore it from a backup, or move it away",
    sqlite3.SQLITE_FULL: "is on a full disk",
    sqlite3.SQLITE_NOTADB: "is corrupt, or is not a SQLite database",
    sqlite3.SQLITE_READONLY: "is read-only",
}
_databases: "WeakSet[Sqlite]" = WeakSet()


@lru_cache(maxsize=256)
def _translate(statement: str) -> str:
    return statement.format_map(_DIALECT)


class _Connection(sqlite3.Connection):
    again = False
    durable: bool | None = True
    broken = False

    def now(self) -> float:
        return time.time()  # The database's clock is this host's.

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self.execute(_translate(statement), parameters).fetchall()

    def change(self, statement: str, *parameters: object) -> int:
        return self.execute(_translate(statement), parameters).rowcount

    def each(self, statement: str, parameters: Iterable[Sequence[object]]) -> None:
        self.executemany(_translate(statement), parameters)

    def lock_heads(self, keys: Sequence[str], *, lists: bool = False) -> None:
        """Nothing to do: a write transaction has the whole database to itself."""

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def begin_schema(self) -> None:
        self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


class Sqlite(Database):
    is_local = True

    def __init__(self, path: Path | None, timeout: float) -> None:
        """Without a path, the database is private and in memory."""
        super().__init__(timeout)
        self.path = path
        self.url = f"sqlite:///{path}" if path else "memory://"
        self._file = ledger_file(path) if path else None
        self._writers = line_for(self._file or object())
        self._lock_file: LockFile | None = None
        self._closed = False
        self._looked_at = time.monotonic()
        self._idle: list[_Connection] = []
        self._reset()
        _databases.add(self)

    def _reset(self) -> None:
        self._lending = threading.RLock()
        self._lent: dict[object, _Connection] = {}

    def identity(self) -> str:
        return f"@{self._file.identity}" if self._file else ""

    def is_lost(self) -> bool:
        try:
            if self._file:
                self._file.check()
        except (Displaced, LogMoved) as found:
            return isinstance(found, Displaced)
        return False

    def commit_count(self) -> int | None:
        due = time.monotonic() - self._looked_at > _LOOK_EVERY
        return None if due or self._closed or self._file is None else self._file.commit_count()

    def read(self, work: Work[T]) -> T:
        if (file := self._file) is None:
            return self._run(work, self.timeout)
        if time.monotonic() - self._looked_at > _LOOK_EVERY:
            self._run(file.look, self.timeout)
            self._looked_at = time.monotonic()
        for _ in range(_UNLOCKED_READS):
            mark = file.mark()
            try:
                result = self._run(work, self.timeout)
            except LedgerError as error:
                if file.mark() == mark or not isinstance(error.__cause__, sqlite3.DatabaseError):
                    raise
            else:
                if file.mark() == mark:
                    return result
        return self.alone(work)

    def snapshot(self, work: Work[T]) -> T:
        def in_a_transaction(connection: _Connection) -> T:
            connection.execute("BEGIN")
            return work(connection)

        return self._run(in_a_transaction, self.timeout)

    def copy_to(self, empty: Path) -> None:
        self._run(lambda connection: connection.change("VACUUM INTO ?", str(empty)), self.timeout)

    def write(
        self, work: Work[T], *, wait: bool = True, durable: bool = True, shortcut: FastPath = None
    ) -> T:
        def transact(connection: _Connection) -> T:
            if self._file and not self._file.logged:  # It is new, or was a backup until now.
                connection.execute("PRAGMA journal_mode = WAL")
                connection.has_table("meta")
                self._file.note_log(connection)
            if connection.durable != durable:
                connection.durable = None
                connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                connection.durable = durable
            connection.execute("BEGIN IMMEDIATE")
            result = work(connection)
            connection.execute("COMMIT")
            return result

        return self.alone(transact, wait=wait)

    def alone(self, work: Callable[[_Connection], T], *, wait: bool = True) -> T:
        """Run `work` while nobody else writes. Our own threads stand in line instead of polling."""
        ticket, patience = Ticket(self._writers), self.timeout if wait else 0
        try:  # As `finishing` does it, without its calls.
            try:
                if not ticket.wait(patience):
                    raise self._error(_CAUSES[sqlite3.SQLITE_BUSY])
                result = self._run(work, patience, ticket)
                ticket.served = True
                return result
            finally:
                self._stop_writing(ticket)
        except BaseException:
            self._stop_writing(ticket)
            raise

    def _stop_writing(self, ticket: Ticket) -> None:
        if self._file and ticket.is_up():
            self._file.end_writing()
        ticket.leave()

    def _run(
        self, work: Callable[[_Connection], T], patience: float, writer: Ticket | None = None
    ) -> T:
        loan, pauses, cause = object(), None, _CAUSES[sqlite3.SQLITE_BUSY]
        while True:
            try:
                try:
                    try:
                        connection = self._borrow(loan)
                        if writer and self._file:
                            self._file.begin_writing()
                        return work(connection)
                    finally:
                        self._give_back(loan)
                except BaseException:
                    self._give_back(loan)
                    raise
            except Busy:
                pass
            except LogMoved:
                self._close_everyones_idle()
                cause = _LOG_MOVED
            except Displaced as how:
                self._close_everyones_idle()
                raise LedgerLost.that(self.url, str(how)) from None
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
                    raise self._error(_CAUSES.get(code, f"failed ({error})")) from error
            # SQLite's own busy handler backs off to 100 ms, which starves a writer among many.
            pauses = pauses or tries(writer.patience_left(patience) if writer else patience)
            if not next(pauses, False):
                raise self._error(cause)

    def _error(self, cause: str) -> LedgerError:
        return LedgerError(f"The ledger {self.url} {cause}. Nothing was written.")

    def _borrow(self, loan: object) -> _Connection:
        with self._lending:
            if self._closed:
                raise self._error("is closed")
            if self.path is None:  # In memory, the one connection is the database.
                self._wait_for_returns()
            if not self._idle:
                try:
                    opened = self._file.open(self._connect) if self._file else self._connect()
                except OSError as error:
                    raise self._error(f"can't be opened ({error})") from error
                self._idle.append(opened)
            # No call comes between these two, so neither can an interrupt or another thread.
            connection = self._lent[loan] = self._idle[-1]
            del self._idle[-1]
            return connection

    def _give_back(self, loan: object) -> None:
        if (connection := self._lent.get(loan)) is None:
            return
        if not connection.broken and connection.in_transaction:
            try:
                connection.rollback()
            except sqlite3.Error:
                connection.broken = True
        if connection.broken or self._closed or len(self._idle) >= _IDLE_CONNECTIONS:
            connection.broken = True
            self._close(connection)
        else:
            self._idle += [connection]  # Not `append`, after which an interrupt could come.
        del self._lent[loan]

    def _wait_for_returns(self) -> None:
        while self._lent:
            time.sleep(0.0001)

    def _connect(self) -> _Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw" if self.path else ":memory:",
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
            uri=True,
        )
        try:
            ((owner, tables),) = connection.rows(
                "SELECT application_id, (SELECT COUNT(*) FROM sqlite_master) "
                "FROM pragma_application_id"
            )
            if tables and owner != _APPLICATION_ID:
                raise self._error("is some other program's database; give the ledger its own file")
            for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {setting}")
        except BaseException:
            connection.close()
            raise
        return connection

    def claim(self, slots: Sequence[int]) -> Claim:
        try:
            # It is kept open until the next claim.
            self._lock_file = lock_file(self.path) if self.path else None
        except OSError as error:
            if self.is_lost():
                raise LedgerLost.that(self.url, "was deleted or moved") from None
            raise self._error(f"has no usable lock file ({error})") from error
        return ByteLocks(self._lock_file, slots)

    def scrub(self, *, rebuild: bool = True) -> None:
        """Rebuild the file and empty the log.

        `secure_delete` alone is not enough: a row that moved between pages leaves a copy behind.
        """
        if rebuild:
            self.alone(lambda sql: sql.change("VACUUM"))
        for _ in tries(self.timeout):
            if not self.alone(lambda sql: sql.rows("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
                return
        raise LedgerError(
            f"The value is erased from {self.url}, but another process is keeping the database's "
            "log open, and the log still has a copy. Purge again when that process is done."
        )

    def close(self) -> None:
        with self._lending:
            self._closed = True
            self._close_idle()
        self._lock_file = None

    def _close(self, connection: _Connection) -> None:
        self._file.close(connection) if self._file else connection.close()

    def _close_idle(self) -> None:
        while self._idle:
            self._close(self._idle.pop())

    def _close_everyones_idle(self) -> None:
        for database in list(_databases):
            if database._file is self._file:
                with database._lending:
                    database._close_idle()


# SQLite's idea of which file locks it holds is copied by a fork, and the locks are not. A child
# that inherited an open connection could corrupt the database, so none is open during a fork.
_forking = threading.Lock()
_paused: list[Sqlite] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        database._lending.acquire()
        _paused.append(database)
        database._wait_for_returns()
        if database.path:
            database._close_idle()


def _after_fork(*, in_child: bool) -> None:
    while _paused:
        database = _paused.pop()
        database._lending.release()
        if in_child:
            database._reset()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
