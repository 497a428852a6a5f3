"""`Memory.update`, which reads a record, embeds, and writes the whole record back."""

from typing import Any

from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.records import value_of
from ccs_adapters.crewai.runs import tool_writes
from ccs_adapters.crewai.saves import MAX_ATTEMPTS, too_busy
from ccs_adapters.crewai.scopes import check_move
from ccs_adapters.crewai.storage import Storage
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import Conflict


class _HeldUpdate(Storage):
    """Notes the record that `Memory.update` starts from, and holds its write back."""

    before: MemoryRecord | None = None
    after: MemoryRecord | None = None

    def get_record(self, record_id: str) -> MemoryRecord | None:
        found: MemoryRecord | None = self._read("get_record", record_id)
        self.before = found
        return found

    def update(self, record: MemoryRecord) -> None:
        self.after = record


def update(proceed: Any, memory: Memory, store: Store, asked: dict[str, Any]) -> Any:
    records, caller = store.records, store.caller()
    for _ in range(MAX_ATTEMPTS):
        edit = _HeldUpdate(store)
        result = proceed(seams.with_storage(memory, edit))
        if edit.before is None or edit.after is None:
            return result
        id_ = edit.before.id
        with records.locked():
            head = records.head(id_)
            if not records.holds(head, edit.before):
                continue
            change = records.change(caller.writer, id_, edit.after)
            if _spares_peers_change(store, caller, id_, edit.before, asked):
                change = records.change_on_top(caller.writer, edit.after)
            try:
                after = store.commit(caller, [change], {id_: edit.after})
            except Conflict:
                caller.recall_state.must_show.add(id_)
                raise
            tool_writes().add((head.key, head.version, after[head.key].version))
        check_move(caller, after[head.key], edit.before.scope, edit.after.scope, memory.root_scope)
        return result
    raise too_busy()


def _spares_peers_change(
    store: Store, caller: Caller, id_: str, current: MemoryRecord, asked: dict[str, Any]
) -> bool:
    """An update sets only the fields it names, so a peer's change to the others is safe."""
    seen = caller.seen(store.records.key(id_))
    was = seen and store.records.at_version(id_, seen.version)
    if not was:
        return False
    before, now = value_of(was), value_of(current)
    changed = [name for name in now if before[name] != now[name]]
    return bool(changed) and all(asked.get(name) is None for name in changed)
