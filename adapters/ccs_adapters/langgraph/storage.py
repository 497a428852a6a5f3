"""What is under a user's store: which storage it is, and what it makes of a value."""

import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

from langgraph.store.base import BaseStore
from pydantic_core import to_jsonable_python

from ccs_core.concurrency import wait_for
from ccs_core.core import CoherenceAdapterCore, default_core, is_open, require_one_ledger
from ccs_core.protocol.errors import InvalidInput
from ccs_core.sources.marker import claim, marker_path
from ccs_core.sources.source import in_memory_name

_claimed: dict[int, "Storage"] = {}
"""By the id of each store object that has been guarded, while it lives. It may be unhashable."""


class Storage(NamedTuple):
    core: CoherenceAdapterCore
    name: str
    as_json: Callable[[Any], Any]
    """Gives the same for a value that is put, and for what the store then returns."""
    address: Mapping[str, str] | None = None


def may_be_a_file(store: BaseStore) -> bool:
    """Then it takes I/O to identify it."""
    return _is_a("sqlite", store)


def _is_a(kind: str, store: BaseStore) -> bool:
    return any(f"langgraph.store.{kind}" in base.__module__ for base in type(store).__mro__)


def identify(store: BaseStore, core: CoherenceAdapterCore | None, name: str | None) -> Storage:
    sqlite, postgres = _is_a("sqlite", store), _is_a("postgres", store)
    as_json = as_sqlite if sqlite else _as_jsonb if postgres else _as_json
    if sqlite and (path := _sqlite_file(store)):
        core, marked = claim(marker_path(path), "langgraph", core)
        address = {"kind": "langgraph-sqlite", "path": str(path)}
        if getattr(store, "index_config", None) or (store.ttl_config or {}).get("default_ttl"):
            address["writes"] = "by the application"  # Only it has the embedder and the TTL.
        return Storage(core, name or marked, as_json, address)
    if (name or postgres) and id(store) in _claimed and not is_open(_claimed[id(store)].core):
        del _claimed[id(store)]
    if id(store) not in _claimed:
        own_name = name or (_address(store) if postgres else in_memory_name("langgraph"))
        found = Storage(core or default_core(), own_name, as_json)
        _claimed.setdefault(id(store), found)
        finalize(store, _claimed.pop, id(store), None)
    first = _claimed[id(store)]
    require_one_ledger("This store", first.core.engine, (core or first.core).engine)
    return first._replace(core=core or first.core, name=name or first.name)


def _sqlite_file(store: Any) -> Path | None:
    query = "PRAGMA database_list"
    if hasattr(store.conn, "execute_fetchall"):
        rows = wait_for(store.conn.execute_fetchall(query))
    else:
        with store.lock:
            rows = store.conn.execute(query).fetchall()
    return Path(rows[0][2]) if rows[0][2] else None


def _address(store: Any) -> str:
    from psycopg.conninfo import conninfo_to_dict

    if hasattr(store.conn, "info"):
        parts = store.conn.info.get_parameters()
    else:  # A pool, whose settings may also be functions.
        conninfo, extra = store.conn.conninfo, store.conn.kwargs or {}
        if callable(conninfo) or callable(extra):
            raise InvalidInput("This pool's address isn't fixed. Name the store with name=.")
        parts = {**conninfo_to_dict(conninfo), **extra}

    def part(name: str, variable: str, default: object = "") -> object:
        return parts.get(name) or os.environ.get(variable) or default

    database = part("dbname", "PGDATABASE", part("user", "PGUSER"))
    address = f"{part('host', 'PGHOST')}:{part('port', 'PGPORT', 5432)}:{database}"
    options = str(part("options", "PGOPTIONS")).split()
    return ":".join(["postgres", address, *(word for word in options if "search_path" in word)])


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
