"""The `StorageBackend` that a guarded `Memory` sits on."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, SupportsIndex
from weakref import WeakValueDictionary

from crewai.memory.types import MemoryRecord, embed_texts
from crewai.memory.unified_memory import Memory

from ccs_adapters.crewai import forgetting, journal, seams
from ccs_adapters.crewai.backends import Backend, Criteria, Vector
from ccs_adapters.crewai.records import Embed, Records
from ccs_adapters.crewai.store import Store
from ccs_core import kit
from ccs_core.calls import Guard

_READS = {"get_record", "list_records", "get_scope_info", "list_scopes", "list_categories", "count"}

_queries: ContextVar[list[Vector] | None] = ContextVar("ccs_crewai_queries", default=None)

_mutex = kit.mutex()
_unmarked: WeakValueDictionary[Path | int, Records] = WeakValueDictionary()
"""The guarded storages that have no marker on disk to name their ledger."""


class Storage:
    """Reads are current across processes, and writes go through the ledger."""

    def __init__(self, store: Store) -> None:
        self._guarded: Store
        vars(self).update(_guarded=store, __wrapped__=store.backend.storage)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._guarded.backend.storage, name)
        if name in _READS:
            return partial(self._read, name)
        is_method = inspect.ismethod(found) and not name.startswith("_")
        return partial(self._guarded.backend.call, name) if is_method else found

    def _read(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self._guarded.records.finish()
        return self._guarded.backend.call(method, *args, **kwargs)

    def search(self, query_embedding: list[float], *args: Any, **kwargs: Any) -> Any:
        if (queries := _queries.get()) is not None and query_embedding not in queries:
            queries.append(query_embedding)
        return self._read("search", query_embedding, *args, **kwargs)

    def save(self, records: list[MemoryRecord]) -> None:
        store, caller = self._guarded, self._guarded.caller()
        staged = {record.id: record for record in records}
        changes = [store.records.change(caller.writer, id_, new) for id_, new in staged.items()]
        store.commit(caller, changes, staged)

    def update(self, record: MemoryRecord) -> None:
        self.save([record])

    def delete(self, *args: Any, **kwargs: Any) -> int:
        return forgetting.forget(self._guarded, Criteria(*args, **kwargs))

    def reset(self, scope_prefix: str | None = None) -> None:
        forgetting.reset(self._guarded, scope_prefix)

    async def asave(self, records: list[MemoryRecord]) -> None:
        await kit.offload(self.save, records)

    async def asearch(self, *args: Any, **kwargs: Any) -> Any:
        return await kit.offload(self.search, *args, **kwargs)

    async def adelete(self, *args: Any, **kwargs: Any) -> int:
        return await kit.offload(self.delete, *args, **kwargs)


class GuardedStorage(Storage):
    """What the user finds as `memory.storage`. It passes for the storage under it."""

    @staticmethod
    def of(store: Store) -> "GuardedStorage":
        kind: type = type(store.backend.storage)
        guarded: GuardedStorage = kit.passing_for(GuardedStorage, kind)(store)
        return guarded

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __copy__(self) -> "GuardedStorage":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "GuardedStorage":
        """Records that live in the object are copied with it, and are then another storage."""
        store = self._guarded
        if not store.records.name.startswith("~"):
            return self
        twin = copy.deepcopy(self.__wrapped__, memo)
        with _mutex:
            return GuardedStorage.of(_new_store(twin, store.guard, None, store.embed))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _unpickled, (self.__wrapped__,)


def _unpickled(storage: Any) -> Any:
    kit.log.warning(
        "An unpickled storage is unguarded until its Memory is passed to coherent(...)."
    )
    return storage


@contextmanager
def noting_queries() -> Iterator[list[Vector]]:
    """The vectors that are searched for inside, in any of the threads that CrewAI starts."""
    queries: list[Vector] = []
    with kit.setting(_queries, queries):
        yield queries


def store_of(memory: Memory) -> Store | None:
    storage = seams.storage_of(memory)
    return storage._guarded if isinstance(storage, GuardedStorage) else None


def guard_of_memory(memories: list[Memory]) -> Guard | None:
    return next((store.guard for store in map(store_of, memories) if store), None)


def guard_memory(memory: Memory, guard: Guard, name: str | None = None) -> Store:
    """Put the guard under a memory, unless one is there."""

    def embed(texts: list[str]) -> list[list[float]]:
        return embed_texts(seams.embedder_of(memory), texts)

    with _mutex:
        if store := store_of(memory):
            return store
        store = _new_store(seams.storage_of(memory), guard, name, embed)
        seams.set_storage(memory, GuardedStorage.of(store))
    return store


def _new_store(storage: Any, guard: Guard, name: str | None, embed: Embed) -> Store:
    core, backend, path = guard.core, Backend.of(storage), seams.location(storage)
    if twin := _twin(storage):
        _require_ledger_of(twin, guard)
        core = core if core.engine.named else twin.core
    if twin and not path:
        name, backend = name or twin.name, twin.backend
    given = core if twin else guard.given_core
    server = "A LanceDB in an object store" if seams.is_remote(storage) else None
    core, name = kit.claim_storage("crewai", given, name=name, path=path, server=server)
    records = Records(name, core, backend, embed)
    store = Store(guard, core.engine.attach(records), backend, embed, core.agent("application"))
    kit.warn_of_a_rival(name, core, store.records)
    if not path or core.url == "memory://":
        _unmarked.setdefault(_identity(storage), store.records)
    if store.records is records and (waiting := journal.entries(store)):
        kit.log.warning(
            "%d saves to this memory are unfinished. See unsaved() and retry_saves().", len(waiting)
        )
    return store


def require_same_ledger(memory: Memory, guard: Guard) -> None:
    store = store_of(memory)
    if records := store.records if store else _twin(seams.storage_of(memory)):
        _require_ledger_of(records, guard)


def _require_ledger_of(records: Records, guard: Guard) -> None:
    if guard.core.engine.named:
        kit.require_one_ledger("This memory", records.engine, guard.core.engine)


def _twin(storage: Any) -> Records | None:
    """The records of another guarded memory on this storage."""
    twin = _unmarked.get(_identity(storage))
    if twin and not kit.is_open(twin.core):
        del _unmarked[_identity(storage)]
        return None
    return twin


def _identity(storage: Any) -> Path | int:
    path = seams.location(storage)
    return path.resolve() if path else id(storage)
