"""One guarded memory, and who is using it right now."""

from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ccs_adapters.crewai.backends import Backend, Vector
from ccs_adapters.crewai.records import Embed, Records, Staged
from ccs_core import View
from ccs_core.calls import Guard, ToolCall
from ccs_core.kit import Acting, Change, Head, Observations, Seen, Writer, acting, mutex, writer_of

_SEARCHES = 32

has_listed: ContextVar[bool] = ContextVar("ccs_crewai_has_listed", default=False)
"""Whether the running thread or task, or the one that started it, has called `list_records`."""


class Search(NamedTuple):
    """How far one recall looked, so that what it did *not* find counts as seen to be absent."""

    at: float
    scope: str | None
    queries: list[Vector]
    floor: float | None
    """The similarity of the worst match, or None if there was room for more matches."""


@dataclass
class RecallState:
    """What a reader has recalled. A view holds only keys and versions, and a recall is a search."""

    searches: deque[Search] = field(default_factory=lambda: deque(maxlen=_SEARCHES))
    must_show: set[str] = field(default_factory=set)
    """The records over which a save was refused. The next recall shows them, however they rank."""
    offered: dict[str, int] = field(default_factory=dict)
    """Record id → the version for which a refusal gave the model a text to save."""
    refusals: set[str] = field(default_factory=set)
    """The ids of a model's refused facts that no new record has been seen to hold."""
    recalled: set[str] = field(default_factory=set)
    """For the application: the records that it has recalled, as opposed to only listed."""


@dataclass(frozen=True)
class Caller:
    view: View
    recall_state: RecallState
    is_model: bool

    @property
    def writer(self) -> Writer:
        return writer_of(self.view)

    def seen(self, key: str) -> Seen | None:
        return self.writer.observations.decided_on(key)

    def trace(self, kind: str, key: str, version: int | None = None, **detail: object) -> None:
        self.writer.trace(kind, key, version, None, **detail)
        self.writer.engine.ledger.trace.flush()


class _OnlyWhatWasRead(Observations):
    """A model keeps what it saved in its prompt. A program that saves a fact has not read it."""

    def __init__(self, real: Observations) -> None:
        super().__init__()
        self._real = real

    def wrote(self, key: str, previous: int, version: int, **how: Any) -> None:
        if self._real.caller_saw(key) is not None:
            self._real.wrote(key, previous, version, **how)

    def offer(self, *args: Any) -> None:
        self._real.offer(*args)

    def refused(self, *args: Any) -> None:
        self._real.refused(*args)


class Store:
    def __init__(
        self, guard: Guard, records: Records, backend: Backend, embed: Embed, application: View
    ) -> None:
        self._view = application
        self.records = records
        self.backend = backend
        self.embed = embed
        self._recall_state = RecallState()
        self.set_guard(guard)
        self._mutex = mutex()
        self._recall_states: WeakKeyDictionary[object, RecallState] = WeakKeyDictionary()

    def set_guard(self, guard: Guard) -> None:
        self.guard = guard
        writer = replace(writer_of(self._view), on_stale_write=guard.on_stale_write)
        self.application = Caller(View(writer), self._recall_state, is_model=False)
        """Code that runs outside any agent or flow."""

    @property
    def observe_only(self) -> bool:
        return self.records.engine.policy.observe_only

    def caller(self, call: Acting | None = None) -> Caller:
        call = call or acting.get()
        if call is None:
            return self.application
        reader = call.agent if isinstance(call, ToolCall) else call
        with self._mutex:
            recall_state = self._recall_states.setdefault(reader, RecallState())
        return Caller(call.view_on(self.records.engine), recall_state, isinstance(call, ToolCall))

    def commit(self, caller: Caller, changes: Sequence[Change], staged: Staged) -> dict[str, Head]:
        """All of the changes or none, in the caller's name."""
        writer = caller.writer
        if not caller.is_model:
            writer = replace(writer, observations=_OnlyWhatWasRead(writer.observations))
        return self.records.commit(writer, self.backend, changes, staged)

    def bookkeeping_view(self, caller: Caller) -> View:
        """Writes the adapter's own keys in the caller's name, without adding them to its view."""
        return View(Writer(self.records.engine, caller.writer.author))

    def seen_by(self, caller: Caller) -> dict[str, int]:
        """Record id → the version on which a save by the caller rests."""
        keys = [k for k in caller.writer.observations.all() if k.startswith(self.records.prefix)]
        held = {self.records.item(k): seen.version for k in keys if (seen := caller.seen(k))}
        return {id_: held[id_] for id_ in held if not self.only_others_listed(caller, id_)}

    def only_others_listed(self, caller: Caller, id_: str) -> bool:
        """All of a server's requests share one view, but one's listing is no basis for another."""
        shared = caller.recall_state is self._recall_state
        return shared and not has_listed.get() and id_ not in caller.recall_state.recalled

    def would_find(self, search: Search, scope: str, vector: Vector | None) -> bool:
        if not scope.startswith((search.scope or "").rstrip("/")):
            return False
        return search.floor is None or self.closeness(search.queries, vector) >= search.floor

    def closeness(self, queries: list[Vector], vector: Vector | None) -> float:
        return max((self.backend.similarity(query, vector or ()) for query in queries), default=0)
