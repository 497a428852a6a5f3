"""A `SQLAlchemySession` in PostgreSQL. Only the server can say which schema it is in.

Wrapping often happens on an event loop, so the session's name and ledger wait for its first use.
"""

from typing import Any
from urllib.parse import quote, unquote

from ccs_adapters.openai_agents import seams
from ccs_adapters.openai_agents.storage import Place, address
from ccs_core import CoherenceAdapterCore, kit

_opened_last: list[CoherenceAdapterCore] = []
"""Keeps a ledger open between the requests of a server that wraps a new session for each."""


def is_in_postgres(storage: Any) -> bool:
    found = seams.sqlalchemy_table(storage)
    return found is not None and found[0].get_backend_name() == "postgresql"


class Pending:
    """Stands for the session's `Place` until its first use."""

    def __init__(self, storage: Any, core: CoherenceAdapterCore | None, name: str | None) -> None:
        self.core = core or (kit.default_core() if kit.is_named(None) else None)
        self.name = name
        self._storage = storage
        self._engine = seams.sqlalchemy_engine(storage)
        self._local = kit.default_url()

    def check_core(self, core: CoherenceAdapterCore) -> None:
        """For a session that is wrapped again."""
        self.core = self.core or core
        kit.require_one_ledger("This session", self.core.engine, core.engine)

    async def settle(self) -> Place:
        where, table_name, _ = address(self._storage)
        table = await self._table(str(where), table_name)
        return await kit.offload(self._place, table, table_name)

    async def _table(self, where: str, name: str) -> kit.Table:
        from sqlalchemy import text

        async with self._engine.connect() as connection:
            found = await connection.execute(
                text(kit.WHERE_IS.format(table=":name")), {"name": name}
            )
        table = kit.Table(where, where, f"{quote(name, safe='')}/", *found.one())
        translated = self._engine.get_execution_options().get("schema_translate_map") or {}
        return table._replace(schema=translated.get(None) or table.schema)

    def _place(self, table: kit.Table, table_name: str) -> Place:
        if self.core and self.core.engine.named:
            core, inside = self.core, False
        else:
            what = f"The session storage {table.address}"
            storage = kit.PostgresStorage(what, _settings(self._engine.url), table, self.name)
            core, inside = storage.choose_ledger(self.core, self._local)
            if self.core is None:
                _opened_last[:] = [core]
        name = self.name or table.name_in(
            core.engine.ledger,
            lambda head: table.schema in table.schemas and kit.wait_for(self._holds(head)),
            inside=inside,
        )
        return Place(core, name, table_name, None, inside).claimed(self._storage)

    async def _holds(self, head: kit.Head) -> bool:
        """Whether the table has as many items of that session as the ledger last recorded."""
        from sqlalchemy import func, select

        messages = seams.sqlalchemy_messages(self._storage)
        of_session = messages.c.session_id == unquote(head.key.rpartition("/")[2])
        async with self._engine.connect() as connection:
            count = await connection.scalar(select(func.count()).where(of_session))
        length = kit.ItemSequence.length_at(head)
        return bool(count) if length is None else bool(count == length)


def _settings(url: Any) -> dict[str, object] | None:
    """libpq's, from SQLAlchemy's URL. One with no database is a stand-in for a `creator`."""
    if not url.database:
        return None
    query = {name: ",".join(values) for name, values in url.normalized_query.items()}
    if query.get("ssl"):  # asyncpg's name for it.
        query.setdefault("sslmode", query["ssl"])
    if ":" in query.get("host", ""):  # Several hosts, each with its port.
        hosts = [host.partition(":") for host in query["host"].split(",")]
        query["host"], query["port"] = (",".join(host[at] for host in hosts) for at in (0, 2))
    parts = {"host": url.host, "port": url.port, "user": url.username, "password": url.password}
    return {**parts, "dbname": url.database, **query}
