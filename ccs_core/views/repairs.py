"""The value that keeps both changes: saved at once, or offered in a refusal."""

from contextlib import suppress
from typing import Any

from ccs_core.ledger.model import Head
from ccs_core.protocol import repair_wording
from ccs_core.protocol.changes import Lack
from ccs_core.protocol.errors import Conflict, InvalidInput
from ccs_core.protocol.merge import Unmergeable
from ccs_core.protocol.repair import merge_as, propose
from ccs_core.protocol.repair_wording import Sides
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.views.change import Asked
from ccs_core.views.engine import Engine
from ccs_core.views.policy import StalePolicy
from ccs_core.views.stale import is_file, stale


def with_repair(
    engine: Engine,
    seen: int,
    head: Head,
    mine: Payload,
    merged: Payload | None,
    asked: Asked,
    lack: Lack | None = None,
) -> Conflict:
    """A refusal that leads with `merged`. `lack` is what a second try would still have undone."""
    lead = REFUSED
    if lack:
        lead += f" this {repair_wording.named(lack)}, which undoes a peer's change."
    if merged is None:
        return stale(engine, seen, head, lead=lead)
    sides = Sides(head.payload.plain(), mine.plain(), merged.plain())
    tool, arguments = (asked.tool.name, asked.tool.arguments) if asked.tool else ("", {})
    is_ready_made = tool == repair_wording.WRITE_TOOL and not engine.keyspace.source_of(head.key)
    if asked.rereads:
        how: str | None = f"call {tool} again with the same arguments."
    elif is_ready_made and (call := repair_wording.for_ready_made(sides, head.key, head.writer)):
        words = f"{lead} {'So ' if lack else ''}{call}"
        return stale(engine, seen, head, words=words, merged=merged.value())
    else:
        how = repair_wording.instruction(sides, tool, arguments)
    if how:
        lead += f" {'To' if lack else 'to'} keep both changes, {how}\n"
    return stale(engine, seen, head, lead=lead, advice="" if how else None, merged=merged.value())


def repair_of(engine: Engine, base: Payload | None, head: Head, mine: Payload) -> Payload | None:
    """The value that keeps both changes, unless there is none or it adds nothing to the head."""
    if base is not None:
        with suppress(Unmergeable):
            value = propose(base, head.payload, mine, _file_name(engine, head))
            merged = encoded_like(engine, head.key, mine, value)
            return None if merged.digest == head.payload.digest else merged
    return None


def merged_unseen(
    engine: Engine, policy: StalePolicy | None, base: Payload | None, head: Head, mine: Payload
) -> Payload:
    """The merge that `on_stale_write` asks for. Raises `Unmergeable`."""
    choice = engine.policy.on_stale(engine.keyspace.label(head.key), policy)
    if choice == "raise" or base is None or not (mine.exists and head.payload.exists):
        raise Unmergeable
    if not (mine.kept and head.payload.kept):
        raise Unmergeable
    if not callable(choice):
        if mine.kind != head.payload.kind:
            raise Unmergeable
        value = merge_as(_file_name(engine, head), base, head.payload, mine, close=False)
        return encoded_like(engine, head.key, mine, value)
    try:
        value = choice(base.value(), head.payload.value(), mine.value())
        if value is not None:
            return engine.keyspace.encode(head.key, value)
    except Exception as error:
        raise Unmergeable from error
    raise Unmergeable


def lacking_remark(engine: Engine, key: str, lack: Lack) -> str:
    return (
        f"Your refused change to {quote(engine.keyspace.label(key))} is still not saved: compared "
        f"with that change, this write {repair_wording.named(lack)}."
    )


def _file_name(engine: Engine, head: Head) -> str | None:
    return engine.keyspace.label(head.key) if is_file(engine, head) else None


def encoded_like(engine: Engine, key: str, mine: Payload, value: Any) -> Payload:
    """A merged pydantic model has to pass its class's checks, if the class is known here."""
    try:
        merged = engine.keyspace.encode(key, value)
        if mine.kind.startswith("model:") and hasattr(model := mine.value(), "model_validate_json"):
            return engine.keyspace.encode(key, model.model_validate_json(merged.data))
    except (InvalidInput, ValueError) as error:
        raise Unmergeable from error
    return merged
