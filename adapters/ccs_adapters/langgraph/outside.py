"""Whose read a put rests on when no graph is running: the thread's or the asyncio task's.

A task, or a thread that was given a copy of the context, also inherits what its creator has read.
Its own reads reach neither creator nor siblings, so no request binds or vouches for another.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from weakref import WeakKeyDictionary, ref

from ccs_core import View
from ccs_core.kit import Author, Engine, Observations, Seen, Writer, caller, new_id
from ccs_core.protocol.seen import after_read

REMEMBERED_KEYS = 100_000
_GENERATIONS = 16


class CallerObservations(Observations):
    def __init__(self, scope: "Scope", store: object) -> None:
        super().__init__()
        self._table = self._seen.shared
        self._creators = scope.creators
        self._store = ref(store)

    def caller_saw(self, key: str) -> Seen | None:
        seen = self._table.get(key)
        for scope in self._creators:
            if seen is None and (theirs := scope.observations.get(self._store())):
                seen = theirs.newest(key)
        return seen

    def read(self, versions: Mapping[str, int]) -> None:
        for key, version in versions.items():
            seen = self._table.get(key)
            if seen != after_read(seen, version) or len(self._table) > REMEMBERED_KEYS // 2:
                super().read(versions)  # Which also makes them the last keys to be dropped.
                return

    def move(self, key: str, seen: Seen) -> None:
        self._set({key: seen})

    def _set(self, changes: Mapping[str, Seen], **_: bool) -> None:
        with self._mutex:
            for key, seen in changes.items():
                old = self._table.pop(key, seen)
                self._table[key] = old if old.version > seen.version else seen
            if len(self._table) > REMEMBERED_KEYS:
                for key in list(self._table)[: REMEMBERED_KEYS // 10]:
                    del self._table[key]


class Scope:
    """One thread's or task's views: one for each store object, as if each were a client."""

    def __init__(self, creator: "Scope | None") -> None:
        self.creators: tuple[Scope, ...] = ()
        if creator:
            self.creators = (creator, *creator.creators)[:_GENERATIONS]
        self.observations: WeakKeyDictionary[object, CallerObservations] = WeakKeyDictionary()
        self._views: WeakKeyDictionary[object, View] = WeakKeyDictionary()

    def view_of(self, store: object, engine: Engine) -> View:
        view = self._views.get(store)
        if view is None:
            seen = self.observations.setdefault(store, CallerObservations(self, store))
            writer = Writer(engine, Author("application", new_id()), seen)
            view = self._views.setdefault(store, View(writer))
        return view

    def with_creators(self, store: object) -> list[CallerObservations]:
        found = (scope.observations.get(store) for scope in (self, *self.creators))
        return [observations for observations in found if observations]


_scope: ContextVar[Scope | None] = ContextVar("ccs_langgraph_scope", default=None)
_scopes: WeakKeyDictionary[object, Scope] = WeakKeyDictionary()


def enter() -> Scope:
    """Make the running thread's or task's scope the one that store calls from here belong to."""
    who, inherited = caller(), _scope.get()
    scope = _scopes.get(who)
    if scope is None:
        scope = _scopes[who] = Scope(inherited)
    if scope is not inherited:
        _scope.set(scope)
    return scope


def current() -> Scope:
    return _scope.get() or enter()
