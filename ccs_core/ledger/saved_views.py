"""Views that outlive their process."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from ccs_core.ledger.database import Database, Sql
from ccs_core.protocol.seen import Seen


class SavedView(NamedTuple):
    session: str
    agent: str
    keys: int
    stale: int
    at: float


class SavedViews:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self, session: str, agent: str) -> dict[str, Seen]:
        query = "SELECT key, version, detail FROM {ccs}views WHERE session = ? AND agent = ?"
        rows = self._database.rows(query, session, agent)
        return {key: _seen(version, json.loads(detail)) for key, version, detail in rows}

    def save(self, session: str, agent: str, changes: Mapping[str, Seen | None]) -> None:
        """None drops a key from the view."""

        def work(sql: Sql) -> None:
            for key in sorted(changes):
                if (seen := changes[key]) is None:
                    query = "DELETE FROM {ccs}views WHERE session = ? AND agent = ? AND key = ?"
                    sql.change(query, session, agent, key)
                    continue
                sql.change(
                    """INSERT INTO {ccs}views VALUES (?, ?, ?, ?, ?, {now})
                    ON CONFLICT (session, agent, key) DO UPDATE SET version = excluded.version,
                    detail = excluded.detail, at = excluded.at""",
                    *(session, agent, key, seen.version),
                    json.dumps([seen.looked, seen.wrote, seen.refused, seen.told, seen.own]),
                )

        if changes:
            self._database.write(work)

    def all(self) -> list[SavedView]:
        query = """SELECT s.session, s.agent, COUNT(*),
            COUNT(CASE WHEN h.version <> s.version THEN 1 END), MAX(s.at)
            FROM {ccs}views s LEFT JOIN {ccs}heads h ON h.key = s.key
            GROUP BY s.session, s.agent ORDER BY s.session, s.agent"""
        return [SavedView(*row) for row in self._database.rows(query)]


def _seen(version: int, detail: tuple[bool, bool, bool, int, list[list[int]]]) -> Seen:
    looked, wrote, refused, told, own = detail
    return Seen(version, looked, wrote, refused, told, tuple((a, b) for a, b in own))
