"""Decide on a whole file from a model that was not shown all of it, or no longer has it (rule 16).

    the file      150 lines
    the model     reads lines 1 to 100, and writes them back with one more

The write is current by version, and would drop 50 lines. It is refused, with the value that keeps
them. A model may have no tool that shows the rest, so its third try passes, as a finding.
"""

from collections.abc import Collection
from contextlib import suppress

from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol import repair_wording
from ccs_core.protocol.diff import TooCostly, hunks
from ccs_core.protocol.errors import UnseenLines
from ccs_core.protocol.file_values import text_of, with_text
from ccs_core.protocol.formats import is_json, what_breaks
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.shown import pieces, shown_in, texts_in
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import NO_READ_TOOL, REFUSED, quote
from ccs_core.views.change import Change, Verdict
from ccs_core.views.engine import Engine
from ccs_core.views.sights import hidden_from, pieces_of

_REFUSALS = 2
_NAMED = 3
_UNSEEN = "that you have not seen, or that is no longer in this chat"


def judge_unseen(engine: Engine, change: Change, model: Seen, head: Head) -> Verdict | None:
    """None if the change loses nothing that its model didn't know of."""
    tool, author, current = change.asked.tool, change.asked.author, text_of(head.payload)
    if tool is None or author is None or current is None:
        return None
    mine = None if change.op == "call" else text_of(change.payload)
    is_stated = mine is not None and any(
        repair_wording.spells(text.lstrip("\ufeff"), mine) for text in texts_in(tool.arguments)
    )
    if not (is_stated or change.declared):
        return None  # The tool has worked it out from the whole file.
    dropped, back = _lost(engine, change, model, pieces(current), pieces(mine or ""))
    if not (dropped or back):
        return None
    label = engine.keyspace.label(head.key)
    repair = None
    if mine is not None and (text := _with_unseen(label, current, mine, dropped, back)):
        repair = engine.keyspace.encode(head.key, with_text(change.payload, text))
    merges = engine.policy.on_stale(label, change.on_stale_write) == "merge"
    if repair and merges and model.version == head.version:
        remark = f"{quote(label)} has text that you have not seen. It was kept, with your change."
        return Verdict(repair, merged=True, remark=remark)
    tries = engine.ledger.refusals.count(head.key, author, UnseenLines.code, head.version)
    if tries >= _REFUSALS:
        _trace_loss(engine, author, head, label)
        return None
    if not is_stated or (repair and repair.digest == head.payload.digest):
        repair = None
    message = _lead(change, head, repair) + _cause(label, current, dropped, back)
    message += f" {NO_READ_TOOL}" if tries else ""
    merged = repair.value() if repair else None
    conflict = head.conflict(UnseenLines, message, model.version, merged=merged)
    return Verdict(change.payload, conflict, rested_on=model.version)


def _lost(
    engine: Engine, change: Change, model: Seen, now: list[str], written: list[str]
) -> tuple[list[str], list[str]]:
    """What the change drops unseen, and what it brings back that a peer removed unseen."""
    key, sight, kept = change.key, model.sight, set(written)
    if change.op == "call" and not (sight and sight.since):
        return [], []  # We can't tell what it writes, and its model has missed no change.
    known = set(pieces_of(engine, key, model.version))  # What is newer is judged as stale.
    gone = [piece for piece in dict.fromkeys(now) if piece in known and piece not in kept]
    hidden = hidden_from(engine, key, sight, now) if sight else set()
    if gone and change.sent is not None:
        said = texts_in(change.sent)  # What a refusal quotes is not a read.
        texts = [text for text in said if _UNSEEN not in text and not text.startswith(REFUSED)]
        prompt_decides = model.looked and change.op != "call"
        doubtful = set(gone) if prompt_decides else hidden.intersection(gone)
        hidden = doubtful - shown_in(texts, doubtful, exact=hidden)
    removed = set(pieces_of(engine, key, sight.since)) - known if sight and sight.since else set()
    return [p for p in gone if p in hidden], [p for p in written if p in removed and p not in now]


def _with_unseen(
    name: str, current: str, mine: str, dropped: Collection[str], back: Collection[str]
) -> str | None:
    """`mine`, with each dropped line where it was. None where lines can't simply be put back."""
    if is_json(current):
        return None
    unseen, old = set(dropped), current.removesuffix("\n").split("\n")
    new = [line for line in mine.removesuffix("\n").split("\n") if line.strip() not in back]
    with suppress(TooCostly):
        for start, end, low, high in reversed(hunks(old, new)):
            if places := [at for at in range(start, end) if old[at].strip() in unseen]:
                first, last = places[0], places[-1] + 1
                while first > start and not pieces(old[first - 1]):
                    first -= 1
                lines = [one for one in old[first:last] if one.strip() in unseen or not pieces(one)]
                at = low if first == start else high
                new[at:at] = lines
        text = "\n".join(new) + ("\n" if current.endswith("\n") or mine.endswith("\n") else "")
        return None if what_breaks(name, current, text) else text
    return None


def _lead(change: Change, head: Head, repair: Payload | None) -> str:
    if repair and (tool := change.asked.tool):
        sides = repair_wording.Sides(head.payload.plain(), change.payload.plain(), repair.plain())
        if how := repair_wording.instruction(sides, tool.name, tool.arguments):
            return f"{REFUSED} to keep the rest of the file too, {how}\n"
    return f"{REFUSED} "


def _cause(label: str, current: str, dropped: list[str], back: list[str]) -> str:
    if not dropped:
        return (
            f"{quote(label)} has changed in a part {_UNSEEN}, and this brings back text that was "
            "removed there. Read all of the file, or edit only what you mean to change."
        )
    named = ", ".join(map(quote, dropped[:_NAMED]))
    more = f" and {len(dropped) - _NAMED:,} more" if len(dropped) > _NAMED else ""
    lines = [line.strip() for line in current.split("\n")]
    where = f" from line {lines.index(dropped[0]) + 1}" if dropped[0] in lines else ""
    return (
        f"This would drop text of {quote(label)} {_UNSEEN}: {named}{more}. "
        f"Read the file{where} first, or edit only what you mean to change."
    )


def _trace_loss(engine: Engine, author: Author, head: Head, label: str) -> None:
    said = (
        f"{quote(author.name)} was refused twice, and then replaced version {head.version} of "
        f"{quote(label)} without having seen all of it."
    )
    fix = "The history has that version. Give the agent a tool that reads the whole file."
    engine.ledger.trace.add(event("loss", author, head.key, said=said, fix=fix))
