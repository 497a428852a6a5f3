"""Views that outlive their process."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ccs_core.ledger.database import Database, Sql
from ccs_core.protocol.seen import Repair, Seen, Sight

_REPAIRS = "\x1frepairs"
"""Ends the agent's name in the rows that hold a `Seen.repair`. Such a row counts only if it was
saved at the same instant as the view's own row, so none ever has to be deleted."""

_MARK = "\x1fmark"
"""Ends the agent's name in the rows that tell of a view itself. Their keys are the three below."""
_EMPTY, _LOST, _COUNT = "\x1fempty", "\x1flost", "\x1fcount"

_SAVE = """INSERT INTO {ccs}views VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session, agent, key)
    DO UPDATE SET version = excluded.version, detail = excluded.detail, at = excluded.at"""


class SavedView(NamedTuple):
    session: str
    agent: str
    keys: int
    stale: int
    at: float


class Marks(NamedTuple):
    known: bool
    """Some agent's view was saved under the name, even if it was empty."""
    lost: bool
    """It goes on from a view that the ledger didn't have."""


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
                sql.change(_SAVE, session, agent, key, seen.version, _detail(seen), now)
                if repair := seen.repair:
                    detail = json.dumps(repair)
                    sql.change(_SAVE, session, agent + _REPAIRS, key, repair.since, detail, now)

        if changes:
            self._database.write(work)

    def marks(self, session: str, agent: str | None = None) -> Marks:
        """Of one agent's view, or of any that was saved under this name."""
        whose, names = ("", ()) if agent is None else ("AND agent = ?", (agent + _MARK,))
        rows = "SELECT 1 FROM {ccs}views WHERE session = ?"
        query = f"SELECT EXISTS ({rows}), EXISTS ({rows} AND key = ? {whose})"
        ((known, lost),) = self._database.rows(query, session, session, _LOST, *names)
        return Marks(bool(known), bool(lost))

    def owners(self, sessions: Collection[str]) -> dict[str, set[str]]:
        """For each name that any view was saved under, whose those are."""
        places = ", ".join("?" * len(sessions))
        query = f"SELECT DISTINCT session, agent FROM {{ccs}}views WHERE session IN ({places})"
        found: dict[str, set[str]] = {}
        for session, agent in self._database.rows(query, *sessions):
            found.setdefault(session, set()).add(agent.partition("\x1f")[0])
        return found

    def mark(self, session: str, agent: str, *, empty: bool, lost: bool) -> None:
        """An empty view has no rows, and needs a mark to tell it from one that is missing."""
        old = self.load(session, agent + _MARK)
        wanted = {_EMPTY: empty, _LOST: lost}
        changes = {k: Seen(0) if on else None for k, on in wanted.items() if on != (k in old)}
        self.save(session, agent + _MARK, changes)

    def count(self, session: str) -> int:
        """A copy of this, kept with the conversation, shows when the ledger has gone back."""
        return self.load(session, _MARK).get(_COUNT, Seen(0)).version

    def count_up(self, session: str) -> int:
        """Never lowers the count, however many runs race."""
        query = """INSERT INTO {ccs}views AS v VALUES (?, ?, ?, 1, ?, {now})
            ON CONFLICT (session, agent, key) DO UPDATE SET version = v.version + 1, at = {now}"""
        read = "SELECT version FROM {ccs}views WHERE session = ? AND agent = ? AND key = ?"

        def work(sql: Sql) -> int:
            sql.change(query, session, _MARK, _COUNT, _detail(Seen(0)))
            return int(sql.rows(read, session, _MARK, _COUNT)[0][0])

        return self._database.write(work)

    def all(self) -> list[SavedView]:
        query = """SELECT s.session, s.agent, COUNT(*),
            COUNT(CASE WHEN h.version <> s.version THEN 1 END), MAX(s.at)
            FROM {ccs}views s LEFT JOIN {ccs}heads h ON h.key = s.key
            GROUP BY s.session, s.agent ORDER BY s.session, s.agent"""
        views = (SavedView(*row) for row in self._database.rows(query))
        return [view for view in views if not view.agent.endswith((_REPAIRS, _MARK))]


def _detail(seen: Seen) -> str:
    fields = [seen.looked, seen.wrote, seen.refused, seen.told, seen.own]
    return json.dumps([*fields, *(seen.sight or ())])


def _seen(version: int, detail: str, repair: str | None) -> Seen:
    looked, wrote, refused, told, own, *sight = json.loads(detail)
    seen = Seen(version, looked, wrote, refused, told, tuple((a, b) for a, b in own))
    if sight:
        of, hidden, since = sight
        seen = seen._replace(sight=Sight(of, tuple((a, b) for a, b in hidden), since))
    return seen._replace(repair=Repair(*json.loads(repair))) if repair else seen
