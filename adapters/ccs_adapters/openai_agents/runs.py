"""What belongs to one run: its agents' views, and its hold on a session.

One `Agent` serves many runs at once, so nothing about a run is kept on an agent. A run has no id
that outlives its process, but its tool calls have. So views are saved under those calls, and a
run that finds the calls again, in a `RunState` or in its history, starts from what was saved.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, RunContextWrapper

from ccs_adapters.openai_agents import items, seams
from ccs_adapters.openai_agents.prompts import Prompts
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.concurrency import offload
from ccs_core.ledger.model import new_id

if TYPE_CHECKING:
    from ccs_adapters.openai_agents.history import History

LOOKBACK = 64
"""How many of the latest tool calls are searched for something saved."""


@dataclass
class Member:
    """One agent in one run."""

    agent: Agent[Any]
    view: GuardedAgent
    saved_by_user: bool
    """`session=` was given, so the view is saved as it changes and needs no checkpoints."""
    calls: Sequence[object] = ()
    """Those of the current turn under which the view is kept up to date."""

    @property
    def needs_checkpoints(self) -> bool:
        return not self.saved_by_user and bool(self.view.all_turns())

    async def checkpoint(self) -> None:
        if self.needs_checkpoints:
            for label in dict.fromkeys(map(items.label_of, self.calls)):
                await self.view.acheckpoint(label)

    async def checkpoint_under(self, call: object) -> None:
        """Save the view under the prompt's last call, unless that one is kept up to date anyway."""
        if (label := items.label_of(call)) not in map(items.label_of, self.calls):
            await self.view.acheckpoint(label)

    def inherit(self, other: "Member") -> None:
        """After a handoff, the prompt holds what the other agent read.

        That never makes this agent look fresh: its own observation of a key stands.
        """
        for theirs in other.view.all_turns():
            mine = self.view.turns_on(theirs.engine)
            known = mine.shown.keys() | mine.pending.keys()
            mine.show({k: s for k, s in (theirs.shown | theirs.pending).items() if k not in known})

    def show(self, instructed: GuardedAgent) -> None:
        for theirs in instructed.all_turns():
            self.view.turns_on(theirs.engine).show(theirs.shown)


class Copy(NamedTuple):
    parts: list[object]
    """The original tool and its settings, when it was copied."""
    twin: FunctionTool


@dataclass
class Run:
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
    histories: "dict[str, History]" = field(default_factory=dict)
    prompts: Prompts | None = None
    """None between runs, which share a context if one resumes the other or the app passes it."""
    may_pause: bool = False
    """The model's last turn called a tool that may stop the run for an approval."""

    def begin(self, wrapper: RunContextWrapper[Any]) -> Prompts:
        """Does nothing if the run has begun."""
        if self.prompts is None:
            self.prompts = Prompts()
            seams.at_end(wrapper, self._end)
        return self.prompts

    async def _end(self) -> None:
        self.prompts = None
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

    async def caller(self, labels: Iterable[str]) -> Member:
        """The member whose tool is being called."""
        return await self.member(*self.turn, labels)

    def _resume(self, name: str, guard: Guard, labels: Sequence[str]) -> GuardedAgent:
        views = []
        for label in labels:
            views.append(guard.agent(name, run=self.id, resume=label))
            if any(turns.shown or turns.pending for turns in views[-1].all_turns()):
                return views[-1]
        return views[0]  # A store on another ledger may yet have something under it.


_runs: WeakKeyDictionary[RunContextWrapper[Any], Run] = WeakKeyDictionary()


def run_of(wrapper: RunContextWrapper[Any]) -> Run:
    return _runs.get(wrapper) or _runs.setdefault(wrapper, Run())
