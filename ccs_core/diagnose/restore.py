"""Bring back an old version or a refused write, as a new version."""

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from ccs_core.diagnose.reach import reaching
from ccs_core.ledger.model import Head, Write, new_id
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.item_changes import Change
from ccs_core.protocol.records import Author, RefusedWrite, Version
from ccs_core.protocol.unkept import ONLY_COPY, Unkept, encode_any
from ccs_core.protocol.values import PURGED, Payload
from ccs_core.protocol.wording import shell_word
from ccs_core.sources.source import Source
from ccs_core.views.engine import Engine
from ccs_core.views.open_refusals import LedgerPast
from ccs_core.views.repairs import repair_of
from ccs_core.views.unsaved import base_of_refused, change_of
from ccs_core.views.writer import Writer

How: TypeAlias = Literal["written", "merged", "replaced", "already there"]

_RESTORER = Author("restore", "")


class Restored(NamedTuple):
    head: Head
    how: How = "written"
    over: Version | None = None
    """The version that a refused write was merged into, or replaced."""
    aside: str | None = None
    """How to get at the replaced value, if it was past a limit and so is in no version."""


def old_payload(engine: Engine, key: str, version: int | None, refused: str | None) -> Payload:
    """For a value that was past a limit, this is the note that says so."""
    if (version is None) == (refused is None):
        raise InvalidInput("Name either a version or a refused write.")
    if refused is not None:
        write = engine.ledger.refusals.write(refused)
        if write is None or write.key != key:
            raise InvalidInput(f"{key!r} has no refused write {refused!r}.")
        if write.payload == PURGED:
            raise InvalidInput(f"The value of the refused write {refused!r} was purged.")
        return write.payload
    known = isinstance(version, int) and 0 < version < 2**63
    kept = engine.ledger.version(key, version) if version and known else None
    if kept is None or kept.payload == PURGED:
        raise InvalidInput(
            f"{key!r} has no value for version {version}: "
            "it was never written, was purged, or is past its retention."
        )
    return kept.payload


def restore(engine: Engine, key: str, version: int | None, refused: str | None) -> Restored:
    """If the key's store can't be reached, the write is left for its next user to finish."""
    payload = old_payload(engine, key, version, refused)
    write = engine.ledger.refusals.write(refused) if refused else None
    if write and not write.is_whole:
        raise InvalidInput(
            "That refusal holds an edit's new text or a tool's arguments, not a whole value. "
            "See it with `ccs show`."
        )
    if not payload.kept:
        raise InvalidInput(f"That value of {key!r} was not kept, only its hash.")
    with reaching(engine, key) as source:
        head = engine.keyspace.head(key)
        if not head.payload.kept:
            restored = _restore_over_unkept(engine, source, head, payload)
        elif write:
            restored = _restore_refused(engine, write)
        else:
            restored = Restored(put_back(engine, key, payload, "restore"))
    if write:
        engine.open_refusals.settle(_RESTORER, [write.id], restored.head.version)
    return restored


def _restore_over_unkept(
    engine: Engine, source: Source | str | None, head: Head, payload: Payload
) -> Restored:
    """The store has the only copy of its current value, so that is set aside first."""
    key, held, aside = head.key, head.payload, None
    if isinstance(source, Source) and payload.exists and (file := source.aside(source.item(key))):
        aside = f"the file {file}"  # The store keeps the old file there when it writes.
    elif isinstance(held, Unkept) and (whole := encode_any(held.original, ONLY_COPY)).kept:
        copy = Write(head, whole, "write", head.version)
        (id_,) = engine.ledger.refusals.keep(_RESTORER, "set_aside", [copy])
        engine.open_refusals.settle(_RESTORER, [id_], head.version)
        aside = f"a refused write: `ccs show {shell_word(key)} --refused {id_}`"
        log.warning("%r had outgrown the ledger. It is kept as %s.", key, aside)
    if aside is None:
        raise InvalidInput(
            f"The ledger has no copy of what {key!r} holds now, and can't take one from here, so "
            "a restore would destroy it. Restore it in the application, with core.restore(), or "
            "copy it and forget the key first."
        )
    return Restored(put_back(engine, key, payload, "restore", over=head.version), aside=aside)


def _restore_refused(engine: Engine, write: RefusedWrite) -> Restored:
    """Like an `update`, so that a peer who writes meanwhile is merged with as well."""
    outcome: list[Restored] = []

    def derive(current: Version) -> Payload:
        payload, how = _merge_refused(engine, write, Head(*current))
        outcome.append(Restored(Head(write.key), how, current))
        return payload

    writer = Writer(engine, Author("restore", new_id()))
    writer.commit([writer.change(write.key, "restore", derive=derive)])
    return outcome[-1]._replace(head=engine.ledger.head(write.key))


def _merge_refused(engine: Engine, write: RefusedWrite, head: Head) -> tuple[Payload, How]:
    base = base_of_refused(engine.ledger.payload(write.key, write.rested_on or 0), write)
    now = head.payload
    if not now.exists or base == now or Change.parse(head.version, now):
        return write.payload, "written"
    if change_of(LedgerPast(engine.ledger), write).is_exactly_in(now):
        return now, "already there"
    merged = repair_of(engine, base, head, write.payload)
    return (merged, "merged") if merged else (write.payload, "replaced")


def put_back(engine: Engine, key: str, payload: Payload, op: str, over: int | None = None) -> Head:
    """Write as an operator, over version `over` or else over whatever is there."""
    writer = Writer(engine, Author(op, new_id()))
    with reaching(engine, key):
        change = writer.change(key, op, force=over is None, expected=over)
        writer.commit([replace(change, payload=payload)])
    return engine.ledger.head(key)
