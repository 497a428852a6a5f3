"""A run's copy of the session, `user:` and `app:` state."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from itertools import filterfalse
from typing import Any

from google.adk.events import Event
from google.adk.sessions import Session

from ccs_adapters.google_adk import seams
from ccs_adapters.google_adk.sessions import States, item_of
from ccs_core import MISSING
from ccs_core.kit import Head, WorkingCopy, acting, is_json, offload, value_of

_SETS_KEPT = 256

appending: ContextVar[Collection[str]] = ContextVar("ccs_adk_appending", default=())
"""The keys of the event being stored. ADK would set them in the copy, over newer values."""


class SessionState(WorkingCopy):
    """Takes the place of `session.state` for one run."""

    store: States

    def __init__(self, session: Session, store: States, outer: "SessionState | None") -> None:
        """An `AgentTool` has a scratch session, which hands each change on to the `outer` one."""
        super().__init__(session.state, store, self._item_of)
        self.where: tuple[str, str, str]
        self.where = (
            (session.app_name, session.user_id, session.id) if outer is None else outer.where
        )
        self.outer = outer
        self.outer_call: str | None = None
        self.run: Any = None
        self.left: dict[str | None, dict[str, Any]] = {}
        """By tool call, the values that have passed, as they stood in its delta when it ended."""
        self.began: dict[str | None, int] = {}
        """By branch, how many events the run had when an agent last began on it."""
        self.events = 0
        self.last_set: dict[str, tuple[int, Event]] = {}
        self.owed: set[str] = set()
        self._set_by_code: deque[tuple[str, Any]] = deque(maxlen=_SETS_KEPT)
        if outer is not None:
            self.passed = outer.passed

    def _item_of(self, name: str) -> str | None:
        if not isinstance(name, str) or name.startswith(("temp:", "_adk")):
            return None
        depth = 1 if name.startswith("app:") else 2 if name.startswith("user:") else 3
        return item_of(*self.where[:depth], name)

    def get(self, name: str, default: Any = None) -> Any:
        return (
            dict.get(self, name, default) if seams.is_adk_looking() else super().get(name, default)
        )

    async def refresh(self, *, owing: bool = False) -> None:
        """Bring the copy up to date. With `owing`, the next event stores what a dead run left."""
        store, where = self.store, self.where
        store.note_running(where, self if self.outer is None else self.outer)
        if store.observes:
            return
        before, waiting = dict(self.stored), await offload(self._waiting)
        session: Session | None = await store.fetch(*where)
        stored = dict.items(session.state) if session else ()
        # What a parallel tool has settled meanwhile is newer than what we fetched.
        settled = {name for name, now in self.stored.copy().items() if now is not before.get(name)}
        self.catch_up({k: v for k, v in (dict(stored) | waiting).items() if k not in settled})
        self.owed.update(waiting if owing else ())

    def _waiting(self) -> dict[str, Any]:
        """The writes that are in the ledger, and not yet in the store."""
        store, app = self.store, item_of(self.where[0])
        found = store.engine.ledger.statuses_under(f"{store.prefix}{app}/", unfinished=True)
        names = {store.label(store.item(status.key)) for status in found}
        keys = {status.key for status in found}
        heads = self.heads(name for name in names if self.key(name) in keys)
        return {name: value_of(head) for name, head in heads.items()}

    def key(self, name: str) -> str:
        return self.store.key(self._item_of(name) or "")

    def heads(self, names: Iterable[str]) -> dict[str, Head]:
        keys = {name: self.key(name) for name in names}
        heads = self.store.engine.keyspace.heads(keys.values()) if keys else {}
        return {name: heads[key] for name, key in keys.items()}

    def __setitem__(self, name: str, value: Any) -> None:
        if name in appending.get():
            return
        if not self.is_watching(acting.get()):
            self._set_by_code.append((name, value))
        elif value is self.peek(name) and not self.is_changed(name) and name in self.passed:
            return  # An `AgentTool` is handing on what its agent has saved.
        super().__setitem__(name, value)

    def latest(self, name: str, value: Any) -> Any:
        """What has become of a value that a callback set. A parallel one may have built on it."""
        is_through_the_copy = self._strike(lambda one: one[0] == name and one[1] is value)
        return self.peek(name) if is_through_the_copy and not self.is_in_use(name) else value

    def was_stored(self, name: str, value: Any, *, had: Any, sent: Any) -> None:
        """The store has `value`. When the event came the copy `had` one, and we `sent` one.

        A parallel tool or callback may have moved on from there. That stays in the copy, and goes
        on resting on what it was built from.
        """
        held = self.peek(name)
        is_ahead = self.is_changed(name) and (self.is_in_use(name) or not _equal(held, had))
        was_the_copys = sent is not MISSING and _equal(sent, had)
        self.take(name, value)
        if is_ahead:
            dict.update(self, {} if held is MISSING else {name: held})
            base = sent if was_the_copys else self.known.get(name)
        elif not was_the_copys and self._strike(lambda one: one[0] == name):
            return  # Those sets are left to their own events.
        else:
            base = self.stored[name]
        if name in self.known:
            self.known[name] = base

    def _strike(self, is_it: Callable[[tuple[str, Any]], bool]) -> bool:
        sets = self._set_by_code
        self._set_by_code = deque(filterfalse(is_it, sets), _SETS_KEPT)
        return len(self._set_by_code) < len(sets)


def _equal(one: Any, other: Any) -> bool:
    return one is other or (is_json(one) and is_json(other) and one == other)
