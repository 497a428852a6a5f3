"""Keys and their versions, with the one write primitive: `commit`."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from ccs_core.ledger import commits, schema
from ccs_core.ledger.applies import Applies
from ccs_core.ledger.database import Database, Row, Sql
from ccs_core.ledger.history import History, shrunk
from ccs_core.ledger.leases import Leases
from ccs_core.ledger.locks import KeyLocks
from ccs_core.ledger.model import Commit, Head, Status, new_id
from ccs_core.ledger.prefixes import UNDER, listed, live_keys, span
from ccs_core.ledger.purges import Purges
from ccs_core.ledger.refusals import Refusals
from ccs_core.ledger.retention import Retention, Sweeper
from ccs_core.ledger.saved_views import SavedViews
from ccs_core.ledger.texts import KeptTexts
from ccs_core.ledger.trace import Trace
from ccs_core.ledger.witness import Witness
from ccs_core.protocol.records import CURRENT, Standing, Version
from ccs_core.protocol.values import ABSENT, PURGED, RESERVED, Payload

_JOINED = "FROM {ccs}heads h {with_version}"

_HEADS = f"""SELECT h.key, h.version, v.kind, v.data, v.digest, v.writer, v.at, v.role,
    v.superseded_by, h.top, h.held, h.created_at, h.ttl,
    CASE WHEN h.expires_at IS NOT NULL THEN h.expires_at <= {{now}} END,
    CASE WHEN h.lease IS NULL THEN NULL WHEN h.lease_until > {{now}} THEN h.lease END,
    h.lease_holder {_JOINED}"""
_HEAD = f"{_HEADS} WHERE h.key = ?"
# A version never changes, so this is all that can differ in a head with no TTL and no lease.
_UNCHANGED = """SELECT 1 FROM {ccs}heads WHERE key = ? AND version = ? AND top = ? AND digest = ?
    AND COALESCE(held, '-') = ? AND ttl IS NULL AND lease IS NULL"""
_STATUS = f"""SELECT h.key, h.version, h.digest <> '', v.writer, v.at, h.held <> h.digest,
    h.expires_at <= {{now}} {_JOINED}"""
_UNKNOWN = (None, None)
_RECENT, _RECENT_BYTES = 512, 32_768


class Ledger:
    def __init__(self, database: Database, retention: Retention, *, create: bool = True) -> None:
        self.id, format_ = schema.prepare(database, create)
        if format_ < schema.FORMAT:
            from ccs_core.ledger.upgrade import Upgrading

            database = Upgrading(database)
        self.database = database
        self.url = database.url
        self._recent: dict[str, tuple[Head, int | None]] = {}
        """Cached heads. Each is current while the database's `commit_count` is the one with it."""
        self.instance = self.id + database.identity()
        """Tells the ledger from a copy of its file too, which has the same `id`. Never stored."""
        self.witness = Witness(self.url)
        self.versions = History(database)
        self._purges = Purges(database)
        self.sweeper = Sweeper(database, retention)
        self.trace = Trace(database, self.sweeper.tick)
        self.texts = KeptTexts(database, retention.text_bytes)
        self.applies = Applies(database)
        self.leases = Leases(database)
        self.locks = KeyLocks(database, self.instance)
        self.refusals = Refusals(database)
        self.saved_views = SavedViews(database)

    def close(self) -> None:
        self.trace.close()
        self.texts.flush(wait=False)
        self._purges.catch_up(closing=True)
        self.database.close()

    def is_lost(self) -> bool:
        """Whether it has been deleted, replaced or restored since it was opened, if we know."""
        return self.witness.lost or self.database.is_lost()

    def facts(self) -> dict[str, str]:
        """The ledger's few named facts about itself."""
        return self.database.read(schema.facts)

    def set_fact(self, name: str, value: str) -> None:
        self.database.write(lambda sql: sql.change(schema.SET_META, name, value))

    def source_prefixes(self) -> list[str]:
        """The prefix of each source that has keys here. One query each, however many keys."""
        query = f"""SELECT h.key, h.held FROM {{ccs}}heads h WHERE {UNDER} AND h.version > 0
            ORDER BY h.key LIMIT 1"""

        def work(sql: Sql) -> list[str]:
            prefixes = []
            low, high = span(RESERVED)
            while rows := sql.rows(query, low, high):
                ((key, held),) = rows
                stem, slash, _ = key.partition("/")
                if slash and held is not None:
                    prefixes.append(stem + slash)
                low = span(stem + slash)[1] if slash else key + "\x01"
            return prefixes

        return self.database.read(work)

    def heads(self, keys: Collection[str]) -> dict[str, Head]:
        """One consistent cut, with a version-0 head for each key that was never written."""
        if len(keys) == 1:
            (key,) = keys
            return {key: self.head(key)}
        found = self._read_heads(f"{_HEADS} WHERE h.key {{among}}", json.dumps(list(keys)))
        return {key: Head(key) for key in keys} | {head.key: head for head in found}

    def head(self, key: str) -> Head:
        known, known_at = self._recent.get(key, _UNKNOWN) if self.database.is_local else _UNKNOWN
        count = None
        if known and known.ttl is None and known.lease_holder is None:
            count = self.database.commit_count()
            if count and count == known_at and not self.witness.needs_check:
                return known
        else:
            known = None

        def work(sql: Sql) -> Head:
            head = known
            if not (head and _is_unchanged(sql, head)):
                rows = sql.rows(_HEAD, key)
                head = _head(rows[0]) if rows else Head(key)
            self.witness.saw(sql, key, head.version, head.at)
            return head

        return self._remember(self.database.read(work), count)

    def _read_heads(self, query: str, *parameters: object) -> list[Head]:
        """Run a query that starts with `_HEADS`, and show the witness the newest commit in it."""

        def work(sql: Sql) -> list[Head]:
            heads = [_head(row) for row in sql.rows(query, *parameters)]
            if newest := max(heads, key=lambda head: head.at or 0, default=None):
                self.witness.saw(sql, newest.key, newest.version, newest.at)
            return heads

        return self.database.read(work)

    def last_known(self, key: str) -> Head | None:
        """The head as this process last saw it. A commit on a stale one raises `Moved`."""
        return self._recent.get(key, _UNKNOWN)[0]

    def _remember(self, head: Head, count: int | None) -> Head:
        if len(self._recent) >= _RECENT:
            self._recent.clear()
        if len(head.payload.data) <= _RECENT_BYTES and head.payload.kept:
            self._recent[head.key] = head, count
        return head

    def heads_under(self, prefix: str, *, after: str = "", limit: int = 2**62) -> list[Head]:
        """One consistent cut, in key order, tombstones included."""
        query = f"{_HEADS} WHERE {UNDER} AND h.version > 0 ORDER BY h.key LIMIT ?"
        low, high = span(prefix)
        low = max(low, after + "\x01") if after else low
        heads = self._read_heads(query, low, high, limit)
        return [head for head in heads if listed(head.key, prefix)]

    def keys(self, prefix: str) -> list[str]:
        return self.database.read(lambda sql: live_keys(sql, prefix))

    def keys_in_any_case(self, prefix: str, key: str) -> list[str]:
        """Those that may differ from `key` only in case, forgotten or not. The newest is first."""
        only = "lower(h.key) = lower(?)" if key.isascii() else "? <> ''"  # SQL knows only ASCII.
        query = (
            f"SELECT h.key {_JOINED} WHERE {UNDER} AND h.version > 0 AND {only} ORDER BY v.at DESC"
        )
        return [found for (found,) in self.database.rows(query, *span(prefix), key)]

    def historical(self, prefix: str) -> set[str]:
        """The keys whose current version is marked as no longer true."""
        query = f"SELECT h.key {_JOINED} WHERE {UNDER} AND v.role = 'historical'"
        return {key for (key,) in self.database.rows(query, *span(prefix))}

    def statuses(self, keys: Collection[str]) -> list[Status]:
        """One query, however many keys there are. Keys never written may be left out."""
        query, among = f"{_STATUS} WHERE h.key {{among}}", json.dumps(list(keys))
        return [_status(row) for row in self.database.rows(query, among)] if keys else []

    def statuses_under(self, prefix: str, *, unfinished: bool = False) -> list[Status]:
        only = "{unfinished}" if unfinished else "h.version > 0"
        query = f"{_STATUS} WHERE {UNDER} AND {only} ORDER BY h.key"
        rows = self.database.rows(query, *span(prefix))
        return [_status(row) for row in rows]

    def expired_under(self, prefix: str) -> list[str]:
        query = f"SELECT h.key FROM {{ccs}}heads h WHERE {UNDER} AND h.expires_at <= {{now}}"
        return [key for (key,) in self.database.rows(query, *span(prefix))]

    def history(self, key: str) -> list[Version]:
        return self.versions.all(key)

    def newest_first(self, key: str, *, after: int = 0) -> Iterator[Version]:
        """The history backwards, fetched only as far as it is used."""
        return self.versions.newest_first(key, after=after)

    def version(self, key: str, version: int) -> Version | None:
        return self.versions.version(key, version)

    def payload(self, key: str, version: int) -> Payload | None:
        """An old value, or None if it was purged, was never kept or is past its retention."""
        if version == 0:
            return ABSENT
        found = self.version(key, version)
        payload = found.payload if found else PURGED
        return None if payload == PURGED or not payload.kept else payload

    def tombstones(self, key: str, *, after: int) -> list[Version]:
        return self.versions.tombstones(key, after=after)

    def commit(self, commit: Commit) -> dict[str, Head]:
        """Return the new heads. Raises `Moved` if a version, listing or lease is not as stated."""
        older = shrunk(commit.writes)
        id_, earlier, witness = new_id(), self.trace.take(), self.witness
        parts = (commit, id_, [*earlier, *commit.events], older)

        count: int | None = None

        def work(sql: Sql) -> float:
            nonlocal count
            count = self.database.commit_count()
            if count is None or count != witness.sure_at:
                witness.check(sql, writing=True)
            return commits.apply(sql, *parts)

        try:
            at = self.database.write(
                work,
                shortcut=lambda: None if witness.lost else commits.shortcut(*parts, witness.newest),
            )
        except BaseException:
            self.trace.put_back(earlier)
            raise
        heads, grown = {}, 0
        for write in commit.writes:
            after = count + 1 if count and write.changes else None
            exact = after and self._recent.get(write.key) == (write.over, count)
            head = commits.head_after(write, commit.author.name, at)
            heads[write.key] = self._remember(head, after if exact else None)
            if write.changes:
                witness.made((write.key, write.version, at), after)
                grown += len(older.get(write.key, write.over.payload).data)
        self.sweeper.wrote(commit.writes, grown)
        self._purges.catch_up()
        return heads

    def refresh(self, keys: Collection[str]) -> None:
        """Start the TTL of these keys again, unless it has run out."""

        def work(sql: Sql) -> None:
            sql.lock_heads(list(keys))
            sql.change(
                """UPDATE {ccs}heads SET expires_at = {now} + ttl
                WHERE key {among} AND expires_at > {now}""",
                json.dumps(list(keys)),
            )

        self.database.write(work)

    def purge(
        self, tombstones: Mapping[str, int], *, thorough: bool = True, expired: bool = False
    ) -> None:
        """Erase each key's values and hashes below its tombstone.

        A thorough purge also erases all text kept from prompts, and scrubs the database's files.
        Working copies need none: a later purge of the original does both. Keys that have
        `expired` come one after another, so they share the costly part of the scrub.
        """
        try:
            self._purges.below(tombstones, thorough=thorough, expired=expired)
        finally:
            self._recent.clear()

    def purge_versions(self, key: str, versions: Collection[int]) -> None:
        """Erase these old versions only, the key's refused values, and all text from prompts."""
        self._purges.only(key, versions)


def _is_unchanged(sql: Sql, head: Head) -> bool:
    held = "-" if head.source_digest is None else head.source_digest
    known = (head.key, head.version, head.highest_version, head.payload.digest, held)
    return bool(sql.rows(_UNCHANGED, *known))


_new_head: Callable[[Row], Head] = partial(tuple.__new__, Head)
_new_payload: Callable[[Row], Payload] = partial(tuple.__new__, Payload)


def _head(row: Row) -> Head:
    """From a row of `_HEADS`. It goes by position because it is on the read path."""
    payload = ABSENT if row[2] is None else _new_payload(row[2:5])
    standing = CURRENT if row[7] in (None, "current") else Standing(*row[7:9])
    about = (row[0], row[1], payload, row[5], row[6], standing)
    return _new_head(about + row[9:13] + (bool(row[13]), row[14], row[15]))


def _status(row: Row) -> Status:
    key, version, exists, writer, at, unfinished, expired = row
    return Status(key, version, bool(exists), writer, at, bool(unfinished), bool(expired))
