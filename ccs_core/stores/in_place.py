"""Writes that somebody else's tool makes, straight to the store, while we hold the lock."""

from dataclasses import replace

from ccs_core.ledger.model import Commit, Head, Write
from ccs_core.ledger.trace import event
from ccs_core.protocol.values import Payload
from ccs_core.views.change import Change
from ccs_core.views.judge import judge
from ccs_core.views.stale import stale as stale_view
from ccs_core.views.writer import Writer


def check_write(writer: Writer, head: Head, change: Change) -> bool:
    """Raise the `Conflict` that `change` would meet, and keep its value. Nothing is written.

    Returns True if it passes only as a merge, which `rewrite` must make once the tool has run.
    The file lacks the peer's change until then, so only the adapter's own option asks for that.
    """
    policy = replace(writer.engine.policy, on_stale_write="raise")
    if change.op != "write":
        change = replace(change, on_stale_write=None)
    change = replace(change, declared=True)
    verdict = judge(replace(writer.engine, policy=policy), change, head)
    if conflict := verdict.conflict or verdict.unenforced_conflict:
        seen = change.caller_saw.version if change.caller_saw else None
        rested_on = seen if verdict.rested_on is None else verdict.rested_on
        kept = Write(head, change.payload, change.op, rested_on)
        writer.refuse_or_trace(conflict, [kept], verdict.repair)
    return verdict.merged


def rewrite(writer: Writer, head: Head, found: Payload, checked: Change | None = None) -> None:
    """Under the key's lock, take back what the tool wrote, and write it as a view would."""
    writer.engine.ledger.applies.mark([head], {head.key: found.digest})
    if checked:
        writer.commit([replace(checked, payload=found, given=None, declared=True)])
    else:
        writer.commit([as_change(writer, head, found)])


def finish_write(
    writer: Writer, key: str, failed: bool, *, whole: bool, merges: Change | None = None
) -> None:
    """Once the tool has run. `merges` is the change, if `check_write` returned True for it."""
    now, found = writer.engine.ledger.head(key), writer.engine.keyspace.load(key)
    if merges and found != now.payload:
        try:
            rewrite(writer, now, found, merges)
        except OSError:  # The merge is kept as refused, and the next access puts the file back.
            seen = merges.caller_saw.version if merges.caller_saw else 0
            writer.refuse(stale_view(writer.engine, seen, now))
    else:
        record_write(writer, now, found, whole=whole and not (merges or failed))


def as_change(writer: Writer, head: Head, found: Payload) -> Change:
    return replace(writer.change(head.key, "write" if found.exists else "forget"), payload=found)


def record_write(
    writer: Writer, head: Head, payload: Payload, *, whole: bool, stale: bool = False
) -> Head:
    """Under the key's lock, make what the tool wrote a version of the writer's."""
    seen = writer.observations.caller_saw(head.key)
    repairs = seen and seen.repair and seen.repair.over == head.version
    rested_on = (seen.version if seen else None) if whole and not repairs else head.version
    op = ("write" if whole else "edit") if payload.exists else "forget"
    write = Write(head, payload, op, rested_on, source_digest=payload.digest)
    if write.changes:
        kind = "write" if payload.exists else "forget"
        detail: dict[str, object] = {"blind": True} if rested_on is None else {}
        detail |= {"stale": True, "over": head.version} if stale else {}
        trace = event(
            kind, writer.author, head.key, write.version, rested_on, op=write.op, **detail
        )
        commit = Commit(writer.author, [write], leases=None, events=[trace])
        head = writer.engine.ledger.commit(commit)[head.key]
        writer.observations.wrote(head.key, write.over.version, write.version, whole=whole)
    if write.changes or whole:
        writer.follow_up(write, seen)
    return head
