"""Bring back an old version or a refused write, as a new version."""

from dataclasses import replace

from ccs_core.ledger.model import Head, new_id
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Author
from ccs_core.protocol.values import PURGED, Payload
from ccs_core.sources.addresses import reaching
from ccs_core.views.engine import Engine
from ccs_core.views.writer import Writer


def old_payload(engine: Engine, key: str, version: int | None, refused: str | None) -> Payload:
    if (version is None) == (refused is None):
        raise InvalidInput("Name either a version or a refused write.")
    if refused is not None:
        found = engine.ledger.refusals.find(refused)
        if found is None or found[0].key != key:
            raise InvalidInput(f"{key!r} has no refused write {refused!r}.")
        if found[1] == PURGED:
            raise InvalidInput(f"The value of the refused write {refused!r} was purged.")
        return found[1]
    known = isinstance(version, int) and 0 < version < 2**63
    payload = engine.ledger.payload(key, version) if version and known else None
    if payload is None:
        raise InvalidInput(
            f"{key!r} has no value for version {version}: "
            "it was never written, was purged, or is past its retention."
        )
    return payload


def restore(engine: Engine, key: str, version: int | None, refused: str | None) -> Head:
    """If the key's store can't be reached, the write is left for its next user to finish."""
    payload = old_payload(engine, key, version, refused)
    found = engine.ledger.refusals.find(refused) if refused else None
    if found and (found[0].code == "edit_mismatch" or found[0].op == "call"):
        raise InvalidInput(
            "That refusal holds an edit's new text or a tool's arguments, not a whole value. "
            "See it with `ccs show`."
        )
    return put_back(engine, key, payload, "restore")


def put_back(engine: Engine, key: str, payload: Payload, op: str, over: int | None = None) -> Head:
    """Write as an operator, over version `over` or else over whatever is there."""
    writer = Writer(engine, Author(op, new_id()))
    with reaching(engine, key):
        change = writer.change(key, op, force=over is None, expected=over)
        writer.commit([replace(change, payload=payload)])
    return engine.ledger.head(key)
