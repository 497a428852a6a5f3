"""The agents that an agent works with: by a handoff, as a tool, or from inside its code."""

from collections.abc import Iterator
from typing import Any

from agents import Agent

from ccs_adapters.openai_agents import seams
from ccs_core.calls import Guard
from ccs_core.kit import reachable


def guard_of(agent: Agent[Any]) -> Guard | None:
    return getattr(type(agent), "_ccs_guard", None)


def agents_from(start: Agent[Any]) -> list[Agent[Any]]:
    """The first is `start`."""
    agents, seen = [start], {id(start)}
    for agent in agents:
        for other in (*seams.neighbours(agent), *_run_by_tools(agent)):
            if id(other) not in seen:
                seen.add(id(other))
                agents.append(other)
    return agents


def _run_by_tools(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    functions = map(seams.function_of, agent.tools)
    yield from reachable(functions, lambda thing: issubclass(type(thing), Agent))
