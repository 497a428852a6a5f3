"""State that the app's own code sets: in callbacks, by `output_key`, and in events."""

import asyncio
import threading

import pytest
from google.adk.agents import BaseAgent, ParallelAgent
from google.adk.events import Event, EventActions
from google.adk.tools import LongRunningFunctionTool, ToolContext

from tests.adapter_google_adk.support import Site, agent, bob_writes, call, in_a_loop
from tests.support.modes import LOST, both, kinds
from tests.support.steps import Steps

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize(
    ("start", "change", "end", "named"),
    [
        ([], lambda old, who: [*old, who], ["bob", "ana"], []),
        (0, lambda old, _: old + 1, 1, LOST),
    ],
    ids=["a list is merged", "a count is named"],
)
@in_a_loop
async def test_callbacks_that_race(start, change, end, named, site):
    def note_visit(callback_context, llm_request):
        state = callback_context.state
        state["app:visits"] = change(state["app:visits"], callback_context.agent_name)

    await site.session({"app:visits": start})
    bob = agent(Steps(), "bob", before_model_callback=note_visit)
    await site.run(agent(Steps(site.meanwhile(bob)), before_model_callback=note_visit))
    assert ((await site.state())["app:visits"], kinds(site.core)) == (end, named)


@both
@in_a_loop
async def test_callbacks_of_parallel_children_whose_events_come_in_the_other_order(wrapped, core):
    site, bob_is_done = Site("in memory", wrapped and core), threading.Event()
    ana_has_signed = asyncio.Event()

    async def sign(callback_context, llm_request):
        if callback_context.agent_name == "bob":
            await ana_has_signed.wait()
        callback_context.state["names"] = [
            *callback_context.state["names"],
            callback_context.agent_name,
        ]
        ana_has_signed.set()

    ana = agent(Steps(lambda: bob_is_done.wait(60)), before_model_callback=sign)
    bob = agent(
        Steps(),
        "bob",
        before_model_callback=sign,
        after_agent_callback=lambda callback_context: bob_is_done.set(),
    )
    await site.run(
        ParallelAgent(name="both", sub_agents=[ana, bob]),
        session := await site.session({"names": []}),
    )
    assert (await site.state(session))["names"] == (["ana", "bob"] if wrapped else ["ana"])


@in_a_loop
async def test_a_callback_after_the_tool_has_the_last_word(site):
    def shout(tool, args, tool_context, tool_response):
        tool_context.state["plan"] = tool_context.state["plan"].upper()
        tool_context.actions.state_delta["shouted"] = True

    ana = agent(Steps(call("write", key="plan", text="tea")), after_tool_callback=shout)
    await site.run(ana, session := await site.session())
    assert await site.state(session) == {"plan": "TEA", "shouted": True}


def signs(callback_context):
    state = callback_context.state
    state["names"] = [*state["names"], callback_context.agent_name]
    state["n"] += 1


@in_a_loop
async def test_callbacks_of_parallel_children_build_on_each_other(storage, core):
    site, names = Site(storage, core), ["ana", "bob", "cy", "di"]
    session = await site.session({"names": [], "n": 0})
    for _ in range(2):
        children = [agent(Steps(), name, after_agent_callback=signs) for name in names]
        await site.run(ParallelAgent(name="all", sub_agents=children), session)
    state = await site.state(session)
    assert (sorted(state["names"]), state["n"], kinds(core)) == (sorted(names * 2), 8, [])


@in_a_loop
async def test_a_callback_sets_a_key_while_a_siblings_event_is_being_stored(core):
    site, is_storing, has_signed = Site("in memory", core), asyncio.Event(), asyncio.Event()
    is_stored, append = asyncio.Event(), site.sessions.append_event

    async def append_slowly(session, event):
        if event.author == "ana" and event.actions.state_delta:
            is_storing.set()
            await has_signed.wait()
        return await append(session, event)

    async def bob_signs_twice(callback_context, llm_request):
        await is_storing.wait()
        signs(callback_context)
        has_signed.set()
        await is_stored.wait()
        signs(callback_context)

    site.sessions.append_event = append_slowly
    ana = agent(
        Steps(),
        before_model_callback=lambda callback_context, llm_request: signs(callback_context),
        after_agent_callback=lambda callback_context: is_stored.set(),
    )
    bob = agent(Steps(), "bob", before_model_callback=bob_signs_twice)
    session = await site.session({"names": [], "n": 0})
    await site.run(ParallelAgent(name="both", sub_agents=[ana, bob]), session)
    assert (await site.state(session), kinds(core)) == (
        {"names": ["ana", "bob", "bob"], "n": 3},
        [],
    )


@both
@in_a_loop
async def test_a_callback_saves_a_copy_that_it_took_before_a_peers_write(wrapped, core):
    """The run's own copy is brought up to date in between, by the tool call."""

    def load(callback_context):
        callback_context.state["temp:plan"] = callback_context.state["user:plan"]

    def save(callback_context):
        callback_context.state["user:plan"] = callback_context.state["temp:plan"] + "\ntea"

    site = Site("in memory", wrapped and core)
    await site.session({"user:plan": "milk"})
    model = Steps(bob_writes(site, "user:plan"), call("read", key="other"))
    await site.run(agent(model, before_agent_callback=load, after_agent_callback=save))
    assert (await site.state())["user:plan"] == ("milk\neggs\ntea" if wrapped else "milk\ntea")


@both
@in_a_loop
async def test_an_agent_of_ones_own_sets_a_key_directly_and_then_by_an_event(wrapped, core):
    class Counts(BaseAgent):
        async def _run_async_impl(self, ctx):
            ctx.session.state["i"] = 0
            for _ in range(2):
                delta = {"i": ctx.session.state["i"] + 1}
                yield Event(author=self.name, actions=EventActions(state_delta=delta))

    site = Site("in memory", wrapped and core)
    await site.run(Counts(name="counts"), session := await site.session())
    assert (await site.state(session), kinds(core)) == ({"i": 2}, [])


@both
@pytest.mark.parametrize("veto", ["raises", "drops it", "puts the old value back"])
@in_a_loop
async def test_a_write_that_a_callback_vetoes_never_lands(wrapped, veto, core):
    def check(tool, args, tool_context, tool_response):
        if veto == "raises":
            raise PermissionError
        if veto == "drops it":
            tool_context.actions.state_delta.clear()
        else:
            tool_context.state["user:role"] = "guest"

    site = Site("in memory", wrapped and core)
    await site.session({"user:role": "guest"})
    ana = agent(Steps(call("write", key="user:role", text="admin")), after_tool_callback=check)
    (ended,) = await asyncio.gather(site.run(ana), return_exceptions=True)
    await site.run(agent(bob := Steps(call("read", key="user:role")), "bob"))
    assert isinstance(ended, PermissionError) == (veto == "raises")
    assert ("guest" in bob.heard[0], await site.state()) == (True, {"user:role": "guest"})


@both
@in_a_loop
async def test_a_write_that_got_no_event_does_not_make_the_next_one_stale(wrapped, core):
    """ADK makes no event for a long-running tool that returns nothing."""

    def start(tool_context: ToolContext) -> None:
        tool_context.state["job"] = "pending"

    site = Site("in memory", wrapped and core)
    session, tools = await site.session(), [LongRunningFunctionTool(start)]
    await site.run(agent(Steps(call("start")), tools=tools), session)
    await site.run(agent(later := Steps(call("write", key="job", text="done"))), session)
    assert (await site.state(session), later.refused) == ({"job": "done"}, [])
