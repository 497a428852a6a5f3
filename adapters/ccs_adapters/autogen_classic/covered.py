"""`coverage`: what the line guards in an agent or a group."""

from inspect import signature
from typing import Any

from autogen import ConversableAgent, GroupChat

from ccs_adapters.autogen_classic import seams
from ccs_adapters.autogen_classic.agents import patch_on
from ccs_adapters.autogen_classic.memos import memos_on
from ccs_adapters.autogen_classic.tools import is_served, stock_tool
from ccs_core import InvalidInput
from ccs_core.kit import Coverage, Entry, Survey, quote

_VARIABLES = "the context variables"


def coverage(target: Any) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be."""
    return survey_of(target, checked_agents("coverage", target))


def checked_agents(function: str, target: object) -> list[Any]:
    if not (isinstance(target, ConversableAgent | GroupChat) or seams.is_pattern(target)):
        raise InvalidInput(
            f"{function} takes a ConversableAgent, a GroupChat, its manager or a pattern, not a "
            f"{type(target).__name__}."
        )
    return seams.agents_in(target)


def lacks_the_line(target: object) -> bool:
    return not all(map(patch_on, seams.agents_in(target)))


def survey_of(target: Any, agents: list[Any]) -> Coverage:
    patch = None if lacks_the_line(target) else next(map(patch_on, agents), None)
    guard = patch.guard if patch else None
    is_agent = isinstance(target, ConversableAgent)
    name = f"the agent {quote(target.name)}" if is_agent else "the group chat"
    variable = "agent" if is_agent else "group"
    survey = Survey(name, variable, guard, ("autogen",), (ConversableAgent,), _describe)
    runners = {tool: agent for agent in agents for tool in seams.functions_of(agent)}
    schemas = {tool: its for agent in agents for tool, its in seams.schemas_of(agent).items()}
    for tool in schemas | runners:
        function = seams.functions_of(runners[tool])[tool] if tool in runners else None
        if function is None:
            survey.unseen_tool(tool, guard, "is run by an agent that this one has yet to chat with")
        elif file_tool := stock_tool(runners[tool], tool):
            survey.file_tool(tool, guard, file_tool)
        elif is_served(function):
            survey.unseen_tool(tool, guard, "runs on an MCP server")
        else:
            function, variables = seams.as_written(function), survey.by_the_line(_VARIABLES)
            uses = [variables] if "context_variables" in signature(function).parameters else []
            survey.tool(tool, function, schemas.get(tool, ()), guard, uses)
    for agent in agents:
        for store in seams.memo_stores_of(agent):
            what = f"the memos in {store.path_to_db_dir}"
            is_guarded = memos_on(store) or guard
            survey.add(Entry(what, "guarded") if is_guarded else survey.by_the_line(what))
        if getattr(agent, "code_executor", None) or getattr(agent, "use_docker", None) is not None:
            note = "it can change any file"
            survey.add(
                Entry(f"the code that {quote(agent.name)} runs", "unknown", note, kind="tool")
            )
    return survey.result()


def _describe(agent: Any, name: str) -> Entry | None:
    if patch_on(agent) or seams.is_helper(agent):
        return None
    what = f"the agent {quote(agent.name)}"
    return Entry(what, "unknown", "it is not wrapped", f"{name} = coherent({name})")
