"""Retention without a daemon: now and then a writer does a bounded piece of the sweeping."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Protocol

from ccs_core.ledger.database import Database, Sql
from ccs_core.ledger.history import detach
from ccs_core.ledger.model import Write
from ccs_core.ledger.schema import SET_META, fact
from ccs_core.ledger.waiting import jitter
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.values import RESERVED, require_positive

IN_MEMORY = RESERVED + "~"
"""Starts the keys of sources that die with their process."""
DROPPED_BEFORE = "dropped before"
"""The fact that says up to when such keys may have been dropped whole."""

_DAY = 86_400
_WRITES_PER_SWEEP = 256
_KEYS_PER_SWEEP = 512

# An old version goes unless it is current, a saved view rests on it, or a writer may still need it
# to find out whether its commit happened. A tombstone stays while a saved view is from before it:
# it is what keeps the forgotten value out of that view's diffs and merges.
# A write to a source sweeps while it is unfinished. It needs the version that the source holds, and
# those after it.
_DUE = """FROM {ccs}history AS v WHERE v.key = ? AND v.version <= COALESCE(
        (SELECT version - 1 FROM {ccs}history WHERE key = ? AND version <= ? AND at >= ?
        ORDER BY version LIMIT 1), ?)
    AND EXISTS (SELECT 1 FROM {ccs}heads h WHERE h.key = v.key AND v.version < h.version
        AND (h.held IS NULL OR h.held = h.digest OR v.version < (
            SELECT p.version FROM {ccs}history p WHERE p.key = h.key AND p.version < h.version
            AND h.held IN ('', p.digest) ORDER BY p.version DESC LIMIT 1)))
    AND NOT EXISTS (SELECT 1 FROM {ccs}views s WHERE s.key = v.key
        AND (s.version = v.version OR (v.kind = 'absent' AND s.version < v.version)))"""

# For each key, the last of its versions that the newest so many bytes of all history leave out.
_PAST_THE_BYTES = """SELECT key, MAX(version) FROM (
    SELECT key, version, SUM(size) OVER (ORDER BY replaced DESC, key, version DESC) AS total FROM (
        SELECT key, version, length(data) AS size,
        LEAD(at) OVER (PARTITION BY key ORDER BY version) AS replaced FROM {ccs}history) AS sizes
    WHERE replaced IS NOT NULL AND size > 0) AS totals WHERE total > ? GROUP BY key"""

# For each key, the last version that is past its count and the last that was replaced long ago.
_NEXT_KEYS = """SELECT h.key, h.top, h.expires_at <= {now}, h.version - ?,
    CASE WHEN h.version > 1
        AND ? > (SELECT at FROM {ccs}history WHERE key = h.key ORDER BY version LIMIT 1)
    THEN (SELECT MAX(version) - 1 FROM {ccs}history WHERE key = h.key AND at < ?) ELSE 0 END
    FROM {ccs}heads h WHERE h.key > ? ORDER BY h.key LIMIT ?"""


@dataclass(frozen=True, kw_only=True)
class Retention:
    """How much of the past a ledger keeps. What is past either its count or `days` goes."""

    versions: int = 1000
    """For each key."""
    history_bytes: int = 1024 * 1024 * 1024
    """For the old versions of all keys together, as they are stored."""
    refused: int = 10_000
    events: int = 1_000_000
    text_bytes: int = 64 * 1024 * 1024
    """For the text that is kept from prompts."""
    days: float = 30
    """Counted from when a version was replaced, or a saved view last changed."""

    def __post_init__(self) -> None:
        for limit in fields(self):
            require_positive(f"Retention.{limit.name}", getattr(self, limit.name))


KEEP_ALL = Retention(
    versions=10**14, history_bytes=10**14, refused=10**14, events=10**14, days=10**5
)


class Keyspace(Protocol):
    @property
    def sources(self) -> Iterable[str]:
        """The prefixes of the sources that are alive in this process."""

    def expire(self, keys: Iterable[str]) -> None: ...


class Sweeper:
    def __init__(self, database: Database, retention: Retention) -> None:
        self._database = database
        self.retention = retention
        # A random start, so that processes that write only a few times do their share too.
        self._countdown = 1 + int(jitter(0, _WRITES_PER_SWEEP))
        self._bytes_until_check = jitter(0, retention.history_bytes / 16)
        """How many more bytes of history we may add before the total is looked at."""
        self._views_swept_at = 0.0
        self._long: dict[str, int] = {}
        """Keys just written whose history is full. The next sweep trims them out of turn."""
        self.keyspace: Keyspace | None = None

    def wrote(self, writes: Sequence[Write], grown: int) -> None:
        for write in writes:
            if write.over.highest_version >= self.retention.versions:
                self._long[write.key] = write.version
        self._bytes_until_check -= grown
        self.tick(len(writes))

    def tick(self, writes: int) -> None:
        self._countdown -= writes
        try:
            if self._countdown <= 0:
                self._countdown = _WRITES_PER_SWEEP
                self._sweep_some()
            if self._bytes_until_check < 0:
                self._limit_bytes()
        except LedgerError as error:
            log.warning("Retention was put off: %s", error)

    def sweep(self) -> None:
        """Apply the retention to the whole ledger now."""
        self._database.write(lambda sql: sql.change(SET_META, "swept", ""))
        while self._sweep_some():
            pass
        self._limit_bytes()

    def _limit_bytes(self) -> None:
        limit = self.retention.history_bytes
        self._bytes_until_check = limit / 16
        if (self._database.rows("SELECT SUM(length(data)) FROM {ccs}history")[0][0] or 0) > limit:
            through: dict[str, int] = dict(self._database.rows(_PAST_THE_BYTES, limit))
            self._database.write(lambda sql: self._drop_versions(sql, through))

    def _drop_versions(self, sql: Sql, through: Mapping[str, int]) -> None:
        """Of each key, up to the given version."""
        settled = sql.now() - self._database.unsettled_seconds
        due = {key: (key, key, last, settled, last) for key, last in through.items() if last > 0}
        # A version that stays for a saved view may be a delta against one that goes.
        query = """SELECT DISTINCT s.key FROM {ccs}views s JOIN {ccs}history v
            ON v.key = s.key AND v.version = s.version WHERE s.key {among} AND base IS NOT NULL"""
        kept = [key for (key,) in sql.rows(query, json.dumps(list(due)))] if due else []
        if kept:
            sql.lock_heads(kept)
        for key in kept:
            going = {version for (version,) in sql.rows(f"SELECT version {_DUE}", *due.pop(key))}
            detach(sql, key, going)
            query = "DELETE FROM {ccs}history WHERE key = ? AND version = ?"
            sql.each(query, [(key, version) for version in going])
        if due:
            sql.each(f"DELETE {_DUE}", due.values())

    def _sweep_some(self) -> bool:
        """Return whether keys are left in this round."""
        more, expired = self._database.write(self._sweep_next_keys)
        if self.keyspace:
            self.keyspace.expire(expired)
        return more

    def _sweep_next_keys(self, sql: Sql) -> tuple[bool, list[str]]:
        # The update makes sweepers take turns.
        sql.change("UPDATE {ccs}meta SET value = value WHERE name = 'swept'")
        cursor = fact(sql, "swept")
        now = sql.now()
        cutoff, kept = now - self.retention.days * _DAY, self.retention.versions
        rows = sql.rows(_NEXT_KEYS, kept, cutoff, cutoff, cursor, _KEYS_PER_SWEEP)
        more = len(rows) == _KEYS_PER_SWEEP
        if any(not top or key.startswith(IN_MEMORY) for key, top, *_ in rows):
            self._drop_dead_keys(sql, rows[0][0], rows[-1][0], cutoff)
        long, self._long = self._long, {}
        through = {key: version - kept for key, version in long.copy().items()}
        through |= {key: max(by_count, by_age) for key, _, _, by_count, by_age in rows}
        self._drop_versions(sql, through)
        if not more and now > self._views_swept_at + min(60, now - cutoff):
            self._views_swept_at = now
            sql.change(
                """DELETE FROM {ccs}views WHERE session IN
                (SELECT session FROM {ccs}views GROUP BY session HAVING MAX(at) < ?)""",
                cutoff,
            )
        for table, count in (("trace", self.retention.events), ("refused", self.retention.refused)):
            sql.change(
                f"""DELETE FROM {{ccs}}{table}
                WHERE seq <= (SELECT MAX(seq) - ? FROM {{ccs}}{table})""",
                count,
            )
            for seq, at in sql.rows(f"SELECT seq, at FROM {{ccs}}{table} ORDER BY seq LIMIT 1"):
                if at < cutoff:
                    query = f"DELETE FROM {{ccs}}{table} WHERE seq < ? AND at < ?"
                    sql.change(query, seq + 8192, cutoff)
        sql.change("DELETE FROM {ccs}texts WHERE at < ?", cutoff)
        sql.change(SET_META, "swept", rows[-1][0] if more else "")
        return more, [key for key, _, expired, *_ in rows if expired]

    def _drop_dead_keys(self, sql: Sql, first: str, last: str, cutoff: float) -> None:
        """Drop heads that never got a version, and the values of in-memory sources long idle."""
        dead = """SELECT h.key FROM {ccs}heads h
            {with_version}
            WHERE h.key >= ? AND h.key <= ? AND (h.lease_until IS NULL OR h.lease_until < {now})
            AND (h.top = 0 OR (substr(h.key, 1, ?) = ? AND v.at < ?))"""
        parameters = (first, last, len(IN_MEMORY), IN_MEMORY, cutoff)
        alive = tuple(self.keyspace.sources if self.keyspace else ())
        keys = {key for (key,) in sql.rows(dead, *parameters) if not key.startswith(alive)}
        if keys:
            sql.lock_heads(list(keys))
            among = json.dumps([key for (key,) in sql.rows(dead, *parameters) if key in keys])
            sql.change("DELETE FROM {ccs}history WHERE key {among}", among)
            sql.change("DELETE FROM {ccs}heads WHERE key {among}", among)
            before = max(cutoff, float(fact(sql, DROPPED_BEFORE) or cutoff))
            sql.change(SET_META, DROPPED_BEFORE, repr(before))
