"""Views that outlive their process."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from ccs_core.ledger.database import Database, Sql
from ccs_core.protocol.seen import Repair, Seen

_REPAIRS = "\x1frepairs"
"""Ends the agent's name in the rows that hold a `Seen.repair`. Such a row counts only if it was
saved at the same instant as the view's own row, so none ever has to be deleted."""

_SAVE = """INSERT INTO {ccs}views VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session, agent, key)
    DO UPDATE SET version = excluded.version, detail = excluded.detail, at = excluded.at"""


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
        query = """SELECT s.key, s.version, s.detail, r.detail FROM {ccs}views s
            LEFT JOIN {ccs}views r
            ON r.session = s.session AND r.agent = ? AND r.key = s.key AND r.at = s.at
            WHERE s.session = ? AND s.agent = ?"""
        rows = self._database.rows(query, agent + _REPAIRS, session, agent)
        return {key: _seen(*saved) for key, *saved in rows}

    def save(self, session: str, agent: str, changes: Mapping[str, Seen | None]) -> None:
        """None drops a key from the view."""

        def work(sql: Sql) -> None:
            now = sql.now()
            for key in sorted(changes):
                if (seen := changes[key]) is None:
                    query = "DELETE FROM {ccs}views WHERE session = ? AND agent = ? AND key = ?"
                    sql.change(query, session, agent, key)
                    continue
                detail = json.dumps([seen.looked, seen.wrote, seen.refused, seen.told, seen.own])
                sql.change(_SAVE, session, agent, key, seen.version, detail, now)
                if repair := seen.repair:
                    detail = json.dumps(repair)
                    sql.change(_SAVE, session, agent + _REPAIRS, key, repair.since, detail, now)

        if changes:
            self._database.write(work)

    def all(self) -> list[SavedView]:
        query = """SELECT s.session, s.agent, COUNT(*),
            COUNT(CASE WHEN h.version <> s.version THEN 1 END), MAX(s.at)
            FROM {ccs}views s LEFT JOIN {ccs}heads h ON h.key = s.key
            GROUP BY s.session, s.agent ORDER BY s.session, s.agent"""
        views = (SavedView(*row) for row in self._database.rows(query))
        return [view for view in views if not view.agent.endswith(_REPAIRS)]


def _seen(version: int, detail: str, repair: str | None) -> Seen:
    looked, wrote, refused, told, own = json.loads(detail)
    seen = Seen(version, looked, wrote, refused, told, tuple((a, b) for a, b in own))
    return seen._replace(repair=Repair(*json.loads(repair))) if repair else seen
