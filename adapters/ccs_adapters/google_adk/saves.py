"""Storing state, which ADK does only with the event that carries the change.

That comes after the tool has said "OK". So a tool's write is committed to the ledger when the tool
ends, and waits there. Its event, appended under the keys' locks, then carries each key's newest
version, whoever wrote that. The app keeps the last word: if its callbacks change the event's value
that is a further write, and if they drop it, or the event never comes, the write is taken back.
"""

from copy import deepcopy
from typing import Any

from google.adk.events import Event
from google.adk.sessions import Session

from ccs_adapters.google_adk.state import SessionState, appending
from ccs_core import MISSING
from ccs_core.kit import Author, Head, Writer, is_json, log, name_loss, offload, quote, value_of

_OVERWROTE = (
    "%r set %r from an old value, outside any tool, over a change by %r. The history has that. "
    "Make the change in a tool, where a stale write is refused and made again."
)


def guard_appends(service: Any) -> None:
    """Any session but a guarded run's passes, and its change is an outside edit."""
    plain = service.append_event

    async def append_event(session: Session, event: Event) -> Any:
        if isinstance(session.state, SessionState) and not event.partial:
            save = _Save(session.state, event)
            if save.names:
                return await offload(save.run, lambda: plain(session, event))
        return await plain(session, event)

    if not hasattr(plain, "_ccs_guard"):
        vars(append_event)["_ccs_guard"] = True
        vars(service)["append_event"] = append_event


class _Save:
    """Of one event."""

    def __init__(self, state: SessionState, event: Event) -> None:
        self._state, self._event, self._delta = state, event, event.actions.state_delta
        state.events += 1
        state.catch_up()
        left = [state.left.pop(result.id, {}) for result in event.get_function_responses()]
        self._new = {
            name: state.latest(name, value)
            for name, value in self._delta.items()
            if state.guards(name, value)
            and not any(name in its and its[name] == value for its in left)
        }
        """What no tool call has answered for: a callback's write, a node's, or an `output_key`."""
        self._new = {n: deepcopy(value) for n, value in self._new.items() if state.guards(n, value)}
        judged = {name for its in left for name in its}
        self._dropped = (
            judged - self._delta.keys() - {n for its in state.left.values() for n in its}
        )
        carried = {name for name in judged if state.guards(name, self._delta.get(name))}
        self._owed, state.owed = state.owed, set()
        self.names = {*self._new, *carried, *self._owed}
        held = {name: state.peek(name) for name in self.names}
        self._had = {name: deepcopy(one) if is_json(one) else one for name, one in held.items()}

    def run(self, append: Any) -> Any:
        state, store = self._state, self._state.store
        with store.engine.ledger.locks.hold(map(state.key, self.names)):
            state.take_back(self._dropped)
            for name, value in self._new.items():
                self._write(name, value)
            heads = store.engine.ledger.heads(list(map(state.key, self.names)))
            values = {name: self._carry(name, heads[state.key(name)]) for name in self.names}
            appended = store.wait_for(self._append_in_step(append, values))
            if state.outer is None:
                state.heads(self.names)  # Which finds them stored, and marks them so.
                for name in self.names - self._dropped:
                    state.passed.pop(name, None)
            else:
                state.outer.delegated |= {(head.key, head.version) for head in heads.values()}
            return appended

    def _carry(self, name: str, head: Head) -> Any:
        """Put the key's newest value into the event, and return it."""
        store, own = self._state.store, self._delta.get(name, MISSING)
        if own is MISSING and name not in self._owed:
            return value_of(head)
        self._name_overlap(name, head)
        payload = store.engine.keyspace.encode(head.key, None if own is MISSING else own)
        if own is not MISSING and (
            store.observes or not payload.kept or payload.digest == head.payload.digest
        ):
            return own
        self._delta.pop(name, None)
        self._delta.update({name: value_of(head)} if head.payload.exists else {})
        return self._delta.get(name, MISSING)

    async def _append_in_step(self, append: Any, values: dict[str, Any]) -> Any:
        state, token = self._state, appending.set(values.keys())
        try:
            appended = await append()
        finally:
            appending.reset(token)
        for name, value in values.items():
            state.was_stored(name, value, had=self._had[name], sent=self._new.get(name, MISSING))
            if state.outer is not None and name in self._delta:
                state.outer.take(name, value)
                dict.update(state.outer, {name: value})
                state.outer.left.setdefault(state.outer_call, {})[name] = state.stored[name]
        return appended

    def _write(self, name: str, value: Any) -> None:
        """There is no model to tell. It is merged, or else it stands and the loss is named."""
        state, store, event = self._state, self._state.store, self._event
        author = Author(event.author or "application", event.invocation_id or "run")
        writer, item = (
            Writer(store.engine, author, on_stale_write="merge"),
            state.item_of(name) or "",
        )
        if name in state.known:
            store.saw({item: state.known[name]}, by=writer)
        head, change = store.head(item), store.change(item, value, writer)
        if not change.payload.kept or _is_saved(state, name, value, head, change.payload.digest):
            return
        if writer.conflict_of(change, head):
            log.warning(_OVERWROTE, author.name, name, head.writer)
            change.force = True  # Which the doctor finds.
        if (version := writer.commit([change])[head.key].version) > head.version:
            state.passed.setdefault(name, set()).add(version)

    def _name_overlap(self, name: str, head: Head) -> None:
        """Two children of a `ParallelAgent` have set one key, and neither had read it."""
        state, event = self._state, self._event
        at, earlier = state.last_set.get(name, (0, event))
        state.last_set[name] = state.events, event
        one, other = f"{event.branch}.", f"{earlier.branch}."
        is_parallel = (
            event.branch
            and earlier.branch
            and not one.startswith(other)
            and not other.startswith(one)
        )
        if not (is_parallel and at > state.began.get(event.branch, 0)) or name in state.known:
            return
        if (lost := earlier.actions.state_delta.get(name)) != value_of(head):
            both = f"{quote(earlier.author)} and {quote(event.author)}"
            said = f"{both} ran in parallel and both set {quote(name)}, so one value is gone."
            author, fix = Author(earlier.author, event.invocation_id), "Give each its own key."
            name_loss(state.store.engine, author, f"the state {name}", said, fix, value=lost)


def _is_saved(state: SessionState, name: str, value: Any, head: Head, digest: str) -> bool:
    """The store has it, from us or from a peer. But a peer's equal number may be another count."""
    base = state.known.get(name)
    is_count = type(value) in (int, float) and type(base) is type(value) and base != value
    return head.payload.digest == digest and not is_count
