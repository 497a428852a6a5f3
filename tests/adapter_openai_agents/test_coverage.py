"""What the line says that it covers, and the instructions and inner agents that it reaches."""

import pytest
from agents import Runner, WebSearchTool, function_tool
from agents.mcp import MCPServerStdio

from ccs_adapters.openai_agents import coherent, coverage, memory_tools
from ccs_core import Unguarded, guard_store
from tests.adapter_openai_agents.support import (
    READ,
    call,
    on_a_loop,
    peer_writes,
    run,
    said,
    speaker,
    stored,
    whole_and_streamed,
    write,
)


@function_tool
def add_up(a: int, b: int) -> int:
    return a + b


def statuses(target):
    return {entry.what: entry.status for entry in coverage(target)}


@on_a_loop
async def test_a_guarded_agent_is_listed_and_hears_nothing(core, warned):
    helper = speaker(name="helper", tools=memory_tools()[:1])
    agent = speaker(tools=[add_up, WebSearchTool(), helper.as_tool("ask", "Ask.")])
    assert {entry.fix for entry in coverage(agent)} == {None, "agent = coherent(agent)"}
    await run(coherent(agent, core=core, on_unguarded="raise"))
    assert statuses(agent) == {
        'the tool "add_up"': "no state",
        'the tool "web_search"': "no state",
        'the tool "ask"': "no state",
        'the tool "memory_read"': "guarded",
    }
    assert warned() == []


@whole_and_streamed
@pytest.mark.parametrize("session", ["none", "plain", "wrapped"])
@on_a_loop
async def test_the_first_run_shows_whether_a_session_is_guarded(
    core, open_sqlite, warned, session, streamed
):
    agent = coherent(speaker(tools=[add_up]), core=core)
    for _ in range(2):
        given = None if session == "none" else open_sqlite()
        given = coherent(given, core=core) if session == "wrapped" else given
        await run(agent, session=given, streamed=streamed)
    expected = {"none": "guards nothing", "plain": "fix: session = coherent(session)"}.get(session)
    assert [expected in warning for warning in warned()] == [True] * bool(expected)
    assert coverage(agent).ok == (session == "wrapped")


@on_a_loop
async def test_raise_stops_an_agent_that_guards_nothing_and_a_run_on_a_plain_session(
    core, open_sqlite
):
    with pytest.raises(Unguarded, match="guards nothing"):
        coherent(speaker(), core=core, on_unguarded="raise")
    agent = coherent(speaker(tools=memory_tools()), core=core, on_unguarded="raise")
    with pytest.raises(Unguarded, match="SQLiteSession"):
        await run(agent, session=open_sqlite())
    assert agent.model.prompts == []


@on_a_loop
async def test_a_history_in_a_list_and_a_servers_tools_are_listed(core, warned):
    agent = coherent(speaker(tools=memory_tools()), core=core)
    await run(agent, [said("Hi"), said("Hello", "assistant"), said("Bye")])
    agent.mcp_servers = [MCPServerStdio({"command": "unused"}, name="crm")]
    assert [entry.what for entry in coverage(agent) if entry.status == "unknown"] == [
        "the history that the app keeps as a list",
        'the tools of the MCP server "crm"',
    ]
    assert warned() == []


@on_a_loop
async def test_instructions_that_read_the_plain_store_count_as_a_read(core):
    profiles = {"u1": "likes tea\n"}

    @function_tool
    def save(user: str, text: str) -> str:
        profiles[user] = text
        return "Saved."

    store = guard_store(profiles, core=core)
    agent = speaker(
        lambda: store.append("u1", "peer\n"),
        call("save", user="u1", text="likes tea\nmine\n"),
        instructions=lambda context, agent: f"The user: {profiles['u1']}",
        tools=[save],
    )
    tools = store.tools(writes={"save": "user"})
    await run(
        coherent(agent, core=core, stores=tools, on_stale_write="merge", on_unguarded="raise")
    )
    assert profiles["u1"] == "likes tea\npeer\nmine\n"


@pytest.mark.parametrize("start", ["likes tea\n", ""], ids=["outdated", "absent"])
@on_a_loop
async def test_a_peers_line_that_is_only_in_the_chat_does_not_make_the_instructions_current(
    core, start
):
    """Two runs on one session: the second hears the first's message before that has been saved."""
    profiles = {"u1": start} if start else {}

    @function_tool
    def save(user: str, text: str) -> str:
        profiles[user] = text
        return "Saved."

    store = guard_store(profiles, core=core)
    agent = speaker(
        lambda: store.append("u1", "I work nights\n"),
        call("save", user="u1", text=f"{start}I cycle\n"),
        instructions=lambda context, agent: f"The user: {profiles.get('u1')}",
        tools=[save],
    )
    agent = coherent(
        agent, core=core, stores=store.tools(writes={"save": "user"}), on_stale_write="merge"
    )
    await Runner.run(
        agent, [{"role": "user", "content": text} for text in ("I work nights", "I cycle")]
    )
    assert profiles["u1"] == f"{start}I work nights\nI cycle\n"


@on_a_loop
async def test_an_agent_that_a_tool_runs_has_a_view_of_its_own(core, warned):
    core.agent("setup").write("plan", "first plan")
    inner = speaker(READ, peer_writes(core), write("mine"), name="inner", tools=memory_tools())

    @function_tool
    async def delegate() -> str:
        return (await Runner.run(inner, "Go.")).final_output

    await run(coherent(speaker(call("delegate"), tools=[delegate]), core=core))
    assert stored(core) == "bob's plan"
    assert [refusal.writer for refusal in core.refused()] == ["inner"]
    assert not [warning for warning in warned() if "without a view" in warning]
