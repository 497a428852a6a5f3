"""Decide whether one change may go on top of a key's current head."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ccs_core.ledger.model import Head
from ccs_core.protocol.errors import (
    Conflict,
    EditMismatch,
    Fenced,
    LeaseUnavailable,
    StaleView,
    VersionConflict,
)
from ccs_core.protocol.json_text import merge_json_text
from ccs_core.protocol.merge import Unmergeable
from ccs_core.protocol.peek import keeps_peer_changes
from ccs_core.protocol.records import CURRENT, Standing, Version
from ccs_core.protocol.repair import extends, replaced_knowingly
from ccs_core.protocol.seen import Repair, Seen, peer_steps
from ccs_core.protocol.statements import ITEM, clauses
from ccs_core.protocol.values import ABSENT, Payload
from ccs_core.protocol.wording import NO_READ_TOOL, REFUSED, quote
from ccs_core.views.answers import as_refused
from ccs_core.views.engine import Engine
from ccs_core.views.lost import LostView
from ccs_core.views.policy import StalePolicy
from ccs_core.views.stale import (
    Asked,
    advice_for,
    base_of,
    merged_unseen,
    repair_of,
    stale,
    with_repair,
)

SUPERSEDE = "supersede"
"""The op that keeps a key's value and marks it historical."""

_BY_CODE = Asked()


@dataclass(slots=True)
class Change:
    """What a caller asked for, with all that it rested on at the moment of asking."""

    key: str
    op: str
    payload: Payload = ABSENT
    derive: Callable[[Version], Any] | None = None
    """Works out the value or its `Payload` from the current one, so that it is never stale."""
    expected: int | None = None
    force: bool = False
    ttl: float | None = None
    standing: Standing = CURRENT
    basis: Seen | None = None
    behind: Seen | None = None
    """What the model saw, if `basis` is a tool's own later peek."""
    lease: str | None = None
    caught: Repair | None = None
    """A refusal that the calling code has caught. One that reached a model is in `basis`."""
    on_stale_write: StalePolicy | None = None
    """Comes before the core's."""
    asked: Asked = _BY_CODE
    lost: LostView | None = None
    """Set if the writer may have seen the key in a view that the ledger no longer has."""


class Verdict(NamedTuple):
    payload: Payload
    conflict: Conflict | None = None
    merged: bool = False
    overlooked: Conflict | None = None
    """What would have refused the change, if the core did more than observe."""
    repair: Repair | None = None
    """With a stale refusal: what its writer is to remember. A new one has no id yet."""
    rested_on: int | None = None
    """The version that the write builds on, where a refusal has shown more than was read."""
    upsert: bool = False
    """It passes as if its writer had never seen the key."""


def judge(engine: Engine, change: Change, head: Head) -> Verdict:
    verdict = _judge(engine, change, head)
    if engine.policy.observe_only and isinstance(verdict.conflict, StaleView):
        return Verdict(verdict.payload, overlooked=verdict.conflict)
    return verdict


def _judge(engine: Engine, change: Change, head: Head) -> Verdict:
    payload = head.payload if change.op == SUPERSEDE else change.payload
    if change.derive is not None:
        try:
            made = change.derive(head.current)
            payload = made if isinstance(made, Payload) else engine.keyspace.encode(head.key, made)
        except EditMismatch as mismatch:
            return Verdict(payload, mismatch)
    if change.lease != head.lease:
        return Verdict(payload, _lease_conflict(engine, change, head))
    basis = change.basis
    if change.force or (change.op == SUPERSEDE and basis is None) or change.derive is not None:
        return Verdict(payload)
    if change.expected is not None:
        matches = change.expected == head.version or not (change.expected or head.payload.exists)
        if not matches:
            return Verdict(payload, _version_conflict(engine, change.expected, head, payload))
    elif basis is None:
        return Verdict(payload, _blind_conflict(engine, head) or _lost(engine, change, head))
    elif basis.version != head.version:
        if not (payload.exists or head.payload.exists):
            return Verdict(payload)  # Forgetting what is already gone loses nothing.
        if change.op == SUPERSEDE:
            return Verdict(payload, stale(engine, basis.version, head))
        return _judge_stale(engine, change, basis, head)
    if change.op == SUPERSEDE:
        return Verdict(payload)
    if change.behind:
        if not _keeps_peer_changes(engine, change.behind, head, payload):
            if _overrides_knowingly(engine, change, change.behind, head):
                return Verdict(payload, rested_on=head.version)
            return _judge_stale(engine, change, change.behind, head)
    elif basis and basis.repair and change.expected is None:
        return _judge_after_reading(engine, change, basis.repair, head)
    elif change.asked.rereads and change.expected is None:
        return Verdict(payload, _lost(engine, change, head))
    return Verdict(payload)


def _judge_stale(engine: Engine, change: Change, seen: Seen, head: Head) -> Verdict:
    """The write rests on `seen`, and the key has moved on."""
    mine, open_ = change.payload, change.caught or seen.repair
    since, lack = seen.version, None
    then = as_refused(engine, head.key, open_) if open_ else None
    if open_ and then and open_.since == since:
        if then.is_repaired_by(engine, mine):
            if open_.over == head.version:
                return Verdict(mine, rested_on=head.version)
            seen = Seen(open_.over, seen.looked)  # A second peer has written since.
        else:
            lack = then.undone_by(mine, head.payload)
            if then.base.version != since and then.keeps_first_peer(mine):
                seen = Seen(then.base.version, seen.looked)
    base = base_of(engine, head.key, seen)
    if base and _continues_own_call(engine, change, seen, base, head):
        return Verdict(mine, rested_on=head.version)
    unread, cause = _never_read(engine, seen, head), None
    try:
        merged = merged_unseen(engine, change.on_stale_write, base, head, mine)
        # One who doesn't know the current value may mean the old one, which a merge would drop.
        if merged.digest != head.payload.digest or not (change.behind or unread):
            return Verdict(merged, merged=True)
    except Unmergeable as error:
        cause = error.__cause__
    repair = None if _has_own_merge(engine, change) else repair_of(engine, base, head, mine)
    if repair is None and lack and then:
        repair = then.repair_again(engine, mine, head)
    if unread and _may_replace(seen, base, head, mine, repair):
        return Verdict(mine, upsert=True)
    if repair:
        conflict = with_repair(engine, seen.version, head, mine, repair, change.asked, lack)
    else:
        to_model = unread and change.asked.tool is not None
        advice = f"{advice_for(engine, head.key)} {NO_READ_TOOL}" if to_model else None
        conflict = stale(engine, seen.version, head, advice=advice)
    conflict.__cause__ = cause
    opened = Repair("", since, head.version, repair is not None, warned=bool(lack))
    if repair is None and then and open_ and open_.over == head.version:
        opened = open_._replace(warned=opened.warned or open_.warned)  # The last repair still does.
    return Verdict(mine, conflict, repair=opened, rested_on=seen.version)


def _judge_after_reading(engine: Engine, change: Change, open_: Repair, head: Head) -> Verdict:
    """A model has read the key since its refusal. Small ones then send their old value again."""
    mine = change.payload
    then = None if open_.warned or not mine.exists else as_refused(engine, head.key, open_)
    if then is None:
        return Verdict(mine)
    lack = then.undone_by(mine, head.payload)
    if not lack:
        return Verdict(mine)
    repair = repair_of(engine, then.seen, head, mine) or then.repair_again(engine, mine, head)
    conflict = with_repair(engine, open_.since, head, mine, repair, change.asked, lack)
    opened = Repair("", open_.since, head.version, repair is not None, warned=True)
    return Verdict(mine, conflict, repair=opened, rested_on=open_.since)


def _continues_own_call(
    engine: Engine, change: Change, seen: Seen, base: Payload, head: Head
) -> bool:
    """A model asks in one turn to save "a, b" and to save "a, b, c". It knows of the first."""
    _, rereads, asker = change.asked
    if asker is None or rereads or change.behind or head.writer != asker.name:
        return False
    steps = engine.ledger.refusals.versions_since(head.key, seen.version)
    own = all(author == asker for _, author, _ in steps)
    return own and extends(base, head.payload, change.payload)


def _overrides_knowingly(engine: Engine, change: Change, model: Seen, head: Head) -> bool:
    """A tool that has re-read the key may replace a part of a peer's change on purpose.

    Its model must have been shown that change first. A resumed step has no model to show it to,
    and may only set whole fields.
    """
    base = base_of(engine, head.key, model)
    missing = replaced_knowingly(base, head.payload, change.payload) if base else None
    if missing is None:
        return False
    if change.asked.tool is None:
        now, written = (Counter(s.path for s in clauses(p)) for p in (head.payload, change.payload))
        return all(
            path and ITEM not in path and now[path] == written[path] == 1 for path, _ in missing
        )
    return bool(model.repair and model.repair.over == head.version and not model.repair.offered)


def _has_own_merge(engine: Engine, change: Change) -> bool:
    """The user's function has said that these don't merge, and it knows the data best."""
    choice = engine.policy.on_stale(engine.keyspace.label(change.key), change.on_stale_write)
    return callable(choice) and choice is not merge_json_text


def _never_read(engine: Engine, seen: Seen, head: Head) -> bool:
    """Whether the write is stale only by its writer's own earlier one, with no forget between."""
    return (
        seen.wrote
        and not seen.looked
        and _blind_conflict(engine, head) is None
        and not engine.ledger.tombstones(head.key, after=seen.version)
    )


def _may_replace(
    seen: Seen, base: Payload | None, head: Head, mine: Payload, repair: Payload | None
) -> bool:
    """An agent may have only a tool that saves, and then could never read its way out.

    What it wrote in an earlier run binds it only if it now builds on that, and can be given a
    repair. Otherwise it is refused until it has been told all that there is to tell.
    """
    told = seen.repair
    if told and told.over == head.version:
        return told.warned or not told.offered
    return seen.earlier_run and not (repair and base and clauses(base) & clauses(mine))


def fenced(engine: Engine, head: Head, why: str) -> Conflict:
    message = f"{REFUSED} {quote(engine.keyspace.label(head.key))} {why}"
    return Fenced(message, key=head.key, current_version=head.version, writer=head.writer)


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


def _version_conflict(engine: Engine, expected: int, head: Head, mine: Payload) -> Conflict:
    if expected < head.version:
        repair = repair_of(engine, base_of(engine, head.key, Seen(expected)), head, mine)
        merged = repair.value() if repair else None
        return stale(engine, expected, head, error=VersionConflict, merged=merged)
    return VersionConflict(
        f"{REFUSED} {quote(engine.keyspace.label(head.key))} is at version {head.version}, "
        f"not {expected}. {advice_for(engine, head.key)}",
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
        f"{quote(head.writer)}) and you have not read it. {advice_for(engine, head.key)}",
        key=head.key,
        current_version=head.version,
        writer=head.writer,
    )


def _lost(engine: Engine, change: Change, head: Head) -> Conflict | None:
    lost, mine = change.lost, change.payload
    if lost is None or lost.allows(head, mine, peeked=change.basis is not None):
        return None
    return lost.refusal(head, mine, engine.keyspace.label(head.key), advice_for(engine, head.key))


def _keeps_peer_changes(engine: Engine, model: Seen, head: Head, mine: Payload) -> bool:
    steps = []
    for span in peer_steps(model, head.version):
        before, after = (engine.ledger.payload(head.key, version) for version in span)
        if before is None or after is None:
            return False  # Purged or too old: there is no telling.
        steps.append((before, after))
    return keeps_peer_changes(steps, head.payload, mine)
