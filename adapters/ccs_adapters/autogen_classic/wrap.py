"""The adapter's two public functions."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from ccs_adapters.autogen_classic import seams
from ccs_adapters.autogen_classic.agents import Patch, patch_on
from ccs_adapters.autogen_classic.covered import checked_agents, survey_of
from ccs_adapters.autogen_classic.memos import guard_memos
from ccs_core import CoherenceAdapterCore, calls
from ccs_core.calls import Guard, GuardOptions
from ccs_core.kit import announce, require_one_ledger

T = TypeVar("T")


def coherent(target: T, **options: Unpack[GuardOptions]) -> T:
    """Guard an agent, a group chat, its manager or a pattern in place, and return it.

    Any agent that it goes on to chat with is guarded too, with the same options.
    """
    seams.check()
    agents, guard = checked_agents("coherent", target), Guard(**options)
    _check_tools(guard, agents, complete=len(agents) > 1)
    for patch in filter(None, map(patch_on, agents)) if guard.given_core else ():
        require_one_ledger(repr(patch.agent.name), patch.guard.core.engine, guard.core.engine)
    for agent in agents:
        patch = patch_on(agent) or Patch(agent, guard, _first_chat)
        patch.guard = patch.guard.combined(guard)
        for store in seams.memo_stores_of(agent):
            guard_memos(store, patch.guard)
    if found := survey_of(target, agents):  # Otherwise its tools are yet to be registered.
        announce(guard, found, is_part=len(agents) == 1)
    return target


def _first_chat(agent: Any, other: Any) -> None:
    """Only now do we know who runs its tools."""
    if patch := patch_on(agent):
        agents = seams.agents_in(agent) + seams.agents_in(other)
        _check_tools(patch.guard, agents, complete=False)
        announce(patch.guard, survey_of(agent, agents))
        patch.has_chatted = True


def _check_tools(guard: Guard, agents: list[Any], *, complete: bool) -> None:
    tools: dict[str, Any] = {name: None for agent in agents for name in seams.functions_of(agent)}
    tools |= {name: its for agent in agents for name, its in seams.schemas_of(agent).items()}
    guard.check_tools(tools.items(), complete=complete and bool(tools))


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[Callable[..., str]]:
    """Functions to read, write, append, edit, forget and list the keys that start with `prefix`.

    Each one's docstring is its description, for `register_function`.
    """
    return [tool.run for tool in calls.memory_tools(core, prefix=prefix)]
