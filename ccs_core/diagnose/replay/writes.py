"""Recorded commits and refusals, put to the real `Writer` again.

The record gives each write's inputs: its value, the version that it rested on, and the policy
that it was made under. Whether it is taken, and as which version, is worked out anew.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from ccs_core.diagnose.replay.replay_ledger import ReplayLedger, stand_in
from ccs_core.ledger.model import Head
from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.records import Author, Event, Standing, Version
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import Payload
from ccs_core.views.change import SUPERSEDE, Change
from ccs_core.views.observations import Observations
from ccs_core.views.writer import Conditions, Writer

JUDGED = ("stale_view", "version_conflict")
"""The refusals that follow from versions. Leases and fences go by a clock, which we don't keep."""

_DERIVED = ("append", "edit", "update", "pop", "clear")


class Attempt(NamedTuple):
    """One key of a commit."""

    event: Event
    key: str
    rested_on: int | None
    change: Change


class _UnloggedWriter(Writer):
    """Keeps a replay's refusals out of the user's log."""

    def refuse(self, conflict: Conflict, writes: Sequence[Any] = (), repair: Any = None) -> Any:
        if writes:
            self.engine.ledger.refusals.keep(self.author, conflict.code, writes)
        raise conflict


class Writes:
    def __init__(
        self,
        replayed: ReplayLedger,
        live_key: Callable[[Event, str], str],
        policy: Mapping[str, Any] | None,
    ) -> None:
        self._replayed = replayed
        self._live_key = live_key
        self._policy = policy

    def accepted(self, events: Sequence[Event]) -> tuple[list[Attempt], Conflict | None, bool]:
        """Run one commit. Also returns its refusal, if any, and whether it could be judged."""
        attempts = [self._attempt(event) for event in events]
        settings: dict[str, Any] = {}
        if any(e.detail.get("stale") and not e.detail.get("forced") for e in events):
            settings["observe_only"] = True
        if merged := [a.change.payload for a in attempts if a.event.detail.get("merged")]:
            # Only a merge's result is kept, and the function that made it may be the user's own.
            settings["on_stale_write"] = lambda _base, _theirs, mine: mine
        judged = not merged and not any(a.change.op == "unjudged" for a in attempts)
        conflict = self._commit(attempts, settings, Conditions())
        for event, key, _, change in attempts:
            head = self._replayed.ledger.head(change.key)
            self._replayed.reached(key, event.version or 0, head)
        return attempts, conflict, judged

    def refused(self, event: Event, index: int) -> tuple[list[Attempt], Conflict | None]:
        replayed, key = self._replayed, event.key or ""
        attempts = []
        for kept in replayed.refused.get(index, ()):
            live = self._live_key(event, kept.key)
            payload = stand_in(kept.content, f"refused {kept.id}")
            rested_on = event.rested_on if kept.key == key else kept.rested_on
            basis = replayed.basis(event, kept.key, rested_on, live)
            change = Change(live, kept.op, payload, caller_saw=basis)
            if kept.key == key and kept.code == "version_conflict" and basis:
                change = replace(change, expected=basis.version)
            attempts.append(Attempt(event, kept.key, rested_on, change))
        reads = {}
        if all(attempt.key != key for attempt in attempts):  # A transaction's read, or a gate's.
            live = self._live_key(event, key)
            if basis := replayed.basis(event, key, event.rested_on, live):
                reads[live] = basis.version
        settings = {"on_blind_write": "raise"} if event.rested_on is None else {}
        return attempts, self._commit(attempts, settings, Conditions(reads))

    def _attempt(self, event: Event) -> Attempt:
        replayed, key, version = self._replayed, event.key or "", event.version or 0
        live, before = self._live_key(event, key), replayed.newest.get(key, 0)
        op, payload = event.detail.get("op", "write"), replayed.payload(key, version)
        basis = replayed.basis(event, key, event.rested_on, live)
        standing = replayed.standing(key, version)
        if "role" in event.detail:
            standing = Standing(event.detail["role"], event.detail.get("superseded_by"))
        forced = bool(event.detail.get("forced"))
        change = Change(live, op, payload, force=forced, standing=standing, caller_saw=basis)
        behind = event.rested_on not in (None, before)
        unexplained = behind and not (forced or event.detail.keys() & {"stale", "merged"})
        if payload.exists and (op in _DERIVED or (op == "replace" and unexplained)):
            derive = partial(_rebased, op, replayed.payload(key, before), payload)
            change = replace(change, derive=derive)
        elif unexplained and basis and op != SUPERSEDE:
            change = self._not_stale(event, change, basis, before)
        if live == key and not event.detail.get("unchanged"):
            replayed.skip_to(live, version)
        return Attempt(event, key, event.rested_on, change)

    def _not_stale(self, event: Event, change: Change, basis: Seen, before: int) -> Change:
        """The two ways in which a write that names an old version is not stale."""
        replayed, key = self._replayed, event.key or ""
        peeked = replayed.seen.get((event.agent, event.run, key, before))
        if event.rested_on == 0 and replayed.content(key, before).kind == "absent":
            return replace(change, expected=0)  # "Only if absent".
        if not peeked:
            return change
        if not all(replayed.content(key, v or 0).known for v in (event.rested_on, before)):
            # A peek is judged by content, and the export doesn't have it.
            return replace(change, op="unjudged", caller_saw=peeked[1])
        steps = [(one.version, one.writer) for one in _back_to(replayed, change.key, basis.version)]
        own = tuple(
            (earlier, later)
            for (earlier, _), (later, writer) in pairwise(reversed(steps))
            if writer == event.agent
        )
        return replace(change, caller_saw=peeked[1], model_saw=basis._replace(own=own))

    def _commit(
        self, attempts: Sequence[Attempt], recorded: Mapping[str, Any], conditions: Conditions
    ) -> Conflict | None:
        replayed, engine = self._replayed, self._replayed.core.engine
        policy = replace(engine.policy, **(recorded if self._policy is None else self._policy))
        changes = [attempt.change for attempt in attempts]
        view = Observations({one.key: one.caller_saw for one in changes if one.caller_saw})
        first = attempts[0].event if attempts else None
        author = Author(first.agent, first.run) if first else Author("", "")
        writer = _UnloggedWriter(replace(engine, policy=policy), author, view)
        conflict = None
        try:
            writer.commit(list({one.key: one for one in changes}.values()), conditions)
        except Conflict as error:
            conflict = error
        for event, key, rested_on, change in attempts:
            held = (change.key, view.caller_saw(change.key))
            whole = change.derive is None and change.op != SUPERSEDE
            if event.kind == "refusal" or event.detail.get("merged"):
                replayed.seen[event.agent, event.run, key, rested_on] = held
            elif whole or (event.agent, event.run, key, rested_on) in replayed.seen:
                replayed.seen[event.agent, event.run, key, event.version] = held
        return conflict


def _rebased(op: str, before: Payload, after: Payload, current: Version) -> Any:
    """The recorded result of an append, edit or update, on top of what is there in this replay."""
    now = current.payload
    if now.digest != before.digest and before.kind == after.kind == now.kind:
        old, new, there = before.plain(), after.plain(), now.plain()
        appendable = {type(old), type(new), type(there)} in ({str}, {bytes}, {list})
        if op == "append" and appendable and new[: len(old)] == old:
            return there + new[len(old) :]
        with suppress(Unmergeable):
            return merge(old, there, new)
    return after.plain()


def _back_to(replayed: ReplayLedger, key: str, version: int) -> Iterator[Version]:
    """Newest first, down to the first that is no later than `version`."""
    for one in replayed.ledger.newest_first(key):
        yield one
        if one.version <= version:
            return
    yield Head(key).current
