"""Refuse a fact, and follow it until it reaches memory.

The core follows a refusal on one key. A fact may instead arrive as a new record, or by a retry.
"""

from collections.abc import Sequence
from contextlib import suppress

from ccs_adapters.crewai import journal
from ccs_adapters.crewai.checks import Objection
from ccs_adapters.crewai.journal import Save
from ccs_adapters.crewai.peer_change import PeerChange
from ccs_adapters.crewai.plans import Plan
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import Conflict


def refuse(
    store: Store, caller: Caller, save: Save, fact: str, objection: Objection, *, has_model: bool
) -> None:
    writer, conflict = caller.writer, objection.conflict
    open_refusals = writer.engine.open_refusals
    id_ = save.options.get(journal.REFUSAL)  # A retry's value has been kept already.
    with suppress(Conflict):
        writer.refuse(conflict, [] if id_ else objection.kept, objection.repair)
    if id_ is None and objection.kept:
        id_ = next(reversed(open_refusals.of(writer.author).get(conflict.key, [])), None)
    if not objection.retryable:  # Nobody is to put a forgotten or outdated fact back.
        open_refusals.settle(writer.author, [id_] if id_ else [])
    elif not has_model:
        journal.refused(store, caller, save, fact, conflict, id_)
    elif id_:
        caller.recollection.refusals.add(id_)


def settle(store: Store, caller: Caller, save: Save, stored: Sequence[Plan]) -> None:
    """Close the earlier refusals that these plans have answered."""
    author, records = caller.writer.author, store.records
    arrived = (
        [save.options[journal.REFUSAL]] if stored and save.options.get(journal.REFUSAL) else []
    )
    new = "\n".join(plan.inserted.content for plan in stored if plan.inserted)
    # The core lets go of a refusal when its run ends, which can be before the automatic save.
    waiting = caller.recollection.refusals.copy()
    for key, ids in records.engine.open_refusals.of(author).items() if new else ():
        if key.startswith(records.prefix):
            waiting.update(ids)
    arrived += [id_ for id_ in waiting if new and _is_in(new, store, id_)]
    if arrived:
        caller.recollection.refusals.difference_update(arrived)
        records.engine.open_refusals.settle(author, arrived)
    # A program that has looked again and saved again has made up its mind about these records.
    replaced = (id_ for plan in stored for id_ in plan.replaced.keys() - plan.unseen)
    if not save.automatic and (keys := {k for k in map(records.key, replaced) if caller.seen(k)}):
        journal.drop(store, caller, lambda agent, key: agent == save.agent and key in keys)


def _is_in(text: str, store: Store, refusal: str) -> bool:
    kept = store.records.engine.ledger.refusals.write(refusal)
    if kept is None or not (kept.payload.exists and kept.payload.kept):
        return False
    base = store.records.earlier(store.records.item(kept.key), kept.rested_on or 0)
    refused = kept.payload.value()["content"]
    return PeerChange([(base.content if base else "", refused)], refused).is_kept_in(text)
