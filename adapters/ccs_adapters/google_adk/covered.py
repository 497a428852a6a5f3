"""`coverage`: what the line guards in an app or a runner. Also which tools are stock file tools."""

from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.apps import App
from google.adk.runners import Runner
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool

from ccs_adapters.google_adk import seams
from ccs_core import InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, StockTool, Survey, announce, quote, stock

NAME = "ccs"
"""The plugin's."""

_STATE = "the session, user: and app: state"
_FILE_TOOLS: Mapping[str, Any] = {"ReadFile": "read", "WriteFile": "write", "EditFile": "edit"}


def coverage(target: App | Runner) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be."""
    root = target.agent if isinstance(target, Runner) else getattr(target, "root_agent", None)
    return survey_of(root, getattr(plugin_of(target), "guard", None), target)


def plugins_of(target: object) -> list[Any]:
    if not isinstance(target, App | Runner):
        raise InvalidInput(
            f"This takes an App or a Runner of Google ADK, not a {type(target).__name__}. For an "
            "agent: app = coherent(App(name=..., root_agent=agent))."
        )
    return target.plugin_manager.plugins if isinstance(target, Runner) else target.plugins


def plugin_of(target: object) -> Any:
    return next((one for one in plugins_of(target) if one.name == NAME), None)


def lacks_the_line(runner: object) -> bool:
    return plugin_of(runner) is None


def announce_agents(context: Any, guard: Guard) -> None:
    root = getattr(context.agent, "root_agent", context.agent)
    check_tools(root, guard)
    announce(guard, survey_of(root, guard, context))


def check_tools(root: Any, guard: Guard) -> None:
    tools = [tool for agent in _agents(root) for tool in _tools(agent)]
    listed = [(tool.name, _arguments(tool)) for tool in tools if isinstance(tool, BaseTool)]
    guard.check_tools(listed, complete=isinstance(root, BaseAgent) and len(listed) == len(tools))


def _agents(agent: Any) -> Iterator[Any]:
    yield agent
    helpers = [tool.agent for tool in _tools(agent) if seams.is_a(tool, "AgentTool")]
    nodes = getattr(getattr(agent, "graph", None), "nodes", ())
    for one in [*getattr(agent, "sub_agents", ()), *helpers, *nodes]:
        yield from _agents(one)


def _tools(agent: Any) -> list[Any]:
    tools = getattr(agent, "tools", ())
    return [FunctionTool(t) if callable(t) and not isinstance(t, BaseTool) else t for t in tools]


def _arguments(tool: Any) -> dict[str, Any] | None:
    if not isinstance(tool, FunctionTool) or seams.langchain_tool_in(tool):
        return None
    return {
        name: ({} if one.default is one.empty else {"default": one.default})
        | ({"type": "integer"} if one.annotation in (int, "int") else {})
        for name, one in signature(tool.func).parameters.items()
    }


def stock_tool(tool: Any) -> StockTool | None:
    if seams.is_a(tool, "McpTool"):
        return stock.filesystem_server(seams.name_on_server(tool), stock.command_in(tool))
    if folder := seams.folder_of(tool):
        return stock.by_suffix(tool.name, _FILE_TOOLS, folder)
    return stock.langchain_toolkit(seams.langchain_tool_in(tool))


def survey_of(root: Any, guard: Guard | None, services: Any) -> Coverage:
    variable = "app" if isinstance(services, App) else "runner"
    name = f"the agent {quote(root.name)}"
    survey = Survey(name, variable, guard, ("google",), (BaseAgent,), lambda *_: None)
    survey.add(survey.by_the_line(_STATE))
    if guard is None or guard.takes_turns:
        survey.add(survey.by_the_line("two runs on one session", "they take turns"))
    for what in ("artifact", "memory"):
        if getattr(services, f"{what}_service", None):
            survey.add(survey.by_the_line(f"the {what} service"))
    for agent in _agents(root):
        for tool in _tools(agent):
            _add_tool(survey, tool, guard)
        if callable(instruction := getattr(agent, "instruction", None)):
            survey.code(f"the instructions of {quote(agent.name)}", instruction)
        for name in (field for field in vars(agent) if field.endswith("_callback")):
            given = getattr(agent, name)
            for callback in given if isinstance(given, list) else filter(None, [given]):
                survey.code(f"the {name} of {quote(agent.name)}", callback)
    return survey.result()


def _add_tool(survey: Survey, tool: Any, guard: Guard | None) -> None:
    if seams.is_a(tool, "McpToolset"):
        survey.server("an MCP server", guard, stock.command_in(tool))
    elif (folder := seams.folder_of(tool)) and not isinstance(tool, BaseTool):
        for name, kind in _FILE_TOOLS.items():
            survey.file_tool(name, guard, stock.by_path(kind, folder))
    elif not isinstance(tool, BaseTool):
        survey.unseen_tools(f"the tools of {type(tool).__name__}", "a run finds them")
    elif file_tool := stock_tool(tool):
        survey.file_tool(tool.name, guard, file_tool)
    elif (arguments := _arguments(tool)) is not None:
        context = seams.context_parameter(tool)
        uses = [survey.by_the_line(_STATE)] if context in arguments else []
        survey.tool(tool.name, vars(tool)["func"], arguments.keys() - {context}, guard, uses)
    elif seams.is_a(tool, "AgentTool") and not getattr(tool, "include_plugins", True):
        note, fix = "its agent runs without the plugin", "AgentTool(..., include_plugins=True)"
        survey.add(Entry(f"the tool {quote(tool.name)}", "unknown", note, fix, "tool"))
    elif type(tool).__module__.startswith("google.adk.tools") and not seams.langchain_tool_in(tool):
        survey.known_tool(tool.name, guard)
    else:
        survey.tool(tool.name, tool.run_async, (), guard)
