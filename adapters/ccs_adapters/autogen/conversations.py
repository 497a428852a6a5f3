"""Two requests that each load one saved state, run, and save.

The app has read the state before it calls us, so waiting would not help. Instead each save notes in
the ledger which state it went on from, and what it added. A save that finds that its own starting
point was continued meanwhile takes in those turns:

    S0 ── A            the first to save
      └────── A + B    what the second's `save_state` returns

Only `session=` tells us that the two are one conversation, and not two users who start from one
template. Without it we merge nothing, and say that a turn may be lost.
"""

import hashlib
import json
import threading
import time
from asyncio import current_task, get_running_loop
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import ref

from ccs_adapters.autogen import states
from ccs_adapters.autogen.patch import Patch
from ccs_core.calls import Guard
from ccs_core.kit import Author, KeptText, Notes, name_loss, new_id, offload, quote, setting

STATE_KEY = "ccs_view"
"""In an agent's saved state, the label of its view's checkpoint."""
SNAPSHOTS_KEY = "ccs_snapshots"
"""There too, the id of its memory snapshots. They are in the ledger, where a purge erases them."""
HAS_READ_KEY = "ccs_has_read"
"""There too, if the view held anything. A ledger without the checkpoint has then lost it."""

_STORING = 2.0
"""Seconds that an app may take to store a state. A new request may read the old one meanwhile."""
_NAME_IT = "If they are one conversation, wrap with session=<its id>, and both turns are kept."
_inside: ContextVar[bool] = ContextVar("ccs_autogen_in_state", default=False)
"""A team's state holds its agents', and only the whole is a conversation."""

State = Mapping[str, Any]


class _Point(NamedTuple):
    """A state of the conversation."""

    id: str
    state: Any
    is_json: bool = True

    @classmethod
    def of(cls, state: State) -> "_Point":
        odd: list[object] = []
        plain = json.loads(json.dumps(state, default=lambda one: odd.append(one) or str(one)))  # type: ignore[func-returns-value]
        digest = hashlib.sha256(json.dumps(plain, sort_keys=True).encode())
        return cls(digest.hexdigest()[:32], plain, not odd)


_START = _Point("start", None)


class _Saves(threading.local):
    def __init__(self) -> None:
        self.recent: deque[tuple[str, ref[Any], ref[Any]]] = deque(maxlen=256)
        """The state that each went on from, its task and its loop."""


_saves = _Saves()


def _went_on_from(point: _Point) -> bool:
    """Whether the running code has, itself. To load it again is then to go back on purpose."""
    return any(
        base == point.id and (task() is current_task() or loop() is not get_running_loop())
        for base, task, loop in _saves.recent
    )


class SavedConversation:
    """What one team or agent has loaded and saved."""

    def __init__(self, name: str, first_run: Callable[[], float | None]) -> None:
        self._name, self._first_run = name, first_run
        self._made = time.time()
        self._base = self._own = _START
        """The last state that it loaded or returned, and what it held itself at that time."""
        self._since = 0.0
        """Any save from `_base` after this time is a peer's. One before it was rewound."""
        self._unstored_since: float | None = None
        """But for one after this time, which its request may not have stored when ours read."""

    @property
    def used(self) -> bool:
        return self._base is not _START

    async def load(
        self, load: Callable[[State], Awaitable[None]], state: State, guard: Guard, session: Any
    ) -> None:
        if _inside.get() or not guard.takes_turns or not isinstance(state, Mapping):
            return await load(state)
        now, point = time.time(), _Point.of(state)
        since = now if self.used or not session else max(self._made, now - _STORING)
        if session and not guard.core.engine.policy.observe_only:
            latest = await offload(_History(guard, session, self._name).latest, point, since)
            if latest and latest is not point and point.is_json:
                point, state = latest, latest.state
        with setting(_inside, True):
            await load(state)
        self._unstored_since = (
            now - _STORING if session and not (self.used or _went_on_from(point)) else None
        )
        self._base, self._own, self._since = point, point, since
        return None

    async def save(self, save: Callable[[], Awaitable[State]], guard: Guard, session: Any) -> State:
        if _inside.get() or not guard.takes_turns:
            return await save()
        with setting(_inside, True):
            state = await save()
        mine, now = _Point.of(state), time.time()
        if not self.used:
            self._since = self._first_run() or now
        history, saved = _History(guard, session, self._name), mine
        if self._own.id != self._base.id:  # It never took in the turns that its last save merged.
            saved = history.both(self._own, self._base, mine, with_views=False)
        if session or self.used:
            base, earlier = self._base, self._unstored_since
            is_new = earlier and await offload(history.asks_anew, base, saved, earlier)
            since = min(self._since, earlier) if earlier and is_new else self._since
            saved = await offload(history.add, base, saved, since)
            _saves.recent.append((base.id, ref(current_task()), ref(get_running_loop())))
        self._base, self._own, self._since, self._unstored_since = saved, mine, now, None
        return state if saved is mine else _Point.of(saved.state).state


class _History:
    """The ledger's notes on one conversation: for each state, the one that went on from it."""

    def __init__(self, guard: Guard, session: str | None, name: str) -> None:
        self._guard, self._session, self._name = guard, session, name
        self._engine = guard.core.engine
        self._ledger = self._engine.ledger
        self._notes = Notes(self._ledger.database, "autogen state")
        self._scope = hashlib.sha256(json.dumps([session, name]).encode()).hexdigest()[:32]

    def _after(self, point_id: str) -> dict[str, Any]:
        return self._notes.get(f"{self._scope} {point_id}")

    def _is_a_peers(self, step: Mapping[str, Any], since: float) -> bool:
        """A merge that nobody has gone on from is one that the app has stored another over."""
        unused_merge = step.get("merged") and not self._after(step["next"])
        return bool(step and (step["at"] >= since or unused_merge))

    def latest(self, point: _Point, since: float) -> _Point | None:
        """Where peers have taken the conversation from there. None if their turns are not kept."""
        step, seen = self._after(point.id), set()
        if not self._is_a_peers(step, since):
            return point
        while step and step["next"] not in seen:
            if not (kept := self._ledger.texts.find([step["text"]])):
                return None
            seen.add(step["next"])
            point = _Point(step["next"], states.patched(point.state, json.loads(kept[0].before[0])))
            step = self._after(point.id)
        return point

    def asks_anew(self, base: _Point, mine: _Point, since: float) -> bool:
        """Whether this turn answers another message than the peers' did. If not, it is a retry."""
        theirs = self.latest(base, since) or base
        asked = [states.asked_in(states.difference(base.state, p.state)) for p in (mine, theirs)]
        return bool(asked[0] - asked[1])

    def add(self, base: _Point, mine: _Point, since: float) -> _Point:
        """Record a save, and return the state that the app is to store."""
        with self._ledger.locks.hold([f"\x1fautogen {self._scope if self._session else base.id}"]):
            step = self._after(base.id)
            overlaps, saved = self._is_a_peers(step, since), mine
            if overlaps and (latest := self._mergeable(base, mine, since, step)):
                base, saved = latest, self.both(base, latest, mine, with_views=True)
            if saved.id != base.id:
                # One that is loaded again later is a template, or a point that the app rewinds to.
                forks = bool(step) and saved is mine and (step["forks"] or not overlaps)
                self._note(base, saved, since, merged=saved is not mine, forks=forks)
            return saved

    def _mergeable(
        self, base: _Point, mine: _Point, since: float, step: Mapping[str, Any]
    ) -> _Point | None:
        """The peers' latest state; or None, having said why their turn is lost."""
        if not self._session:
            fix = _NAME_IT if step["said"] and not step["forks"] else None
        elif self._engine.policy.observe_only:
            fix = "Turn observe_only off: both turns are then kept."
        elif not mine.is_json:
            fix = "Have save_state return JSON data, and both turns are kept."
        elif latest := self.latest(base, since):
            return latest
        else:
            fix = "They are merged only with keep_text=True, and with no purge in between."
        if fix:
            what = f"the saved state of {quote(self._name)}"
            said = (
                f"Two runs went on from {what} at once, so the later save lacks the other's turn."
            )
            name_loss(self._engine, Author(self._name, new_id()), what, said, fix)
        return None

    def _note(self, base: _Point, saved: _Point, since: float, **marks: bool) -> None:
        change, text = states.difference(base.state, saved.state), f"turn-{new_id()}"
        if self._session and saved.is_json and self._engine.policy.keep_text:
            self._ledger.texts.keep(KeptText(text, [json.dumps(change)]), since=since)
            self._ledger.texts.flush()
        step = {"next": saved.id, "at": time.time(), "text": text, **marks}
        self._notes.put(f"{self._scope} {base.id}", step | {"said": states.adds_messages(change)})

    def both(self, base: _Point, theirs: _Point, mine: _Point, *, with_views: bool) -> _Point:
        """Each agent's chat then has what either run read, so its view must too."""
        state = _Point.of(states.merged(base.state, theirs.state, mine.state)).state
        others = {n: p for n, p in states.agents_in(theirs.state, self._name) if STATE_KEY in p}
        for name, part in states.agents_in(state, self._name):
            part.pop(SNAPSHOTS_KEY, None)  # Their places have moved. A new one is sent.
            if with_views and STATE_KEY in part and others.get(name, {}).get(HAS_READ_KEY):
                guard = Guard(core=self._guard.core)
                view, their = (guard.agent(name, resume=p[STATE_KEY]) for p in (part, others[name]))
                view.inherit(their)
                part |= {STATE_KEY: view.checkpoint(f"autogen-{new_id()}"), HAS_READ_KEY: True}
        return _Point.of(state)


class TeamPatch(Patch):
    def __init__(self, team: Any, guard: Guard, first_run: Callable[[], float | None]) -> None:
        self.guard, self.session = guard, guard.session
        self.conversation = SavedConversation(team.name, first_run)
        self._save, self._load = team.save_state, team.load_state
        self.install(team, {"save_state": self.save_state, "load_state": self.load_state})

    @property
    def core(self) -> Any:
        return self.guard.core

    def add_options(self, later: Guard) -> None:
        self.guard = self.guard.combined(later)
        self.session = self.guard.session

    async def save_state(self) -> State:
        return await self.conversation.save(self._save, self.guard, self.session)

    async def load_state(self, state: State) -> None:
        await self.conversation.load(self._load, state, self.guard, self.session)
