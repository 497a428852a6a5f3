"""The trace. Events wait in memory and are saved with the next commit, so reads write nothing."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from weakref import WeakSet

from ccs_core.concurrency import keep_off_loop
from ccs_core.forks import in_forked_child, mutex
from ccs_core.ledger.database import Database, LedgerLost, Row, Sql
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.records import Author, Event

EVENT_COLUMNS = "at, kind, agent, run, key, version, rested_on, detail"
_INSERT = f"INSERT INTO {{ccs}}trace ({EVENT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_json = json.JSONEncoder(default=str, separators=(",", ":")).encode
_BATCH = 512
_MAX_WAITING = 100 * _BATCH
_MAX_AGE = 5.0
_CLOSING = 2.0
_PAGE = 10_000
_traces: "WeakSet[Trace]" = WeakSet()


def event(
    kind: str,
    author: Author,
    key: str | None = None,
    version: int | None = None,
    rested_on: int | None = None,
    **detail: object,
) -> Event:
    return _event((time.time(), kind, author.name, author.run, key, version, rested_on, detail))


class Trace:
    def __init__(self, database: Database, flushed: Callable[[int], None]) -> None:
        self._database = database
        self._flushed = flushed
        self._reset()
        _traces.add(self)

    def _reset(self) -> None:
        self._mutex = mutex()
        self._waiting: list[Event] = []
        self._tried_at = time.monotonic()

    def add(self, event: Event) -> None:
        """Never waits for the ledger, and never fails."""
        with self._mutex:
            self._waiting.append(event)
            due = len(self._waiting) % _BATCH == 0
        if due or time.monotonic() - self._tried_at > _MAX_AGE:
            self._tried_at = time.monotonic()
            keep_off_loop(lambda: self.flush(wait=False))

    def take(self) -> list[Event]:
        """The waiting events, for a transaction. If that fails, they must be `put_back`."""
        with self._mutex:
            events, self._waiting = self._waiting, []
            self._tried_at = time.monotonic()
        return events

    def put_back(self, events: list[Event]) -> None:
        with self._mutex:
            self._waiting[:0] = events
            if len(self._waiting) > _MAX_WAITING:
                log.error("The ledger is taking no writes: dropping the oldest trace events.")
                del self._waiting[: _MAX_WAITING // 2]

    def flush(self, *, wait: bool = True) -> None:
        events = self.take()
        try:
            if events:
                self._database.write(lambda sql: insert_events(sql, events), wait=wait)
        except LedgerLost:
            pass  # They are about a ledger that is gone.
        except BaseException as error:
            self.put_back(events)
            if not isinstance(error, LedgerError):
                raise
            (log.warning if wait else log.debug)("Trace not saved yet: %s", error)
        else:
            self._flushed(len(events) // 16)

    def close(self) -> None:
        """Waits only briefly: the garbage collector may call this inside another core's commit."""
        self._flushed = lambda _: None
        deadline = time.monotonic() + _CLOSING
        self.flush(wait=False)
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.005)
            self.flush(wait=False)
        if self._waiting:
            log.warning("%d trace events were not saved before closing.", len(self._waiting))

    def events(
        self, key: str | None = None, *, kind: str | None = None, shared: bool = False
    ) -> Iterator[Event]:
        """In the order in which they were saved. With `shared`, equal details are one object."""
        self.flush()
        parse = lru_cache(maxsize=4096)(_detail) if shared else _detail
        filters = {"key": key, "kind": kind}
        wanted = {column: value for column, value in filters.items() if value is not None}
        only = " ".join(f"AND {column} = ?" for column in wanted)
        query = f"SELECT * FROM {{ccs}}trace WHERE seq > ? {only} ORDER BY seq LIMIT {_PAGE}"
        for rows in self._database.pages(query, (0,), *wanted.values()):
            for _seq, at, what, agent, run, its_key, version, rested_on, detail in rows:
                yield _event((at, what, agent, run, its_key, version, rested_on, parse(detail)))


_event: Callable[[Row], Event] = partial(tuple.__new__, Event)


def _detail(text: str | None) -> object:
    return json.loads(text) if text else {}


def insert_events(sql: Sql, events: Sequence[Event]) -> None:
    if events:
        sql.each(_INSERT, list(map(event_row, events)))


def event_row(event: Event) -> Row:
    try:
        return (*event[:-1], _usual_json(**event.detail) if event.detail else None)
    except TypeError:  # It holds a list.
        return (*event[:-1], _json(event.detail))


@lru_cache(maxsize=256, typed=True)
def _usual_json(**detail: object) -> str:
    return _json(detail)


@in_forked_child
def _leave_events_to_the_parent() -> None:
    for trace in _traces:
        trace._reset()
