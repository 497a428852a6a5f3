"""A memory's records as keys of the ledger.

A record's value leaves out its vector and its access time: neither is content, so neither takes a
version. Where the ledger must write a record by itself (after a crash, for a restore), the
memory's own embedder makes the vector again.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.backends import Backend, as_json
from ccs_core import MISSING, CoherenceAdapterCore, InvalidInput
from ccs_core.kit import Change, Engine, Head, Payload, Source, Writer, block, mutex

Embed = Callable[[list[str]], list[list[float]]]
Staged = Mapping[str, MemoryRecord | None]
"""The records of a commit, with their vectors, by id. None for one that it deletes."""

_LABEL_WORDS = 4
_CACHED_VERSIONS = 4096


def value_of(record: MemoryRecord) -> dict[str, Any]:
    return {
        "content": record.content,
        "scope": record.scope,
        "categories": list(record.categories),
        "metadata": as_json(record.metadata),
        "importance": float(record.importance),
        "created_at": record.created_at.isoformat(),
        "source": record.source or None,
        "private": record.private,
    }


@dataclass
class _Batch:
    """Lets the core work key by key while the storage is read and written once."""

    backend: Backend
    loaded: dict[str, MemoryRecord | None]
    staged: Staged = field(default_factory=dict)
    waiting: set[str] = field(default_factory=set)
    applied: set[str] = field(default_factory=set)


class Records(Source):
    """One for each physical storage, shared by all the memories on it."""

    advice = "Search memory for it again, apply your change to what you find, then save."
    replaces_atomically = False  # Only a stock LanceDB storage does.

    def __init__(
        self, name: str, core: CoherenceAdapterCore, backend: Backend, embed: Embed
    ) -> None:
        super().__init__(name, core.engine.policy.limits)
        self.core, self.engine = core, core.engine
        self.backend = backend
        self._embed = embed
        self._mutex = mutex()
        self._own_batch: _Batch | None = None
        self.address = seams.address(backend.storage)
        self._cached: OrderedDict[tuple[str, int], Payload] = OrderedDict()

    def side_key(self, name: str) -> str:
        """For what the adapter keeps about this storage, outside it."""
        return f"{self.prefix[:-1]}+{name}"

    def load(self, item: str) -> Any:
        batch = self._batch()
        if item in batch.loaded:
            record = batch.loaded[item]
        else:
            record = next(iter(batch.backend.fetch([item])), None)
        return MISSING if record is None else value_of(record)

    def store(self, item: str, value: Any) -> None:
        batch = self._batch()
        if item in batch.applied:
            return
        record = batch.staged.get(item)
        if record is None or not self._has_value(record, value):
            record = MemoryRecord(id=item, embedding=self._embed([value["content"]])[0], **value)
        is_new = self.load(item) is MISSING
        if is_new and item in batch.waiting:
            new = [r for id_, r in batch.staged.items() if r and id_ in batch.waiting]
            self._apply(batch, [r.id for r in new], lambda: batch.backend.call("save", new))
        elif is_new:
            self._apply(batch, [item], lambda: batch.backend.call("save", [record]))
        else:
            self._apply(batch, [item], lambda: batch.backend.replace(record))

    def _has_value(self, record: MemoryRecord, value: Any) -> bool:
        """By hash, since a value may be too deep to compare, or hold objects with no `==`."""
        encode = partial(self.engine.keyspace.encode, self.key(record.id))
        return encode(value_of(record)).digest == encode(value).digest

    def rewritten(self, item: str, value: Any) -> None:
        if self._batch().staged.get(item):  # It may have a new vector or access time.
            self.store(item, value)

    def remove(self, item: str) -> None:
        batch = self._batch()
        if item not in batch.applied:
            ids = [id_ for id_ in batch.waiting if batch.staged[id_] is None and id_ != item]
            ids.append(item)
            self._apply(batch, ids, lambda: batch.backend.call("delete", record_ids=ids))

    def _apply(self, batch: _Batch, ids: list[str], write: Callable[[], object]) -> None:
        for id_ in ids:
            batch.loaded.pop(id_, None)
        try:
            write()
        except BaseException:  # The core now puts the old values back, one by one.
            batch.loaded, batch.staged, batch.waiting, batch.applied = {}, {}, set(), set()
            raise
        batch.applied.update(batch.staged.keys() & ids)

    def items(self, prefix: str) -> Iterable[str]:
        return [record.id for record in self.backend.scan(None) if record.id.startswith(prefix)]

    def label(self, item: str) -> str:
        """A model never sees a record's id, so we go by its first words."""
        versions = self.engine.ledger.newest_first(self.key(item))
        payload = next((v.payload for v in versions if v.payload.exists and v.payload.kept), None)
        words = payload.value()["content"].split() if payload else ["a memory"]
        return " ".join(words[:_LABEL_WORDS])[:40] + ("…" if len(words) > _LABEL_WORDS else "")

    def _batch(self) -> _Batch:
        return self._own_batch or _Batch(self.backend, {})

    def finish(self) -> None:
        """Wait for the writes under way, and complete those whose writer died."""
        self.engine.keyspace.finish(self)

    def locked(self) -> AbstractContextManager[None]:
        """Held across processes from checking a plan to its commit, never while planning."""
        return self.engine.ledger.locks.hold([self.prefix], purpose="update")

    @block
    def _prefetched(
        self, backend: Backend, ids: Collection[str]
    ) -> Generator[tuple[Engine, _Batch], None, None]:
        """An engine whose source for these records works on one batch."""
        with self.locked():
            self.finish()
            loaded = dict.fromkeys(ids) | {record.id: record for record in backend.fetch(ids)}
            batched = copy(self)
            batched._own_batch = _Batch(backend, loaded)
            yield self.engine.through(batched), batched._own_batch

    def heads(self, ids: Collection[str]) -> dict[str, Head]:
        """By id, in step with the storage."""
        if not ids:
            return {}
        with self._prefetched(self.backend, ids) as (engine, _):
            heads = engine.keyspace.heads([self.key(id_) for id_ in ids])
        return {id_: heads[self.key(id_)] for id_ in ids}

    def head(self, id_: str) -> Head:
        return self.heads([id_])[id_]

    def heads_of(self, found: Sequence[MemoryRecord]) -> dict[str, Head]:
        """The heads of records just read. Those that the ledger has as they are cost no query."""
        known = self.engine.ledger.heads([self.key(record.id) for record in found]) if found else {}
        heads = {record.id: known[self.key(record.id)] for record in found}
        return heads | self.heads([r.id for r in found if not self.holds(heads[r.id], r)])

    def holds(self, head: Head, record: MemoryRecord) -> bool:
        digest = self.engine.keyspace.encode(head.key, value_of(record)).digest
        return digest == head.payload.digest == head.source_digest

    def cache_version(self, head: Head) -> None:
        """In this process only, so that a fact can be recognised even after it has been purged."""
        if not head.payload.kept:
            return
        with self._mutex:
            self._cached[head.key, head.version] = head.payload
            self._cached.move_to_end((head.key, head.version))
            if len(self._cached) > _CACHED_VERSIONS:
                self._cached.popitem(last=False)

    def at_version(self, id_: str, version: int) -> MemoryRecord | None:
        """A version of a record, without its vector; None if it is no longer kept."""
        key = self.key(id_)
        payload = self._cached.get((key, version)) or self.engine.ledger.payload(key, version)
        return MemoryRecord(id=id_, **payload.value()) if payload and payload.exists else None

    def successor(self, head: Head) -> str | None:
        """The id under which a record lives on: its own, or the one it was consolidated into."""
        passed = set()
        while not head.payload.exists:
            passed.add(head.key)
            if (key := head.standing.superseded_by) is None or key in passed:
                return None
            head = self.head(self.item(key))
        return self.item(head.key)

    def change(self, writer: Writer, id_: str, record: MemoryRecord | None, **how: Any) -> Change:
        if record is None:
            return writer.change(self.key(id_), "forget", **how)
        return writer.change(self.key(id_), "write", value_of(record), **how)

    def change_on_top(self, writer: Writer, record: MemoryRecord) -> Change:
        """For a record made from the current one, under the lock. Its writer's view stays stale."""
        return writer.change(self.key(record.id), "update", derive=lambda _: value_of(record))

    def commit(
        self, writer: Writer, backend: Backend, changes: Sequence[Change], staged: Staged
    ) -> dict[str, Head]:
        with self._prefetched(backend, staged) as (engine, batch):
            # Inserts and deletes go to the storage together; a merge may still alter an update.
            batch.staged = staged
            batch.waiting = {id_ for id_, new in staged.items() if not (new and batch.loaded[id_])}
            return replace(writer, engine=engine).commit(changes)


class _Reopened(Source):
    """For `ccs audit` and `ccs restore`, which have the storage but not its embedder."""

    writable = False

    def __init__(self, name: str, backend: Backend) -> None:
        super().__init__(name)
        self._backend = backend

    def load(self, item: str) -> Any:
        return next(map(value_of, self._backend.fetch([item])), MISSING)

    def store(self, item: str, value: Any) -> None:
        raise InvalidInput("Only the application has the embedder that a CrewAI record needs.")

    def remove(self, item: str) -> None:
        self._backend.call("delete", record_ids=[item])

    def items(self, prefix: str) -> Iterable[str]:
        return [record.id for record in self._backend.scan(None) if record.id.startswith(prefix)]


def reopen(name: str, address: Mapping[str, str]) -> Source:
    from crewai.memory.storage.lancedb_storage import LanceDBStorage

    if not Path(address["path"]).is_dir():
        raise InvalidInput(f"There is no folder {address['path']}.")
    storage = LanceDBStorage(address["path"], address["table"], compact_every=0)
    return _Reopened(name, Backend.of(storage))
