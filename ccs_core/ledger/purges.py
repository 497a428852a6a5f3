"""Erase old values for good. Who wrote them, and when, remains."""

import time
from collections.abc import Callable, Collection, Mapping

from ccs_core.ledger.database import Database, Sql
from ccs_core.ledger.history import detach
from ccs_core.ledger.texts import erase_texts
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError

_BLANK = "kind = 'purged', digest = '', data = ?"
_VERSIONS = f"UPDATE {{ccs}}history SET {_BLANK}, base = NULL WHERE key = ? AND digest <> ''"
_REFUSED = f"UPDATE {{ccs}}refused SET {_BLANK} WHERE key = ? AND digest <> ''"
_REBUILD_EVERY = 60.0


class Purges:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rebuilt_at: float | None = None
        self._rebuild_pending = False

    def below(self, tombstones: Mapping[str, int], *, thorough: bool, expired: bool) -> None:
        def work(sql: Sql) -> None:
            sql.lock_heads(list(tombstones))
            for key, version in tombstones.items():
                sql.change(f"{_VERSIONS} AND version < ?", b"", key, version)
                sql.change(_REFUSED, b"", key)
                query = "UPDATE {ccs}heads SET purged = ? WHERE key = ? AND purged < ?"
                sql.change(query, version, key, version)

        if thorough:
            self._erase(work, rebuild=not expired or self._rebuild_is_due())
        else:
            self._database.write(work)

    def only(self, key: str, versions: Collection[int]) -> None:
        def work(sql: Sql) -> None:
            sql.lock_heads([key])
            detach(sql, key, set(versions))
            sql.each(f"{_VERSIONS} AND version = ?", [(b"", key, number) for number in versions])
            sql.change(_REFUSED, b"", key)

        self._erase(work, rebuild=True)

    def catch_up(self, *, closing: bool = False) -> None:
        """Rebuild the database's file, if the purge of an expired key has put that off."""
        if self._rebuild_pending and (closing or self._rebuild_is_due()):
            try:
                self._scrub(rebuild=True)
            except LedgerError as error:
                log.warning("Expired values may have left traces in the ledger's file: %s", error)

    def _erase(self, values: Callable[[Sql], None], *, rebuild: bool) -> None:
        def work(sql: Sql) -> None:
            values(sql)
            erase_texts(sql)

        self._database.write(work)
        self._scrub(rebuild=rebuild)

    def _scrub(self, *, rebuild: bool) -> None:
        self._rebuild_pending = not rebuild
        if rebuild:
            self._rebuilt_at = time.monotonic()
        self._database.scrub(rebuild=rebuild)

    def _rebuild_is_due(self) -> bool:
        return self._rebuilt_at is None or time.monotonic() - self._rebuilt_at > _REBUILD_EVERY
