"""Who is running: which crew's kickoff, and which agent's task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from crewai import Crew, Flow

from ccs_adapters.crewai import forgetting, output_files, restored, seams
from ccs_adapters.crewai.covered import survey_of
from ccs_adapters.crewai.stale import VersionStep
from ccs_adapters.crewai.storage import guard_memory, guard_of_memory
from ccs_adapters.crewai.store import Store
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import Author, acting, announce, new_id, offload, setting


@dataclass(frozen=True)
class Kickoff:
    guard: Guard
    inputs: Any = None
    id: str = field(default_factory=new_id)
    _forgets: dict[str, int] = field(default_factory=dict)

    def forgets_before(self, store: Store) -> int:
        """Fixed by the first task: a fact forgotten later may still pass from task to task."""
        if store.records.name not in self._forgets:
            self._forgets.setdefault(store.records.name, forgetting.latest(store))
        return self._forgets[store.records.name]


@dataclass
class Writes:
    """What one run has written to memory."""

    automatic: set[VersionStep] = field(default_factory=set)
    """By its automatic save. That runs in the background, so this fills late."""
    by_tools: set[VersionStep] = field(default_factory=set)
    delegates: list["Writes"] = field(default_factory=list)

    def known_to_caller(self, *, by_model: bool) -> set[VersionStep]:
        """The writes that don't count as a peer's change for whoever waited for the run.

        For a model that is only the automatic save, which repeats the answer that it got. For code
        it is all of them, since code that waits is in no race with the run.
        """
        if by_model:
            return self.automatic.copy()
        inner = (delegate.known_to_caller(by_model=False) for delegate in self.delegates)
        return self.automatic.union(self.by_tools, *inner)


@dataclass
class AgentRun:
    """One agent on one task. CrewAI starts each task with an empty chat, so it gets a new view."""

    kickoff: Kickoff
    agent: GuardedAgent
    owner: Any
    """CrewAI's agent."""
    has_asked_model: bool = False
    undelivered: list[str] = field(default_factory=list)
    """The notices that no answered model call has carried yet."""
    writes: Writes = field(default_factory=Writes)


@dataclass
class Request:
    """One tool call, from the model's request to the result, with CrewAI's cache in between."""

    touched_memory: bool = False
    refusal: str | None = None


running: ContextVar[AgentRun | None] = ContextVar("ccs_crewai_run", default=None)
requested: ContextVar[Request | None] = ContextVar("ccs_crewai_request", default=None)
kicked_off: ContextVar[Kickoff | None] = ContextVar("ccs_crewai_kickoff", default=None)
enclosing: ContextVar[Guard | None] = ContextVar("ccs_crewai_guard", default=None)
"""Whatever runs inside something guarded, such as a crew that a flow builds, is guarded too."""
finished_runs: ContextVar[list[Writes] | None] = ContextVar(
    "ccs_crewai_finished_runs", default=None
)
"""For each run whose answer came back to the running agent, flow method or application code."""

_FINISHED_RUNS_KEPT = 256


def track_started_runs() -> None:
    """Application code has read. From here on, note the runs that this thread or task starts."""
    if running.get() is None:
        finished_runs.set((finished_runs.get() or [])[-_FINISHED_RUNS_KEPT:])


def tool_writes() -> set[VersionStep]:
    """Where a write by the running agent's tool is noted."""
    run = running.get()
    return run.writes.by_tools if run else set()


def own_guard(target: Any) -> Guard | None:
    guard: Guard | None = seams.get_private(target, "guard")
    return guard


def guard_here(target: Any) -> Guard | None:
    return combined(enclosing.get(), own_guard(target))


def combined(first: Guard | None, second: Guard | None) -> Guard | None:
    return first.combined(second) if first and second else second or first


def attach(target: Any, guard: Guard) -> None:
    for memory in seams.memories(target):
        guard_memory(memory, guard)
    seams.set_private(target, "guard", guard)
    restored.remember(target, guard)
    if isinstance(target, Crew):
        for agent in seams.members(target):
            seams.set_private(agent, "crews_guard", guard)


def copied(original: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A copy is guarded as its source is."""
    duplicate = original(source, *args, **kwargs)
    if not isinstance(source, Crew) and guard_of_memory(seams.memories(source)):
        # CrewAI would rebuild it from its fields: without its planner, and a view without any.
        duplicate.memory = source.memory
    if guard := own_guard(source):
        attach(duplicate, guard)
    return duplicate


def restored_for(original: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    """So is what a kickoff restores from a checkpoint, to run in its place."""
    result = original(source, *args, **kwargs)
    if result is not None and (
        guard := own_guard(source) or guard_of_memory(seams.memories(source))
    ):
        attach(result, guard)
    return result


def from_checkpoint(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In another process we don't know the original. Its memory's marker is seen at the kickoff."""
    result = original(*args, **kwargs)
    if guard := restored.guard_for(result):
        attach(result, guard)
    else:
        seams.set_private(result, "restored", True)
    return result


def lacks_the_line(target: Any) -> bool:
    is_crewais_own = isinstance(target, Flow) and seams.is_internal(target)
    return not (is_crewais_own or guard_here(target) or seams.get_private(target, "crews_guard"))


@contextmanager
def _as_crew(crew: Crew, asked: dict[str, Any]) -> Iterator[None]:
    if seams.get_private(crew, "restored") and any(map(restored.is_marked, seams.memories(crew))):
        attach(crew, guard_here(crew) or Guard())
    own = guard_here(crew)
    if own and not own_guard(crew):  # A flow or a tool has built it.
        restored.remember(crew, own)
        for memory in seams.memories(crew):
            guard_memory(memory, own)
        announce(own, survey_of(crew, own), is_part=True)
    guard = own or guard_of_memory(seams.memories(crew))
    kickoff = Kickoff(guard, asked.get("inputs")) if guard else kicked_off.get()
    with setting(kicked_off, kickoff), setting(enclosing, own):
        yield


def crew_run(original: Any, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _as_crew(crew, seams.arguments(original, crew, *args, **kwargs)):
        return original(crew, *args, **kwargs)


async def acrew_run(original: Any, crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
    with _as_crew(crew, seams.arguments(original, crew, *args, **kwargs)):
        return await original(crew, *args, **kwargs)


def _guard_for(agent: Any) -> Guard | None:
    around = enclosing.get() or seams.get_private(agent, "crews_guard")
    return combined(around, own_guard(agent)) or guard_of_memory(seams.memories_in_run(agent))


def _new_run(agent: Any, guard: Guard) -> AgentRun:
    kickoff = kicked_off.get() or Kickoff(guard)
    for memory in seams.memories_in_run(agent):
        kickoff.forgets_before(guard_memory(memory, guard))
    return AgentRun(kickoff, guard.agent(agent.role, run=guard.session or kickoff.id), agent)


@contextmanager
def _as_agent(run: AgentRun, guard: Guard) -> Iterator[None]:
    """A delegate runs inside its delegator's tool call, and must not act in its name."""
    delegation, callers_runs = requested.get(), finished_runs.get()
    with (
        setting(finished_runs, run.writes.delegates),
        setting(running, run),
        setting(enclosing, guard),
        setting(acting, None),
        setting(requested, None),
    ):
        try:
            yield
            if callers_runs is not None:
                callers_runs.append(run.writes)
        finally:
            if delegation and run.agent.all_turns():
                delegation.touched_memory = True


def _begin_task(run: AgentRun, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    task = args[0] if args else kwargs.get("task")
    output_files.begin(task, run.agent.engine, Author(run.agent.author.name, run.kickoff.id))


def agent_run(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (guard := _guard_for(agent)) is None:
        return original(agent, *args, **kwargs)
    run = _new_run(agent, guard)
    _begin_task(run, args, kwargs)
    try:
        with _as_agent(run, guard):
            return original(agent, *args, **kwargs)
    finally:
        run.agent.end_run()


async def aagent_run(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (guard := _guard_for(agent)) is None:
        return await original(agent, *args, **kwargs)
    run = await offload(_new_run, agent, guard)
    _begin_task(run, args, kwargs)
    try:
        with _as_agent(run, guard):
            return await original(agent, *args, **kwargs)
    finally:
        await run.agent.aend_run()
