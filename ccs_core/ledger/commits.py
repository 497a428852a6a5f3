"""The ledger's one write primitive, in SQL."""

import json
from collections.abc import Mapping, Sequence

from ccs_core.ledger.database import Shortcut, Sql
from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.prefixes import live_keys
from ccs_core.ledger.trace import EVENT_COLUMNS, event_row, insert_events
from ccs_core.protocol.records import Event

# The WHERE clause is the whole of a write's condition.
_ADVANCE = """UPDATE {ccs}heads SET version = ?, top = ?, digest = ?, held = COALESCE(?, held),
    created_at = ?, ttl = ?, expires_at = {now} + ?
    WHERE key = ? AND version = ? AND top = ? AND COALESCE(expires_at <= {now}, FALSE) = ?
    AND (? OR CASE WHEN lease_until > {now} THEN lease ELSE '' END = ?)"""
_NEW_HEAD = "INSERT INTO {ccs}heads (key) VALUES (?) ON CONFLICT (key) DO NOTHING"
_INTO_VERSIONS = """INSERT INTO {ccs}versions (at, key, version, op, writer, run, rested_on,
    commit_id, role, superseded_by, kind, digest, data)"""
_VERSION = "?, ?, ?, ?, ?, ?::bigint, ?, ?, ?, ?, ?, ?"
_ADD_VERSION = f"{_INTO_VERSIONS} VALUES (?, {_VERSION.replace('::bigint', '')})"
_ALL_IN_ONE = f"""WITH head AS ({_ADVANCE} RETURNING {{now}} AS at),
    version AS ({_INTO_VERSIONS} SELECT at, {_VERSION} FROM head),
    events AS (INSERT INTO {{ccs}}trace ({EVENT_COLUMNS})
        SELECT (e->>0)::float8, e->>1, e->>2, e->>3, e->>4, (e->>5)::bigint, (e->>6)::bigint, e->>7
        FROM head, jsonb_array_elements(?::jsonb) e)
    SELECT at FROM head"""


def apply(sql: Sql, commit: Commit, id_: str, events: Sequence[Event]) -> float:
    """Inside a transaction. Returns the commit's time, or raises `Moved`."""
    sql.lock_heads([*[w.key for w in commit.writes], *commit.reads], lists=bool(commit.listings))
    if sql.again and (at := _committed_at(sql, commit, id_)) is not None:
        return at
    if commit.reads:
        _check_reads(sql, commit.reads)
    for prefix, found in commit.listings.items():
        if live_keys(sql, prefix) != list(found):
            raise Moved
    now = sql.now()
    for write in commit.writes:
        if not write.over.top:
            sql.change(_NEW_HEAD, write.key)
        if not sql.change(_ADVANCE, *_advance(commit, write, now)):
            raise Moved
        if write.changes:
            sql.change(_ADD_VERSION, now, *_version(commit, id_, write))
    insert_events(sql, events)
    return now


def shortcut(commit: Commit, id_: str, events: Sequence[Event]) -> Shortcut | None:
    """The commonest commit, a new value for one key that has one, as a single statement.

    It needs no lock but its row's, because it changes no listing.
    """
    if len(commit.writes) != 1 or commit.reads or commit.listings:
        return None
    (write,) = commit.writes
    if not (write.changes and write.payload.exists and write.over.payload.exists):
        return None
    trace = json.dumps(list(map(event_row, events)))
    parameters = (*_advance(commit, write, None), *_version(commit, id_, write), trace)
    return Shortcut(_ALL_IN_ONE, parameters)


def head_after(write: Write, writer: str, at: float) -> Head:
    old = write.over
    if not write.changes:
        return old._replace(ttl=write.ttl, expired=False)
    held = old.held if write.held is None else write.held
    created_at = old.created_at if old.payload.digest else at
    new = (old.key, write.version, write.payload, writer, at, write.standing, write.version)
    return Head._make((*new, held, created_at, write.ttl, False, old.lease, old.lease_holder))


def _advance(commit: Commit, write: Write, now: float | None) -> tuple[object, ...]:
    old, version, ttl = write.over, write.version, write.ttl
    created_at = old.created_at if old.payload.digest else now
    new = (version, max(version, old.top), write.payload.digest, write.held, created_at, ttl, ttl)
    lease = (commit.leases is None, commit.leases.get(old.key, "") if commit.leases else "")
    return (*new, old.key, old.version, old.top, old.expired, *lease)


def _version(commit: Commit, id_: str, write: Write) -> tuple[object, ...]:
    kind, data, digest = write.payload
    who = (write.op, *commit.author, write.rested_on, id_)
    return (write.key, write.version, *who, *write.standing, kind, digest, data)


def _check_reads(sql: Sql, reads: Mapping[str, int]) -> None:
    query = "SELECT key, version, expires_at <= {now} FROM {ccs}heads WHERE key {among}"
    rows = sql.rows(query, json.dumps(list(reads)))
    found = {key: None if expired else version for key, version, expired in rows}
    if any(found.get(key, 0) != version for key, version in reads.items()):
        raise Moved


def _committed_at(sql: Sql, commit: Commit, id_: str) -> float | None:
    """When an earlier try at this commit happened, if one did although its reply was lost."""
    write = next((write for write in commit.writes if write.changes), None)
    query = "SELECT at FROM {ccs}versions WHERE key = ? AND version = ? AND commit_id = ?"
    rows = sql.rows(query, write.key, write.version, id_) if write else []
    return rows[0][0] if rows else None
