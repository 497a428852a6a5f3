"""Writes that somebody else's tool makes, straight to the file: judged before, recorded after."""

from dataclasses import replace

from ccs_core.ledger.model import Commit, Head, Write
from ccs_core.ledger.trace import event
from ccs_core.protocol.values import Payload
from ccs_core.views.judge import Change, judge
from ccs_core.views.writer import Writer


def check_write(writer: Writer, head: Head, change: Change) -> None:
    """Raise the `Conflict` that `change` would meet, and keep its value. Nothing is written."""
    # The tool will write what it was given, so a merge is of no use.
    policy = replace(writer.engine.policy, on_stale_write="raise")
    verdict = judge(replace(writer.engine, policy=policy), change, head)
    if conflict := verdict.conflict or verdict.overlooked:
        seen = change.basis.version if change.basis else None
        writer.object_to(conflict, [Write(head, change.payload, change.op, seen)])


def record_write(writer: Writer, head: Head, payload: Payload, *, whole: bool) -> Head:
    """Under the key's lock, make what the tool wrote a version of the writer's."""
    seen = writer.observations.basis(head.key)
    rested_on = (seen.version if seen else None) if whole else head.version
    op = "write" if whole else "edit"
    write = Write(head, payload, op if payload.exists else "forget", rested_on, held=payload.digest)
    if not write.changes:
        return head
    kind = "write" if payload.exists else "forget"
    blind = {"blind": True} if rested_on is None else {}
    trace = event(kind, writer.author, head.key, write.version, rested_on, op=write.op, **blind)
    after = writer.engine.ledger.commit(Commit(writer.author, [write], leases=None, events=[trace]))
    writer.observations.wrote(head.key, head.version, write.version, whole=whole)
    return after[head.key]
