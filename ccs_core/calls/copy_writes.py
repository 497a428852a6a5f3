"""Judging what one tool call did to a `WorkingCopy`.

Such state holds a status or a last query as often as a memory, and a model sets those from several
calls of one turn. So two things differ from any other write:

    all that the model has missed is its own doing    it passes, unless it drops what would merge
    a peer has moved the items of a list              a change by position is refused once
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ccs_core.calls.tool_call import ToolCall
from ccs_core.ledger.model import Head
from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Repair
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.sources.source import MISSING
from ccs_core.stores.native import NativeStore
from ccs_core.views.change import Change
from ccs_core.views.stale import stale
from ccs_core.views.writer import Writer

Versions = Collection[tuple[str, int]]

_TAKEN_BACK = Author("application", "taken back")


def commit_all(
    call: ToolCall,
    writer: Writer,
    changes: list[Change],
    heads: Mapping[str, Head],
    delegated: Versions,
) -> Mapping[str, Head] | None:
    """All of a call's writes pass or none does, so that its model can simply call it again.

    Returns the new heads, or None. What is `delegated` counts as the model's own doing.
    """
    try:
        for change in changes:
            _check_positions(call, writer, change, heads[change.key])
        return writer.commit([_excused(writer, c, heads[c.key], delegated) for c in changes])
    except Conflict as conflict:
        call.is_untrue = True
        if _is_unknown_to_the_model(next(c for c in changes if c.key == conflict.key)):
            label = quote(writer.engine.keyspace.label(conflict.key))
            words = f"{REFUSED} {label} changed meanwhile. Call {call.name} again, as it was."
            call.report(conflict.key, Conflict(words, key=conflict.key))
        return None


def take_back(store: NativeStore, item: str, versions: Collection[int]) -> None:
    """Undo `versions`, if they still wait in the ledger and no peer has built on them."""
    ledger, key = store.engine.ledger, store.key(item)
    with ledger.locks.hold([key]):
        head = ledger.head(key)
        before = next(at for at in range(head.version, -1, -1) if at not in versions)
        old = ledger.payload(key, before)
        if head.unfinished and before != head.version and old is not None:
            value = old.value() if old.exists else MISSING
            store.save(item, value, force=True, by=Writer(store.engine, _TAKEN_BACK))


def _is_unknown_to_the_model(change: Change) -> bool:
    """Only the tool has read it. It may hold other users' data, so a refusal must not quote it."""
    return change.asked.rereads and not (change.model_knows and change.model_knows.looked)


def _excused(writer: Writer, change: Change, head: Head, delegated: Versions) -> Change:
    model = change.model_knows
    if model is None or model.version >= head.version:
        return change
    steps = writer.engine.ledger.versions.since(head.key, model.version)
    own = (writer.author, _TAKEN_BACK)
    if not all(by in own or (head.key, at) in delegated for at, by, _ in steps):
        return change
    if writer.observations.peeked(head.key):
        return replace(change, model_saw=None)
    conflict = writer.conflict_of(change, head)
    if conflict is None or conflict.merged is not None:
        return change
    return replace(change, caller_saw=model._replace(version=head.version, repair=None))


def _check_positions(call: ToolCall, writer: Writer, change: Change, head: Head) -> None:
    """The model saw [milk, eggs], a peer deleted the milk, and the model deletes item 1."""
    model, ledger = change.model_saw, writer.engine.ledger
    if not (model and any(type(value) is int for value in call.arguments.values())):
        return
    base = ledger.payload(head.key, model.version)
    seen, now, mine = (one and one.plain() for one in (base, head.payload, change.payload))
    if _has_moved(seen, now) and _has_moved(now, mine):
        steps = ledger.versions.since(head.key, model.version)
        was_refused = model.repair and model.repair.over == head.version
        if not was_refused and any(by != writer.author for _, by, _ in steps):
            told = Repair("", model.version, head.version, offered=False)
            writer.refuse_or_trace(stale(writer.engine, model.version, head), repair=told)


def _has_moved(before: Any, after: Any) -> bool:
    """Whether a position in a list no longer has the item that it had."""
    both_lists = isinstance(before, list) and isinstance(after, list)
    return both_lists and after[: len(before)] != before
