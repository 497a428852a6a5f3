"""The adapter's two public functions."""

from typing import Any, TypeVar, Unpack

from pydantic_ai import Tool
from pydantic_ai.agent import AbstractAgent

from ccs_adapters.pydantic_ai.capability import Coherence
from ccs_adapters.pydantic_ai.covered import coherence_of, innermost, survey_of
from ccs_core import CoherenceAdapterCore, calls
from ccs_core.calls import GuardOptions
from ccs_core.kit import check_coverage, require_one_ledger

T = TypeVar("T", bound=AbstractAgent[Any, Any])


def coherent(agent: T, **options: Unpack[GuardOptions]) -> T:
    """Guard an agent in place, with the agents that its tools run, and return it."""
    inner, ours = innermost("coherent", agent), Coherence(**options)
    guard = ours.guard
    if first := coherence_of(inner):
        if guard.given_core:
            require_one_ledger("This agent", first.guard.core.engine, guard.core.engine)
        guard = first.guard = first.guard.combined(guard)
        first.is_part = False
    else:
        ours.add_to(inner)
    if found := survey_of(inner, guard):  # Its tools may be yet to come, by decorators.
        check_coverage(guard, found)
    return agent


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[Tool[Any]]:
    """Tools to read, write, append, edit, forget and list the keys that start with `prefix`."""
    return [
        Tool(tool.arun, takes_ctx=False, description=tool.description)
        for tool in calls.memory_tools(core, prefix=prefix)
    ]
