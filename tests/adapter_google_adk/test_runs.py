import asyncio
from itertools import pairwise
from pathlib import Path

import pytest
from google.adk.apps import App
from google.adk.artifacts import FileArtifactService
from google.adk.environment import LocalEnvironment
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import ToolContext
from google.adk.tools.environment import EnvironmentToolset
from google.genai import types

from ccs_adapters.google_adk import CoherencePlugin, coherent, coverage
from ccs_core import InvalidInput, MissingDependency, Unguarded
from tests.adapter_google_adk.support import WHO, Site, agent, call, in_a_loop
from tests.support.modes import both, kinds
from tests.support.steps import Steps, adding, file_with

pytestmark = pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")


@both
@in_a_loop
async def test_two_runs_of_one_session(wrapped, storage, core, overlap):
    site = Site(storage, wrapped and core)
    session = await site.session({"plan": "milk"})

    def adds(fact):
        return agent(Steps(overlap.meet, call("add", key="plan", fact=fact)))

    first = asyncio.create_task(site.run(adds("eggs"), session))
    await asyncio.to_thread(overlap.first_has_come.wait, 60)
    ends = await asyncio.gather(first, site.run(adds("tea"), session), return_exceptions=True)
    errors = [type(end).__name__ for end in ends if isinstance(end, Exception)]
    assert errors == ([] if wrapped or storage == "in memory" else ["StaleSessionError"])
    assert ((await site.state(session))["plan"] == "milk\neggs\ntea") == wrapped


@pytest.mark.parametrize("how", ["left at its answer", "cancelled", "failed"])
@in_a_loop
async def test_a_run_that_never_ends_properly_gives_up_its_turn(how, core):
    site, started = Site("in memory", core, turn_timeout=5), asyncio.Event()

    async def stuck() -> str:
        started.set()
        if how == "failed":
            raise OSError("The disk is gone.")
        await asyncio.Event().wait()

    session = await site.session()
    if how == "left at its answer":
        events = site.events(agent(Steps()), session)
        assert (await anext(events)).is_final_response()
    else:
        task = asyncio.create_task(site.run(agent(Steps(call("stuck")), tools=[stuck]), session))
        await started.wait()
        if how == "cancelled":
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    await site.run(agent(Steps(call("write", key="plan", text="tea"))), session)
    assert await site.state(session) == {"plan": "tea"}


@in_a_loop
async def test_a_view_and_its_notice_last_for_the_session(site):
    session, key = await site.session({"user:plan": "milk"}), "user:plan"
    await site.run(agent(Steps(call("read", key=key))), session)
    await site.run(agent(Steps(call("add", key=key, fact="eggs")), "bob"))
    await site.run(agent(second := Steps(call("think"))), session)
    await site.run(agent(third := Steps(call("write", key=key, text="milk\ntea"))), session)
    prompts = second.prompts + third.prompts
    assert (third.refused, [prompt.notices for prompt in prompts]) == ([0], [1] * 4)
    for earlier, later in pairwise(prompts):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    assert "[memory]" not in (await site.get(session)).model_dump_json()


@in_a_loop
async def test_after_a_transfer_the_first_agents_read_still_binds(site):
    await site.session({"user:plan": "milk"})
    peer = site.meanwhile(agent(Steps(call("add", key="user:plan", fact="eggs")), "cy"))
    bob = Steps(peer, call("write", key="user:plan", text="milk\ntea"))
    ana = Steps(call("read", key="user:plan"), call("transfer_to_agent", agent_name="bob"))
    await site.run(agent(ana, sub_agents=[agent(bob, "bob")]))
    assert (bob.refused, (await site.state())["user:plan"]) == ([0], "milk\neggs")


@pytest.mark.parametrize("how", ["app", "plugin"])
@in_a_loop
async def test_an_app_whose_other_plugin_answers_for_each_tool(how, core):
    class Redacts(BasePlugin):
        async def after_tool_callback(self, *, result, **_):
            return {"redacted": result}

    def peer():
        runner.session_service.user_state["shop"]["debug_user_id"]["plan"] = "eggs"

    ana = Steps(
        call("write", key="user:plan", text="milk"),
        call("read", key="user:plan"),
        peer,
        call("write", key="user:plan", text="tea"),
    )
    plugins = [Redacts("redacts"), *([CoherencePlugin(core=core)] if how == "plugin" else [])]
    app = App(name="shop", root_agent=agent(ana), plugins=plugins)
    runner = InMemoryRunner(app=coherent(app, core=core) if how == "app" else app)
    await runner.run_debug("Go.", quiet=True)
    assert (ana.refused, ana.heard[0]) == ([2], "redacted: Saved.")


async def load(name: str, tool_context: ToolContext) -> str:
    part = await tool_context.load_artifact(name)
    return part.text or part.inline_data.data.decode()


async def save(name: str, text: str, tool_context: ToolContext) -> str:
    part = types.Part.from_bytes(data=text.encode(), mime_type="text/markdown")
    return f"Version {await tool_context.save_artifact(name, part)}."


@pytest.mark.parametrize("policy", [None, "raise", "merge"])
@pytest.mark.parametrize("on_disk", [False, True])
@in_a_loop
async def test_a_stale_save_of_an_artifact(policy, on_disk, core):
    site, name = Site("in memory", policy and core, on_stale_write=policy), "user:plan.md"
    site.artifacts = FileArtifactService("artifacts") if on_disk else site.artifacts

    def saves(text, *first):
        return agent(Steps(*first, call("save", name=name, text=text)), tools=[load, save])

    await site.run(saves("milk\n"))
    await site.run(
        saves("milk\ntea\n", call("load", name=name), site.meanwhile(saves("milk\neggs\n")))
    )
    part = await site.artifacts.load_artifact(**WHO, filename=name)
    kept = {None: b"milk\ntea\n", "raise": b"milk\neggs\n", "merge": b"milk\neggs\ntea\n"}
    assert (part.inline_data.data, part.inline_data.mime_type) == (kept[policy], "text/markdown")


@in_a_loop
async def test_an_artifact_in_the_instructions_has_been_read(site):
    name, session = "user:plan.md", await site.session()
    await site.artifacts.save_artifact(**WHO, filename=name, artifact=types.Part(text="milk"))
    bob = agent(Steps(call("save", name=name, text="milk\neggs")), "bob", [save])
    ana = Steps(site.meanwhile(bob), call("save", name=name, text="milk\ntea"))
    await site.run(agent(ana, tools=[save], instruction="{artifact.user:plan.md}"), session)
    assert ana.refused == [0]


@both
@in_a_loop
async def test_an_older_copy_of_a_session_is_added_to_memory(wrapped, core):
    site = Site("in memory", wrapped and core)
    await site.run(agent(Steps()), session := await site.session(), text="The port is 1.")
    older = await site.get(session)
    await site.run(agent(Steps()), session, text="The port is 2.")
    for copy in (await site.get(session), older):
        await site.memory.add_session_to_memory(copy)
    found = await site.memory.search_memory(**WHO, query="port")
    assert len(found.memories) == (2 if wrapped else 1)
    assert [one.kind for one in core.doctor().suspicions] == ["ghost-memory"] * wrapped
    assert kinds(core) == []


@both
@in_a_loop
async def test_the_environments_file_tools(wrapped, core):
    file = file_with("memory/plan.md", "- milk\n")
    stale = call("WriteFile", path="memory/plan.md", content="- milk\n- tea\n")
    tools = [EnvironmentToolset(environment=LocalEnvironment(working_dir=Path.cwd()))]
    ana = agent(Steps(call("ReadFile", path="memory/plan.md"), adding(file), stale), tools=tools)
    await Site("in memory", wrapped and core, files="memory/**").run(ana)
    assert file.read_text() == ("- milk\n- peer\n" if wrapped else "- milk\n- tea\n")


def test_coverage(core, warned):
    plans = {}

    def get(user: str) -> str:
        return plans[user]

    def put(user: str, text: str) -> str:
        plans[user] = text
        return "Saved."

    runner = InMemoryRunner(agent(Steps()))
    assert not coverage(runner).ok
    assert all(entry.guarded for entry in coverage(coherent(runner, core=core)))
    assert warned() == []
    with pytest.raises(Unguarded, match=r'reads=\{"get": "user"\}, writes=\{"put": "user"\}'):
        coherent(InMemoryRunner(agent(Steps(), tools=[get, put])), core=core, on_unguarded="raise")


def test_what_it_cannot_guard_is_refused(monkeypatch):
    with pytest.raises(InvalidInput, match=r"not a LlmAgent.*App\("):
        coherent(agent(Steps()))
    monkeypatch.setattr("ccs_adapters.google_adk.seams.__version__", "1.40.0")
    with pytest.raises(MissingDependency, match=r"1\.40\.0 is not supported.*>=2\.17\.1,<3"):
        CoherencePlugin()
