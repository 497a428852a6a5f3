"""`coverage`: what the line guards in a team, an agent or a memory."""

from functools import partial
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_core.memory import Memory
from autogen_core.tools import StaticWorkbench, Workbench
from autogen_ext.memory.canvas import TextCanvasMemory

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.file_tools import stock_tool
from ccs_adapters.autogen.parts import STATEFUL, held_by_code, walk
from ccs_adapters.autogen.patch import patch_on
from ccs_core import InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, Survey, quote, stock


def coverage(target: object) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be."""
    if is_classic(target):
        from ccs_adapters import autogen_classic

        return autogen_classic.coverage(target)
    if not isinstance(target, Team | ChatAgent | Memory):
        kind = type(target).__name__
        raise InvalidInput(f"coverage takes an AutoGen team, agent or memory, not a {kind}.")
    return survey_of(target, held_by_code(target))


def is_classic(target: object) -> bool:
    return any(kind.__module__.startswith("autogen.") for kind in type(target).__mro__)


def lacks_the_line(target: object) -> bool:
    return not all(patch_on(part) for part in walk(target) if _takes_a_patch(part))


def _takes_a_patch(part: object) -> bool:
    return isinstance(part, Team) or (isinstance(part, ChatAgent) and not seams.is_container(part))


def survey_of(target: Any, held: list[object]) -> Coverage:
    parts = list({id(part): part for root in (target, *held) for part in walk(root)}.values())
    guards = (getattr(patch_on(part), "guard", None) for part in parts)
    guard = None if lacks_the_line(target) else next(filter(None, guards), None)
    noun = "team" if isinstance(target, Team) else "agent"
    name, variable = f"the {noun} {quote(getattr(target, 'name', ''))}", noun
    if isinstance(target, Memory):
        name, variable = _name_of(target), "memory"
    describe = partial(_describe, f"{variable} = coherent({variable})" if guard is None else None)
    survey = Survey(name, variable, guard, ("autogen_",), STATEFUL, describe)
    survey.may_have_file_tools = isinstance(target, Memory)
    canvases = {id(part.canvas): part for part in parts if isinstance(part, TextCanvasMemory)}
    for part in parts:
        own = getattr(patch_on(part), "guard", None)
        if isinstance(part, Memory):
            survey.add(_memory(part, survey.line), getattr(part, "canvas", part))
        elif isinstance(part, AssistantAgent):
            for workbench in filter(lambda it: isinstance(it, Workbench), seams.parts_of(part)):
                _add_tools(survey, workbench, own, canvases)
        if isinstance(part, ChatAgent) and (code := seams.code_of(part)):
            survey.code(f"the agent {quote(part.name)}", code)
    if guard and (patch := patch_on(target)) and hasattr(patch, "conversation"):
        _add_saved_state(survey, patch, variable)
    return survey.result()


def _add_tools(
    survey: Survey, workbench: Any, guard: Guard | None, canvases: dict[int, Any]
) -> None:
    if not isinstance(workbench, StaticWorkbench):
        survey.server(f"a {type(workbench).__name__}", guard, stock.command_in(workbench))
        return
    for name, tool in seams.tools_by_name(workbench).items():
        used = [part for part in seams.parts_of(tool) if isinstance(part, STATEFUL)]
        if known := stock_tool(workbench, name):
            survey.file_tool(name, guard, known)
        elif code := seams.code_of(tool):
            survey.tool(name, code, tool.args_type().model_fields, guard)
        else:
            entries = [_describe(survey.line, canvases.get(id(one), one), "") for one in used]
            survey.known_tool(name, guard, list(filter(None, entries)))


def _add_saved_state(survey: Survey, patch: Any, variable: str) -> None:
    what = "the state that load_state and save_state pass"
    if not patch.guard.takes_turns:
        return
    if patch.session:
        survey.add(Entry(what, "guarded", "the turns of two runs at once are both kept"))
    elif patch.conversation.used:
        fix = f"{variable} = coherent({variable}, session=conversation_id)"
        survey.add(Entry(what, "unknown", "two runs at once are reported, and not merged", fix))


def _name_of(memory: object) -> str:
    name = getattr(memory, "name", None)
    named = isinstance(name, str) and not name.startswith("default_")
    return f"the {seams.own_class(memory).__name__}" + (f" {quote(name)}" if named else "")


def _describe(line: str | None, thing: Any, name: str) -> Entry | None:
    """`line` is the fix if the whole target lacks it."""
    fix = line or f"{name} = coherent({name})"
    if isinstance(thing, Team | ChatAgent):
        what = f"the {'team' if isinstance(thing, Team) else 'agent'} {quote(thing.name)}"
        if lacks_the_line(thing):
            return Entry(what, "unknown", "it is not wrapped", fix)
        return None
    return _memory(thing, fix)


def _memory(memory: object, fix: str) -> Entry:
    if patch_on(memory):
        return Entry(_name_of(memory), "guarded")
    return Entry(_name_of(memory), "unguarded", "it is not wrapped", fix)
