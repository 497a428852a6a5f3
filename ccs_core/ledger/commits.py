"""The ledger's one write primitive, in SQL."""

import json
from collections.abc import Mapping, Sequence
from functools import cache

from ccs_core.ledger.database import Shortcut, Sql
from ccs_core.ledger.history import STORE, Older
from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.prefixes import live_keys
from ccs_core.ledger.trace import EVENT_COLUMNS, event_row, insert_events
from ccs_core.ledger.witness import STILL_THERE, Sighting
from ccs_core.protocol.records import CURRENT, Event

_NEW_HEAD = "INSERT INTO {ccs}heads (key) VALUES (?) ON CONFLICT (key) DO NOTHING"
_INTO_VERSIONS = """INSERT INTO {ccs}history (at, key, version, digest, rested_on, op, writer, run,
    commit_id, kind, data, role, superseded_by)"""
_ADD_VERSION = f"{_INTO_VERSIONS} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULLIF(?, ''))"
_ADD_VERSION_AND_EVENTS = f"""RETURNING {{now}} AS at, key, version, digest),
    version AS ({_INTO_VERSIONS}
        SELECT *, ?::bigint, ?, ?, ?, ?, ?, ?, 'current', NULL FROM head),
    events AS (INSERT INTO {{ccs}}trace ({EVENT_COLUMNS})
        SELECT (e->>0)::float8, e->>1, e->>2, e->>3, e->>4, (e->>5)::bigint, (e->>6)::bigint, e->>7
        FROM head, jsonb_array_elements(?::jsonb) e)"""
_SHRINK_OLDER = f", older AS ({STORE} AND EXISTS (SELECT FROM head))"


def apply(
    sql: Sql, commit: Commit, id_: str, events: Sequence[Event], older: Mapping[str, Older]
) -> float:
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
        if not write.over.highest_version:
            sql.change(_NEW_HEAD, write.key)
        statement, parameters = _advance(commit, write, now)
        if not sql.change(statement, *parameters):
            raise Moved
        if write.key in older:  # First, so that the new row can have the pages that it frees.
            sql.change(STORE, *older[write.key])
        if write.changes:
            role, successor = write.standing
            head = (now, write.key, write.version, write.payload.digest)
            sql.change(_ADD_VERSION, *head, *_version(commit, id_, write), role, successor or "")
    insert_events(sql, events)
    return now


def shortcut(
    commit: Commit,
    id_: str,
    events: Sequence[Event],
    older: Mapping[str, Older],
    witness: Sighting | None,
) -> Shortcut | None:
    """The commonest commit, a new value for one key that has one, as a single statement.

    It needs no lock but its row's, because it changes no listing.
    """
    if len(commit.writes) != 1 or commit.reads or commit.listings or witness is None:
        return None
    (write,) = commit.writes
    if not (write.changes and write.payload.exists and write.over.payload.exists):
        return None
    if write.standing != CURRENT:
        return None
    statement, parameters = _advance(commit, write, None)
    parameters += (*_version(commit, id_, write), json.dumps(list(map(event_row, events))))
    parameters += older.get(write.key, ())
    return Shortcut(_single_statement(statement, bool(older)), [*witness, *parameters])


@cache
def _single_statement(advance: str, shrinks: bool) -> str:
    rest = _ADD_VERSION_AND_EVENTS + _SHRINK_OLDER if shrinks else _ADD_VERSION_AND_EVENTS
    return f"""WITH witness AS ({STILL_THERE}),
        head AS ({advance} AND EXISTS (SELECT FROM witness) {rest}
        SELECT (SELECT at FROM head) FROM witness"""


def head_after(write: Write, writer: str, at: float) -> Head:
    old = write.over
    if not write.changes:
        return old._replace(ttl=write.ttl, expired=False)
    held = old.source_digest if write.source_digest is None else write.source_digest
    created_at = old.created_at if old.payload.digest else at
    new = (old.key, write.version, write.payload, writer, at, write.standing, write.version)
    return Head._make((*new, held, created_at, write.ttl, False, old.lease, old.lease_holder))


def _advance(commit: Commit, write: Write, now: float | None) -> tuple[str, list[object]]:
    """The statement that moves a head. Its WHERE clause is the whole of a write's condition.

    It names only what applies, since each parameter costs about a hundredth of the commit.
    """
    old, sql = write.over, "UPDATE {ccs}heads SET digest = ?"
    parameters: list[object] = [write.payload.digest]
    if write.changes:
        sql += ", version = top + 1, top = top + 1"
    if write.source_digest is not None:
        sql += ", held = ?"
        parameters.append(write.source_digest)
    if not old.payload.digest:
        sql += ", created_at = ?"
        parameters.append(now)
    if write.ttl is None:
        sql += ", ttl = NULL, expires_at = NULL"
    else:
        sql += ", ttl = ?, expires_at = {now} + ?"
        parameters += (write.ttl, write.ttl)
    sql += " WHERE key = ? AND version = ? AND top = ?"
    parameters += (old.key, old.version, old.highest_version)
    sql += " AND expires_at <= {now}" if old.expired else " AND (expires_at <= {now}) IS NOT TRUE"
    if commit.leases and old.key in commit.leases:
        sql += " AND lease_until > {now} AND lease = ?"
        parameters.append(commit.leases[old.key])
    elif commit.leases is not None:
        sql += " AND (lease_until > {now}) IS NOT TRUE"
    return sql, parameters


def _version(commit: Commit, id_: str, write: Write) -> tuple[object, ...]:
    kind, data, _ = write.payload
    return (write.rested_on, write.op, *commit.author, id_, kind, data)


def _check_reads(sql: Sql, reads: Mapping[str, int]) -> None:
    query = "SELECT key, version, expires_at <= {now} FROM {ccs}heads WHERE key {among}"
    rows = sql.rows(query, json.dumps(list(reads)))
    found = {key: None if expired else version for key, version, expired in rows}
    if any(found.get(key, 0) != version for key, version in reads.items()):
        raise Moved


def _committed_at(sql: Sql, commit: Commit, id_: str) -> float | None:
    """When an earlier try at this commit happened, if one did although its reply was lost."""
    write = next((write for write in commit.writes if write.changes), None)
    query = "SELECT at FROM {ccs}history WHERE key = ? AND version = ? AND commit_id = ?"
    rows = sql.rows(query, write.key, write.version, id_) if write else []
    return rows[0][0] if rows else None
