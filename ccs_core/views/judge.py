"""Decide whether one change may go on top of a key's current head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ccs_core.ledger.model import Head
from ccs_core.protocol import wording
from ccs_core.protocol.diff import diff
from ccs_core.protocol.errors import (
    Conflict,
    EditMismatch,
    Fenced,
    InvalidInput,
    LeaseUnavailable,
    StaleView,
    VersionConflict,
)
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.peek import keeps_peer_changes
from ccs_core.protocol.records import CURRENT, Standing, Version
from ccs_core.protocol.seen import Seen, peer_steps
from ccs_core.protocol.values import ABSENT, Payload
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.views.engine import Engine

SUPERSEDE = "supersede"
"""The op that keeps a key's value and marks it historical."""


@dataclass(slots=True)
class Change:
    """What a caller asked for, with all that it rested on at the moment of asking."""

    key: str
    op: str
    payload: Payload = ABSENT
    derive: Callable[[Version], Any] | None = None
    """Works out the value from the current one, so that the change can't be stale."""
    expected: int | None = None
    force: bool = False
    ttl: float | None = None
    standing: Standing = CURRENT
    basis: Seen | None = None
    behind: Seen | None = None
    """What the model saw, if `basis` is a tool's own later peek."""
    lease: str | None = None


class Verdict(NamedTuple):
    payload: Payload
    conflict: Conflict | None = None
    merged: bool = False
    overlooked: Conflict | None = None
    """What would have refused the change, if the core did more than observe."""


def judge(engine: Engine, change: Change, head: Head) -> Verdict:
    verdict = _judge(engine, change, head)
    if engine.policy.observe_only and isinstance(verdict.conflict, StaleView):
        return Verdict(verdict.payload, overlooked=verdict.conflict)
    return verdict


def _judge(engine: Engine, change: Change, head: Head) -> Verdict:
    payload = head.payload if change.op == SUPERSEDE else change.payload
    if change.derive is not None:
        try:
            payload = engine.keyspace.encode(head.key, change.derive(head.current))
        except EditMismatch as mismatch:
            return Verdict(payload, mismatch)
    if change.lease != head.lease:
        return Verdict(payload, _lease_conflict(engine, change, head))
    if (
        change.force
        or (change.op == SUPERSEDE and change.basis is None)
        or change.derive is not None
    ):
        return Verdict(payload)
    if change.expected is not None:
        matches = change.expected == head.version or not (change.expected or head.payload.exists)
        if not matches:
            return Verdict(payload, _version_conflict(engine, change.expected, head))
    elif change.basis is None:
        return Verdict(payload, _blind_conflict(engine, head))
    elif change.basis.version != head.version:
        if not (payload.exists or head.payload.exists):
            return Verdict(payload)  # Forgetting what is already gone loses nothing.
        try:
            if change.op == SUPERSEDE:
                raise Unmergeable
            return Verdict(_merged(engine, change.basis, head, payload), merged=True)
        except Unmergeable as error:
            conflict = stale(engine, change.basis.version, head)
            conflict.__cause__ = error.__cause__
            return Verdict(payload, conflict)
    if (
        change.behind
        and change.op != SUPERSEDE
        and not _keeps_peer_changes(engine, change.behind, head, payload)
    ):
        return Verdict(payload, stale(engine, change.behind.version, head))
    return Verdict(payload)


def stale(
    engine: Engine,
    seen: int,
    head: Head,
    *,
    lead: str = REFUSED,
    advice: str | None = None,
    error: type[Conflict] = StaleView,
) -> Conflict:
    label = engine.keyspace.label(head.key)
    moved = wording.moved(label, seen, head.version, head.writer, exists=head.payload.exists)
    # A diff across a tombstone would put the forgotten text back into the prompt.
    forgotten = engine.ledger.tombstones(head.key, after=seen)
    before = ABSENT if forgotten else engine.ledger.payload(head.key, seen)
    changes = diff(before, head.payload).text if before else ""
    if advice is None:
        advice = _advice(engine, head.key)
        if not head.payload.exists:
            advice = f"Do not bring back what it held. {advice}"
    return error(
        f"{lead} {moved} {advice}" + (changes and wording.quoted_block("What changed", changes)),
        key=head.key,
        seen_version=seen,
        current_version=head.version,
        writer=head.writer,
        diff=changes,
    )


def fenced(engine: Engine, head: Head, why: str) -> Conflict:
    message = f"{REFUSED} {quote(engine.keyspace.label(head.key))} {why}"
    return Fenced(message, key=head.key, current_version=head.version, writer=head.writer)


def _advice(engine: Engine, key: str) -> str:
    source = engine.keyspace.source_of(key)
    return source.advice if source else wording.READ_AGAIN


def _lease_conflict(engine: Engine, change: Change, head: Head) -> Conflict:
    if change.lease is not None:
        why = "is no longer leased to you. Release the lease or take a new one, then read it again."
        return fenced(engine, head, why)
    return LeaseUnavailable(
        f"{REFUSED} {quote(engine.keyspace.label(head.key))} is leased to "
        f"{quote(head.lease_holder)}. Try again later, and read it again first.",
        key=head.key,
        current_version=head.version,
        writer=head.lease_holder,
    )


def _version_conflict(engine: Engine, expected: int, head: Head) -> Conflict:
    if expected < head.version:
        return stale(engine, expected, head, error=VersionConflict)
    return VersionConflict(
        f"{REFUSED} {quote(engine.keyspace.label(head.key))} is at version {head.version}, "
        f"not {expected}. {_advice(engine, head.key)}",
        key=head.key,
        seen_version=expected,
        current_version=head.version,
        writer=head.writer,
    )


def _blind_conflict(engine: Engine, head: Head) -> Conflict | None:
    source = engine.keyspace.source_of(head.key)
    choice = engine.policy.on_blind_write or (source.on_blind_write if source else "allow")
    if choice == "allow" or not head.payload.exists:
        return None
    return StaleView(
        f"{REFUSED} {quote(engine.keyspace.label(head.key))} exists (version {head.version}, by "
        f"{quote(head.writer)}) and you have not read it. {_advice(engine, head.key)}",
        key=head.key,
        current_version=head.version,
        writer=head.writer,
    )


def _merged(engine: Engine, basis: Seen, head: Head, mine: Payload) -> Payload:
    choice = engine.policy.on_stale(engine.keyspace.label(head.key))
    if choice == "raise" or not (mine.exists and head.payload.exists):
        raise Unmergeable
    base = basis.draft or engine.ledger.payload(head.key, basis.version)
    if base is None or engine.ledger.tombstones(head.key, after=basis.version):
        raise Unmergeable
    if callable(choice):
        try:
            value = choice(base.value(), head.payload.value(), mine.value())
        except Exception as error:
            raise Unmergeable from error
        if value is None:
            raise Unmergeable
    elif mine.kind != head.payload.kind:
        raise Unmergeable
    else:
        value = merge(base.plain(), head.payload.plain(), mine.plain())
    try:
        merged = engine.keyspace.encode(head.key, value)
        if mine.kind.startswith("model:") and not callable(choice):
            return engine.keyspace.encode(head.key, mine.value().model_validate_json(merged.data))
    except (InvalidInput, ValueError) as error:
        raise Unmergeable from error
    return merged


def _keeps_peer_changes(engine: Engine, model: Seen, head: Head, mine: Payload) -> bool:
    steps = []
    for span in peer_steps(model, head.version):
        before, after = (engine.ledger.payload(head.key, version) for version in span)
        if before is None or after is None:
            return False  # Purged or too old: there is no telling.
        steps.append((before, after))
    return keeps_peer_changes(steps, head.payload, mine)
