"""What a model is told before its call about keys that peers have moved."""

from collections.abc import Sequence

from ccs_core.calls.turns import Turns
from ccs_core.ledger.trace import event
from ccs_core.protocol import wording
from ccs_core.protocol.diff import diff
from ccs_core.protocol.records import Author, Notice
from ccs_core.protocol.seen import after_read, needs_notice
from ccs_core.views.stale import renamed_to
from ccs_core.views.view import pending_notices
from ccs_core.views.writer import Writer

_DIFF_CHARS = 2000
_DIFFS = 8


def build_notice(
    turns: Sequence[Turns], author: Author, *, eager: bool, lasting: bool, unread: bool = True
) -> list[str]:
    """The paragraphs of the notice. Their size is bounded however many keys changed."""
    diffs: list[str] = []
    changed: list[str] = []
    forgotten: list[str] = []
    renamed: list[str] = []
    for part in turns:
        writer = Writer(part.engine, author)
        told = {}
        held = {key: seen for key, seen in part.shown.copy().items() if unread or seen.looked}
        for notice in pending_notices(writer, held):
            room = _DIFF_CHARS - sum(map(len, diffs)) if eager and len(diffs) < _DIFFS else 0
            if room > 0 and (text := _send_diff(part, notice, room, lasting)):
                diffs.append(text)
                writer.trace("sent-diff", notice.key, notice.version, notice.seen_version)
                continue
            label, is_asked = (
                part.engine.keyspace.label(notice.key),
                len(renamed + forgotten) < _DIFFS,
            )
            if not notice.exists and is_asked and (name := renamed_to(part.engine, notice.key)):
                renamed.append(f"{wording.NOTICE} {wording.renamed(label, name)}; use that file.")
            else:
                (changed if notice.exists else forgotten).append(label)
            told[notice.key] = part.shown[notice.key]._replace(told=notice.version)
        part.show(told)
    rest = [wording.changed_keys(changed, forgotten)] if changed or forgotten else []
    return [*diffs, *renamed, *rest]


def withhold(turns: Sequence[Turns], author: Author) -> None:
    """In observe-only mode: trace the notices that would have been given."""
    for part in turns:
        ledger, shown, told = part.engine.ledger, part.shown.copy(), {}
        for key, version, *_ in ledger.statuses(shown):
            if needs_notice(shown[key], version):
                ledger.trace.add(event("would-notify", author, key, version, shown[key].version))
                told[key] = shown[key]._replace(told=version)
        part.show(told)


def _send_diff(turns: Turns, notice: Notice, room: int, lasting: bool) -> str | None:
    """A diff that is sent whole counts as a read. One that doesn't fit is not sent at all."""
    ledger, key = turns.engine.ledger, notice.key
    if not notice.exists or not turns.shown[key].looked:
        return None
    if ledger.tombstones(key, after=notice.seen_version):
        return None  # The removed lines would repeat what was forgotten.
    before, after = ledger.payload(key, notice.seen_version), ledger.payload(key, notice.version)
    if before is None or after is None:
        return None
    changes = diff(before, after, max_chars=room)
    if not changes.whole:
        return None
    turns.show({key: after_read(None, notice.version, turns.shown[key].sight)}, lasting=lasting)
    label = wording.quote(turns.engine.keyspace.label(key))
    lead = f"{wording.NOTICE} {label} was changed by {wording.quote(notice.writer)}."
    return lead + wording.quoted_block("What changed", changes.text)
