"""Decide on a whole file from a model that was not shown all of it, or no longer has it (rule 16).

    the file      150 lines
    the model     reads lines 1 to 100, and writes them back with one more

The write is current by version, and would drop 50 lines. It is refused, with the value that keeps
them. A model may have no tool that shows the rest, so its third try passes, as a finding.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol import repair_wording
from ccs_core.protocol.diff import TooCostly, hunks
from ccs_core.protocol.errors import UnseenLines
from ccs_core.protocol.facts import normalised
from ccs_core.protocol.file_values import text_of, with_text, without_comments
from ccs_core.protocol.formats import is_json, what_breaks
from ccs_core.protocol.pieces import matched, pieces
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.shown import shown_in, texts_in
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import NO_READ_TOOL, REFUSED, quote
from ccs_core.views.change import Change, Verdict
from ccs_core.views.engine import Engine
from ccs_core.views.sights import hidden_in, pieces_of

_REFUSALS = 2
_NAMED = 3
_OWN_EDITS = 32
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
    deletes_unread = change.op == "forget" and not (change.asked.rereads or change.model_saw)
    if not (is_stated or change.declared or deletes_unread):
        return None  # The tool has worked it out from the whole file.
    dropped, back = _lost(engine, change, model, pieces(current), pieces(mine or ""))
    if not (dropped or back):
        return None
    label = engine.keyspace.label(head.key)
    repair = None
    is_text = mine is not None and "bytes" not in (head.payload.kind, change.payload.kind)
    is_text = is_text and not _may_rival(engine, head, model, back)
    if is_text and (text := _with_unseen(label, current, mine or "", dropped, back)):
        repair = engine.keyspace.encode(head.key, with_text(change.payload, text))
    merges = engine.policy.on_stale(label, change.on_stale_write) == "merge"
    if repair and merges and model.version == head.version:
        remark = f"{quote(label)} has text that you have not seen. It was kept, with your change."
        return Verdict(repair, merged=True, remark=remark)
    tries = len(engine.ledger.refusals.ids(head.key, author, head.version, code=UnseenLines.code))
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
    key, sight = change.key, model.sight
    if change.op == "call" and not (sight and sight.since):
        return [], []  # We can't tell what it writes, and its model has missed no change.
    known = pieces_of(engine, key, model.version)  # What is newer is judged as stale.
    gone = matched(known, now).keys() - matched(written, now).keys()
    hidden = gone & hidden_in(engine, key, sight, now)
    if gone and change.sent is not None:
        said = texts_in(change.sent)  # What a refusal quotes is not a read.
        texts = [text for text in said if _UNSEEN not in text and not text.startswith(REFUSED)]
        times = Counter(now)
        alone = {now[at] for at in hidden if times[now[at]] == 1}
        found = shown_in(texts, alone, exact=alone)  # By some other tool.
        earlier = gone - hidden if model.looked and change.op != "call" else set()
        left = _left_the_chat(engine, change, model, {now[at] for at in earlier}, texts)
        hidden = {at for at in hidden if now[at] not in found}
        hidden |= {at for at in earlier if now[at] in left}
    removed = set(pieces_of(engine, key, sight.since)) if sight and sight.since else set()
    removed -= {*known, *now}
    dropped = dict.fromkeys(now[at] for at in sorted(hidden))
    return list(dropped), [piece for piece in written if piece in removed]


def _may_rival(engine: Engine, head: Head, model: Seen, back: Collection[str]) -> bool:
    """Whether a peer has replaced a line that the write may still have, under one of its twins.

    To put the peer's "status: done" back would leave the model's "status: open" beside it.
    """
    old = pieces_of(engine, head.key, model.sight.since) if model.sight else []
    now = pieces(text_of(head.payload) or "")
    kept = set(matched(old, now).values())
    return any(at not in kept and piece in now for at, piece in enumerate(old) if piece not in back)


def _left_the_chat(
    engine: Engine, change: Change, model: Seen, seen: set[str], texts: list[str]
) -> set[str]:
    """A line that the model made by an edit is nowhere whole, but all its words are there."""
    left, author = seen - shown_in(texts, seen), change.asked.author
    if left and model.wrote and author:
        older = engine.ledger.versions.newest_first(change.key, before=model.version)
        others = (one for one in islice(older, _OWN_EDITS) if one.writer != author.name)
        before = next(others, None)
        read = set(pieces(text_of(before.payload) or "")) if before else set()
        words = set(normalised("\n".join(texts)).split())
        left = {one for one in left if one in read or not words.issuperset(normalised(one).split())}
    return left


def _with_unseen(
    name: str, current: str, mine: str, dropped: Collection[str], back: Collection[str]
) -> str | None:
    """`mine`, with each dropped line where it was. None where lines can't simply be put back."""
    if is_json(current):
        return None
    unseen, old = set(dropped), current.removesuffix("\n").split("\n")
    new = [line for line in mine.removesuffix("\n").split("\n") if line.strip() not in back]
    if len(set(dropped)) < sum(line.strip() in unseen for line in old):
        return None  # There is no telling which of the twins is meant.
    commented = {without_comments(line).strip(): line for line in old if line.strip() in unseen}
    new = [commented.get(line.strip(), line) if line.strip() else line for line in new]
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
        if unseen.issubset(pieces(text)) and not what_breaks(name, current, text):
            return text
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
