"""Forgetting: tombstones, and a numbered log of each forget.

The log is what lets a queued save, in any process, learn that it has been overtaken, and what
lets a forget be undone. It holds ids and criteria, never a record's text.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai import journal
from ccs_adapters.crewai.backends import Criteria
from ccs_adapters.crewai.scopes import report_miss
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import InvalidInput
from ccs_core.kit import Write, log, new_id

_EMBEDDED_AT_ONCE = 256


@dataclass(frozen=True)
class Forget:
    number: int
    by: str
    criteria: Criteria
    removed: dict[str, int]
    """Record id → its last version."""
    excess: list[str]
    """The ids among those that the criteria did not ask for."""


def latest(store: Store) -> int:
    return store.records.engine.keyspace.head(_log_key(store)).version


def since(store: Store, number: int) -> list[Forget]:
    found = (_entry(store, later) for later in range(number + 1, latest(store) + 1))
    return [entry for entry in found if entry]


def forget(store: Store, criteria: Criteria) -> int:
    count = _remove(store, criteria, lambda: store.backend.to_delete(criteria))
    if not count:
        report_miss(store, store.caller(), criteria.scope_prefix)
    return count


def reset(store: Store, scope: str | None) -> None:
    with store.records.locked():
        _remove(store, Criteria(scope), lambda: store.backend.to_reset(scope))
        if not (scope or "").strip("/"):
            store.backend.after_full_reset()


def _remove(store: Store, criteria: Criteria, select: Callable[[], list[MemoryRecord]]) -> int:
    records, caller = store.records, store.caller()
    writer = caller.writer
    with records.locked():
        records.finish()
        selected = select()
        heads = records.heads_of(selected)
        # Only a forget by id rests on having seen the record.
        named = set(criteria.record_ids or ())
        changes = {id_: records.change(writer, id_, None, force=id_ not in named) for id_ in heads}
        for id_, change in changes.items():
            if conflict := writer.conflict_of(change, heads[id_]):
                caller.recall_state.must_show.add(id_)
                writer.refuse(conflict, [Write(heads[id_], change.payload, change.op)])
            records.cache_version(heads[id_])
        excess = [record.id for record in selected if not criteria.asks_for(record)]
        entry = {
            "id": new_id(),
            "by": writer.author.name,
            "criteria": criteria.dump(),
            "removed": {id_: head.version for id_, head in heads.items()},
            "excess": excess,
        }
        number = _log(store, caller, entry)
        ids, at_once = list(changes), records.engine.policy.limits.commit_keys
        for start in range(0, len(ids), at_once):
            part = dict.fromkeys(ids[start : start + at_once])
            store.commit(caller, [changes[id_] for id_ in part], part)
        if ids:
            journal.drop(store, caller, lambda _, key: _is_forgotten(store, key))
    if excess:
        caller.trace("over-broad-forget", _log_key(store), number, excess=len(excess))
        log.warning(
            "A forget removed %d records that it did not ask for. "
            "undo_forget(memory, %d, excess_only=True) brings them back.",
            *(len(excess), number),
        )
    return len(heads)


def _is_forgotten(store: Store, key: str) -> bool:
    return store.records.successor(store.records.head(store.records.item(key))) is None


def _log(store: Store, caller: Caller, entry: dict[str, object]) -> int:
    view = store.bookkeeping_view(caller)
    try:
        return view.write(_log_key(store), entry, force=True).version
    except InvalidInput as why:
        log.warning("This forget can't be noted, so undo_forget() won't undo it: %s", why)
        nothing = {"criteria": Criteria(record_ids=[]).dump(), "removed": {}, "excess": []}
        return view.write(_log_key(store), entry | nothing, force=True).version


def undo(store: Store, number: int | None, *, excess_only: bool) -> list[MemoryRecord]:
    records, caller = store.records, store.caller()
    entry = _entry(store, latest(store) if number is None else number)
    if entry is None:
        raise InvalidInput(f"This memory has no forget {number or 'yet'} on record.")
    wanted = []
    for id_ in entry.excess if excess_only else entry.removed:
        payload = records.engine.ledger.payload(records.key(id_), entry.removed[id_])
        if payload is None:
            raise InvalidInput(
                f"Forget {entry.number} can't be undone: record {id_} was purged, or is past the "
                "ledger's retention or limits."
            )
        wanted.append(MemoryRecord(id=id_, **payload.value()))
    restored: list[MemoryRecord] = []
    at_once = min(_EMBEDDED_AT_ONCE, records.engine.policy.limits.commit_keys)
    for start in range(0, len(wanted), at_once):
        part = wanted[start : start + at_once]
        for record, vector in zip(part, store.embed([r.content for r in part]), strict=True):
            record.embedding = vector or None
        with records.locked():
            heads = records.heads([record.id for record in part])
            staged = {r.id: r for r in part if not heads[r.id].payload.exists}
            changes = [records.change(caller.writer, r.id, r, expected=0) for r in staged.values()]
            store.commit(replace(caller, is_model=False), changes, staged)
        restored += staged.values()
    return restored


def _log_key(store: Store) -> str:
    return store.records.side_key("forgets")


def _entry(store: Store, number: int) -> Forget | None:
    payload = store.records.engine.ledger.payload(_log_key(store), number)
    if payload is None or not payload.exists:
        return None
    value = payload.value()
    criteria = Criteria.load(value["criteria"])
    return Forget(number, value["by"], criteria, value["removed"], value["excess"])
