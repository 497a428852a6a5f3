"""`CCSStore`: a LangGraph store that keeps its items in the ledger."""

from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, Literal

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    PutOp,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from ccs_adapters.langgraph import queries
from ccs_adapters.langgraph.names import Namespace, name_prefixes, split_name
from ccs_adapters.langgraph.store import Found, GuardedStore
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.kit import OWN_STORE, Head, Writer, check_core, require_positive


class CCSStore(GuardedStore):
    """A complete `BaseStore` that refuses a stale put or delete. It has no semantic index.

    Give it either a `core`, or the `url` and the settings of a `CoherenceAdapterCore`. All
    `CCSStore`s on one ledger hold the same items.
    """

    supports_ttl = True
    _prefix = OWN_STORE

    def __init__(
        self,
        strategy: Literal["lazy", "eager"] | None = None,
        *,
        url: str | None = None,
        core: CoherenceAdapterCore | None = None,
        ttl: TTLConfig | None = None,
        **settings: Any,
    ) -> None:
        if "index" in settings:
            raise InvalidInput(
                "CCSStore has no semantic index. Guard a store that has one instead, as in "
                "coherent(InMemoryStore(index=...))."
            )
        check_core(core)
        has_settings = url is not None or settings
        if core and (has_settings or strategy not in (None, core.engine.policy.strategy)):
            raise InvalidInput("A core has its own URL and settings. Pass either it or those.")
        self._open = partial(CoherenceAdapterCore, url, strategy or "lazy", **settings)
        self._opened = [core] if core else []
        self.ttl_config = ttl
        super().__init__()

    @property
    def core(self) -> CoherenceAdapterCore:
        if not self._opened:
            self._opened.append(self._open())
        return self._opened[0]  # The first, if several threads opened one.

    def __repr__(self) -> str:
        return f"<CCSStore on {self.core.url}>"

    def _get(self, writer: Writer, key: str, op: GetOp) -> Item | None:
        head = self._engine.keyspace.head(key)
        if not writer.observe(head).payload.exists:
            return None
        if head.ttl and op.refresh_ttl:
            self._engine.ledger.refresh([key])
        return item_of(head, op)

    def _search(self, op: SearchOp) -> Found:
        ledger = self._engine.ledger
        live = [
            head
            for start in name_prefixes(op.namespace_prefix)
            for head in ledger.heads_under(self._prefix + start)
            if head.payload.exists and not head.expired
        ]
        heads = [head for head in live if head.standing.role != "historical"]
        heads.sort(key=lambda head: (head.created_at, head.key))
        found: list[Head] = []
        for head in heads:
            if len(found) == op.offset + op.limit:
                break
            if not op.filter or queries.matches(head.payload.plain(), op.filter):
                found.append(head)
        found = found[op.offset : op.offset + op.limit]
        if op.refresh_ttl and (expiring := [head.key for head in found if head.ttl]):
            ledger.refresh(expiring)
        hits = [
            SearchItem(*self._split(h.key), h.payload.value(), *_times(h.created_at, h.at))
            for h in found
        ]
        return Found(hits, found, len(heads) < len(live))

    def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        keys = self._engine.ledger.keys(self._prefix)
        return queries.listing({self._split(key)[0] for key in keys}, op)

    def _ttl(self, op: PutOp) -> float | None:
        if op.ttl is None:
            return None
        require_positive("ttl", op.ttl)
        return op.ttl * 60

    def _split(self, key: str) -> tuple[Namespace, str]:
        return split_name(key.removeprefix(self._prefix))


def item_of(head: Head, op: GetOp) -> Item:
    value, (created, updated) = head.payload.value(), _times(head.created_at, head.at)
    return Item(
        value=value, key=op.key, namespace=op.namespace, created_at=created, updated_at=updated
    )


@lru_cache(maxsize=512)
def _times(created_at: float | None, at: float | None) -> tuple[datetime, datetime]:
    return datetime.fromtimestamp(created_at or at or 0, UTC), datetime.fromtimestamp(at or 0, UTC)
