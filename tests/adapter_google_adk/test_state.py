import asyncio
import threading

import pytest
from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import ToolContext
from google.adk.tools.agent_tool import AgentTool

from ccs_adapters.google_adk.state import SessionState
from ccs_core import CoherenceAdapterCore
from tests.adapter_google_adk.support import WHO, Site, agent, bob_writes, call, in_a_loop, write
from tests.support import generated
from tests.support.modes import LOST, both, kinds, observing
from tests.support.steps import Steps

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@both
@pytest.mark.parametrize("key", ["user:plan", "app:plan"])
@in_a_loop
async def test_a_peer_session_writes_between_a_read_and_a_write(wrapped, key, storage, core):
    site = Site(storage, wrapped and core)
    await site.session({key: "milk"})
    repair = [call("write", key=key, text="milk\neggs\ntea")] if wrapped else []
    ana = Steps(
        call("read", key=key),
        bob_writes(site, key),
        call("write", key=key, text="milk\ntea"),
        *repair,
    )
    await site.run(agent(ana))
    assert (await site.state())[key] == ("milk\neggs\ntea" if wrapped else "milk\ntea")
    assert (ana.refused, kinds(core)) == ([1] if wrapped else [], [])


@both
@in_a_loop
async def test_a_tool_that_reads_again_gets_the_peers_value(wrapped, storage, core):
    site = Site(storage, wrapped and core)
    await site.session({"user:plan": "milk"})
    ana = Steps(bob_writes(site, "user:plan"), call("add", key="user:plan", fact="tea"))
    await site.run(agent(ana))
    assert (await site.state())["user:plan"] == ("milk\neggs\ntea" if wrapped else "milk\ntea")
    assert ana.refused == []


@in_a_loop
async def test_what_was_fetched_for_one_tool_does_not_undo_a_parallel_one(core, monkeypatch):
    looks, looked, settled = [], threading.Event(), threading.Event()
    waiting, settle = SessionState._waiting, SessionState.settle

    def look_and_be_overtaken(state):
        looks.append(waiting(state))
        if len(looks) == 2:
            looked.set()
            assert settled.wait(60)
        return looks[-1]

    def settle_after_the_look(state):
        assert looked.wait(60)
        settle(state)
        settled.set()

    def from_now_on():
        monkeypatch.setattr(SessionState, "_waiting", look_and_be_overtaken)
        monkeypatch.setattr(SessionState, "settle", settle_after_the_look)

    site = Site("in memory", core)
    await site.session({"user:plan": "milk"})
    ana = Steps(from_now_on, [call("add", key="user:plan", fact=fact) for fact in ("tea", "jam")])
    await site.run(agent(ana))
    assert ((await site.state())["user:plan"], ana.refused) == ("milk\ntea\njam", [])


def buying(parties):
    """A tool that reads, waits for the others' reads if it is a first try, and writes."""
    all_have_read, tried = asyncio.Barrier(parties), set()

    async def buy(item: str, tool_context: ToolContext) -> str:
        cart = tool_context.state["cart"]
        if item not in tried:
            tried.add(item)
            await all_have_read.wait()
        tool_context.state["cart"] = [*cart, item]
        tool_context.state[f"bought {item}"] = tool_context.state.get(f"bought {item}", 0) + 1
        return f"Bought {item}."

    return buy


class Buyer:
    """Asks for each item until it hears that it is bought."""

    def __init__(self, *items):
        self.items = items

    async def arespond(self, prompt):
        heard = "".join(message.text for message in prompt if message.role == "tool")
        return [
            call("buy", item=one) for one in self.items if f"Bought {one}" not in heard
        ] or "Done."


@both
@pytest.mark.parametrize("shape", ["calls of one turn", "parallel children"])
@in_a_loop
async def test_two_tools_read_wait_and_write_one_key(wrapped, shape, storage, core):
    site, tools = Site(storage, wrapped and core), [buying(2)]
    children = [agent(Buyer(item), item, tools) for item in ("tea", "eggs")]
    root = ParallelAgent(name="both", sub_agents=children)
    root = root if shape == "parallel children" else agent(Buyer("tea", "eggs"), tools=tools)
    await site.run(root, session := await site.session({"cart": []}))
    state = await site.state(session)
    assert len(state["cart"]) == (2 if wrapped else 1)
    assert (state["bought tea"], state["bought eggs"], kinds(core)) == (1, 1, [])


@both
@in_a_loop
async def test_what_plain_keeps_is_kept(wrapped, storage, core):
    """Sync calls of one turn, changes in place, the event's own delta, and odd values."""

    def count(tool_context: ToolContext) -> str:
        tool_context.state["n"] += 1
        return "Counted."

    async def grow(item: str, tool_context: ToolContext) -> str:
        tool_context.state["user:cart"]["items"].append(item)
        await asyncio.sleep(0)
        return "Added."

    def odd(tool_context: ToolContext) -> str:
        tool_context.actions.state_delta["direct"] = {"zz": 1, "a": None, "b": 1.5}
        tool_context.state.update({"temp:x": object(), "pair": (1, 2), "none": None})
        return "Set."

    site = Site(storage, wrapped and core)
    session = await site.session({"n": 0, "user:cart": {"items": []}})
    turns = [
        [call("count")] * 3,
        [call("grow", item=i) for i in "ab"],
        call("odd"),
        call("read", key="direct"),
    ]
    events = await site.run(
        agent(ana := Steps(*turns, call("odd")), tools=[count, grow, odd]), session
    )
    state = await site.state(session)
    assert (state["n"], sorted(state["user:cart"]["items"]), list(state["pair"])) == (
        3,
        ["a", "b"],
        [1, 2],
    )
    assert (state["direct"]["zz"], ana.refused, ana.prompts[-1].notices) == (1, [], 0)
    deltas = [sorted(event.actions.state_delta) for event in events if event.actions.state_delta]
    assert deltas == [["n"], ["user:cart"], *[["direct", "none", "pair"]] * 2]
    assert [event.kind for event in core.trace() if event.kind == "external"] == kinds(core) == []


@in_a_loop
async def test_parallel_children_that_share_an_output_key_are_named(site):
    class Says:
        def __init__(self, text):
            self.text = text

        async def arespond(self, prompt):
            await together.wait()
            return self.text

    together = asyncio.Barrier(2)
    children = [agent(Says(name), name, output_key="answer") for name in ("ana", "bob")]
    await site.run(ParallelAgent(name="both", sub_agents=children), session := await site.session())
    (lost,) = site.core.unsaved()
    assert {lost.value, (await site.state(session))["answer"]} == {"ana", "bob"}
    assert kinds(site.core) == ["lost-update"]


@in_a_loop
async def test_a_pipeline_that_passes_one_key_along_is_left_alone(site):
    class Sets:
        def __init__(self, text):
            self.text = text

        async def arespond(self, prompt):
            return (
                self.text
                if prompt[-1].role == "tool"
                else [call("write", key="status", text=self.text)]
            )

    def step(name):
        return agent(Sets(name), name, output_key="draft", instruction="Improve {draft?}.")

    stages = [ParallelAgent(name=f"p{n}", sub_agents=[step(f"only{n}")]) for n in range(2)]
    loop = LoopAgent(name="loop", sub_agents=[step("writer"), step("critic")], max_iterations=3)
    await site.run(
        SequentialAgent(name="all", sub_agents=[*stages, loop]), session := await site.session()
    )
    assert await site.state(session) == {"status": "critic", "draft": "critic"}
    assert (site.core.refused(), kinds(site.core)) == ([], [])


@both
@in_a_loop
async def test_a_value_in_the_instructions_has_been_read(wrapped, core):
    site = Site("in memory", wrapped and core)
    await site.session({"user:plan": "milk"})
    ana = Steps(bob_writes(site, "user:plan"), call("write", key="user:plan", text="milk\ntea"))
    await site.run(agent(ana, instruction="The plan: {user:plan}"))
    assert (await site.state())["user:plan"] == ("milk\neggs" if wrapped else "milk\ntea")
    assert ("eggs" in ana.prompts[-1].messages[0].text) == wrapped


@in_a_loop
async def test_an_agent_tools_stale_write_is_refused(storage, core):
    site, key = Site(storage, core), "user:plan"
    await site.session({key: "milk"})
    writes = [call("write", key=key, text=text) for text in ("milk\ntea", "milk\neggs\ntea")]
    inner = Steps(call("read", key=key), bob_writes(site, key), *writes)
    helper = AgentTool(agent(inner, "helper", output_key="said"))
    await site.run(
        agent(outer := Steps(call("helper", request="Go.")), tools=[helper]),
        session := await site.session(),
    )
    assert await site.state(session) == {key: "milk\neggs\ntea", "said": "Done."}
    assert (inner.refused, outer.refused, kinds(core)) == ([1], [], [])


@in_a_loop
async def test_a_slow_sibling_does_not_bring_back_an_old_value(storage, core):
    """Ana's write has passed, and waits for its event, when Bob adds to it."""
    site, key = Site(storage, core), "user:plan"

    async def slow() -> str:
        while not any(event.kind == "write" for event in core.trace()):
            await asyncio.sleep(0.005)
        await site.run(agent(Steps(call("add", key=key, fact="eggs")), "bob"))
        return "At last."

    await site.run(agent(Steps([call("write", key=key, text="milk"), call("slow")]), tools=[slow]))
    assert ((await site.state())[key], core.refused()) == ("milk\neggs", [])


@both
@in_a_loop
async def test_the_write_of_a_tool_that_raises_is_dropped(wrapped, core):
    def broken(tool_context: ToolContext) -> str:
        tool_context.state["user:plan"] = "half done"
        raise OSError("The disk is gone.")

    site = Site("in memory", wrapped and core)
    with pytest.raises(OSError, match="disk"):
        await site.run(agent(Steps(call("broken")), tools=[broken]))
    await site.run(agent(Steps(call("think"))))
    assert await site.state() == {}


@in_a_loop
async def test_observing_changes_nothing_and_names_the_loss():
    with observing() as core:
        site = Site("in memory", core)
        await site.session({"user:plan": "milk"})
        await site.run(
            agent(Steps(bob_writes(site, "user:plan"), call("add", key="user:plan", fact="tea")))
        )
        assert ((await site.state())["user:plan"], kinds(core)) == ("milk\ntea", LOST)


@pytest.mark.parametrize("shape", ["sessions", "parallel children"])
def test_wrapped_ends_right_wherever_plain_does(shape):
    async def play(app, options):
        site, prefix = (
            Site("in memory", **options or {"core": None}),
            "user:" * (shape == "sessions"),
        )

        def in_the_state(tool, args, tool_context):
            args["key"] = prefix + args["key"]

        session = await site.session({prefix + key: text for key, text in app.start.items()})
        agents = [agent(app.model(n), n, before_tool_callback=in_the_state) for n in app.names]
        if prefix:
            await asyncio.gather(*map(site.run, agents))
        else:
            await site.run(ParallelAgent(name="all", sub_agents=agents), session)
        return {key.removeprefix(prefix): text for key, text in (await site.state(session)).items()}

    generated.check(lambda app, options: asyncio.run(play(app, options)))


@in_a_loop
async def test_a_peers_session_is_deleted_while_a_write_waits_for_its_event(site):
    async def brief_peer(tool_context: ToolContext) -> str:
        await site.run(
            agent(Steps(call("write", key="draft", text="x")), "bob"),
            session := await site.session(),
        )
        await site.sessions.delete_session(**WHO, session_id=session)
        return write("user:plan", "tea", tool_context)

    await site.session({"user:plan": "milk"})
    await site.run(agent(Steps(call("brief_peer")), tools=[brief_peer]))
    assert (await site.state(), kinds(site.core)) == ({"user:plan": "tea"}, [])


@in_a_loop
async def test_a_deleted_sessions_state_is_forgotten():
    with CoherenceAdapterCore("sqlite:///purging.db", purge_on_forget=True) as core:
        site = Site("sqlite", core)
        await site.run(
            agent(Steps(call("write", key="card", text="4111"))), session := await site.session()
        )
        await site.sessions.delete_session(**WHO, session_id=session)
        key = next(event.key for event in core.trace() if event.kind == "write")
        history = await core.ahistory(key)
        assert [record.value for record in history] == [None, None]


@both
@in_a_loop
async def test_the_calls_of_one_turn_run_in_their_order(wrapped, storage, core):
    def visit(city: str, tool_context: ToolContext) -> str:
        tool_context.state["recent"] = [*tool_context.state["recent"], city][-3:]
        tool_context.state["last"] = city
        return "Visited."

    site, model = Site(storage, wrapped and core), Steps([call("visit", city=c) for c in "uvwxyz"])
    session = await site.session({"recent": [], "last": ""})
    await site.run(agent(model, tools=[visit], instruction="{recent} {last}"), session)
    assert (await site.state(session), model.refused) == ({"recent": [*"xyz"], "last": "z"}, [])


@both
@in_a_loop
async def test_a_delete_by_position_after_a_peers(wrapped, core):
    def drop(index: int, tool_context: ToolContext) -> str:
        items = tool_context.state["user:todo"]
        tool_context.state["user:todo"] = items[:index] + items[index + 1 :]
        return "Dropped."

    site = Site("in memory", wrapped and core)
    await site.session({"user:todo": ["milk", "eggs", "rent"]})
    drops_milk = site.meanwhile(agent(Steps(call("drop", index=0)), "bob", [drop]))
    tries = [call("drop", index=1), *[call("drop", index=0)] * wrapped]
    await site.run(agent(Steps(call("read", key="user:todo"), drops_milk, *tries), tools=[drop]))
    assert await site.state() == {"user:todo": ["rent"] if wrapped else ["milk", "rent"]}


@in_a_loop
async def test_a_refusal_quotes_nothing_that_only_the_tool_has_read(site):
    peers = [agent(Steps(call("write", key="app:orders", text="bob's secret")), "bob")]

    async def order(tool_context: ToolContext) -> str:
        orders = tool_context.state["app:orders"]
        if peers:
            await site.run(peers.pop())
        return write("app:orders", f"{orders}, ana's", tool_context)

    await site.session({"app:orders": "none"})
    await site.run(agent(ana := Steps(call("order"), call("order")), tools=[order]))
    assert (ana.refused, await site.state()) == ([0], {"app:orders": "bob's secret, ana's"})
    assert "secret" not in str(
        [message.text for prompt in ana.prompts for message in prompt.messages]
    )


@both
@in_a_loop
async def test_a_tool_sets_what_the_agent_that_it_ran_has_set(wrapped, core):
    async def ask(tool_context: ToolContext) -> str:
        helper = agent(Steps(call("write", key="query", text="x")), "helper", output_key="answer")
        said = await AgentTool(helper).run_async(args={"request": "?"}, tool_context=tool_context)
        tool_context.state.update({"answer": f"Final: {said}", "query": None})
        return said

    site, model = Site("in memory", wrapped and core), Steps(call("ask"), call("ask"))
    await site.run(agent(model, tools=[ask]), session := await site.session({"query": ""}))
    assert await site.state(session) == {"answer": "Final: Done.", "query": None}
    assert (model.refused, kinds(core)) == ([], [])
