"""The `StorageBackend` that a guarded `Memory` sits on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from crewai.memory.types import MemoryRecord, embed_texts
from crewai.memory.unified_memory import Memory

from ccs_adapters.crewai import forgetting, journal, seams
from ccs_adapters.crewai.backends import Backend, Criteria, Vector
from ccs_adapters.crewai.records import Records
from ccs_adapters.crewai.store import Store
from ccs_core.calls import Guard
from ccs_core.concurrency import Uncopied, offload, setting
from ccs_core.core import require_one_ledger
from ccs_core.log import log
from ccs_core.sources.marker import claim, marker_path
from ccs_core.sources.source import in_memory_name

_READS = {"get_record", "list_records", "get_scope_info", "list_scopes", "list_categories", "count"}

_queries: ContextVar[list[Vector] | None] = ContextVar("ccs_crewai_queries", default=None)

_mutex = threading.RLock()
_unnamed: WeakValueDictionary[int, Store] = WeakValueDictionary()
"""By the id of the storage, which each keeps alive."""


class GuardedStorage(Uncopied):
    """Reads are current across processes, and writes go through the ledger."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def __getattr__(self, name: str) -> Any:
        if name == "store":
            raise AttributeError(name)
        found = getattr(self.store.backend.storage, name)
        if name in _READS:
            return partial(self._read, name)
        is_method = callable(found) and not name.startswith("_")
        return partial(self.store.backend.call, name) if is_method else found

    def _read(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self.store.records.finish()
        return self.store.backend.call(method, *args, **kwargs)

    def search(self, query_embedding: list[float], *args: Any, **kwargs: Any) -> Any:
        if (queries := _queries.get()) is not None and query_embedding not in queries:
            queries.append(query_embedding)
        return self._read("search", query_embedding, *args, **kwargs)

    def save(self, records: list[MemoryRecord]) -> None:
        store, caller = self.store, self.store.caller()
        staged = {record.id: record for record in records}
        changes = [store.records.change(caller.writer, id_, new) for id_, new in staged.items()]
        store.records.commit(
            caller.writer, store.backend, changes, staged, is_model=caller.is_model
        )

    def update(self, record: MemoryRecord) -> None:
        self.save([record])

    def delete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        criteria = Criteria(scope_prefix, categories, record_ids, older_than, metadata_filter)
        return forgetting.forget(self.store, criteria)

    def reset(self, scope_prefix: str | None = None) -> None:
        forgetting.reset(self.store, scope_prefix)

    async def asave(self, records: list[MemoryRecord]) -> None:
        await offload(self.save, records)

    async def asearch(self, *args: Any, **kwargs: Any) -> Any:
        return await offload(self.search, *args, **kwargs)

    async def adelete(self, *args: Any, **kwargs: Any) -> int:
        return await offload(self.delete, *args, **kwargs)


@contextmanager
def noting_queries() -> Iterator[list[Vector]]:
    """The vectors that are searched for inside, in any of the threads that CrewAI starts."""
    queries: list[Vector] = []
    with setting(_queries, queries):
        yield queries


def store_of(memory: Memory) -> Store | None:
    storage = seams.storage_of(memory)
    return storage.store if isinstance(storage, GuardedStorage) else None


def guard_memory(memory: Memory, guard: Guard, name: str | None = None) -> Store:
    """Put the guard under a memory, unless one is there."""
    with _mutex:
        if store := store_of(memory):
            return store
        storage = seams.storage_of(memory)
        core, backend = guard.core, Backend.of(storage)
        if path := seams.location(storage):
            core, marked = claim(marker_path(path), "crewai", guard.given_core)
            name = name or marked
        elif twin := _unnamed.get(id(storage)):
            require_same_ledger(twin, guard)
            name, backend = name or twin.records.name, twin.backend

        def embed(texts: list[str]) -> list[list[float]]:
            return embed_texts(seams.embedder_of(memory), texts)

        records = Records(name or in_memory_name("crewai"), core.engine, backend, embed)
        store = Store(guard, core.engine.attach(records), backend, embed, core.agent("application"))
        if not path:
            _unnamed.setdefault(id(storage), store)
        seams.set_storage(memory, GuardedStorage(store))
    if store.records is records and (waiting := journal.entries(store)):
        log.warning(
            "%d background saves to this memory are unfinished. See unsaved() and retry_saves().",
            len(waiting),
        )
    return store


def require_same_ledger(store: Store, guard: Guard) -> None:
    if guard.core.engine.named:
        require_one_ledger("This memory", store.records.engine, guard.core.engine)
