"""Session, `user:` and `app:` state.

ADK stores a change only with the event that carries it, after the tool has said "OK". So a write
is committed to the ledger when its tool ends, and waits there. When the event is appended, under
the keys' locks, it carries each key's newest version, whoever wrote that.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from google.adk.events import Event
from google.adk.sessions import Session

from ccs_adapters.google_adk import seams
from ccs_adapters.google_adk.sessions import States, item_of
from ccs_core import MISSING
from ccs_core.kit import (
    Author,
    Head,
    WorkingCopy,
    Writer,
    is_json,
    log,
    name_loss,
    offload,
    quote,
    value_of,
    with_both,
)

_OVERWROTE = (
    "%r set %r from an old value, outside any tool, over a change by %r. The history has that. "
    "Make the change in a tool, where a stale write is refused and made again."
)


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
        self.judged: dict[str | None, set[str]] = {}
        """By tool call, the keys that it wrote."""
        self.began: dict[str | None, int] = {}
        """By branch, how many events the run had when an agent last began on it."""
        self._events = 0
        self._last: dict[str, tuple[int, Event]] = {}
        self._owed: set[str] = set()

    def _item_of(self, name: str) -> str | None:
        if not isinstance(name, str) or name.startswith(("temp:", "_adk")):
            return None
        depth = 1 if name.startswith("app:") else 2 if name.startswith("user:") else 3
        return item_of(*self.where[:depth], name)

    def get(self, name: str, default: Any = None) -> Any:
        return (
            dict.get(self, name, default) if seams.is_adk_looking() else super().get(name, default)
        )

    def begin_agent(self, branch: str | None) -> None:
        self.began[branch] = self._events

    async def refresh(self, *, owing: bool = False) -> None:
        """Bring the copy up to date. With `owing`, the next event stores what a dead run left."""
        store, where = self.store, self.where
        store.note_running(where, self if self.outer is None else self.outer)
        if store.observes:
            return
        waiting = await offload(self._waiting)
        session: Session | None = await store.fetch(*where)
        stored = dict.items(session.state) if session else ()
        self.catch_up({n: v for n, v in stored if self.guards(n, v)} | waiting)
        self._owed.update(waiting if owing else ())

    def _waiting(self) -> dict[str, Any]:
        """The writes that are in the ledger, and not yet in the store."""
        store, app = self.store, item_of(self.where[0])
        found = store.engine.ledger.statuses_under(f"{store.prefix}{app}/", unfinished=True)
        names = {store.label(store.item(status.key)) for status in found}
        keys = {status.key for status in found}
        heads = self._heads(name for name in names if self._key(name) in keys)
        return {name: value_of(head) for name, head in heads.items()}

    def _key(self, name: str) -> str:
        return self.store.key(self._item_of(name) or "")

    def _heads(self, names: Iterable[str]) -> dict[str, Head]:
        keys = {name: self._key(name) for name in names}
        heads = self.store.engine.keyspace.heads(keys.values()) if keys else {}
        return {name: heads[key] for name, key in keys.items()}

    async def append(self, append: Any, session: Session, event: Event) -> Any:
        self._events += 1
        self.catch_up()
        delta, owed, self._owed = event.actions.state_delta, self._owed, set()
        judged = {n for r in event.get_function_responses() for n in self.judged.pop(r.id, ())}
        # What no tool call has answered for: a callback's write, a node's, or an `output_key`.
        new = {
            name: self.peek(name)
            for name in judged
            if self.is_changed(name) and not self.is_in_use(name)
        }
        new |= {name: value for name, value in delta.items() if name not in judged}
        new = {name: value for name, value in new.items() if self.guards(name, value)}
        names = {*new, *owed, *(name for name in judged if self.guards(name, self.peek(name)))}
        if not names:
            return await append(session, event)
        return await offload(self._save, partial(append, session, event), event, new, names)

    def _save(self, append: Any, event: Event, new: dict[str, Any], names: Collection[str]) -> Any:
        store, delta = self.store, event.actions.state_delta
        with store.engine.ledger.locks.hold(map(self._key, names)):
            for name, value in new.items():
                self._write(event, name, value)
            heads = store.engine.ledger.heads(list(map(self._key, names)))
            for name in names:
                head = heads[self._key(name)]
                self._name_overlap(event, name, head)
                if not store.observes and head.payload.kept:
                    delta.pop(name, None)
                    delta.update({name: value_of(head)} if head.payload.exists else {})
            appended = store.wait_for(self._append_in_step(append, delta, names))
            if self.outer is None:
                self._heads(names)  # Which finds them stored, and marks them so.
            return appended

    async def _append_in_step(
        self, append: Any, delta: Mapping[str, Any], names: Collection[str]
    ) -> Any:
        """ADK puts the event's values into the copy, over any of a parallel tool's."""
        ahead = {n: self.peek(n) for n in names if self.is_changed(n) and self.is_in_use(n)}
        values = {name: delta.get(name, MISSING) for name in names}
        same = {n: self.peek(n) for n, value in values.items() if self.peek(n) == value}
        appended = await append()
        for name, value in values.items():
            self.take(name, same.get(name, value))
            if self.outer is not None:
                self.outer.take(name, value)
                self.outer.judged.setdefault(self.outer_call, set()).add(name)
        dict.update(self, ahead)
        return appended

    def _write(self, event: Event, name: str, value: Any) -> None:
        """There is no model to tell. It is merged, or else it stands and the loss is named."""
        store, item = self.store, self._item_of(name) or ""
        author = Author(event.author or "application", event.invocation_id or "run")
        writer = Writer(store.engine, author, on_stale_write="merge")
        base = self.base_of(name, value)
        if name in self.read_outside:
            store.saw({item: base}, by=writer)
        head, change = store.head(item), store.change(item, value, writer)
        if not change.payload.kept:
            return
        if writer.conflict_of(change, head):
            is_count = type(value) in (int, float) and type(base) is type(value)
            if not is_count and _includes(value_of(head), value, base):
                return
            log.warning(_OVERWROTE, author.name, name, head.writer)
            change.force = True  # Which the doctor finds.
        writer.commit([change])

    def _name_overlap(self, event: Event, name: str, head: Head) -> None:
        """Two children of a `ParallelAgent` have set one key, and neither had read it."""
        at, earlier = self._last.get(name, (0, event))
        self._last[name] = self._events, event
        one, other = f"{event.branch or ''}.", f"{earlier.branch or ''}."
        is_parallel = (
            event.branch and earlier.branch and not (one.startswith(other) or other.startswith(one))
        )
        if not (is_parallel and at > self.began.get(event.branch, 0)) or name in self.ever_read:
            return
        lost = earlier.actions.state_delta.get(name)
        if lost != value_of(head):
            both = f"{quote(earlier.author)} and {quote(event.author)}"
            said = f"{both} ran in parallel and both set {quote(name)}, so one value is gone."
            author = Author(earlier.author, event.invocation_id)
            name_loss(
                self.store.engine,
                author,
                f"the state {name}",
                said,
                "Give each its own key.",
                value=lost,
            )


def _includes(theirs: Any, mine: Any, base: Any) -> bool:
    """Whether a peer's value has this change already, as when it was built on it."""
    if MISSING in (theirs, base) or not is_json([theirs, base]):
        return bool(theirs == mine)
    return with_both(*map(json.dumps, (base, mine, theirs))) == json.dumps(theirs)
