"""Asking a `PostgresStore` or an `AsyncPostgresStore` where it is."""

import asyncio
import inspect
import os
from typing import Any

from ccs_adapters.langgraph import seams
from ccs_core import InvalidInput
from ccs_core.kit import WHERE_IS, Table, awaited, running_loop, wait_for

_WHERE = WHERE_IS.format(table="'store'")
_ITEM = "SELECT value::text FROM store WHERE prefix = %s AND key = %s"


def settings_of(store: Any) -> dict[str, Any] | None:
    """libpq's settings. None for a pool whose settings are functions, as for a rotating token."""
    from psycopg.conninfo import conninfo_to_dict

    if hasattr(store.conn, "info"):
        settings = {**store.conn.info.get_parameters(), "password": store.conn.info.password}
        if settings.get("host"):
            settings.pop("hostaddr", None)  # psycopg's own look-up, which a failover would outdate.
        return settings
    conninfo, extra = store.conn.conninfo, store.conn.kwargs or {}
    if callable(conninfo) or callable(extra):
        return None
    return {**conninfo_to_dict(conninfo), **extra}


def names_of(store: Any) -> tuple[str, str]:
    """The database's address, and that with the search path if the settings have one. No I/O."""
    parts = settings_of(store)
    if parts is None:
        raise InvalidInput("This pool's address isn't fixed. Name the store with name=.")

    def part(name: str, variable: str, default: object = "") -> object:
        return parts.get(name) or os.environ.get(variable) or default

    database = part("dbname", "PGDATABASE", part("user", "PGUSER"))
    address = f"postgres:{part('host', 'PGHOST')}:{part('port', 'PGPORT', 5432)}:{database}"
    options = str(part("options", "PGOPTIONS")).split()
    return address, ":".join([address, *(word for word in options if "search_path" in word)])


def table_of(store: Any, name: str | None = None) -> Table:
    address, first_name = (name, name) if name else names_of(store)
    return Table(address, first_name, "", **_row(store, _WHERE))


def stored_json(store: Any, namespace: tuple[str, ...], key: str) -> str | None:
    """Past the store's `batch`, which an async store refuses to its own loop's thread."""
    from psycopg.errors import UndefinedTable

    try:
        row = _row(store, _ITEM, ".".join(namespace), key)
    except UndefinedTable:
        return None
    return row["value"] if row else None


def is_stores_error(error: Exception) -> bool:
    return type(error).__module__.startswith("psycopg")


def _row(store: Any, query: str, *parameters: str) -> Any:
    """From the store's own connection, since only that knows its search path."""
    if not inspect.iscoroutinefunction(store.conn.close):
        if _is_closed_pool(store.conn):
            with _connect_as(store.conn) as connection:
                seams.configure_as(store.conn, connection)
                return _cursor(connection).execute(query, parameters).fetchone()
        ends = _would_begin_a_transaction(store.conn)
        try:
            with seams.store_cursor(store) as cursor:
                return cursor.execute(query, parameters, prepare=False).fetchone()
        finally:
            if ends:
                store.conn.commit()

    if store.loop.is_running() and store.loop is not running_loop():
        fetch = _afetch_apart if _is_closed_pool(store.conn) else _afetch
        fetching = fetch(store, query, parameters)
        return asyncio.run_coroutine_threadsafe(fetching, store.loop).result()
    # Its loop stands still until we return, as in `ledger_key`, so we must not wait for a task.
    idle = hasattr(store.conn, "info") and not (store.lock.locked() or store.conn.lock.locked())
    return wait_for((_afetch if idle else _afetch_apart)(store, query, parameters))


async def _afetch(store: Any, query: str, parameters: tuple[str, ...]) -> Any:
    ends = _would_begin_a_transaction(store.conn)
    try:
        async with seams.store_cursor(store) as cursor:
            return await (await cursor.execute(query, parameters, prepare=False)).fetchone()
    finally:
        if ends:
            await store.conn.commit()


async def _afetch_apart(store: Any, query: str, parameters: tuple[str, ...]) -> Any:
    """On a new connection, set up as the store's own are."""
    if hasattr(store.conn, "info"):
        opening = type(store.conn).connect(**settings_of(store) or {})
    else:
        opening = _connect_as(store.conn)
    async with await opening as connection:
        if configuring := seams.configure_as(store.conn, connection):
            await configuring
        return await (await _cursor(connection).execute(query, parameters)).fetchone()


def _connect_as(pool: Any) -> Any:
    given = (pool.conninfo, pool.kwargs)
    conninfo, extra = (awaited(one()) if callable(one) else one for one in given)
    return pool.connection_class.connect(conninfo, **extra or {})


def _cursor(connection: Any) -> Any:
    from psycopg.rows import dict_row

    return connection.cursor(row_factory=dict_row)


def _is_closed_pool(conn: Any) -> bool:
    """A pool is often made, and wrapped, before the server's start-up opens it."""
    return not hasattr(conn, "info") and bool(conn.closed)


def _would_begin_a_transaction(conn: Any) -> bool:
    return hasattr(conn, "info") and not conn.autocommit and not conn.info.transaction_status
