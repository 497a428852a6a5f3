"""What a stale write began from, and the words of its refusal."""

from itertools import islice
from typing import Any

from ccs_core.ledger.model import Head
from ccs_core.protocol import wording
from ccs_core.protocol.diff import diff
from ccs_core.protocol.errors import Conflict, StaleView
from ccs_core.protocol.file_values import is_file_record
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import ABSENT, Payload
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.views.engine import Engine


def stale(
    engine: Engine,
    seen: int,
    head: Head,
    *,
    lead: str = REFUSED,
    advice: str | None = None,
    error: type[Conflict] = StaleView,
    merged: Any = None,
    words: str | None = None,
) -> Conflict:
    """`words` is the whole message, in place of `lead`, what happened, `advice` and the diff."""
    label = engine.keyspace.label(head.key)
    moved = wording.moved(label, seen, head.version, head.writer, exists=head.payload.exists)
    # A diff across a tombstone would put the forgotten text back into the prompt.
    forgotten = engine.ledger.tombstones(head.key, after=seen)
    before = ABSENT if forgotten else engine.ledger.payload(head.key, seen)
    changes = diff(before, head.payload).text if before else ""
    if not head.payload.exists and (name := renamed_to(engine, head.key)):
        moved = f"{wording.renamed(label, name)} after you saw it."
        advice = advice or "Read that file, and make your change there."
    if advice is None:
        advice = advice_for(engine, head.key)
        if not head.payload.exists:
            advice = f"Do not bring back what it held. {advice}"
    told = f"{lead}{moved}" if lead.endswith("\n") else f"{lead} {moved}"
    shown = changes and wording.quoted_block("What changed", changes)
    message = words or f"{told} {advice}".rstrip() + shown
    return head.conflict(error, message, seen, diff=changes, merged=merged)


def advice_for(engine: Engine, key: str) -> str:
    source = engine.keyspace.source_of(key)
    return source.advice if source else wording.READ_AGAIN


def is_file(engine: Engine, head: Head) -> bool:
    source = engine.keyspace.source_of(head.key)
    return bool(source and source.holds_files) or is_file_record(head.payload)


def renamed_to(engine: Engine, key: str) -> str | None:
    """For a key that is absent: the name that its item has now, if it was only moved."""
    source = engine.keyspace.source_of(key)
    if source is None or not source.holds_files:
        return None
    last = next((v for v in islice(engine.ledger.newest_first(key), 2) if v.payload.exists), None)
    for item in source.copies_of(source.item(key), last) if last else ():
        other = engine.ledger.head(source.key(item))
        if last and (other.payload != last.payload or (other.at or 0) >= (last.at or 0)):
            return item  # Otherwise it was a twin all along.
    return None


def base_of(engine: Engine, key: str, seen: Seen) -> Payload | None:
    """What a write began from. None if that is no longer kept, or has been forgotten since."""
    if engine.ledger.tombstones(key, after=seen.version):
        return None
    return seen.draft or engine.ledger.payload(key, seen.version)


def merged_remark(engine: Engine, head: Head) -> str:
    return (
        f"{quote(engine.keyspace.label(head.key))} had been changed by {quote(head.writer)}. "
        "Your change was merged with theirs, and both are saved."
    )


def blind_conflict(engine: Engine, head: Head) -> Conflict | None:
    source = engine.keyspace.source_of(head.key)
    choice = engine.policy.on_blind_write or (source.on_blind_write if source else "allow")
    if choice == "allow" or not head.payload.exists:
        return None
    label, advice = quote(engine.keyspace.label(head.key)), advice_for(engine, head.key)
    found = f"{label} exists (version {head.version}, by {quote(head.writer)})"
    return head.conflict(StaleView, f"{REFUSED} {found} and you have not read it. {advice}")
