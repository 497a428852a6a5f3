"""The little text from prompts that diagnosis needs, kept apart from the trace.

A prompt can hold any value in any wording, so there is no telling which text repeats a purged
one. A purge therefore erases all of it, and we keep no more from conversations begun before it.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ccs_core.concurrency import keep_off_loop
from ccs_core.forks import mutex
from ccs_core.ledger import schema
from ccs_core.ledger.database import Database, Sql
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError

_ERASED = "texts erased"
_MAX_AGE = 5.0
_BATCH_CHARS = 2_000_000
_PAGE = 16
_TICK = 0.002


class KeptText(NamedTuple):
    id: str
    """What the event that it belongs to has as `text`."""
    before: Sequence[str]
    """The messages that a compaction dropped, or the arguments of a tool with an effect."""
    after: Sequence[str] = ()
    """The messages that the compaction left."""


class KeptTexts:
    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._mutex = mutex()
        self._waiting: list[tuple[KeptText, float]] = []
        self._chars = 0
        self._tried_at = time.monotonic()

    def _leave_texts_to_the_parent(self) -> None:
        if self._process != os.getpid():
            self._reset()

    def keep(self, text: KeptText, *, since: float) -> None:
        """`since` is when its conversation began, or 0. Never waits, and never fails."""
        self._leave_texts_to_the_parent()
        chars = sum(map(len, text.before)) + sum(map(len, text.after))
        with self._mutex:
            if self._chars + chars > 8 * _BATCH_CHARS:
                return
            self._waiting.append((text, since))
            self._chars += chars
            full = self._chars - chars < _BATCH_CHARS <= self._chars
        self.save_if_due(full=full)

    def save_if_due(self, *, full: bool = False) -> None:
        if full or (self._waiting and time.monotonic() - self._tried_at > _MAX_AGE):
            self._tried_at = time.monotonic()
            keep_off_loop(lambda: self.flush(wait=False))

    def flush(self, *, wait: bool = True) -> None:
        self._leave_texts_to_the_parent()
        with self._mutex:
            waiting, chars, self._waiting, self._chars = self._waiting, self._chars, [], 0
        if not waiting:
            return
        try:
            self._database.write(lambda sql: self._insert(sql, waiting), wait=wait)
        except LedgerError as error:
            (log.warning if wait else log.debug)("Text not saved yet: %s", error)
            with self._mutex:
                self._waiting[:0] = waiting
                self._chars += chars

    def _insert(self, sql: Sql, waiting: Sequence[tuple[KeptText, float]]) -> None:
        # Touching the row makes us take turns with a purge.
        sql.change(
            "INSERT INTO {ccs}meta AS m VALUES (?, '') "
            "ON CONFLICT (name) DO UPDATE SET value = m.value",
            _ERASED,
        )
        ((erased, now),) = sql.rows("SELECT value, {now} FROM {ccs}meta WHERE name = ?", _ERASED)
        ahead = now - time.time()  # The database's clock may be another host's.
        bodies = [
            (text.id, json.dumps([text.before, text.after]))
            for text, since in waiting
            if not erased or since + ahead > float(erased) + _TICK
        ]
        sql.each(
            """INSERT INTO {ccs}texts (id, at, size, body) VALUES (?, ?, ?, ?)
            ON CONFLICT (id) DO NOTHING""",
            [(id_, now, len(body), body) for id_, body in bodies],
        )
        sql.change(
            """DELETE FROM {ccs}texts WHERE seq <= (SELECT MAX(seq) FROM
            (SELECT seq, SUM(size) OVER (ORDER BY seq DESC) AS total FROM {ccs}texts) AS sizes
            WHERE total > ?)""",
            self._max_bytes,
        )

    def all(self) -> Iterator[KeptText]:
        """Oldest first."""
        self.flush()
        query = f"SELECT seq, id, body FROM {{ccs}}texts WHERE seq > ? ORDER BY seq LIMIT {_PAGE}"
        for rows in self._database.pages(query, (0,)):
            yield from (KeptText(id_, *json.loads(body)) for _, id_, body in rows)

    def find(self, ids: Iterable[str]) -> list[KeptText]:
        """Those that have been saved, and not erased or pushed out since."""
        query = "SELECT id, body FROM {ccs}texts WHERE id {among}"
        rows = self._database.rows(query, json.dumps(list(ids)))
        return [KeptText(id_, *json.loads(body)) for id_, body in rows]


def erase_texts(sql: Sql) -> None:
    """Part of a purge's transaction."""
    sql.change(schema.SET_META, _ERASED, repr(float(sql.rows("SELECT {now}")[0][0])))
    sql.change("DELETE FROM {ccs}texts")
