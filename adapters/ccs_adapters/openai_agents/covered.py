"""`coverage`: what the line guards in an agent or a session."""

from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, ApplyPatchTool, FunctionTool, LocalShellTool, ShellTool
from agents.memory import Session, SessionABC, SQLiteSession

from ccs_adapters.openai_agents import seams
from ccs_adapters.openai_agents.file_tools import patch_tool
from ccs_adapters.openai_agents.parts import agents_from, guard_of
from ccs_adapters.openai_agents.patching import is_guarded
from ccs_adapters.openai_agents.storage import is_session
from ccs_core import InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, Survey, announce, offload, quote, stock

_WRAP_THE_SESSION = "session = coherent(session)"
_AS_A_LIST = Entry(
    "the history that the app keeps as a list",
    "unknown",
    "of two runs at once, it keeps one's turn",
    "session = coherent(SQLiteSession(chat_id, path))  # And pass that to the run.",
)
_at_wrapping: WeakKeyDictionary[Guard, Coverage] = WeakKeyDictionary()
_met: WeakKeyDictionary[Guard, dict[Entry | None, None]] = WeakKeyDictionary()
"""The histories that a guard's runs have been given. None for a run with none."""


def coverage(target: Agent[Any] | Session) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be.

    An agent doesn't know its sessions, so they are listed once it has run with them.
    """
    if isinstance(target, Agent):
        return survey_of(agents_from(target))
    if not is_session(target):
        kind = type(target).__name__
        raise InvalidInput(f"coverage takes an Agent or a Session of the Agents SDK, not {kind}.")
    entry = _session(target)
    return Coverage(entry.what, [entry])


def lacks_the_line(target: Any) -> bool:
    return guard_of(target) is None if isinstance(target, Agent) else not is_guarded(target)


def announce_wrapped(agents: list[Agent[Any]]) -> None:
    if guard := guard_of(agents[0]):
        _at_wrapping[guard] = found = survey_of(agents)
        announce(guard, found, more_may_come=True)


async def announce_run(guard: Guard, session: object, *, has_history: bool) -> None:
    """At a run's first model call. Only a kind of run that is new to the guard costs anything."""
    entry = _AS_A_LIST if has_history else None
    entry = entry if session is None else _session(session)
    met, found = _met.setdefault(guard, {}), _at_wrapping.get(guard)
    if found is not None and entry not in met:
        whole = Coverage(found.target, [*filter(None, [*met, entry]), *found])
        await offload(announce, guard, whole)
        met[entry] = None


def survey_of(agents: list[Agent[Any]]) -> Coverage:
    guard, kinds = guard_of(agents[0]), (Agent, SessionABC, SQLiteSession)
    name = f"the agent {quote(agents[0].name)}"
    survey = Survey(name, "agent", guard, ("agents", "chatkit"), kinds, _describe)
    for entry in filter(None, _met.get(guard, ())) if guard else ():
        survey.add(entry)
    for agent in agents:
        for tool in agent.tools:
            _add_tool(survey, tool, guard_of(agent))
        for server in agent.mcp_servers:
            what = f"the MCP server {quote(server.name)}"
            survey.server(what, guard_of(agent), stock.command_in(server))
        if callable(agent.instructions):
            survey.code(f"the instructions of {quote(agent.name)}", agent.instructions)
    return survey.result()


def _add_tool(survey: Survey, tool: Any, guard: Guard | None) -> None:
    if getattr(tool, "needs_approval", False) and not isinstance(tool, ApplyPatchTool):
        note = "two workers that resume one run don't both carry it out"
        survey.add(survey.by_the_line(f"each approved call of {quote(tool.name)}", note))
    if function := seams.function_of(tool):
        schema = tool.params_json_schema if isinstance(tool, FunctionTool) else {}
        survey.tool(tool.name, function, schema.get("properties", ()), guard)
    elif type(tool) is ApplyPatchTool:
        survey.file_tool(tool.name, guard, patch_tool(tool.editor))
    elif isinstance(tool, ApplyPatchTool | ShellTool | LocalShellTool):
        survey.unseen_tool(tool.name, guard, "can change any file")
    elif tool.name in ("hosted_mcp", "computer_use_preview"):
        survey.unseen_tool(tool.name, guard, "does its work elsewhere")
    else:  # An agent, whose own tools are listed, or one of OpenAI's that keeps nothing.
        survey.known_tool(tool.name, guard)


def _session(session: object) -> Entry:
    what = f"the {session.__class__.__name__}"
    if is_guarded(session):
        return Entry(what, "guarded")
    note = "a pop, a clear or a compaction can undo another run's turn"
    return Entry(what, "unguarded", note, _WRAP_THE_SESSION)


def _describe(thing: Any, name: str) -> Entry | None:
    if not isinstance(thing, Agent):
        return _session(thing)
    what = f"the agent {quote(thing.name)}"
    if guard_of(thing):
        return None
    return Entry(what, "unknown", "it is not wrapped", f"{name} = coherent({name})")
