"""Small named records about runs, such as which one last continued a conversation.

They are rows among the saved views, and so have that retention. A purge leaves them, so they hold
no value from memory or a prompt.
"""

import json
from collections.abc import Mapping
from typing import Any

from ccs_core.ledger.database import Database

_KEY = "\x1fnote"
_PUT = """INSERT INTO {ccs}views VALUES (?, ?, ?, 0, ?, {now}) ON CONFLICT (session, agent, key)
    DO UPDATE SET detail = excluded.detail, at = excluded.at"""
_ONE = "FROM {ccs}views WHERE session = ? AND agent = ? AND key = ?"


class Notes:
    """Those of one `kind`."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database = database
        self._kind = kind
        self._agent = f"{kind}\x1fmark"  # Which no list of views shows.

    def get(self, name: str) -> dict[str, Any]:
        """Empty if there is none."""
        rows = self._database.rows(f"SELECT detail {_ONE}", *self._row(name))
        return dict(json.loads(rows[0][0])) if rows else {}

    def put(self, name: str, note: Mapping[str, Any], *, wait: bool = True) -> None:
        row = (*self._row(name), json.dumps(note))
        self._database.write(lambda sql: sql.change(_PUT, *row), wait=wait)

    def drop(self, name: str) -> None:
        self._database.write(lambda sql: sql.change(f"DELETE {_ONE}", *self._row(name)))

    def newest(self, limit: int) -> list[tuple[float, dict[str, Any]]]:
        """With the time at which each was put."""
        query = "SELECT at, detail FROM {ccs}views WHERE key = ? AND agent = ? ORDER BY at DESC"
        rows = self._database.rows(f"{query} LIMIT ?", _KEY, self._agent, limit)
        return [(at, json.loads(detail)) for at, detail in rows]

    def _row(self, name: str) -> tuple[str, str, str]:
        return f"\x1f{self._kind} {name}", self._agent, _KEY
