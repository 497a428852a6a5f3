"""One guarded memory, and who is using it right now."""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ccs_adapters.crewai.backends import Backend, Vector
from ccs_adapters.crewai.records import Embed, Records
from ccs_core import View
from ccs_core.calls import Guard, ToolCall
from ccs_core.ledger.trace import event
from ccs_core.protocol.seen import Seen
from ccs_core.views.current import Acting, acting
from ccs_core.views.view import writer_of
from ccs_core.views.writer import Writer

_SEARCHES = 32


class Search(NamedTuple):
    """How far one recall looked, so that what it did *not* find counts as seen to be absent."""

    at: float
    scope: str | None
    queries: list[Vector]
    floor: float | None
    """The similarity of the worst match, or None if there was room for more matches."""


@dataclass
class Recollection:
    """What a reader's view can't hold, since it goes by search and not by key."""

    searches: deque[Search] = field(default_factory=lambda: deque(maxlen=_SEARCHES))
    owed: set[str] = field(default_factory=set)
    """The records over which a save was refused. The next recall shows them, however they rank."""


@dataclass(frozen=True)
class Caller:
    view: View
    recollection: Recollection
    is_model: bool

    @property
    def writer(self) -> Writer:
        return writer_of(self.view)

    def seen(self, key: str) -> Seen | None:
        return self.writer.observations.decided_on(key)

    def trace(self, kind: str, key: str, version: int | None = None, **detail: object) -> None:
        trace = self.writer.engine.ledger.trace
        trace.add(event(kind, self.writer.author, key, version, None, **detail))
        trace.flush()


class Store:
    def __init__(
        self, guard: Guard, records: Records, backend: Backend, embed: Embed, application: View
    ) -> None:
        self.guard = guard
        self.records = records
        self.backend = backend
        self.embed = embed
        self.application = Caller(application, Recollection(), is_model=False)
        """Code that runs outside any agent or flow."""
        self._mutex = threading.Lock()
        self._recollections: WeakKeyDictionary[object, Recollection] = WeakKeyDictionary()

    @property
    def observe_only(self) -> bool:
        return self.records.engine.policy.observe_only

    def caller(self, call: Acting | None = None) -> Caller:
        call = call or acting.get()
        if call is None:
            return self.application
        reader = call.agent if isinstance(call, ToolCall) else call
        with self._mutex:
            recollection = self._recollections.setdefault(reader, Recollection())
        return Caller(call.view_on(self.records.engine), recollection, isinstance(call, ToolCall))

    def keeper(self, caller: Caller) -> View:
        """Writes the adapter's own keys in the caller's name, without adding them to its view."""
        return View(Writer(self.records.engine, caller.writer.author))

    def seen_by(self, caller: Caller) -> dict[str, int]:
        """Record id → the version that the caller holds."""
        keys = [k for k in caller.writer.observations.all() if k.startswith(self.records.prefix)]
        return {self.records.item(k): seen.version for k in keys if (seen := caller.seen(k))}

    def would_find(self, search: Search, scope: str, vector: Vector | None) -> bool:
        if not scope.startswith((search.scope or "").rstrip("/")):
            return False
        return search.floor is None or self.closeness(search.queries, vector) >= search.floor

    def closeness(self, queries: list[Vector], vector: Vector | None) -> float:
        return max((self.backend.similarity(query, vector or ()) for query in queries), default=0)
