"""What belongs to one run: its agents' views, and its hold on a session.

One `Agent` serves many runs at once, so nothing about a run is kept on an agent. A run has no id
that outlives its process, but its tool calls have. So views are saved under those calls, and a
run that finds the calls again, in a `RunState` or in its history, starts from what was saved.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, RunContextWrapper

from ccs_adapters.openai_agents import items, seams
from ccs_adapters.openai_agents.history import History
from ccs_adapters.openai_agents.items import LOOKBACK
from ccs_adapters.openai_agents.prompts import Prompts
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import ConversationLock, new_id, offload


@dataclass
class Member:
    """One agent in one run."""

    agent: Agent[Any]
    view: GuardedAgent
    saved_by_user: bool
    """`session=` was given, so the view is saved as it changes and needs no checkpoints."""
    checked: bool = False
    """`view.check_earlier` has had its turn."""
    calls: Sequence[object] = ()
    """Those of the current turn under which the view is kept up to date."""

    @property
    def needs_checkpoints(self) -> bool:
        return not self.saved_by_user and bool(self.view.all_turns())

    async def checkpoint(self, *, even_if_untouched: bool = False) -> None:
        """An empty view is saved too, so that a later run can tell it from a lost one."""
        if session := self.view.session:
            if not any(turns.shown or turns.pending for turns in self.view.all_turns()):
                await self.view.acheckpoint(session)
        elif self.needs_checkpoints or even_if_untouched:
            for label in dict.fromkeys(map(items.label_of, self.calls)):
                await self.view.acheckpoint(label)

    async def checkpoint_under(self, call: object) -> None:
        """Save the view under the prompt's last call, unless that one is kept up to date anyway."""
        if (label := items.label_of(call)) not in map(items.label_of, self.calls):
            await self.view.acheckpoint(label)


class Copy(NamedTuple):
    parts: list[object]
    """The original tool and its settings, when it was copied."""
    twin: FunctionTool


@dataclass
class RunnerRun:
    id: str = field(default_factory=new_id)
    members: dict[int, Member] = field(default_factory=dict)
    speaking: Member | None = None
    instructed: GuardedAgent | None = None
    """Holds what the coming model call's instructions read. Only the prompt leads to its member."""
    turn: tuple[Agent[Any], Guard] = field(init=False)
    """Whose tools were listed last."""
    pausing_tools: set[str] = field(default_factory=set)
    """The tools of the current turn that may stop the run for an approval."""
    copies: dict[int, Copy] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    prompts: Prompts | None = None
    """None between runs, which share a context if one resumes the other or the app passes it."""
    may_pause: bool = False
    """The model's last turn called a tool that may stop the run for an approval."""
    given: list[object] = field(default_factory=list)
    """From the run's start until its first model call: its session, or None."""
    held: list[ConversationLock] = field(default_factory=list)

    def begin(self, wrapper: RunContextWrapper[Any]) -> Prompts:
        """Does nothing if the run has begun."""
        if self.prompts is None:
            self.prompts = Prompts()
            seams.at_end(wrapper, self._end)
        return self.prompts

    async def _end(self) -> None:
        self.prompts = None
        while self.held:
            await self.held.pop().arelease()
        for member in () if self.may_pause else self.members.values():
            await member.view.aend_run()
            member.view.begin_run()  # For the context's next run, if it has one.

    async def member(self, agent: Agent[Any], guard: Guard, labels: Iterable[str]) -> Member:
        """On first use, the view resumes from the first of `labels` that it was saved under."""
        if id(agent) not in self.members:
            labels = [] if guard.session else list(labels)
            view = await offload(self._resume, agent.name, guard, labels) if labels else None
            view = view or guard.agent(agent.name, run=self.id)
            if guard.session:
                await offload(view.all_turns)
            self.members.setdefault(id(agent), Member(agent, view, bool(guard.session)))
        return self.members[id(agent)]

    async def caller(self, labels: Iterable[str], wrapper: RunContextWrapper[Any]) -> Member:
        """The member whose tool is being called."""
        if (member := self.members.get(id(self.turn[0]))) and member.checked:
            return member
        labels = list(labels)
        member = await self.member(*self.turn, labels)
        if not member.checked:  # A paused run has been resumed, and its prompt is yet to come.
            # Of the run's own calls, we can see only whether there were any.
            ran = self._own_tools() - self.pausing_tools if seams.has_run_tools(wrapper) else set()
            await self.check(member, wrapper.turn_input, [(label, ran) for label in labels])
        return member

    async def check(
        self,
        member: Member,
        prompt: Sequence[object],
        later: Sequence[tuple[str, set[str]]] = (),
    ) -> None:
        """Only the agent's own tools count: we never see a handoff or a hosted tool run."""
        own, calls = self._own_tools(), filter(items.is_call, reversed(prompt))
        found = [*later, *((items.label_of(c), own & {items.field(c, "name")}) for c in calls)]
        if found:
            await offload(member.view.check_earlier, found, LOOKBACK)
        member.checked = True

    def _own_tools(self) -> set[str]:
        return {copy.twin.name for copy in self.copies.values()}

    def _resume(self, name: str, guard: Guard, labels: Sequence[str]) -> GuardedAgent:
        views = []
        for label in labels:
            views.append(guard.agent(name, run=self.id, resume=label))
            views[-1].expects_checkpoint = False
            if any(turns.shown or turns.pending for turns in views[-1].all_turns()):
                return views[-1]
        return views[0]  # A store on another ledger may yet have something under it.


_runs: WeakKeyDictionary[RunContextWrapper[Any], RunnerRun] = WeakKeyDictionary()


def run_of(wrapper: RunContextWrapper[Any]) -> RunnerRun:
    return _runs.get(wrapper) or _runs.setdefault(wrapper, RunnerRun())
