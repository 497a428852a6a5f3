"""Notices that a ledger has gone back in time under a running process.

After a restore, or a failover to a replica that was behind, version numbers are given out again,
and a view's "version 7" may name a value that it never saw. So each process remembers the newest
commit that it has met. While that one is in the ledger, so is all that came before it. We look
inside each commit, before we take a newer one as the witness, and now and then on a read.
"""

import time
from typing import NamedTuple

from ccs_core.ledger.database import LedgerLost, Sql
from ccs_core.ledger.retention import DROPPED_BEFORE, IN_MEMORY

_LOOK_EVERY = 1.0
_AT = "SELECT at FROM {ccs}history WHERE key = ? AND version = ?"
STILL_THERE = f"{_AT} AND at = ?"
"""Takes a `Sighting`."""


class Sighting(NamedTuple):
    key: str
    version: int
    at: float


class Witness:
    def __init__(self, url: str) -> None:
        self._url = url
        self.newest: Sighting | None = None
        self._looked_at = time.monotonic()
        self.lost = False

    def saw(self, sql: Sql, key: str, version: int, at: float | None) -> None:
        """After a read."""
        newest = self.newest
        if at is not None and (newest is None or at > newest.at):
            self.check(sql)
            self.newest = Sighting(key, version, at)
        elif (
            self.lost
            or (newest and key == newest.key and at != newest.at)
            or time.monotonic() - self._looked_at > _LOOK_EVERY
        ):
            self.check(sql)

    def made(self, key: str, version: int, at: float) -> None:
        """After a commit, which has made its own check."""
        if self.newest is None or at >= self.newest.at:
            self.newest = Sighting(key, version, at)

    def check(self, sql: Sql, *, writing: bool = False) -> None:
        """A reader may only have met a replica that lags, so its finding is not final."""
        newest = self.newest
        if newest and not self.lost:
            found = sql.rows(_AT, newest.key, newest.version)
            if found:
                self.lost = self.lost or found[0][0] != newest.at
            elif not self._went_by_our_rules(sql, newest):
                self.lost, self._looked_at = self.lost or writing, float("-inf")
                raise self._error()
        if self.lost:
            raise self._error()
        self._looked_at = time.monotonic()

    def _went_by_our_rules(self, sql: Sql, gone: Sighting) -> bool:
        """By retention, or taken back. Then its key's current version stands in for it."""
        query = "SELECT h.top, h.version, v.at FROM {ccs}heads h {with_version} WHERE h.key = ?"
        top, version, at = next(iter(sql.rows(query, gone.key)), (0, 0, None))
        if top < gone.version:
            rows = sql.rows("SELECT value FROM {ccs}meta WHERE name = ?", DROPPED_BEFORE)
            if not (gone.key.startswith(IN_MEMORY) and rows and float(rows[0][0]) > gone.at):
                return False
        if self.newest is gone:
            self.newest = None if at is None else Sighting(gone.key, version, at)
        return True

    def _error(self) -> LedgerLost:
        return LedgerLost.that(self._url, "was put back to an earlier state")
