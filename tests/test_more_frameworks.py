"""What classic AutoGen, Pydantic AI, Google ADK and mem0 have in common, and mem0 under agents."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ccs_core.conformance import Call, Role, runner
from examples.adding import STEPS
from tests.adapter_mcp.test_filesystem_server import SERVERS
from tests.support import drivers
from tests.support.processes import in_thread, quick_path
from tests.support.steps import Steps, adding, file_with

ROOT = Path(__file__).parents[1]


def python(*arguments):
    environment = {**os.environ, "PYTHONPATH": quick_path(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(
    ("adapter", "package", "fix"),
    [
        ("autogen_classic", "autogen", "pip install pyautogen==0.2.35"),
        ("pydantic_ai", "pydantic_ai", 'pip install ".[pydantic-ai]"'),
        ("google_adk", "google.adk", 'pip install ".[google-adk]"'),
        ("mem0", "mem0", 'pip install ".[mem0]"'),
    ],
)
def test_a_missing_framework_says_how_to_install_it(adapter, package, fix):
    done = python(
        "-c", f"import sys; sys.modules[{package!r}] = None; import ccs_adapters.{adapter}"
    )
    assert "MissingDependency" in done.stderr
    assert fix in done.stderr


@pytest.mark.parametrize(
    ("name", "run", "said"),
    [
        ("autogen_classic", "edit_together(False)", "UNGUARDED  the dict notes"),
        ("pydantic_ai", "asyncio.run(edit_together(False))", "UNGUARDED  the dict notes"),
        ("google_adk", "asyncio.run(edit_together(False))", "lost-update"),
        ("mem0", "edit_together(False)", "lost-update"),
    ],
)
def test_ccs_run_watches_the_plain_example(name, run, said):
    script = f"import asyncio\nfrom examples.{name}_lost_update import edit_together\nprint({run})"
    Path("app.py").write_text(script)
    done = python("-m", "ccs_core.cli", "run", "app.py")
    assert done.returncode == 0, done.stderr
    assert sum(f"bug\n{step}\n" in done.stdout for step in STEPS.values()) == 1
    assert said in done.stderr
    assert f"from ccs_adapters.{name} import coherent" in done.stderr


def test_ccs_coverage_finds_the_adapter_of_a_namespace_package():
    Path("app.py").write_text(
        "from google.adk import Agent\nfrom google.adk.apps import App\n"
        "app = App(name='shop', root_agent=Agent(name='desk'))"
    )
    done = python("-m", "ccs_core.cli", "coverage", "app:app")
    assert (done.returncode, "fix: app = coherent(app)" in done.stdout) == (1, True)


@pytest.fixture
def memory(tmp_path):
    from ccs_adapters.mem0.scripted import scripted_memory

    with scripted_memory(tmp_path) as memory:
        yield memory


@pytest.mark.parametrize("adapter", drivers.WITH_AGENTS)
def test_mem0_acts_for_the_agent_of_any_framework(adapter, memory, core, tmp_path):
    from ccs_adapters.mem0 import coherent

    coherent(memory, core=core)
    id_ = memory.add("Likes tea", user_id="kim", infer=False)["results"][0]["id"]

    def recall(query: str) -> str:
        """Search the memory."""
        return memory.search(query, filters={"user_id": "kim"})["results"][0]["memory"]

    def revise(text: str) -> str:
        """Replace the memory."""
        return memory.update(id_, text)["message"]

    model = Steps(
        Call("recall", {"query": "tea"}),
        lambda: memory.update(id_, "Likes tea\nHas a dog"),
        Call("revise", {"text": "Likes tea\nIs vegan"}),
        Call("revise", {"text": "Likes tea\nHas a dog\nIs vegan"}),
    )
    driver = runner.load_driver(adapter)(tmp_path, {"core": core, "on_unguarded": "raise"}, "mem0")
    in_thread(lambda: driver.run([Role("ana", model, (recall, revise))]))
    driver.close()
    assert (model.refused, recall("tea")) == ([1], "Likes tea\nHas a dog\nIs vegan")


def test_coverage_gives_mem0s_line_and_does_not_take_deps_for_no_state(memory):
    from pydantic_ai import Agent, RunContext

    from ccs_adapters.pydantic_ai import coverage

    def revise(id_: str, text: str) -> None:
        memory.update(id_, text)

    def note(ctx: RunContext, text: str) -> None:
        ctx.deps.notes["plan"] = text

    def save(ctx: RunContext, text: str) -> None:
        ctx.deps.save(text)

    found = coverage(Agent(tools=[revise, note, save]))
    assert found[0].fix == "ccs_adapters.mem0.coherent(memory)"
    assert [entry.status for entry in found] == ["unguarded", "unguarded", "unknown", "unknown"]


async def pydantic_ai(model, command, arguments):
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    from ccs_adapters.pydantic_ai import coherent
    from ccs_adapters.pydantic_ai.scripted import scripted_model

    server = MCPToolset({"mcpServers": {"files": {"command": command, "args": arguments}}})
    agent = Agent(scripted_model(model.arespond), toolsets=[server])
    await coherent(agent, files="memory/**").run("Go.")


async def google_adk(model, command, arguments):
    from google.adk.runners import InMemoryRunner
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    from ccs_adapters.google_adk import coherent
    from tests.adapter_google_adk.support import agent

    launch = StdioServerParameters(command=command, args=arguments)
    server = McpToolset(connection_params=StdioConnectionParams(server_params=launch, timeout=90))
    async with coherent(InMemoryRunner(agent(model, tools=[server])), files="memory/**") as app:
        await app.run_debug("Go.", quiet=True)


async def autogen_classic(model, command, arguments):
    from autogen.mcp import create_toolkit
    from mcp import ClientSession, StdioServerParameters, stdio_client

    from ccs_adapters.autogen_classic import coherent
    from ccs_adapters.autogen_classic.scripted import use_script
    from tests.adapter_autogen_classic.support import assistant, executor

    launch = StdioServerParameters(command=command, args=arguments)
    async with stdio_client(launch, sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        toolkit = await create_toolkit(session, use_mcp_resources=False)
        agent, proxy = assistant("ana", None), executor()
        toolkit.register_for_llm(agent)
        toolkit.register_for_execution(proxy)
        use_script(agent, model.respond)
        await proxy.a_initiate_chat(coherent(agent, files="memory/**"), message="Go.")


@pytest.mark.parametrize("framework", [autogen_classic, google_adk, pydantic_ai])
def test_a_stale_write_never_reaches_an_mcp_filesystem_server(framework, tmp_path):
    file = file_with("memory/plan.md", "- milk\n")
    model = Steps(
        Call("read_text_file", {"path": str(file)}),
        adding(file),
        Call("write_file", {"path": str(file), "content": "- milk\n- tea\n"}),
    )
    command, *arguments = map(str, [*SERVERS.get("official", SERVERS["python"]), tmp_path])
    asyncio.run(framework(model, command, arguments))
    assert "- milk" in model.heard[0]
    assert (model.refused, file.read_text()) == ([1], "- milk\n- peer\n")
