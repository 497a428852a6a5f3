"""The name of a store that is a table in PostgreSQL. Two schemas of one database are two stores.

The first release named such a store after its database alone. That name stays with the schema
whose history is under it, and any other gets `<address>/<schema>`. The ledger records both
choices as facts, so all processes agree.
"""

from collections.abc import Callable
from typing import NamedTuple

from ccs_core.ledger.database import Database
from ccs_core.ledger.facts import fact, has_history, swap_fact
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Head
from ccs_core.sources.source import prefix_for

_RUNNING = "CAST(date_part('epoch', pg_postmaster_start_time()) AS text) || current_database()"

WHERE_IS = f"""SELECT
    CAST(COALESCE(
        (SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = to_regclass(quote_ident(asked.name))),
        current_schema(), ''
    ) AS text) AS schema,
    ARRAY(SELECT CAST(schemaname AS text) FROM pg_tables WHERE tablename = asked.name) AS schemas,
    ARRAY(SELECT CAST(schemaname AS text) FROM pg_tables
        WHERE schemaname IN ('ccs', 'ccs_ledger') AND tablename = 'meta') AS ledgers,
    EXISTS (SELECT 1 FROM pg_roles WHERE rolname = 'ccs') AS has_role_ccs,
    {_RUNNING} AS running
FROM (SELECT CAST({{table}} AS text) AS name) asked"""
"""For the store's own connection. `{table}` is the driver's placeholder for the table's name."""

_SAMPLE = 20


class Table(NamedTuple):
    address: str
    """Of the database."""
    first_name: str
    """What the first release called the store."""
    scope: str
    """What the names of this table's items start with, if a store's name covers several tables."""
    schema: str
    schemas: list[str]
    """All that have a table of this name."""
    ledgers: list[str]
    """The schemas that hold a ledger, of those in which we would put one."""
    has_role_ccs: bool
    running: str
    """The same at each of the database's addresses, until its server restarts."""

    @property
    def ledger_schema(self) -> str:
        """Never a new one with a role's name, which would come first in that role's search path.

        The store's next `setup` would then make an empty table there, and hide the real one.
        """
        return max(self.ledgers, default="ccs_ledger" if self.has_role_ccs else "ccs")

    @property
    def identity(self) -> str:
        return f"{self.address}/{self.schema}"

    def aliases(self, inside: bool) -> list[str]:
        """A ledger `inside` the database needs no address, which may differ from host to host."""
        places = [f"this database/{self.schema}", self.identity] if inside else [self.identity]
        return [f"alias {place} {self.scope}" for place in places]

    @property
    def _owner(self) -> str:
        return f"owner {self.first_name} {self.scope}"

    def has_history_in(self, ledger: Database) -> bool:
        name = fact(ledger, self.aliases(inside=False)[0])
        if name is None and fact(ledger, self._owner) in (None, self.identity):
            name = self.first_name
        return name is not None and has_history(ledger, prefix_for(name) + self.scope)

    def name_in(self, ledger: Ledger, holds: Callable[[Head], bool], *, inside: bool) -> str:
        """`holds` tells whether the table has what the ledger last recorded for a key."""
        database = ledger.database
        if not (inside or database.is_local):  # The user may have put it there.
            inside = database.rows(f"SELECT {_RUNNING}") == [(self.running,)]
        aliases = [*self.aliases(inside), f"alias {self.running}/{self.schema} {self.scope}"]
        known = {alias: fact(database, alias) for alias in aliases}
        name = next(filter(None, known.values()), None)
        if name is None:
            owner = fact(database, self._owner)
            if owner is None and self._inherits(ledger, holds):
                owner = swap_fact(database, self._owner, None, self.identity)
            name = self.first_name if owner == self.identity else self.identity
        for alias in known:
            if known[alias] is None:
                name = swap_fact(database, alias, None, name) or name
        return name

    def _inherits(self, ledger: Ledger, holds: Callable[[Head], bool]) -> bool:
        if self.first_name != self.address:  # It has the search path in it.
            return True
        heads = ledger.heads_under(prefix_for(self.first_name) + self.scope, limit=_SAMPLE)
        if heads and set(self.schemas) <= {self.schema}:
            return True
        if live := [head for head in heads if head.payload.exists]:
            return 2 * sum(map(holds, live)) >= len(live)
        return self.schema == "public"
