"""Writes that somebody else's tool makes, straight to the store, while we hold the lock."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ccs_core.ledger.model import Commit, Head, Write
from ccs_core.ledger.trace import event
from ccs_core.protocol.values import Payload
from ccs_core.sources.write_through import ON_TRIAL
from ccs_core.views.change import Change
from ccs_core.views.judge import judge
from ccs_core.views.stale import base_of, blind_conflict
from ccs_core.views.writer import Writer


def check_write(writer: Writer, head: Head, change: Change) -> bool:
    """Raise the `Conflict` that `change` would meet, and keep its value. Nothing is written.

    Returns True if it passes only as a merge, which `rewrite` must make once the tool has run.
    The file lacks the peer's change until then, so only the adapter's own option asks for that.
    """
    policy = replace(writer.engine.policy, on_stale_write="raise")
    if change.op != "write":
        change = replace(change, on_stale_write=None)
    verdict = judge(replace(writer.engine, policy=policy), change, head)
    if conflict := verdict.conflict or verdict.unenforced_conflict:
        seen = change.caller_saw.version if change.caller_saw else None
        rested_on = seen if verdict.rested_on is None else verdict.rested_on
        kept = Write(head, change.payload, change.op, rested_on)
        writer.refuse_or_trace(conflict, [kept], verdict.repair)
    return verdict.merged


def begin_trial(
    writer: Writer, head: Head, arguments: Mapping[str, Any], *, replaces: bool
) -> bool:
    """Before a tool runs whose write is not known. Returns whether `end_trial` has to judge it."""
    engine, kept = writer.engine, json.dumps(dict(arguments), default=str)
    change = writer.change(head.key, "call", kept, force=not replaces)
    if saw := change.caller_saw:
        in_doubt = saw.version != head.version or saw.repair is not None
    else:
        in_doubt = bool(change.lost or blind_conflict(engine, head))
    if not (replaces and in_doubt and head.payload.kept and change.lease == head.lease):
        check_write(writer, head, change)  # It passes anyway, or we couldn't put the value back.
        return False
    if not engine.policy.observe_only:
        engine.ledger.applies.mark([head], {head.key: ON_TRIAL})
    return True


def end_trial(writer: Writer, head: Head, found: Payload, *, failed: bool) -> None:
    """Let what the tool left in the store stand, or take it back and merge or refuse it."""
    engine, change = writer.engine, _as_change(writer, head, found)
    if found == head.payload:
        engine.ledger.applies.mark([head])
        if failed:
            return
    verdict = judge(engine, change, head)
    objection = verdict.conflict or verdict.unenforced_conflict
    if not (objection or verdict.merged):
        record_write(writer, head, found, whole=not failed)
    elif _adds_to_peers(writer, change, head):
        record_write(writer, head, found, whole=False)
    elif objection and engine.policy.observe_only:
        writer.refuse_or_trace(objection)
        record_write(writer, head, found, whole=not failed)
    else:
        rewrite(writer, head, found)


def _adds_to_peers(writer: Writer, change: Change, head: Head) -> bool:
    from ccs_core.protocol.repair import extends  # Slow to import, and rarely needed.

    base = change.caller_saw and base_of(writer.engine, head.key, change.caller_saw)
    return base is not None and extends(base, head.payload, change.payload)


def rewrite(writer: Writer, head: Head, found: Payload) -> None:
    """Under the key's lock, take back what the tool wrote, and write it as a view would."""
    writer.engine.ledger.applies.mark([head], {head.key: found.digest})
    writer.commit([_as_change(writer, head, found)])


def _as_change(writer: Writer, head: Head, found: Payload) -> Change:
    return replace(writer.change(head.key, "write" if found.exists else "forget"), payload=found)


def record_write(writer: Writer, head: Head, payload: Payload, *, whole: bool) -> Head:
    """Under the key's lock, make what the tool wrote a version of the writer's."""
    seen = writer.observations.caller_saw(head.key)
    repairs = seen and seen.repair and seen.repair.over == head.version
    rested_on = (seen.version if seen else None) if whole and not repairs else head.version
    op = ("write" if whole else "edit") if payload.exists else "forget"
    write = Write(head, payload, op, rested_on, source_digest=payload.digest)
    if write.changes:
        kind = "write" if payload.exists else "forget"
        blind = {"blind": True} if rested_on is None else {}
        trace = event(kind, writer.author, head.key, write.version, rested_on, op=write.op, **blind)
        commit = Commit(writer.author, [write], leases=None, events=[trace])
        head = writer.engine.ledger.commit(commit)[head.key]
        writer.observations.wrote(head.key, write.over.version, write.version, whole=whole)
    if write.changes or whole:
        writer.follow_up(write, seen)
    return head
