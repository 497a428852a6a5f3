"""A guard around a store that the user has. That store keeps holding, indexing and expiring."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, Generic, TypeVar, cast
from weakref import finalize

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import held_stores, queries, seams
from ccs_adapters.langgraph.ledger_store import item_of
from ccs_adapters.langgraph.names import Namespace, item_name, split_name
from ccs_adapters.langgraph.storage import Storage, as_sqlite, full_name, identify, takes_io
from ccs_adapters.langgraph.store import Found, GuardedStore
from ccs_adapters.langgraph.twin import Twin
from ccs_core import MISSING, CoherenceAdapterCore, Limits, kit

T = TypeVar("T")
AnyItem = TypeVar("AnyItem", bound=Item)

_SEARCHES = 3
_PAGE = 1000


class StoreSource(kit.Source):
    def __init__(
        self, name: str, client: BaseStore, as_json: Callable[[Any], Any], limits: Limits
    ) -> None:
        super().__init__(name, limits)
        self.client = client
        self._as_json = as_json

    def ask(self, op: Op) -> Any:
        """By the blocking call where there is one, so that a held lock never waits for a loop."""
        with held_stores.unrouted():
            if not seams.embeds_only_async(self.client):
                with suppress(NotImplementedError):
                    return self.client.batch([op])[0]
            return kit.wait_for(self.client.abatch([op]))[0]

    def load(self, item: str) -> Any:
        found = self.ask(GetOp(*split_name(item), refresh_ttl=False))
        return MISSING if found is None else self._as_json(found.value)

    def apply(self, item: str, value: Any, given: Any, *, again: bool) -> None:
        if not isinstance(given, PutOp) or given.value is None or value is MISSING:
            return super().apply(item, value, given, again=again)
        if _same(self._as_json(dict(given.value)), value):
            # As it was given: with its tuples, dates and models.
            value = _copied(dict(given.value))
        self.ask(given._replace(value=value))
        return None

    def store(self, item: str, value: Any) -> None:
        """An interrupted write, or a restored one."""
        ttl = (self.client.ttl_config or {}).get("default_ttl")
        self.ask(PutOp(*split_name(item), value, ttl=ttl))

    rewritten = store

    def remove(self, item: str) -> None:
        self.ask(PutOp(*split_name(item), None))

    def items(self, prefix: str) -> Iterator[str]:
        namespace = split_name(prefix)[0] if "/" in prefix else ()
        offset = 0
        while page := self.ask(SearchOp(namespace, None, _PAGE, offset, refresh_ttl=False)):
            names = (item_name(hit.namespace, hit.key) for hit in page)
            yield from (name for name in names if name.startswith(prefix))
            offset += len(page)

    def normalise(self, item: str, value: Any) -> Any:
        return self._as_json(value)


def reopen(name: str, address: Mapping[str, str]) -> kit.Source:
    """A `SqliteStore`'s file, for `ccs restore` and `ccs audit`."""
    from langgraph.store.sqlite import SqliteStore

    existing = f"{Path(address['path']).as_uri()}?mode=rw"
    connection = sqlite3.connect(existing, uri=True, check_same_thread=False, isolation_level=None)
    source = StoreSource(name, SqliteStore(connection), as_sqlite, Limits())
    source.writable = "writes" not in address
    finalize(source, connection.close)
    return source


class _kept(Generic[T]):  # Named as the decorator that it is.
    """A `cached_property` with no lock, whose holder might wait for a loop that waits for it."""

    def __init__(self, find: Callable[[Any], T]) -> None:
        self._find = find

    def __get__(self, store: object, owner: type | None = None) -> T:
        if store is None:
            return cast(T, self)
        return cast(T, vars(store).setdefault(self._find.__name__, self._find(store)))


class WrappedStore(Twin, GuardedStore):  # type: ignore[override]
    """What it doesn't guard, such as `setup` and `sweep_ttl`, it passes on."""

    def __init__(
        self, inner: BaseStore, core: CoherenceAdapterCore | None, name: str | None
    ) -> None:
        if name is not None:
            kit.check_label("A store's name", name)
        self._given = core, name
        self._attached = False
        super().__init__()
        if core is not None and not takes_io(inner, core):
            self._guard.open()  # No I/O is left to put off, so a second ledger shows at once.

    @_kept
    def _storage(self) -> Storage:
        return identify(self._inner, *self._given)

    @property
    def core(self) -> CoherenceAdapterCore:
        return self._storage.core

    def _core_for_agents(self) -> CoherenceAdapterCore:
        chosen_by_us = self._storage.inside and self._given[0] is None
        return kit.core_for_ordinary_keys(self.core) if chosen_by_us else self.core

    def _check_core(self, core: CoherenceAdapterCore) -> None:
        if core.engine.named or not self._storage.inside:
            super()._check_core(core)

    @property
    def _prefix(self) -> str:
        return self._source.prefix

    @_kept
    def _source(self) -> StoreSource:
        storage = self._storage
        name = full_name(self._inner, storage)
        source = StoreSource(name, self._inner, storage.as_json, self.core.engine.policy.limits)
        source.address = storage.address
        return source

    @_kept
    def _engine(self) -> kit.Engine:
        """Several store objects, each with its own connection and index, may share one storage."""
        kit.warn_of_a_rival(self._source.name, self.core, self._source)
        return self.core.engine.through(self._source)

    def ledger_key(self, namespace: Namespace, key: str) -> str:
        return self._source.key(item_name(namespace, key))

    def __deepcopy__(self, memo: Any) -> Any:
        """Items that live in the object are copied with it, and are then another storage."""
        if not (kit.is_in_memory(self._storage.name) or isinstance(self._inner, InMemoryStore)):
            return self
        try:
            inner = deepcopy(self._inner, memo)
        except TypeError:  # It holds a connection, so there is only the one storage.
            return self
        return _guarded_again(inner, self.core, None, self._on_stale_write)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _guarded_again, (self._inner, self.core.url, self._given[1], self._on_stale_write)

    def __repr__(self) -> str:
        return f"<guarded {type(self._inner).__name__} on {self.core.url}>"

    def _run(self, ops: Iterable[Op]) -> list[Result]:
        if not self._attached:  # Not earlier: it may use the store, which may not be set up.
            self._engine.attach(self._source)
            self._attached = True
        self._engine.keyspace.share(self._source)
        return super()._run(ops)

    def _get(self, writer: kit.Writer, key: str, op: GetOp) -> Item | None:
        item: Item | None = self._source.ask(op)
        head = self._engine.ledger.head(key)
        if not self._agree(head, item):
            head = self._engine.keyspace.head(key)
            item = self._source.ask(op)
        agree = self._agree(head, item)
        if not writer.observe(head).payload.exists:
            return None
        if item is None or not agree:
            return item_of(head, op)
        return _copy_of(item)

    def _search(self, op: SearchOp) -> Found:
        self._engine.keyspace.finish(self._source)
        for _ in range(_SEARCHES):
            found: list[SearchItem] = self._source.ask(op)
            hits = {self.ledger_key(hit.namespace, hit.key): hit for hit in found}
            heads = self._engine.ledger.heads(hits) if hits else {}
            if doubtful := [key for key, hit in hits.items() if not self._agree(heads[key], hit)]:
                heads |= self._engine.keyspace.heads(doubtful)
            outdated = {key for key in doubtful if not self._agree(heads[key], hits[key])}
            if not outdated:
                break
        current, read = [], []
        for key, hit in hits.items():
            head, hit = heads[key], _copy_of(hit)
            if key in outdated:  # Writers keep overtaking the search, or the store won't take one.
                hit.value = head.payload.value()
                if not head.payload.exists or not queries.matches(hit.value, op.filter):
                    continue
            read.append(head)
            current.append(hit)
        # The SQL stores answer a query from their index, which need not hold every item.
        by_index = op.query and getattr(self._inner, "index_config", None)
        return Found(current, read, bool(by_index) and not isinstance(self._inner, InMemoryStore))

    def _agree(self, head: kit.Head, item: Item | None) -> bool:
        if head.unmarked:
            return False
        if item is None:
            return not head.payload.exists
        return self._engine.keyspace.encode(head.key, item.value).digest == head.payload.digest

    def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        self._engine.keyspace.finish(self._source)
        namespaces: list[Namespace] = self._source.ask(op)
        return namespaces

    def _commit(self, writer: kit.Writer, changes: Sequence[kit.Change]) -> Mapping[str, kit.Head]:
        most = self._engine.policy.limits.commit_keys
        heads: dict[str, kit.Head] = {}
        for start in range(0, len(changes), most):
            heads |= writer.commit(changes[start : start + most])
        return heads


def _guarded_again(
    inner: BaseStore,
    core: CoherenceAdapterCore | str,
    name: str | None,
    policy: kit.StalePolicy | None,
) -> WrappedStore:
    """A core can't be pickled, so a pickle has its URL."""
    store = WrappedStore(inner, kit.default_core(core) if isinstance(core, str) else core, name)
    store._on_stale_write = policy
    return store


def _same(given: object, judged: object) -> bool:
    """False if the value was merged. One that can't be compared is never merged."""
    try:
        return bool(given == judged)
    except Exception:
        return True


def _copied(value: dict[str, Any]) -> dict[str, Any]:
    """A field that can't be copied, such as a lock, is shared."""
    copied = dict(value)
    for name, field in value.items():
        with suppress(Exception):
            copied[name] = deepcopy(field)
    return copied


def _copy_of(item: AnyItem) -> AnyItem:
    item = copy(item)
    item.value = _copied(item.value) if isinstance(item.value, dict) else deepcopy(item.value)
    return item
