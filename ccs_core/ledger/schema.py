"""The ledger's tables. `{names}` in braces are filled in by each dialect."""

import re

from ccs_core.ledger.database import Database, Sql
from ccs_core.ledger.model import new_id
from ccs_core.protocol.errors import LedgerError

FORMAT = 2

TABLES = {
    "meta": "(name {key} PRIMARY KEY, value TEXT NOT NULL){clustered}",
    # One row for each key, kept for ever so that a version number is never given out twice.
    "heads": """(
        key {key} PRIMARY KEY,
        version BIGINT NOT NULL DEFAULT 0,
        top BIGINT NOT NULL DEFAULT 0,
        digest TEXT NOT NULL DEFAULT '',
        held TEXT,
        purged BIGINT NOT NULL DEFAULT 0,
        created_at {time},
        ttl {time},
        expires_at {time},
        lease TEXT,
        lease_holder TEXT,
        lease_until {time}{derived}
    ){clustered}""",
    "history": """(
        key {key} NOT NULL,
        version BIGINT NOT NULL,
        op TEXT NOT NULL,
        writer TEXT NOT NULL,
        run TEXT NOT NULL,
        at {time} NOT NULL,
        rested_on BIGINT,
        commit_id TEXT NOT NULL,
        role TEXT NOT NULL,
        superseded_by TEXT,
        kind TEXT NOT NULL,
        digest TEXT NOT NULL,
        retried_at {time},
        data {bytes} NOT NULL,
        base BIGINT,
        PRIMARY KEY (key, version)
    )""",
    "refused": """(
        seq {serial},
        id TEXT NOT NULL UNIQUE,
        key {key} NOT NULL,
        op TEXT NOT NULL,
        code TEXT NOT NULL,
        writer TEXT NOT NULL,
        run TEXT NOT NULL,
        at {time} NOT NULL,
        rested_on BIGINT,
        current_version BIGINT NOT NULL,
        kind TEXT NOT NULL,
        digest TEXT NOT NULL,
        data {bytes} NOT NULL
    )""",
    "views": """(
        session {key} NOT NULL,
        agent {key} NOT NULL,
        key {key} NOT NULL,
        version BIGINT NOT NULL,
        detail TEXT NOT NULL,
        at {time} NOT NULL,
        PRIMARY KEY (session, agent, key)
    ){clustered}""",
    "trace": """(
        seq {serial},
        at {time} NOT NULL,
        kind TEXT NOT NULL,
        agent TEXT NOT NULL,
        run TEXT NOT NULL,
        key {key},
        version BIGINT,
        rested_on BIGINT,
        detail TEXT
    )""",
    "texts": """(
        seq {serial},
        id TEXT NOT NULL UNIQUE,
        at {time} NOT NULL,
        size BIGINT NOT NULL,
        body TEXT NOT NULL
    )""",
}

STATEMENTS = (
    *(f"CREATE TABLE {{ccs}}{name} {columns}" for name, columns in TABLES.items()),
    "CREATE INDEX heads_unfinished ON {ccs}heads (key) WHERE {unfinished_row}",
    "CREATE INDEX refused_by_key ON {ccs}refused (key)",
    "CREATE INDEX views_by_key ON {ccs}views (key, version)",
)

SET_META = """INSERT INTO {ccs}meta VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def facts(sql: Sql) -> dict[str, str]:
    return dict(sql.rows("SELECT name, value FROM {ccs}meta")) if sql.has_table("meta") else {}


def fact(sql: Sql, name: str) -> str | None:
    rows = sql.rows("SELECT value FROM {ccs}meta WHERE name = ?", name)
    return rows[0][0] if rows else None


def columns(table: str) -> list[str]:
    return re.findall(r"^ +([a-z_]+) ", TABLES[table], re.MULTILINE)


def create(sql: Sql) -> dict[str, str]:
    """Unless a peer has just done so."""
    sql.begin_schema()
    if not facts(sql):
        for statement in STATEMENTS:
            sql.change(statement)
        sql.each(SET_META, {"format": str(FORMAT), "id": new_id(), "swept": ""}.items())
    return facts(sql)


def prepare(database: Database, may_create: bool) -> tuple[str, int]:
    """Create the tables unless they are there. Returns the ledger's id and its format."""
    found = database.read(facts)
    if not found and not may_create:
        raise LedgerError(f"There is no ledger at {database.url}.")
    found = found or database.write(create)
    if found.get("format") not in [str(known) for known in range(1, FORMAT + 1)]:
        raise LedgerError(
            f"The ledger {database.url} has format {found.get('format')}, and this version of "
            f"ccs-adapters reads up to format {FORMAT}. It was left untouched. Upgrade to open it."
        )
    return found["id"], int(found["format"])
