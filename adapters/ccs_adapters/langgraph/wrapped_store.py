"""A guard around a store that the user has. That store keeps holding, indexing and expiring."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any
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

from ccs_adapters.langgraph import queries, seams
from ccs_adapters.langgraph.ledger_store import item_of
from ccs_adapters.langgraph.names import Namespace, item_name, split_name
from ccs_adapters.langgraph.storage import as_sqlite, identify
from ccs_adapters.langgraph.store import GuardedStore
from ccs_core.concurrency import setting, wait_for
from ccs_core.core import CoherenceAdapterCore
from ccs_core.ledger.model import Head
from ccs_core.sources.source import MISSING, Source
from ccs_core.views.judge import Change
from ccs_core.views.view import View, observe
from ccs_core.views.writer import Writer

_SEARCHES = 3
_PAGE = 1000

_puts: ContextVar[Mapping[str, PutOp] | None] = ContextVar("ccs_langgraph_puts", default=None)
_client: ContextVar[tuple[str, BaseStore] | None] = ContextVar("ccs_langgraph_client", default=None)
"""Several store objects, each with its own connection and index, may share one storage."""


class StoreSource(Source):
    def __init__(self, name: str, client: BaseStore, as_json: Callable[[Any], Any]) -> None:
        super().__init__(name)
        self.client = client
        self._as_json = as_json

    def ask(self, op: Op) -> Any:
        """By the blocking call where there is one, so that a held lock never waits for a loop."""
        client = self._client()
        if not seams.embeds_only_async(client):
            try:
                return client.batch([op])[0]
            except NotImplementedError:
                pass
        return wait_for(client.abatch([op]))[0]

    def _client(self) -> BaseStore:
        calling = _client.get()
        return calling[1] if calling and calling[0] == self.name else self.client

    def load(self, item: str) -> Any:
        found = self.ask(GetOp(*split_name(item), refresh_ttl=False))
        return MISSING if found is None else self._as_json(found.value)

    def store(self, item: str, value: Any) -> None:
        op = (_puts.get() or {}).get(self.key(item))
        if op is None or op.value is None:  # An interrupted write, or a restored one.
            ttl = (self._client().ttl_config or {}).get("default_ttl")
            op = PutOp(*split_name(item), value, ttl=ttl)
        elif self._as_json(dict(op.value)) == value:
            value = deepcopy(dict(op.value))  # As it was given: with its tuples, dates and models.
        self.ask(op._replace(value=value))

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


def reopen(name: str, address: Mapping[str, str]) -> Source:
    """A `SqliteStore`'s file, for `ccs restore` and `ccs audit`."""
    from langgraph.store.sqlite import SqliteStore

    existing = f"{Path(address['path']).as_uri()}?mode=rw"
    connection = sqlite3.connect(existing, uri=True, check_same_thread=False, isolation_level=None)
    source = StoreSource(name, SqliteStore(connection), as_sqlite)
    source.writable = "writes" not in address
    finalize(source, connection.close)
    return source


class WrappedStore(GuardedStore):
    """What it doesn't guard, such as `setup` and `sweep_ttl`, it passes on."""

    def __init__(
        self, inner: BaseStore, core: CoherenceAdapterCore | None, name: str | None
    ) -> None:
        storage = identify(inner, core, name)
        self._inner = inner
        self._source = StoreSource(storage.name, inner, storage.as_json)
        self._source.address = storage.address
        self._attached = False
        super().__init__(storage.core, self._source.prefix)

    @property
    def supports_ttl(self) -> bool:  # type: ignore[override]
        return self._inner.supports_ttl

    @property
    def ttl_config(self) -> Any:  # type: ignore[override]
        return self._inner.ttl_config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __repr__(self) -> str:
        return f"<guarded {type(self._inner).__name__} on {self.core.url}>"

    def _run(self, ops: Iterable[Op]) -> list[Result]:
        with setting(_client, (self._source.name, self._inner)):
            if not self._attached:  # Not earlier: it may use the store, which may not be set up.
                self._source = self._engine.attach(self._source)
                self._source.client, self._attached = self._inner, True
            return super()._run(ops)

    def _get(self, view: View, key: str, op: GetOp) -> Item | None:
        item: Item | None = self._source.ask(op)
        head = self._engine.ledger.head(key)
        if not self._agree(head, item):
            head = self._engine.keyspace.head(key)
            item = self._source.ask(op)
        agree = self._agree(head, item)
        if not observe(view, head).exists:
            return None
        if item is None or not agree:
            return item_of(head, op)
        return deepcopy(item)

    def _search(self, view: View, op: SearchOp) -> tuple[list[SearchItem], bool]:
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
        current = []
        for key, hit in hits.items():
            head, hit = heads[key], deepcopy(hit)
            if key in outdated:  # Writers keep overtaking the search, or the store won't take one.
                if not head.payload.exists or not queries.matches(head.payload.plain(), op.filter):
                    continue
                hit.value = head.payload.plain()
            observe(view, head)
            current.append(hit)
        # The SQL stores answer a query from their index, which need not hold every item.
        by_index = op.query and getattr(self._inner, "index_config", None)
        return current, bool(by_index) and not isinstance(self._inner, InMemoryStore)

    def _agree(self, head: Head, item: Item | None) -> bool:
        if head.unfinished or (head.version and head.held is None):
            return False
        if item is None:
            return not head.payload.exists
        return self._engine.keyspace.encode(head.key, item.value).digest == head.payload.digest

    def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        self._engine.keyspace.finish(self._source)
        namespaces: list[Namespace] = self._source.ask(op)
        return namespaces

    def _commit(
        self, writer: Writer, changes: Sequence[Change], puts: Mapping[str, PutOp]
    ) -> Mapping[str, Head]:
        with setting(_puts, puts):
            return writer.commit(changes)
