import asyncio
import json
from itertools import pairwise

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from ccs_adapters.pydantic_ai import Coherence, coherent, coverage, memory_tools
from ccs_adapters.pydantic_ai.scripted import scripted_model
from ccs_core import CoherenceAdapterCore, InvalidInput, MissingDependency, Unguarded, guard_store
from ccs_core.conformance import Call
from tests.adapter_pydantic_ai.support import Notes, agent_with, read, run, write
from tests.support import generated
from tests.support.modes import LOST, both, kinds, observing
from tests.support.steps import Steps


@pytest.fixture
def notes():
    return Notes(plan="milk")


@pytest.fixture
def agent(notes, core):
    return coherent(agent_with(notes.tools()), **notes.declared(core))


def stored(result):
    return ModelMessagesTypeAdapter.validate_json(result.all_messages_json())


@both
def test_a_read_in_one_turn_and_a_write_in_the_next(wrapped, notes, core):
    agent = agent_with(notes.tools())
    if wrapped:
        coherent(agent, **notes.declared(core))
    history = stored(run(agent, Steps(read())))
    notes.peer_adds()
    run(agent, Steps(write("milk\ntea")), message_history=history)
    assert notes["plan"] == ("milk\neggs" if wrapped else "milk\ntea")


def test_going_back_to_an_earlier_message_goes_back_to_its_view(agent, notes):
    first = stored(run(agent, Steps(read())))
    notes.peer_adds()
    second = stored(run(agent, Steps(read()), message_history=first))
    run(agent, again := Steps(write("milk\ntea")), message_history=first)
    run(agent, onward := Steps(write("milk\neggs\ntea")), message_history=second)
    assert (again.refused, onward.refused) == ([0], [])


def test_an_app_that_drops_the_tool_calls_from_its_history(agent, notes):
    history = stored(run(agent, Steps(read())))
    notes.peer_adds()
    run(agent, model := Steps(write("milk\ntea")), message_history=[history[0], history[-1]])
    assert model.refused == [0]


def test_another_conversation_starts_with_no_view(agent, notes):
    run(agent, Steps(read()), conversation_id="c")
    notes.peer_adds()
    run(agent, model := Steps(write("tea")), conversation_id="c")
    assert model.refused == []


def test_the_history_is_handed_to_another_agent(agent, notes, core):
    history = stored(run(agent, Steps(read())))
    notes.peer_adds()
    bob = coherent(agent_with(notes.tools(), name="bob"), **notes.declared(core))
    run(bob, model := Steps(write("milk\ntea")), message_history=history)
    assert model.refused == [0]


def test_a_conversation_that_has_outlived_its_ledger(agent):
    history, notes = stored(run(agent, Steps(read()))), Notes(plan="milk\neggs")
    with CoherenceAdapterCore("memory://") as other:
        agent = coherent(agent_with(notes.tools()), **notes.declared(other))
        run(agent, model := Steps(write("tea"), read(), write("tea")), message_history=history)
    assert model.refused == [0]


def test_calls_that_never_ran_are_no_sign_of_a_lost_view(notes, core):
    class Answer(BaseModel):
        text: str

    agent = coherent(agent_with(notes.tools(), output_type=Answer), **notes.declared(core))
    answer = Call("final_result", {"text": "ok"})
    history = stored(run(agent, Steps(Call("read", {}), answer)))
    run(agent, Steps(write("tea"), answer), message_history=history)
    assert notes["plan"] == "tea"


@pytest.mark.parametrize("how", ["run_stream", "run_stream_events", "iter", "run_sync", "wrapper"])
def test_each_way_to_run(how, agent, notes):
    model = Steps(read(), notes.peer_adds, write("milk\ntea"), write("milk\neggs\ntea"))
    scripted = scripted_model(model.arespond)

    async def main():
        if how == "wrapper":
            await coherent(WrapperAgent(agent)).run("Go.", model=scripted)
            return
        async with getattr(agent, how)("Go.", model=scripted) as running:
            async for _ in running.stream_text() if how == "run_stream" else running:
                pass

    asyncio.run(
        asyncio.to_thread(agent.run_sync, "Go.", model=scripted) if how == "run_sync" else main()
    )
    assert (model.refused, notes["plan"]) == ([1], "milk\neggs\ntea")


@pytest.mark.parametrize("given_to", ["agent", "run", "both"])
def test_the_capability(given_to, notes, core):
    ours = [Coherence(**notes.declared(core))]
    agent = agent_with(notes.tools(), capabilities=ours if given_to == "agent" else None)
    if given_to == "both":
        coherent(agent, **notes.declared(core))
    model = Steps(read(), notes.peer_adds, write("milk\ntea"))
    run(agent, model, capabilities=None if given_to == "agent" else ours)
    assert (model.refused, len(core.refused())) == ([1], 1)


def test_an_agent_that_a_tool_runs_has_its_own_view(notes, core):
    inner = Steps(read(), write("milk\neggs"))
    helper = agent_with(notes.tools(), inner, "bob")

    async def delegate(ctx: RunContext) -> str:
        return (await helper.run("Add eggs.", usage=ctx.usage)).output

    agent = coherent(agent_with([*notes.tools(), delegate]), **notes.declared(core))
    run(agent, model := Steps(read(), Call("delegate", {}), write("milk\ntea")))
    assert (model.refused, inner.refused) == ([2], [])
    assert 'changed by "bob"' in model.heard[2]


def test_a_call_that_waited_for_an_approval(notes, core):
    look, save, add = notes.tools()
    tools = [look, Tool(save, requires_approval=True), add]
    agent = agent_with(tools, output_type=[str, DeferredToolRequests])
    paused = run(coherent(agent, **notes.declared(core)), Steps(read(), write("milk\ntea")))
    notes.peer_adds()
    approvals = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    result = run(
        agent, Steps(), None, message_history=stored(paused), deferred_tool_results=approvals
    )
    assert (b"Not saved" in result.new_messages_json(), notes["plan"]) == (True, "milk\neggs")


def test_refusals_use_up_no_retries_and_a_tools_own_retry_stands(core):
    def fussy() -> str:
        raise ModelRetry("Ask nicely.")

    core.agent("setup").write("plan", "milk")
    stale = Call("memory_write", {"key": "plan", "content": "tea"})
    model = Steps(
        Call("memory_read", {"key": "plan"}),
        lambda: core.agent("bob").write("plan", "eggs"),
        *[stale] * 3,
        Call("fussy", {}),
    )
    run(coherent(agent_with([*memory_tools(), fussy]), core=core), model)
    assert model.refused == [1, 2, 3]
    assert "Ask nicely." in model.heard[4]


def test_a_cancelled_call_lets_go_of_its_item(notes, core):
    async def main():
        started = asyncio.Event()

        async def write(key: str, text: str) -> str:
            started.set()
            await asyncio.Event().wait()

        call = Call("write", {"key": "plan", "text": "x"})
        stuck = coherent(agent_with([write], Steps(call)), **notes.declared(core))
        task = asyncio.create_task(stuck.run("Go."))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        await coherent(agent_with(notes.tools(), Steps(call)), **notes.declared(core)).run("Go.")

    asyncio.run(main())
    assert notes["plan"] == "x"


def test_a_notice_keeps_its_place_in_later_runs_and_stays_out_of_the_history(core):
    agent = coherent(agent_with(memory_tools()), core=core)
    history = stored(run(agent, Steps(Call("memory_read", {"key": "plan"}))))
    core.agent("bob").write("plan", "eggs")
    prompts = []
    for _ in range(3):
        result = run(agent, model := Steps(Call("memory_list", {})), message_history=history)
        history, prompts = stored(result), prompts + model.prompts
    assert [prompt.notices for prompt in prompts] == [1] * 6
    for earlier, later in pairwise(prompts):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    assert b"[memory]" not in result.all_messages_json()


def test_a_prefix_from_the_runs_deps(core):
    agent = coherent(agent_with(memory_tools(prefix=lambda ctx: ctx.deps)), core=core)
    run(agent, Steps(Call("memory_write", {"key": "diet", "content": "vegan"})), deps="kim")
    assert core.agent("judge").keys() == ["kim/diet"]


def test_observing_refuses_nothing_and_names_the_loss(notes):
    with observing() as core:
        agent = coherent(agent_with(notes.tools()), **notes.declared(core))
        run(agent, Steps(read(), notes.peer_adds, write("milk\ntea")))
        assert (notes["plan"], kinds(core)) == ("milk\ntea", LOST)


def test_wrapped_ends_right_wherever_plain_does():
    def play(app, options):
        notes = Notes(app.start)
        agents = [agent_with(notes.tools(), app.model(name), name) for name in app.names]
        for agent in agents if options else ():
            coherent(agent, **options | notes.declared(options["core"]))

        async def main():
            await asyncio.gather(*(agent.run("Go.") for agent in agents))

        asyncio.run(main())
        return notes

    generated.check(play)


def test_tools_that_come_after_the_line_are_surveyed_at_the_first_run(core):
    plans, toolset = {}, FunctionToolset()
    agent = coherent(agent_with(toolsets=[toolset]), core=core, on_unguarded="raise")

    @agent.tool_plain
    def get(user: str) -> str:
        return plans[user]

    @toolset.tool_plain
    def put(user: str, text: str) -> str:
        plans[user] = text
        return "Saved."

    with pytest.raises(Unguarded, match=r'reads=\{"get": "user"\}, writes=\{"put": "user"\}'):
        run(agent, Steps())
    assert not json.loads(coverage(agent).to_json())["ok"]


def test_what_it_cannot_guard_is_refused(monkeypatch):
    with pytest.raises(InvalidInput, match="not a str"):
        coherent("agent")
    monkeypatch.setattr("pydantic_ai.__version__", "3.0.0")
    with pytest.raises(MissingDependency, match=r"3\.0\.0 is not supported.*>=2\.81,<3"):
        coherent(agent_with())


@pytest.mark.parametrize(
    ("rename", "name"),
    [
        (lambda tools: tools.prefixed("notes"), "notes_{}"),
        (lambda tools: tools.renamed({"my_read": "read", "my_write": "write"}), "my_{}"),
    ],
    ids=["prefixed", "renamed"],
)
def test_a_tool_is_declared_by_the_name_that_its_model_calls(rename, name, notes, core):
    reads, writes = name.format("read"), name.format("write")
    stores = guard_store(notes, core=core).tools(reads={reads: "key"}, writes={writes: "key"})
    toolset = rename(FunctionToolset(notes.tools()[:2]))
    agent = coherent(agent_with(toolsets=[toolset]), core=core, stores=stores, on_unguarded="raise")
    stale = Call(writes, {"key": "plan", "text": "milk\ntea"})
    run(agent, model := Steps(Call(reads, {"key": "plan"}), notes.peer_adds, stale))
    assert (model.refused, notes["plan"]) == ([1], "milk\neggs")


def test_a_provider_that_gives_every_call_one_id(agent, notes):
    def saying(*calls):
        turns = [ToolCallPart(one.tool, dict(one.arguments), "call_0") for one in calls]
        return FunctionModel(lambda *_: ModelResponse([turns.pop() if turns else TextPart("Ok.")]))

    history = stored(asyncio.run(agent.run("Go.", model=saying(read()))))
    notes.peer_adds()
    asyncio.run(agent.run("Another chat.", model=saying(read())))
    asyncio.run(agent.run("Go on.", model=saying(write("milk\ntea")), message_history=history))
    assert notes["plan"] == "milk\neggs"
