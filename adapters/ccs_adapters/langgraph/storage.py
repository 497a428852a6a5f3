"""What is under a user's store: which storage it is, and what it makes of a value."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

from langgraph.store.base import BaseStore
from pydantic_core import to_jsonable_python

from ccs_adapters.langgraph import postgres
from ccs_adapters.langgraph.names import split_name
from ccs_core import CoherenceAdapterCore, InvalidInput, kit

_ON_A_SERVER = ("redis", "mongodb", "mysql")
_claimed: dict[int, "Storage"] = {}
"""By the id of each store object that has been guarded, while it lives. It may be unhashable."""


class Storage(NamedTuple):
    core: CoherenceAdapterCore
    name: str
    as_json: Callable[[Any], Any]
    """Gives the same for a value that is put, and for what the store then returns."""
    address: Mapping[str, str] | None = None
    by_schema: bool = False
    """`name` is only the database's. See `full_name`."""
    inside: bool = False
    """We put the ledger in the store's own database."""


def takes_io(store: BaseStore, core: CoherenceAdapterCore) -> bool:
    """Whether `identify` does, though it is given a core."""
    return _is_a("sqlite", store) or (_is_a("postgres", store) and not core.engine.named)


def _is_a(kind: str, store: BaseStore) -> bool:
    return any(f"langgraph.store.{kind}" in base.__module__ for base in type(store).__mro__)


def identify(store: BaseStore, core: CoherenceAdapterCore | None, name: str | None) -> Storage:
    sqlite, in_postgres = _is_a("sqlite", store), _is_a("postgres", store)
    as_json = as_sqlite if sqlite else _as_jsonb if in_postgres else _as_json
    if sqlite and (path := sqlite_file(store)):
        claim = kit.claim_storage("langgraph", core, name=name, path=path)
        address = {"kind": "langgraph-sqlite", "path": str(path)}
        if getattr(store, "index_config", None) or (store.ttl_config or {}).get("default_ttl"):
            address["writes"] = "by the application"  # Only it has the embedder and the TTL.
        return Storage(*claim, as_json, address)
    if (
        (name or in_postgres)
        and id(store) in _claimed
        and not kit.is_open(_claimed[id(store)].core)
    ):
        del _claimed[id(store)]
    if id(store) not in _claimed:
        if in_postgres:
            own_name = name or postgres.names_of(store)[1]
            core, inside = _choose_ledger(store, core, name)
            found = Storage(core, own_name, as_json, by_schema=not name, inside=inside)
        else:
            on_a_server = any(_is_a(kind, store) for kind in _ON_A_SERVER)
            server = f"A {type(store).__name__}" if on_a_server else None
            found = Storage(
                *kit.claim_storage("langgraph", core, name=name, server=server), as_json
            )
        _claimed.setdefault(id(store), found)
        finalize(store, _claimed.pop, id(store), None)
    first = _claimed[id(store)]
    if first.inside and core and not core.engine.named:
        core = _choose_ledger(store, core, None if first.by_schema else first.name)[0]
    kit.require_one_ledger("This store", first.core.engine, (core or first.core).engine)
    first = first._replace(core=core or first.core)
    return first._replace(name=name, by_schema=False) if name else first


def _choose_ledger(
    store: BaseStore, core: CoherenceAdapterCore | None, name: str | None
) -> tuple[CoherenceAdapterCore, bool]:
    if kit.is_named(core):
        return core or kit.default_core(), False
    table = postgres.table_of(store, name)
    what = f"The LangGraph store {table.address}"
    storage = kit.PostgresStorage(what, postgres.settings_of(store), table, name)
    return storage.choose_ledger(core, kit.default_url())


def full_name(store: BaseStore, storage: Storage) -> str:
    """Asked as late as can be, since `setup` may yet make the table in another schema."""
    if not storage.by_schema:
        return storage.name

    def holds(head: kit.Head) -> bool:
        found = postgres.stored_json(store, *split_name(head.key.partition("/")[2]))
        return found is not None and _as_jsonb(json.loads(found)) == head.payload.plain()

    ledger = storage.core.engine.ledger
    return postgres.table_of(store).name_in(ledger, holds, inside=storage.inside)


def sqlite_file(store: Any) -> Path | None:
    query = "PRAGMA database_list"
    if hasattr(store.conn, "execute_fetchall"):
        rows = kit.wait_for(store.conn.execute_fetchall(query))
    else:
        with store.lock:
            rows = store.conn.execute(query).fetchall()
    return Path(rows[0][2]) if rows[0][2] else None


def _as_json(value: Any) -> Any:
    try:
        return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="constants")
    except (TypeError, ValueError):
        return value  # It is versioned by its hash.


class _NotJson(InvalidInput, TypeError):
    """The store itself raises `TypeError` for such a value."""


def as_sqlite(value: Any) -> Any:
    import orjson

    try:
        return orjson.loads(orjson.dumps(value))
    except TypeError as error:
        raise _NotJson(f"SqliteStore can't hold this value. {error}.") from None


def _as_jsonb(value: Any) -> Any:
    try:
        return _jsonb_numbers(_as_json(value))
    except RecursionError:
        return value


def _jsonb_numbers(value: Any) -> Any:
    """PostgreSQL writes 1e17 out in full, and its store reads what exceeds 64 bits as a float."""
    if isinstance(value, dict):
        return {name: _jsonb_numbers(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_jsonb_numbers, value))
    if isinstance(value, float):
        if not 1e16 <= abs(value) < 1e20:
            return value + 0.0  # There is no negative zero.
        value = int(Decimal(repr(value)))
    return float(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
