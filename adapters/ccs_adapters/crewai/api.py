"""The public functions."""

from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, Unpack

from crewai import Agent, Crew, Flow
from crewai.lite_agent import LiteAgent
from crewai.memory.memory_scope import MemoryScope, MemorySlice
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool

from ccs_adapters.crewai import forgetting, journal, patches, runs, saves, seams, tool_calls
from ccs_adapters.crewai.covered import memories_held_by_code, survey_of
from ccs_adapters.crewai.journal import Unsaved
from ccs_adapters.crewai.storage import guard_memory, require_same_ledger, store_of
from ccs_adapters.crewai.store import Store
from ccs_core import CoherenceAdapterCore, InvalidInput, calls
from ccs_core.calls import Guard, GuardOptions
from ccs_core.kit import announce, check_label, log

AnyMemory = Memory | MemoryScope | MemorySlice
HasMemory: TypeAlias = "AnyMemory | Crew | Flow[Any] | Agent | LiteAgent"
T = TypeVar("T", bound=HasMemory)


def coherent(target: T, *, name: str | None = None, **options: Unpack[GuardOptions]) -> T:
    """Guard a crew, flow, agent or memory in place, and return it.

    `name` is for a memory on a storage of your own: all who share that storage give the same one.
    """
    is_memory = isinstance(target, AnyMemory)
    if not is_memory and not isinstance(target, Crew | Flow | Agent | LiteAgent):
        kind = f"the class {target.__name__}" if isinstance(target, type) else type(target).__name__
        raise InvalidInput(
            f"coherent takes a CrewAI Crew, Flow, Agent or Memory, not {kind}. "
            "For a @CrewBase class, pass what its crew() returns."
        )
    if name is not None:
        check_label("A memory's name", name)
        if not is_memory:
            raise InvalidInput("name= names one memory's storage: use coherent(memory, name=...).")
    patches.install()
    memories = seams.memories(target)
    if is_memory and not memories:
        raise InvalidInput("This view has no memory behind it. Call its bind(memory) first.")
    earlier = runs.own_guard(target)
    guard = earlier if earlier and not options else Guard(**options)
    if options:  # A flow builds its crews as it runs, and a memory doesn't know its agents.
        has_its_tools = not (is_memory or isinstance(target, Flow))
        tool_calls.check_declared(guard, target, complete=has_its_tools)
    for memory in memories:
        require_same_ledger(memory, guard)
        if (store := store_of(memory)) and name not in (None, store.records.name):
            raise InvalidInput(f"This memory is already guarded as {store.records.name!r}.")
    for memory in memories:
        store = guard_memory(memory, guard, name)
        if is_memory and options:
            store.set_guard(store.guard.combined(guard))
    if not is_memory:
        runs.attach(target, runs.combined(earlier, guard) or guard)
    whole = runs.own_guard(target) or guard
    for memory in memories_held_by_code(target):
        with suppress(InvalidInput):  # Another ledger has it. `coverage` then names it.
            guard_memory(memory, whole)
    for agent in seams.members(target) if isinstance(target, Crew) else ():
        if not isinstance(agent, Agent):
            log.warning("%r runs another framework's loop, so its tools are unguarded.", agent.role)
    announce(whole, survey_of(target, whole))
    return target


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[BaseTool]:
    """Tools that read, write, append, edit, forget and list the keys that start with `prefix`."""
    return [
        Tool(name=t.name, description=t.description, args_schema=t.arguments, func=t.run)
        for t in calls.memory_tools(core, prefix=prefix)
    ]


def unsaved(target: HasMemory) -> list[Unsaved]:
    """The saves, by any process, that failed, were refused or have not finished. Oldest first."""
    return [
        Unsaved(save.contents, save.agent, save.error)
        for _, store in _stores(target)
        for save in journal.entries(store)
    ]


def retry_saves(target: HasMemory) -> list[MemoryRecord]:
    """Save what `unsaved` lists, and return the records.

    One that is refused again stays. So does one that fails again, and its error is raised.
    """
    return [record for memory, store in _stores(target) for record in saves.retry(memory, store)]


def undo_forget(
    target: HasMemory, number: int | None = None, *, excess_only: bool = False
) -> list[MemoryRecord]:
    """Bring back what the latest `forget` or `reset` removed, or the one with that number.

    With `excess_only`, bring back only the records that it did not ask for.
    """
    (_, store), *others = _stores(target)
    if others:
        raise InvalidInput("There are several memories here. Pass the one that forgot.")
    if number is not None and (type(number) is not int or not 0 < number < 2**63):
        raise InvalidInput(f"Forgets are numbered 1, 2, 3 and so on, not {number!r}.")
    return forgetting.undo(store, number, excess_only=excess_only)


def _stores(target: object) -> list[tuple[Memory, Store]]:
    """One memory for each guarded storage."""
    found: dict[str, tuple[Memory, Store]] = {}
    for memory in seams.memories(target):
        if store := store_of(memory):
            found.setdefault(store.records.name, (memory, store))
    if not found:
        raise InvalidInput("There is no guarded memory here. Pass it to coherent(...) first.")
    return list(found.values())
