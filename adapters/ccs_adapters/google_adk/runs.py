"""One run of a runner: its turn on the session, its copy of the state, and its agents' views."""

import asyncio
from contextlib import suppress
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.sessions import Session

from ccs_adapters.google_adk import contents, seams
from ccs_adapters.google_adk.saves import guard_appends
from ccs_adapters.google_adk.services import guard_services
from ccs_adapters.google_adk.sessions import States
from ccs_adapters.google_adk.state import SessionState
from ccs_core.calls import Guard
from ccs_core.kit import ConversationLock, Participant, offload

_POLL_SECONDS = 0.05

_holding: dict[tuple[str, ...], "Run"] = {}
"""By storage and session, the run of this process that has the turn."""


class Run:
    state: SessionState

    def __init__(self, context: InvocationContext, guard: Guard) -> None:
        self.context, self.guard = context, guard
        self.in_order = asyncio.Lock()
        """Held while we wait on their behalf, so that parallel tools and agents start in order."""
        self._agents: dict[tuple[str, str | None], Participant] = {}
        self._finished: list[Participant] = []
        self._since: dict[Participant, int] = {}
        self._caught_up: set[Participant] = set()
        self._lock: ConversationLock | None = None
        self._reader: object = None
        """The task that was handed a final response, and may never ask for more."""
        self._ended = asyncio.Event()

    async def begin(self, caller: Any) -> None:
        """`caller` is the tool context of the tool that has started this run, if one has."""
        context, session = self.context, self.context.session
        self._watcher = asyncio.create_task(self._end_if_cancelled())
        guard_appends(context.session_service)
        outer = caller and caller.session.state
        if outer is not None and seams.is_a(context.artifact_service, "ForwardingArtifactService"):
            self.state = SessionState(session, outer.store, outer)
            self.state.outer_call = caller.function_call_id
        else:
            store = await offload(self._open)
            if outer is not None and (outer.store.name, *outer.where) == self._name:
                self._lock = None  # It can't wait for the run that it is a part of.
            await self._take_turn()
            self.state = SessionState(session, store, None)
        session.state, self.state.run = self.state, self
        await self.state.refresh(owing=self.state.outer is None)

    def _open(self) -> States:
        context, session = self.context, self.context.session
        guard_services(context.artifact_service, context.memory_service, self.guard)
        store = States.of(context.session_service, self.guard)
        self._store, self._name = store, (store.name, session.app_name, session.user_id, session.id)
        if self.guard.takes_turns and not store.observes:
            label, timeout = f"the session {session.id!r}", self.guard.turn_timeout
            self._lock = ConversationLock(store.engine, repr(self._name), label, timeout)
        return store

    async def _take_turn(self) -> None:
        if self._lock is None:
            return
        if (last := _holding.get(self._name)) and last._reader is asyncio.current_task():
            await last.end()
        if not await self._lock.atry_take():
            await self._lock.await_turn()
        _holding[self._name] = self
        if newer := await self._reload():
            self.context.session.state = newer.state

    async def _reload(self) -> Session | None:
        """The runner loaded the session before we had the turn. Returns a newer one, if any."""
        session, config, where = self.context.session, self.context.run_config, self._name[1:]
        now = await self._store.fetch(*where)
        if now is None or now.last_update_time == session.last_update_time:
            return None
        newer: Session = (
            await self._store.fetch(*where, config and config.get_session_config) or now
        )
        seams.take_events(session, newer)
        return newer

    def pause(self) -> None:
        """Apps commonly stop reading at a final response."""
        if self._lock:
            self._reader = asyncio.current_task()
            self._lock.pause(is_last=True)

    async def resume(self) -> None:
        if self._lock and self._reader:
            self._reader = None
            self._lock.resume()
            if self._lock.gave_way:
                await self._lock.await_turn()
                await self._reload()

    def agent(self, name: str, branch: str | None) -> Participant:
        if (name, branch) not in self._agents:
            guard = self.guard.without_session() if self.state.outer is not None else self.guard
            self._agents[name, branch] = Participant(guard, name, run=self.context.invocation_id)
        return self._agents[name, branch]

    def begin_agent(self, agent: Any, branch: str | None) -> None:
        self.state.began[branch] = self.state.events
        if getattr(agent, "include_contents", None) == "none":  # It starts with an empty chat.
            self._finished += filter(None, [self._agents.pop((agent.name, branch), None)])
            self._since[self.agent(agent.name, branch)] = len(self.context.session.events)

    async def catch_up(self, agent: Participant, branch: str | None, tools: Any = None) -> None:
        """A model call has the agent's `tools`. A tool call comes first only in a resumed run."""
        if tools is not None or agent not in self._caught_up:
            session = self.context.session
            events = session.events[self._since.get(agent, 0) :]
            await agent.acatch_up(contents.calls_in(events, branch, tools or (), session.id))
            self._caught_up.add(agent)

    async def _end_if_cancelled(self) -> None:
        """No callback tells a plugin of that."""
        try:
            while not (self._ended.is_set() or self.context.is_aborted):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), _POLL_SECONDS)
        finally:
            await self.end()

    async def end(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            await offload(self._end)

    def _end(self) -> None:
        try:
            for agent in [*self._finished, *self._agents.values()]:
                agent.end()
            if (state := getattr(self, "state", None)) is not None and state.outer is None:
                state.take_back(state.passed)
        finally:
            if self._lock:
                if _holding.get(self._name) is self:
                    del _holding[self._name]
                self._lock.release()
