"""`coherent`: find every agent and memory in what the user holds, and guard each in place."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, Unpack

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_core import ComponentBase
from autogen_core.memory import Memory
from autogen_core.model_context import ChatCompletionContext
from autogen_core.tools import StaticWorkbench, Workbench
from autogen_ext.memory.canvas import TextCanvas

from ccs_adapters.autogen import copies, seams
from ccs_adapters.autogen.agents import AgentPatch, GuardedAssistant, GuardedCustomAgent
from ccs_adapters.autogen.canvas import guard_canvas
from ccs_adapters.autogen.conversations import TeamPatch
from ccs_adapters.autogen.covered import is_classic, survey_of
from ccs_adapters.autogen.dumps import dump_guarded
from ccs_adapters.autogen.memories import guard_memory
from ccs_adapters.autogen.parts import STATEFUL, held_by_code, walk
from ccs_adapters.autogen.patch import patch_on
from ccs_core import InvalidInput
from ccs_core.calls import Guard, GuardOptions
from ccs_core.kit import announce, check_label, require_one_ledger

T = TypeVar("T")


def coherent(target: T, *, name: str | None = None, **options: Unpack[GuardOptions]) -> T:
    """Guard a team, an agent or a memory in place, with all that it contains, and return it.

    A wrapped memory also guards each `AssistantAgent` that uses it. `name` identifies the storage
    of a memory class of your own, so that all objects and processes on it share its versions.

    It also takes classic AutoGen's agents and group chats.
    """
    if is_classic(target) and name is None:
        from ccs_adapters import autogen_classic

        return autogen_classic.coherent(target, **options)
    if not isinstance(target, Team | ChatAgent | Memory):
        raise InvalidInput(
            f"coherent takes an AutoGen team, agent or memory, not a {type(target).__name__}."
        )
    if name is not None:
        check_label("name=", name)
        if not isinstance(target, Memory):
            raise InvalidInput(
                "name= is for a memory. Wrap that first: coherent(memory, name=...)."
            )
    guard = Guard(**options)
    held = held_by_code(target)
    unwrapped = [one for one in held if not any(map(patch_on, walk(one)))]
    parts = [part for root in (target, *unwrapped) for part in walk(root)]
    # Only a static workbench can list its tools now, and a memory doesn't know its agents yet.
    hidden = any(isinstance(p, Workbench) and not isinstance(p, StaticWorkbench) for p in parts)
    guard.check_tools(_tools_in(parts), complete=not (hidden or isinstance(target, Memory)))
    for part in parts:  # Before anything is patched.
        _check(part, guard)
    for part in parts:
        if isinstance(patch := patch_on(part), AgentPatch | TeamPatch):
            patch.add_options(guard)
    if isinstance(target, Memory):
        guard_memory(target, guard, name).adopt = partial(_adopt, guard)
        _dump_guarded(target, guard)
    guard_all(target, guard)
    for one in unwrapped:  # Its conversation is not the target's.
        with suppress(InvalidInput):  # Another ledger has it. `coverage` then names it.
            guard_all(one, guard.without_session())
    if isinstance(target, Memory) and guard.on_stale_write:
        for part in parts:
            if isinstance(part, TextCanvas):
                guard_canvas(part, guard.core).on_stale_write = guard.on_stale_write
    own = getattr(patch_on(target), "guard", guard)
    announce(own, survey_of(target, held))
    return target


def _tools_in(parts: list[object]) -> Iterator[tuple[str, Any]]:
    """Those that a model can call. An agent class of the user's own calls its tools unseen."""
    for workbench in (part for part in parts if isinstance(part, StaticWorkbench)):
        for name, tool in seams.tools_by_name(workbench).items():
            yield name, tool.args_type().model_json_schema().get("properties", {})


def guard_all(root: object, guard: Guard) -> None:
    names: Counter[str] = Counter()
    for part in walk(root):
        if not isinstance(part, STATEFUL):
            continue
        if isinstance(part, ChatAgent):
            names[part.name] += 1
        if isinstance(part, Memory | TextCanvas):
            _check(part, guard)
        session, namesake = guard.session, names[part.name] if isinstance(part, ChatAgent) else 1
        if session and namesake > 1:  # Names are unique only within one team.
            session = f"{session}/{namesake}"
        _guard(part, guard, session)


def _guard(part: object, guard: Guard, session: str | None) -> None:
    if isinstance(part, TextCanvas):
        guard_canvas(part, guard.core)
    elif isinstance(part, Memory):
        guard_memory(part, guard)
    elif isinstance(part, Team) and not patch_on(part):
        TeamPatch(part, guard, partial(_first_run, part))
    elif isinstance(part, ChatAgent) and not (seams.is_container(part) or patch_on(part)):
        kind = GuardedAssistant if isinstance(part, AssistantAgent) else GuardedCustomAgent
        kind(part, guard, session, partial(guard_all, part))  # type: ignore[arg-type]
    if isinstance(part, Team | ChatAgent | Memory):
        _dump_guarded(part, guard)
    if isinstance(part, Team | ChatAgent | Memory | TextCanvas):
        copies.allow(part, partial(_guard_copy, part, guard))


def _first_run(team: Team) -> float | None:
    times = (getattr(patch_on(part), "first_run", None) for part in walk(team))
    return min(filter(None, times), default=None)


def _guard_copy(original: object, guard: Guard, clone: Any) -> None:
    """Its parts are copied, and so guarded, one by one."""
    patch = patch_on(original)
    if isinstance(patch, AgentPatch):
        _guard(clone, patch.guard, patch.session)
        patch_on(clone).continue_from(patch)
        return
    if patch:
        guard = guard.combined(Guard(core=patch.core))
    if isinstance(clone, Memory):
        guard_memory(clone, guard, patch.name).adopt = patch.adopt
    _guard(clone, guard, None)


def _check(part: object, guard: Guard) -> None:
    if isinstance(part, AssistantAgent):
        seams.check_steps(part)
        if gated := seams.handoffs_of(part) & guard.effects.keys():
            raise InvalidInput(f"effects= can't stop {min(gated)!r}, which is a handoff.")
    if isinstance(patch := patch_on(part), AgentPatch):
        first = patch.guard
        ledgers = {one.core.engine.ledger.instance for one in (guard, first)}
        other_ledger = guard.given_core and len(ledgers) > 1
        if other_ledger or guard.session not in (None, first.session):
            raise InvalidInput(
                f"{patch.guarded.author.name!r} is already wrapped, with another core or session."
            )
    elif patch and guard.given_core:
        require_one_ledger(f"This {type(part).__name__}", patch.core.engine, guard.core.engine)


def _adopt(guard: Guard, context: ChatCompletionContext) -> bool:
    agent = seams.agent_recalling(context)
    if agent is not None and not patch_on(agent):
        for part in walk(agent):
            _check(part, guard)
        guard_all(agent, guard)
    return agent is not None


def _dump_guarded(part: object, guard: Guard) -> None:
    if isinstance(part, ComponentBase) and "dump_component" not in vars(part):
        vars(part)["dump_component"] = partial(dump_guarded, part, guard)
