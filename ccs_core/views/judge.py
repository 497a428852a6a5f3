"""Decide whether one change may go on top of a key's current head.

Most processes never meet a stale write, so the code that merges is imported only when one does.
"""

from ccs_core.ledger.model import Head
from ccs_core.protocol import errors
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.views.change import SUPERSEDE, Change, Verdict
from ccs_core.views.engine import Engine
from ccs_core.views.stale import advice_for, base_of, blind_conflict, is_file, stale


def judge(engine: Engine, change: Change, head: Head) -> Verdict:
    verdict = _judge(engine, change, head)
    if engine.policy.observe_only and isinstance(verdict.conflict, errors.StaleView):
        return Verdict(verdict.payload, unenforced_conflict=verdict.conflict)
    return verdict


def _judge(engine: Engine, change: Change, head: Head) -> Verdict:
    payload = head.payload if change.op == SUPERSEDE else change.payload
    if change.derive is not None:
        try:
            made = change.derive(head.current)
            payload = made if isinstance(made, Payload) else engine.keyspace.encode(head.key, made)
        except errors.EditMismatch as mismatch:
            return Verdict(payload, mismatch)
    if change.lease != head.lease:
        return Verdict(payload, _lease_conflict(engine, change, head))
    saw = change.caller_saw
    if change.force or (change.op == SUPERSEDE and saw is None) or change.derive is not None:
        return Verdict(payload)
    model = change.model_knows
    if model and (model.sight or change.sent) and change.expected is None and is_file(engine, head):
        from ccs_core.views.judge_unseen import judge_unseen

        if verdict := judge_unseen(engine, change, model, head):
            return verdict
    if change.expected is not None:
        matches = change.expected == head.version or not (change.expected or head.payload.exists)
        if not matches:
            return Verdict(payload, _version_conflict(engine, change.expected, head, payload))
    elif saw is None:
        return Verdict(payload, blind_conflict(engine, head) or _lost(engine, change, head))
    elif saw.version != head.version:
        if not (payload.exists or head.payload.exists):
            return Verdict(payload)  # Forgetting what is already gone loses nothing.
        if change.op == SUPERSEDE:
            return Verdict(payload, stale(engine, saw.version, head))
        from ccs_core.views.judge_stale import judge_stale

        return judge_stale(engine, change, saw, head)
    if change.op == SUPERSEDE:
        return Verdict(payload)
    if change.model_saw:
        from ccs_core.views.judge_stale import judge_after_peeking

        return judge_after_peeking(engine, change, change.model_saw, head)
    if saw and saw.repair and change.expected is None:
        from ccs_core.views.judge_stale import judge_after_reading

        return judge_after_reading(engine, change, saw.repair, head)
    if change.asked.rereads and change.expected is None:
        return Verdict(payload, _lost(engine, change, head))
    return Verdict(payload)


def fenced(engine: Engine, head: Head, why: str) -> errors.Conflict:
    return head.conflict(errors.Fenced, f"{REFUSED} {quote(engine.keyspace.label(head.key))} {why}")


def _lease_conflict(engine: Engine, change: Change, head: Head) -> errors.Conflict:
    if change.lease is not None:
        why = "is no longer leased to you. Release the lease or take a new one, then read it again."
        return fenced(engine, head, why)
    label, holder = quote(engine.keyspace.label(head.key)), quote(head.lease_holder)
    message = f"{REFUSED} {label} is leased to {holder}. Try again later, and read it again first."
    return head.conflict(errors.LeaseUnavailable, message, writer=head.lease_holder)


def _version_conflict(engine: Engine, expected: int, head: Head, mine: Payload) -> errors.Conflict:
    if expected < head.version:
        from ccs_core.views.repairs import repair_of

        repair = repair_of(engine, base_of(engine, head.key, Seen(expected)), head, mine)
        merged = repair.value() if repair else None
        return stale(engine, expected, head, error=errors.VersionConflict, merged=merged)
    label, advice = quote(engine.keyspace.label(head.key)), advice_for(engine, head.key)
    message = f"{REFUSED} {label} is at version {head.version}, not {expected}. {advice}"
    return head.conflict(errors.VersionConflict, message, expected)


def _lost(engine: Engine, change: Change, head: Head) -> errors.Conflict | None:
    lost, mine = change.lost, change.payload
    if lost is None or lost.allows(head, mine, peeked=change.caller_saw is not None):
        return None
    return lost.refusal(head, mine, engine.keyspace.label(head.key), advice_for(engine, head.key))
