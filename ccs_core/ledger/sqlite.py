"""The SQLite back end: one host, any number of threads and processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from weakref import WeakSet

from ccs_core.ledger.database import Database, Row, Shortcut, Sql, T
from ccs_core.ledger.lock_file import LockFile, lock_file
from ccs_core.ledger.locks import jitter, lock_timeout
from ccs_core.protocol.errors import LedgerError

_DIALECT = {
    "ccs": "",
    "now": "((julianday('now') - 2440587.5) * 86400.0)",
    "among": "IN (SELECT value FROM json_each(?))",
    "with_version": "LEFT JOIN versions v ON v.key = h.key AND v.version = h.version",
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
_LOCK_PAUSE = 0.03  # Waiters that look more often only slow the holder down.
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
    durable = True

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
    lock_slots = 2**62
    is_local = True

    def __init__(self, path: Path | None, timeout: float) -> None:
        """Without a path, the database is private and in memory."""
        super().__init__(timeout)
        self.path = path
        self.url = f"sqlite:///{path}" if path else "memory://"
        self._closed = False
        self._idle: list[_Connection] = []
        self._reset()
        _databases.add(self)

    def _reset(self) -> None:
        self._lending = threading.RLock()
        self._lent: set[_Connection] = set()
        self._writer = threading.Lock()

    def identity(self) -> str:
        return "@{0.st_dev}:{0.st_ino}".format(self.path.stat()) if self.path else ""

    def read(self, work: Callable[[Sql], T]) -> T:
        return self._run(work, self.timeout)

    def write(
        self,
        work: Callable[[Sql], T],
        *,
        wait: bool = True,
        durable: bool = True,
        shortcut: Callable[[], Shortcut | None] | None = None,
    ) -> T:
        def transact(connection: _Connection) -> T:
            if connection.durable != durable:
                connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                connection.durable = durable
            connection.execute("BEGIN IMMEDIATE")
            try:
                result = work(connection)
                connection.execute("COMMIT")
                return result
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

        patience = self.timeout if wait else 0
        deadline = time.monotonic() + patience
        if not self._writer.acquire(timeout=patience):  # Our own threads queue instead of polling.
            raise self._error(_CAUSES[sqlite3.SQLITE_BUSY])
        try:
            return self._run(transact, deadline - time.monotonic())
        finally:
            self._writer.release()

    def _run(self, work: Callable[[_Connection], T], patience: float) -> T:
        tries = None
        while True:
            try:
                connection = self._borrow()
                try:
                    return work(connection)
                finally:
                    self._give_back(connection)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
                    raise self._error(_CAUSES.get(code, f"failed ({error})")) from error
            # SQLite's own busy handler backs off to 100 ms, which starves a writer among many.
            tries = tries or _tries(patience)
            if not next(tries, False):
                raise self._error(_CAUSES[sqlite3.SQLITE_BUSY])

    def _error(self, cause: str) -> LedgerError:
        return LedgerError(f"The ledger {self.url} {cause}. Nothing was written.")

    def _borrow(self) -> _Connection:
        with self._lending:
            if self._closed:
                raise self._error("is closed")
            if self.path is None:  # In memory, the one connection is the database.
                self._wait_for_returns()
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            self._lent.add(connection)
            return connection

    def _give_back(self, connection: _Connection) -> None:
        if self._closed or len(self._idle) >= _IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)
        self._lent.remove(connection)

    def _wait_for_returns(self) -> None:
        while self._lent:
            time.sleep(0.0001)

    def _connect(self) -> _Connection:
        connection = sqlite3.connect(
            self.path or ":memory:",
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        try:
            ((owner, tables),) = connection.rows(
                "SELECT application_id, (SELECT COUNT(*) FROM sqlite_master) "
                "FROM pragma_application_id"
            )
            if tables and owner != _APPLICATION_ID:
                raise self._error("is some other program's database; give the ledger its own file")
            for setting in ("synchronous = FULL", "fullfsync = ON"):
                connection.execute(f"PRAGMA {setting}")
            if not tables:
                connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        return connection

    @cached_property
    def _lock_file(self) -> LockFile | None:
        try:
            return lock_file(self.path) if self.path else None
        except OSError as error:
            raise self._error(f"has no usable lock file ({error})") from error

    @contextmanager
    def lock(self, slots: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            if file := self._lock_file:
                for slot in slots:
                    tries = _tries(self.timeout, _LOCK_PAUSE)
                    if not file.try_lock(slot) and not any(file.try_lock(slot) for _ in tries):
                        raise lock_timeout(self)
                    stack.callback(file.unlock, slot)
            yield

    def scrub(self) -> None:
        """Rebuild the file and empty the log.

        `secure_delete` alone is not enough: a row that moved between pages leaves a copy behind.
        """
        self.read(lambda sql: sql.change("VACUUM"))
        for _ in _tries(self.timeout):
            if not self.read(lambda sql: sql.rows("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
                return
        raise LedgerError(
            f"The value is erased from {self.url}, but another process is keeping the database's "
            "log open, and the log still has a copy. Purge again when that process is done."
        )

    def close(self) -> None:
        with self._lending:
            self._closed = True
            self._close_idle()
        self.__dict__.pop("_lock_file", None)

    def _close_idle(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()


def _tries(patience: float, longest: float = 0.002) -> Iterator[bool]:
    """Yield at once, and then after random pauses that grow, until `patience` has run out."""
    yield True
    start = time.monotonic()
    while (waited := time.monotonic() - start) < patience:
        time.sleep(jitter(0.0002, min(0.002 + waited, longest + waited / 100)))
        yield True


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
