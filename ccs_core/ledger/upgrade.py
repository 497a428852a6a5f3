"""From format 1 to format 2, in one transaction, at the first write that needs it.

Format 2 calls the table of versions `history` and gives it the column `base`. The new name is what
stops a process of the older release that is still running: whatever it tries fails, and changes
nothing. Until then the ledger is read as it is, so that a look at it disturbs nobody.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ccs_core.ledger import schema
from ccs_core.ledger.database import Claim, Database, FastPath, Row, Sql, T, Work
from ccs_core.protocol.errors import LedgerError

_HISTORY = "{ccs}history"
_WITH_VERSION = "LEFT JOIN {ccs}versions v ON v.key = h.key AND v.version = h.version"


def upgrade(sql: Sql) -> None:
    sql.begin_schema()
    if schema.facts(sql)["format"] == "1":
        sql.change("ALTER TABLE {ccs}versions RENAME TO history")
        sql.change("ALTER TABLE {ccs}history ADD COLUMN base BIGINT")
        sql.change(schema.SET_META, "format", "2")


class _UpgradeNeeded(Exception):
    pass


class _OldTables:
    """A connection to a ledger of format 1 that takes the queries of format 2."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sql, name)

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        statement = statement.replace("{with_version}", _WITH_VERSION)
        statement = re.sub(r"\bbase\b", "CAST(NULL AS BIGINT)", statement)
        return self._sql.rows(statement.replace(_HISTORY, "{ccs}versions"), *parameters)

    def change(self, statement: str, *parameters: object) -> int:
        if _HISTORY in statement:
            raise _UpgradeNeeded
        return self._sql.change(statement, *parameters)

    def each(self, statement: str, parameters: Iterable[Sequence[object]]) -> None:
        if _HISTORY in statement:
            raise _UpgradeNeeded
        self._sql.each(statement, parameters)


def _in_either_format(work: Work[T]) -> Work[T]:
    return lambda sql: work(sql if sql.has_table("history") else _OldTables(sql))


class Upgrading(Database):
    """A database that was of format 1 when it was opened."""

    def __init__(self, database: Database) -> None:
        super().__init__(database.timeout)
        self._database = database
        self.url = database.url
        self.is_local = database.is_local
        self.unsettled_seconds = database.unsettled_seconds
        self._done = False

    def read(self, work: Work[T]) -> T:
        if not self._done:
            try:
                return self._database.read(lambda sql: work(_OldTables(sql)))
            except LedgerError:
                if not self._done_by_a_peer():
                    raise
        return self._database.read(work)

    def snapshot(self, work: Work[T]) -> T:
        return self._database.snapshot(_in_either_format(work))

    def write(
        self, work: Work[T], *, wait: bool = True, durable: bool = True, shortcut: FastPath = None
    ) -> T:
        if not self._done:
            try:
                return self._database.write(_in_either_format(work), wait=wait, durable=durable)
            except _UpgradeNeeded:
                self._upgrade()
            except LedgerError as error:
                if type(error) is not LedgerError or not self._done_by_a_peer():
                    raise
        return self._database.write(work, wait=wait, durable=durable, shortcut=shortcut)

    def claim(self, slots: Sequence[int]) -> Claim:
        if not self._done:
            self._upgrade()
        return self._database.claim(slots)

    def _done_by_a_peer(self) -> bool:
        self._done = self._database.read(lambda sql: sql.has_table("history"))
        return self._done

    def _upgrade(self) -> None:
        try:
            if not self._done_by_a_peer():
                self._database.write(upgrade)
        except LedgerError as error:
            raise LedgerError(f"{error} It was to be upgraded to format 2 first.") from None
        self._done = True

    def identity(self) -> str:
        return self._database.identity()

    def commit_count(self) -> int | None:
        return self._database.commit_count() if self._done else None

    def is_lost(self) -> bool:
        return self._database.is_lost()

    def scrub(self, *, rebuild: bool = True) -> None:
        self._database.scrub(rebuild=rebuild)

    def close(self) -> None:
        self._database.close()
