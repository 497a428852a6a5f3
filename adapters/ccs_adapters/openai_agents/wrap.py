"""The adapter's two public functions."""

from typing import Any, TypeVar, Unpack, cast

from agents import Agent, Session, Tool, function_tool

from ccs_adapters.openai_agents import seams
from ccs_adapters.openai_agents.agent import guard_agent
from ccs_adapters.openai_agents.patching import guard_session
from ccs_adapters.openai_agents.storage import is_session
from ccs_core import CoherenceAdapterCore, InvalidInput, calls
from ccs_core.calls import GuardOptions
from ccs_core.kit import check_stale_policy

T = TypeVar("T", bound=Agent[Any] | Session)


def coherent(target: T, *, name: str | None = None, **options: Unpack[GuardOptions]) -> T:
    """Guard an agent, with all the agents that it can reach, or a session. Returns it.

    For a session, `name` identifies its storage where we can't tell: all who share the storage
    must pass the same name. Wrap the outermost session, which is the one that the runner gets.
    """
    seams.check()
    if isinstance(target, Agent):
        if name is not None:
            raise InvalidInput("name= is for a session. To save an agent's view, use session=.")
        guard_agent(target, options)
        return cast(T, target)
    if not is_session(target):
        kind = type(target).__name__
        raise InvalidInput(f"coherent takes an Agent or a Session of the Agents SDK, not {kind}.")
    if unfit := options.keys() - {"core", "on_stale_write", "on_unguarded"}:
        raise InvalidInput(
            f"A session takes core=, name=, on_stale_write= and on_unguarded=, not {min(unfit)}=."
        )
    if (choice := options.get("on_stale_write")) is not None:
        check_stale_policy(choice)  # That is all: a session's additions are merged in any case.
    return cast(T, guard_session(target, options.get("core"), name))


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[Tool]:
    """Tools to read, write, append, edit, forget and list the keys that start with `prefix`."""
    return [
        function_tool(tool.arun, description_override=tool.description, use_docstring_info=False)
        for tool in calls.memory_tools(core, prefix=prefix)
    ]
