"""An MCP filesystem server's declared tools, through the frameworks' own MCP clients.

`CCS_TEST_FILESYSTEM_SERVER` swaps in the official server, as in `tests/adapter_mcp`.
"""

import asyncio

import pytest

from ccs_core.conformance import Call
from ccs_core.conformance.model import ScriptedModel
from tests.adapter_mcp.test_filesystem_server import SERVERS
from tests.support.processes import in_thread
from tests.support.steps import Steps


async def openai_agents(model, command, arguments, files, names):
    from agents import Agent, Runner
    from agents.mcp import MCPServerStdio

    from ccs_adapters.openai_agents import coherent
    from ccs_adapters.openai_agents.scripted import ScriptedSdkModel

    launch = {"command": command, "args": arguments}
    async with MCPServerStdio(launch, client_session_timeout_seconds=90) as server:
        agent = Agent(name="ana", model=ScriptedSdkModel(model.arespond), mcp_servers=[server])
        await Runner.run(coherent(agent, files=files), "Go.")


async def autogen(model, command, arguments, files, names):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams

    from ccs_adapters.autogen import coherent
    from ccs_adapters.autogen.driver import ScriptedClient

    launch = StdioServerParams(command=command, args=arguments, read_timeout_seconds=90)
    async with McpWorkbench(launch) as bench:
        agent = AssistantAgent("ana", ScriptedClient(model), workbench=bench, max_tool_iterations=9)
        await coherent(agent, files=files).run(task="Go.")


async def crewai(model, command, arguments, files, names):
    from crewai import Agent, Crew, Task
    from crewai.mcp import MCPServerStdio
    from crewai.utilities.string_utils import sanitize_tool_name

    from ccs_adapters.crewai import coherent
    from ccs_adapters.crewai.driver import _neutral
    from ccs_adapters.crewai.scripted import ScriptedLLM

    def run():
        llm = ScriptedLLM(lambda messages: model.respond(map(_neutral, messages)))
        agent = Agent(role="ana", goal="Keep notes.", backstory="Careful.", llm=llm)
        agent.tools = agent.get_mcp_tools([MCPServerStdio(command=command, args=arguments)])
        # CrewAI shows the model each name with the server's in front of it.
        names.update({t.original_tool_name: sanitize_tool_name(t.name) for t in agent.tools})
        task = Task(description="Work.", expected_output="A word.", agent=agent)
        coherent(Crew(agents=[agent], tasks=[task]), files=files).kickoff()

    await asyncio.to_thread(run)


async def langgraph(model, command, arguments, files, names):
    from langchain.agents import create_agent
    from langchain_mcp_adapters.client import MultiServerMCPClient

    from ccs_adapters.langgraph import coherent
    from ccs_adapters.langgraph.driver import ScriptedChat

    launch = {"transport": "stdio", "command": command, "args": arguments}
    tools = await MultiServerMCPClient({"files": launch}).get_tools()
    agent = create_agent(ScriptedChat(script=model), tools, name="ana")
    await coherent(agent, files=files, on_unguarded="raise").ainvoke({"messages": "Go."})


@pytest.mark.parametrize(
    ("framework", "declared"),
    [(openai_agents, True), (autogen, True), (crewai, True)]
    + [(framework, False) for framework in (autogen, crewai, langgraph, openai_agents)],
)
def test_a_stale_write_never_reaches_the_server(root, notes, ben, framework, declared):
    """With only a pattern, the path is relative, and so starts from the server's folder."""
    names, errors = {}, []

    def call(tool, **arguments):
        return [
            Call(
                names.get(tool, tool), {"path": str(notes) if declared else notes.name, **arguments}
            )
        ]

    def script():
        yield call("read_text_file")
        in_thread(lambda: ben.append(notes, "ben\n"))
        prompt = yield call("write_file", content="one\nana\n")
        assert prompt.refused
        yield call("read_text_file")
        yield call("write_file", content="one\nben\nana\n")

    command, *arguments = map(str, [*SERVERS.get("official", SERVERS["python"]), root])
    files = ben.tools(reads={"read_text_file": "path"}, writes={"write_file": "path"})
    files = files if declared else "*.md"
    asyncio.run(framework(ScriptedModel(script(), errors.append), command, arguments, files, names))
    assert errors == []
    assert [record.writer for record in ben.history(notes)] == ["external", "ben", "ana"]
    assert notes.read_text() == "one\nben\nana\n"


def test_a_server_whose_folder_is_not_known_is_named_so(root, warned):
    from langchain.agents import create_agent
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_mcp_adapters.tools import load_mcp_tools

    from ccs_adapters.langgraph import coherent, coverage
    from ccs_adapters.langgraph.driver import ScriptedChat

    command, *arguments = map(str, [*SERVERS.get("official", SERVERS["python"]), root])
    client = MultiServerMCPClient(
        {"f": {"transport": "stdio", "command": command, "args": arguments}}
    )
    model = Steps(Call("write_file", {"path": "memory/a.md", "content": "x"}))
    (root / "memory").mkdir()

    async def main():
        async with client.session("f") as session:
            agent = create_agent(ScriptedChat(script=model), await load_mcp_tools(session))
            await coherent(agent, files="memory/**").ainvoke({"messages": "Go."})
            return coverage(agent)

    assert not any(entry.guarded for entry in asyncio.run(main()))
    assert "Is the pattern right?" in warned()[-1]
