"""`coverage`: what the line guards in an agent."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic_ai import (
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent

from ccs_adapters.pydantic_ai import file_tools
from ccs_adapters.pydantic_ai.memory import is_memory, unwrapped
from ccs_core import InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, Survey, announce, quote, reachable, stock

LINE = "_ccs_coherence"
"""The attribute in which a wrapped agent has its capability."""


def coverage(agent: AbstractAgent[Any, Any]) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be."""
    agent = innermost("coverage", agent)
    return survey_of(agent, guard_of(agent))


def innermost(function: str, agent: object) -> Any:
    if not isinstance(agent, AbstractAgent):
        raise InvalidInput(f"{function} takes a Pydantic AI agent, not a {type(agent).__name__}.")
    return innermost(function, agent.wrapped) if isinstance(agent, WrapperAgent) else agent


def coherence_of(agent: Any) -> Any:
    """Its capability of ours, by either way of giving it one."""
    own = (one for one in capabilities_of(agent) if stock.is_a(one, "ccs_adapters", "Coherence"))
    return getattr(agent, LINE, None) or next(own, None)


def guard_of(agent: Any) -> Guard | None:
    return getattr(coherence_of(agent), "guard", None)


def lacks_the_line(agent: Any) -> bool:
    return guard_of(agent) is None


def capabilities_of(agent: Any) -> list[Any]:
    found: list[Any] = []
    agent.root_capability.apply(found.append)
    return list(map(unwrapped, found))


def _toolsets(toolsets: Any, rename: Callable[[str], str] = str) -> Iterator[tuple[Any, Any]]:
    """Those at the bottom, each with a function from a tool's name to the one that models call."""
    for one in toolsets:
        if isinstance(one, CombinedToolset):
            yield from _toolsets(one.toolsets, rename)
        elif isinstance(one, WrapperToolset):
            yield from _toolsets([one.wrapped], partial(_renamed, one, rename))
        else:
            yield one, rename


def _renamed(toolset: Any, outer: Callable[[str], str], name: str) -> str:
    if isinstance(toolset, PrefixedToolset):
        name = f"{toolset.prefix}_{name}"
    elif isinstance(toolset, RenamedToolset):
        name = next((new for new, old in toolset.name_map.items() if old == name), name)
    return outer(name)


def _functions(agent: Any) -> Iterator[tuple[str, Any, Any]]:
    """The app's own tools: each one's name, function and arguments."""
    for toolset, rename in _toolsets(agent.toolsets):
        if isinstance(toolset, FunctionToolset) and not _is_from_the_harness(toolset):
            for name, tool in toolset.tools.items():
                arguments = tool.function_schema.json_schema.get("properties", {})
                yield rename(name), tool.function, arguments


def _is_from_the_harness(thing: object) -> bool:
    return type(thing).__module__.startswith("pydantic_ai_harness")


def agents_from(agent: Any) -> list[Any]:
    """The agent, and those that its tools run or that a capability delegates to."""
    found = {id(agent): agent}
    for one in (waiting := [agent]):
        held = list(reachable([function for _, function, _ in _functions(one)], _is_agent))
        entries = (e for own in capabilities_of(one) for e in getattr(own, "agents", None) or ())
        held += filter(_is_agent, (getattr(entry, "agent", entry) for entry in entries))
        for other in (innermost("coherent", thing) for thing in held):
            if found.setdefault(id(other), other) is other and not any(other is w for w in waiting):
                waiting.append(other)
    return list(found.values())


def _is_agent(thing: object) -> bool:
    return issubclass(type(thing), AbstractAgent)


def announce_agent(agent: Any, guard: Guard) -> None:
    """At its first run: tools are added by decorators, after the line."""
    tools = [(name, its) for one in agents_from(agent) for name, _, its in _functions(one)]
    guard.check_tools(tools, complete=False)  # A run may bring more.
    announce(guard, survey_of(agent, guard), is_part=getattr(coherence_of(agent), "is_part", False))


def survey_of(root: Any, guard: Guard | None) -> Coverage:
    name = f"the agent {quote(root.name or 'agent')}"
    survey = Survey(name, "agent", guard, ("pydantic_ai",), (AbstractAgent,), _describe)
    for agent in (one for one in agents_from(root) if one is root or guard_of(one)):
        its = guard if agent is root else guard_of(agent)
        for tool, function, arguments in _functions(agent):
            survey.tool(tool, function, arguments, its)
        for capability in capabilities_of(agent):
            _add_capability(survey, agent, capability, its)
        for toolset, _ in _toolsets(agent.toolsets):
            if file_tools.is_served(toolset):
                survey.server(toolset.label, its, stock.command_in(toolset))
            elif not (isinstance(toolset, FunctionToolset) or _is_from_the_harness(toolset)):
                survey.unseen_tools(f"the tools of {toolset.label}", "a run finds them")
        for instructions in getattr(agent, "_instructions", ()):
            if callable(function := getattr(instructions, "instruction", instructions)):
                survey.code(f"the instructions of {quote(agent.name or 'agent')}", function)
    return survey.result()


def _add_capability(survey: Survey, agent: Any, capability: Any, guard: Guard | None) -> None:
    has_tools = not hasattr(capability, "agents") and capability.get_toolset() is not None
    if is_memory(capability):
        store = "stores" if capability.store_resolver else type(capability.store).__name__
        survey.add(survey.by_the_line(f"the memory's {store}"))
    elif file_tools.is_file_system(capability):
        local = (one for one in capabilities_of(agent) if type(one).__name__ == "LocalWorkspace")
        root = stock.under(getattr(next(local, None), "working_dir", None), ".")
        folder = stock.under(root, capability.working_dir or ".")
        for name, kind in file_tools.FILE_TOOLS.items():
            survey.file_tool(name, guard, stock.by_path(kind, folder))
    elif _is_from_the_harness(capability) and has_tools:
        what = f"the tools of {type(capability).__name__}"
        survey.unseen_tools(what, "we don't know what they change")


def _describe(agent: Any, name: str) -> Entry | None:
    if guard_of(agent := innermost("coverage", agent)):
        return None
    what = f"the agent {quote(agent.name or name)}"
    return Entry(what, "unknown", "it is not wrapped", f"{name} = coherent({name})")
