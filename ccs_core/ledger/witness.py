"""Notices that a ledger has gone back in time under a running process.

After a restore, or a failover to a replica that was behind, version numbers are given out again,
and a view's "version 7" may name a value that it never saw. So each process remembers the newest
commit that it has met. While that one is in the ledger, so is all that came before it. We look
inside each commit, before we take a newer one as the witness, and now and then on a read.
"""

import time
from typing import TypeAlias

from ccs_core.ledger import schema
from ccs_core.ledger.database import LedgerLost, Sql
from ccs_core.ledger.retention import DROPPED_BEFORE, IN_MEMORY

_LOOK_EVERY = 1.0
_AT = "SELECT at FROM {ccs}history WHERE key = ? AND version = ?"
STILL_THERE = f"{_AT} AND at = ?"
"""Takes a `Sighting`."""


Sighting: TypeAlias = tuple[str, int, float]
"""A key, one of its versions, and when that was committed."""


class Witness:
    def __init__(self, url: str) -> None:
        self._url = url
        self.newest: Sighting | None = None
        self._looked_at = time.monotonic()
        self.lost = self.needs_check = False
        self.sure_at: int | None = None
        """The database's `commit_count` after our last commit. Until it moves, nothing is lost."""

    def saw(self, sql: Sql, key: str, version: int, at: float | None) -> None:
        """After a read."""
        newest_key, _, newest_at = self.newest or (None, None, None)
        if at is not None and (newest_at is None or at > newest_at):
            self.check(sql)
            self.newest = key, version, at
        elif (
            self.needs_check
            or (key == newest_key and at != newest_at)
            or time.monotonic() - self._looked_at > _LOOK_EVERY
        ):
            self.check(sql)

    def made(self, sighting: Sighting, count: int | None) -> None:
        """After a commit, which has made its own check."""
        self.sure_at, self._looked_at = count, time.monotonic()
        if self.newest is None or sighting[2] >= self.newest[2]:
            self.newest = sighting

    def check(self, sql: Sql, *, writing: bool = False) -> None:
        """Raises `LedgerLost`. Only a write is sure of that: a read may hit a lagging replica."""
        if (newest := self.newest) and not self.lost:
            key, version, at = newest
            if found := sql.rows(_AT, key, version):
                self.lost = self.lost or found[0][0] != at
            elif not self._was_removed_by_us(sql, newest):
                self.lost = self.lost or writing
                raise self._error()
        if self.lost:
            raise self._error()
        self.needs_check, self._looked_at = False, time.monotonic()

    def _was_removed_by_us(self, sql: Sql, gone: Sighting) -> bool:
        """Whether retention or an abort removed it. Its key's current version then replaces it."""
        key, version, at = gone
        query = "SELECT h.top, h.version, v.at FROM {ccs}heads h {with_version} WHERE h.key = ?"
        top, current, current_at = next(iter(sql.rows(query, key)), (0, 0, None))
        if top < version:
            dropped_before = schema.fact(sql, DROPPED_BEFORE)
            if not (key.startswith(IN_MEMORY) and dropped_before and float(dropped_before) > at):
                return False
        if self.newest is gone:
            self.newest = None if current_at is None else (key, current, current_at)
        return True

    def _error(self) -> LedgerLost:
        self.needs_check, self.sure_at = True, None
        return LedgerLost.that(self._url, "was put back to an earlier state")
