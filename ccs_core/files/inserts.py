"""An insert by line number, after a peer has moved the lines.

The model saw "Do", "Never" and asks to insert after line 2. A peer has since added a line under
"Do", so the new line would land there too. The call is refused, with the number that it needs now.
"""

from functools import partial

from ccs_core.files.stock import FileUse
from ccs_core.ledger.model import Head, Write
from ccs_core.protocol.diff import TooCostly, hunks
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.seen import Repair
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import REFUSED
from ccs_core.stores.declared import After
from ccs_core.views.change import Tool
from ccs_core.views.stale import base_of, merged_remark, stale
from ccs_core.views.writer import Writer


def check(call: Tool, use: FileUse, writer: Writer, head: Head) -> After | None:
    """Raises `StaleView` if the line has moved. Returns what to do if it is to be merged."""
    engine, key, seen = writer.engine, head.key, writer.observations.caller_saw(head.key)
    now, new, line = text_of(head.payload), use.text, str(use.line)
    if not (seen and now is not None and isinstance(new, str) and line.isdecimal()):
        return None
    steps = engine.ledger.versions.since(key, seen.version)
    if all(author == writer.author for _, author, _ in steps):
        return None
    old, at = text_of(base_of(engine, key, seen)), int(line[:9])
    # After an edit of its own, the model may be counting by the lines that its result showed.
    moved = None if old is None or seen.own else _moved(_lines(old), _lines(now), at)
    told = seen.repair if seen.repair and seen.repair.over == head.version else None
    offered = told and told.offered and engine.ledger.refusals.write(told.refusal)
    if moved == at or (offered and offered.payload.plain() == _inserted(now, at, new)):
        return None  # The second is a call that has taken the number from our refusal.
    merged = None if moved is None else _inserted(now, moved, new)
    choice = engine.policy.on_stale(engine.keyspace.label(key), writer.on_stale_write)
    if merged is not None and choice == "merge":
        return partial(_put_right, call, writer, head, merged)
    if moved is None:
        conflict = stale(engine, seen.version, head)
    else:
        lead = (
            f'{REFUSED} the lines have moved. Call {call.name} again with "insert_line": {moved}.'
        )
        conflict = stale(engine, seen.version, head, lead=lead, advice="", merged=merged)
    repair = Repair("", seen.version, head.version, offered=moved is not None)
    meant = engine.keyspace.encode(key, merged or new)
    kept = Write(
        head, meant, "write" if merged else "edit", head.version if merged else seen.version
    )
    writer.refuse_or_trace(conflict, [kept], repair)
    return None


def _put_right(call: Tool, writer: Writer, head: Head, merged: str, failed: bool) -> None:
    """The tool has put the text at the old number."""
    found: Payload = writer.engine.keyspace.load(head.key)
    if found != head.payload:
        writer.engine.ledger.applies.mark([head], {head.key: found.digest})
        writer.commit([writer.change(head.key, "edit", derive=lambda _: merged)])
        call.remark(merged_remark(writer.engine, head))


def _moved(old: list[str], now: list[str], at: int) -> int | None:
    """Where the place after `at` old lines is now. None if the lines around it have changed."""
    try:
        changes = hunks(old, now)
    except TooCostly:
        return None
    if at > len(old) or any(start < at < end for start, end, _, _ in changes):
        return None
    return at + sum(
        (high - low) - (end - start) for start, end, low, high in changes if end <= at > start
    )


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _inserted(text: str, at: int, new: str) -> str:
    lines = _lines(text)
    return "\n".join([*lines[:at], new.rstrip("\n"), *lines[at:]]) + "\n"
