"""`coverage`: what the line guards in a crew, a flow, an agent or a memory."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from crewai import Agent, Crew, Flow, Memory
from crewai.lite_agent import LiteAgent
from crewai.memory.memory_scope import MemoryScope, MemorySlice
from crewai.utilities.string_utils import sanitize_tool_name

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.file_tools import stock_tool
from ccs_adapters.crewai.storage import guard_of_memory, store_of
from ccs_core import InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, Survey, quote, reachable, stock

MEMORIES = (Memory, MemoryScope, MemorySlice)
_RUNNERS = (Crew, Flow, Agent, LiteAgent)


def coverage(target: Any) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be.

    The crews that a flow builds as it runs are checked as they start.
    """
    if not isinstance(target, (*MEMORIES, *_RUNNERS)):
        kind = type(target).__name__
        raise InvalidInput(f"coverage takes a CrewAI Crew, Flow, Agent or Memory, not {kind}.")
    guard = seams.get_private(target, "guard") or seams.get_private(target, "crews_guard")
    return survey_of(target, guard or guard_of_memory(seams.memories(target)))


def memories_held_by_code(target: Any) -> list[Memory]:
    functions = [seams.function_of(tool) for tool, _ in _tools_in(target)]
    functions += seams.methods_of(target).values() if isinstance(target, Flow) else ()
    held = reachable(functions, lambda thing: issubclass(type(thing), MEMORIES))
    return [memory for one in held for memory in seams.memories(one)]


def _tools_in(target: Any) -> Iterator[tuple[Any, Any]]:
    """Each with the agent that calls it."""
    for owner in seams.tool_owners(target):
        for tool in getattr(owner, "tools", None) or ():
            yield tool, getattr(owner, "agent", owner)


def survey_of(target: Any, guard: Guard | None) -> Coverage:
    kinds = {Crew: "crew", Flow: "flow", Agent: "agent", LiteAgent: "agent"}
    noun = next((noun for kind, noun in kinds.items() if isinstance(target, kind)), "memory")
    called = getattr(target, "role", None) or getattr(target, "name", None)
    called = called or (type(target).__name__ if noun == "flow" else noun)
    name = f"the {noun}" + ("" if called == noun else f" {quote(called.strip())}")
    describe = partial(_describe, None if guard else f"{noun} = coherent({noun})")
    survey = Survey(name, noun, guard, ("crewai.", "crewai_core"), (*MEMORIES, *_RUNNERS), describe)
    for memory in seams.memories(target):
        survey.add(_memory(memory, survey.line), memory)
    for task in target.tasks if isinstance(target, Crew) else ():
        if path := seams.output_file_of(task):
            note = "a change made while its task runs is merged, or else kept and reported"
            survey.add(survey.by_the_line(f"the output file {path}", note))
    for tool, agent in _tools_in(target):
        own = seams.get_private(agent, "guard")
        _add_tool(survey, tool, agent, guard.combined(own) if guard and own else guard or own)
    for owner in seams.tool_owners(target):
        for server in getattr(owner, "mcps", None) or ():
            survey.server(f"an MCP server of {quote(owner.role)}", guard, stock.command_in(server))
        if getattr(owner, "apps", None):
            survey.unseen_tools(f"the remote tools of {quote(owner.role)}", "they run elsewhere")
    survey.may_have_file_tools |= noun in ("flow", "memory")
    if isinstance(target, Flow):
        _add_flow(survey, target)
    return survey.result()


def _add_tool(survey: Survey, tool: Any, agent: Any, guard: Guard | None) -> None:
    declared = guard.agent("").declared_tools() if guard else ()
    spellings = {sanitize_tool_name(n) for n in (tool.name, seams.name_on_server(tool)) if n}
    name = next((one for one in declared if sanitize_tool_name(one) in spellings), tool.name)
    if agent is not None and not isinstance(agent, Agent | LiteAgent):
        survey.unseen_tool(name, None, "is run by another framework's loop")
    elif known := stock_tool(tool):
        survey.file_tool(name, guard, known)
    elif seams.name_on_server(tool) or "MCP" in type(tool).__name__:
        survey.unseen_tool(name, guard, "runs on an MCP server")
    else:
        survey.tool(name, seams.function_of(tool), tool.args_schema.model_fields, guard)


def _add_flow(survey: Survey, flow: Any) -> None:
    what = "the state that @persist saves"
    if flow.persistence is not None and survey.guard and not survey.guard.takes_turns:
        fix = "flow = coherent(flow, take_turns=True)"
        survey.add(Entry(what, "unknown", "runs may overlap, as you have asked", fix))
    elif flow.persistence is not None:
        survey.add(survey.by_the_line(what, "runs on one id take turns"))
    for name, method in seams.methods_of(flow).items():
        survey.code(f"the method {quote(name)}", method)


def _describe(line: str | None, thing: Any, name: str) -> Entry | None:
    """`line` is the fix if the target lacks it. A crew that runs inside the target is guarded."""
    memories = seams.memories(thing) if isinstance(thing, MEMORIES) else []
    return _memory(memories[0], line or f"{name} = coherent({name})") if memories else None


def _memory(memory: Memory, fix: str) -> Entry:
    storage = seams.storage_of(memory)
    storage = getattr(storage, "__wrapped__", storage)
    place = seams.location(storage)
    folder = place and (place.parent if seams.is_lance(storage) else place)
    what = f"the memory in {folder or f'a {type(storage).__name__}'}"
    return Entry(what, "guarded") if store_of(memory) else Entry(what, "unguarded", "", fix)
