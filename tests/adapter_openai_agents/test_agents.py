import asyncio
import copy
import dataclasses
import weakref

import pytest
from agents import Agent, AgentHooks, Handoff, RunConfig, SQLiteSession, function_tool, handoff
from agents.realtime import RealtimeAgent

from ccs_adapters.openai_agents import coherent, items, memory_tools, seams
from ccs_core import CoherenceAdapterCore, InvalidInput, MissingDependency, guard_store
from tests.adapter_openai_agents.support import (
    READ,
    Script,
    call,
    on_a_loop,
    peer_writes,
    python,
    run,
    said,
    speaker,
    stored,
    whole_and_streamed,
    write,
)
from tests.support.processes import until_collected


@pytest.fixture(autouse=True)
def _plan(core):
    core.agent("setup").write("plan", "first plan")


def keeper(*steps, **details):
    return speaker(*steps, tools=memory_tools(), **details)


def stale_steps(core):
    return READ, peer_writes(core), write("ana's plan")


def assert_refused(core, agent):
    assert agent.model.results[-1].startswith('Not saved: "plan" was changed by "bob"')
    assert stored(core) == "bob's plan"


@whole_and_streamed
@on_a_loop
async def test_a_refused_model_is_told_and_recovers(core, streamed):
    agent = keeper(*stale_steps(core), READ, write("both plans"))
    result = await run(coherent(agent, core=core), streamed=streamed)
    assert [prompt.refused for prompt in agent.model.prompts] == [False, False, True, False, False]
    assert (stored(core), result.final_output) == ("both plans", "Done.")


@whole_and_streamed
@on_a_loop
async def test_every_tool_finds_its_own_agents_view(core, streamed):
    seen, together = [], asyncio.Barrier(2)

    @function_tool
    def sync_tool() -> str:
        seen.append(core.current().name)
        return "ok"

    @function_tool
    async def async_tool() -> str:
        await together.wait()
        seen.append(core.current().name)
        return "ok"

    tools = [sync_tool, async_tool]
    turn = [call("sync_tool"), call("async_tool"), call("async_tool")]
    helper = speaker(turn, name="helper", tools=tools)
    heir = speaker(turn, name="heir", tools=tools)
    steps = [call("ask", input="Go."), turn, call("transfer_to_heir")]
    first = speaker(*steps, tools=[*tools, helper.as_tool("ask", "Ask.")], handoffs=[heir])

    await run(coherent(first, core=core), streamed=streamed)

    assert seen == ["helper"] * 3 + ["ana"] * 3 + ["heir"] * 3
    with pytest.raises(InvalidInput):
        core.current()


@on_a_loop
async def test_two_runs_of_one_agent_do_not_vouch_for_each_other(core):
    agent = coherent(Agent(name="ana", tools=memory_tools()), core=core)
    inner = RunConfig(model=Script(READ, write("second run")))
    outer = RunConfig(model=Script(READ, lambda: run(agent, run_config=inner), write("first run")))
    await run(agent, run_config=outer)
    assert outer.model.prompts[-1].refused
    assert stored(core) == "second run"


def chosen_late(target):
    async def choose(context, arguments):
        return target

    return Handoff("transfer_to_heir", "Hand off.", {}, choose, "heir")


@pytest.mark.parametrize("link", [lambda agent: agent, handoff, chosen_late])
@on_a_loop
async def test_a_handoff_passes_on_what_its_prompt_holds(core, link):
    heir = keeper(peer_writes(core), write("from ana's copy"), name="heir")
    first = coherent(keeper(READ, call("transfer_to_heir")), core=core)
    first.handoffs.append(link(heir))
    await run(first)
    assert_refused(core, heir)


@on_a_loop
async def test_a_handoff_that_drops_the_tool_results_passes_on_nothing(core):
    def nothing(data):
        return data.clone(pre_handoff_items=(), new_items=())

    heir = keeper(peer_writes(core), write("a plain upsert"), name="heir")
    first = keeper(READ, call("transfer_to_heir"), handoffs=[handoff(heir, input_filter=nothing)])
    await run(coherent(first, core=core))
    assert stored(core) == "a plain upsert"


@on_a_loop
async def test_a_handoff_back_does_not_make_the_first_agent_fresh(core):
    ana = keeper(READ, call("transfer_to_bob"), write("ana's plan"))
    bob = keeper(READ, write("bob's plan"), call("transfer_to_ana"), name="bob", handoffs=[ana])
    ana.handoffs.append(bob)
    await run(coherent(ana, core=core))
    assert_refused(core, ana)


@pytest.mark.parametrize(
    "derive",
    [
        lambda agent: agent.clone(name="twin"),
        lambda agent: agent.clone(hooks=AgentHooks(), tools=memory_tools()).clone(),
        dataclasses.replace,
        copy.copy,
    ],
)
@on_a_loop
async def test_clones_and_copies_stay_guarded(core, derive):
    twin = derive(coherent(keeper(*stale_steps(core)), core=core))
    await run(twin)
    assert_refused(core, twin)


@pytest.mark.parametrize("carrier", ["session", "input list", "session="])
@pytest.mark.parametrize("peer_wrote", [False, True])
@on_a_loop
async def test_a_read_in_an_earlier_run_of_the_chat_still_counts(core, carrier, peer_wrote):
    options = {"session": "t-42"} if carrier == "session=" else {}
    session = SQLiteSession("chat") if carrier == "session" else None
    earlier = coherent(keeper(READ, write("second plan")), core=core, **options)
    history = (await run(earlier, session=session)).to_input_list()
    if peer_wrote:
        peer_writes(core)()

    later = coherent(keeper(write("third plan")), core=core, **options)
    await run(later, history if carrier == "input list" else "Go on.", session=session)

    assert later.model.prompts[0].notices == peer_wrote
    assert stored(core) == ("bob's plan" if peer_wrote else "third plan")


@on_a_loop
async def test_a_run_that_stops_at_its_own_write_is_not_stale_in_the_next(core):
    session, stop = SQLiteSession("chat"), {"stop_at_tool_names": ["memory_write"]}
    agent = coherent(keeper(READ, write("two"), write("three"), tool_use_behavior=stop), core=core)
    for _ in range(2):
        await run(agent, session=session)
    assert stored(core) == "three"


@on_a_loop
async def test_the_read_tool_is_short_only_while_the_prompt_holds_the_value(core):
    core.agent("setup").write("plan", "a long plan\n" * 20)
    forgetful = []

    def trim(data):
        del data.model_data.input[1 : 5 * bool(forgetful)]
        return data.model_data

    agent = keeper(READ, READ, lambda: forgetful.append(True), call("memory_list", prefix=""), READ)
    await run(coherent(agent, core=core), run_config=RunConfig(call_model_input_filter=trim))

    assert "unchanged" in agent.model.prompts[2].results[0]
    assert "a long plan" in agent.model.prompts[4].results[0]


@on_a_loop
async def test_a_notice_is_not_put_into_another_agents_chat_that_reads_alike(core):
    core.pin("tone", "Answer in German.", always=True, agents=["ana"])
    ana, bob = (coherent(speaker("Hello!", name=name), core=core) for name in ("ana", "bob"))
    for agent in (ana, bob):
        await run(agent, [*(await run(agent, "Hi.")).to_input_list(), said("Go on.")])
    assert [m.text[:8] for m in ana.model.prompts[1].messages] == [
        "Hi.",
        "[memory]",
        "Hello!",
        "Go on.",
    ]
    assert not bob.model.prompts[1].notices


@on_a_loop
async def test_a_pin_from_an_earlier_run_counts_as_read(core):
    core.pin("plan", always=True)
    agent = coherent(keeper("Hello!", peer_writes(core), write("ana's plan")), core=core)
    await run(agent, [*(await run(agent, "Hi.")).to_input_list(), said("Go on.")])
    assert_refused(core, agent)


@pytest.mark.parametrize(
    ("kind", "output", "after"),
    [
        ("custom_tool_call", "ok", "ok\nours"),
        ("apply_patch_call", None, "ours"),
        ("shell_call", [{"stdout": "ok"}], [{"stdout": "ok\nours"}]),
        ("computer_call", {"type": "computer_screenshot"}, None),
    ],
)
def test_our_words_go_inside_each_kind_of_result_that_holds_text(kind, output, after):
    result = {"type": f"{kind}_output", "call_id": "c", "output": output}
    wanted = [{**result, "output": after}] if after else [result, said("ours")]
    assert items.with_words([copy.deepcopy(result)], "ours") == wanted


@on_a_loop
async def test_an_eager_notice_carries_the_diff_and_counts_as_a_read(core):
    steps = READ, peer_writes(core), call("memory_list", prefix=""), write("both plans")
    with CoherenceAdapterCore(core.url, strategy="eager") as eager:
        agent = coherent(keeper(*steps), core=eager)
        await run(agent)
    assert "> + bob's plan" in agent.model.prompts[2].text
    assert stored(core) == "both plans"


class Recorder(AgentHooks):
    def __init__(self):
        self.events = []


def _record(name):
    async def hook(self, *_, **__):
        self.events.append(name)

    return hook


for _name in [name for name in dir(AgentHooks()) if name.startswith("on_")]:
    setattr(Recorder, _name, _record(_name))


@on_a_loop
async def test_the_users_hooks_hear_all_that_they_did(core):
    def pair(hooks):
        heir = speaker(name="heir", hooks=hooks)
        return keeper(READ, call("transfer_to_heir"), handoffs=[heir], hooks=hooks)

    plain, early, late = Recorder(), Recorder(), Recorder()
    await run(pair(plain))
    agent = coherent(pair(early), core=core)
    await run(agent)
    assert agent.hooks.events == plain.events
    assert set(plain.events) == {name for name in dir(plain) if name.startswith("on_")}

    agent = coherent(keeper(*stale_steps(core)), core=core)
    agent.hooks = late
    await run(agent)
    assert_refused(core, agent)
    assert late.events


@on_a_loop
async def test_wrapping_again_changes_only_the_options_given(core):
    helper = keeper(READ, peer_writes(core), call("memory_list", prefix=""), name="heir")
    agent = coherent(keeper(call("transfer_to_heir"), handoffs=[helper]), core=core)
    assert coherent(coherent(agent), effects={"memory_list": None}) is agent
    await run(agent)
    assert helper.model.results[-1].startswith("Not run:")
    assert [event.kind for event in core.trace()].count("model-call") == 4


@on_a_loop
async def test_a_finished_run_is_let_go(core):
    agent, session = coherent(keeper(READ), core=core), coherent(SQLiteSession("a"), core=core)
    result = await asyncio.create_task(run(agent, session=session))
    wrapper = weakref.ref(result.context_wrapper)
    del result
    await asyncio.sleep(0)
    until_collected(wrapper)


@pytest.mark.parametrize(
    ("target", "options", "complaint"),
    [
        ("a string", {}, "not str"),
        (SQLiteSession, {}, "not ABCMeta"),
        (RealtimeAgent(name="voice"), {}, "not RealtimeAgent"),
        (Agent(name="ana"), {"name": "x"}, "name= is for a session"),
        (Agent(name="ana"), {"effect": {}}, "Unknown option"),
        (SQLiteSession("chat"), {"effects": {}}, "not effects="),
        (SQLiteSession("chat"), {"core": "memory://"}, "core= takes"),
        (SQLiteSession("chat"), {"name": ""}, "name"),
    ],
)
def test_bad_input_is_named(target, options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        coherent(target, **options)


def test_a_missing_seam_names_the_supported_range(monkeypatch):
    monkeypatch.delitem(Handoff.__dataclass_fields__, "_agent_ref")
    seams.check.cache_clear()
    with pytest.raises(MissingDependency, match=r"Handoff._agent_ref.*>=0.20,<0.29"):
        coherent(Agent(name="ana"))


def test_a_missing_extra_is_named():
    done = python(
        "-c", "import sys; sys.modules['agents'] = None; import ccs_adapters.openai_agents"
    )
    assert 'pip install ".[openai-agents]"' in done.stderr


def test_the_example_shows_the_loss_and_its_cure():
    done = python("-m", "examples.openai_agents_lost_update")
    assert done.returncode == 0, done.stderr
    plain, guarded = done.stdout.split("With coherent")
    assert "keeps 1 of the 2" in plain
    assert "was told: Not saved" in guarded
    assert "keeps 2 of the 2" in guarded


@on_a_loop
async def test_declared_tools_reach_a_target_that_was_wrapped_earlier(core):
    rows = {"u1": "milk\n"}

    @function_tool
    def get(user: str) -> str:
        return rows[user]

    @function_tool
    def put(user: str, text: str) -> str:
        rows[user] = text
        return "Saved."

    steps = call("get", user="u1"), lambda: rows.update(u1="eggs\n")
    bob = speaker(*steps, call("put", user="u1", text="tea\n"), name="bob", tools=[get, put])
    ana = speaker(call("transfer_to_bob"), handoffs=[coherent(bob, core=core)])
    tools = guard_store(rows, core=core).tools(reads={"get": "user"}, writes={"put": "user"})
    await run(coherent(ana, core=core, stores=tools))
    assert (bob.model.results[-1].startswith("Not saved:"), rows) == (True, {"u1": "eggs\n"})
