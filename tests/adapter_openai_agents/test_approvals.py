from pathlib import Path

import pytest
from agents import RunConfig, RunState, function_tool

from ccs_adapters.openai_agents import coherent, memory_tools
from tests.adapter_openai_agents.errands import approved, publisher
from tests.adapter_openai_agents.support import (
    READ,
    call,
    in_another_process,
    maybe,
    on_a_loop,
    peer_writes,
    run,
    speaker,
    stored,
    whole_and_streamed,
    write,
)

PUBLISH = call("publish", text="ana's plan")
with_and_without_a_peer = pytest.mark.parametrize("peer_wrote", [False, True])


@pytest.fixture(autouse=True)
def _plan(core):
    core.agent("setup").write("plan", "first plan")


async def over_100(context, arguments, call_id):
    return arguments.get("amount", 0) > 100


@pytest.mark.parametrize("policy", [True, over_100], ids=["always", "over 100"])
@pytest.mark.parametrize("arguments", [{"amount": 5}, {"amount": 500}, {}, {"amount": 5.0}])
@on_a_loop
async def test_an_approval_is_asked_for_exactly_when_it_was(core, policy, arguments):
    """Newer SDKs also ask when a default or a conversion changes what the policy was shown."""

    async def outcome(wrapped):
        paid = []

        @function_tool(needs_approval=policy)
        def pay(amount: int = 1000) -> str:
            paid.append(amount)
            return "Paid."

        result = await run(maybe(wrapped, speaker(call("pay", **arguments), tools=[pay]), core))
        return len(result.interruptions), paid

    guarded = await outcome(True)
    assert guarded == await outcome(False)
    if policy is True or arguments == {"amount": 500}:
        assert guarded == (1, [])


@whole_and_streamed
@with_and_without_a_peer
@pytest.mark.parametrize("as_json", [False, True], ids=["object", "json"])
@on_a_loop
async def test_an_approved_write_is_judged_by_the_paused_view(core, streamed, peer_wrote, as_json):
    agent = publisher(READ, PUBLISH, core=core)
    state = (await run(agent, streamed=streamed)).to_state()
    if as_json:
        state = await approved(agent, state.to_string())
    else:
        state.approve(state.get_interruptions()[0])
    if peer_wrote:
        peer_writes(core)()

    await run(agent, state, streamed=streamed)

    assert agent.model.prompts[-1].refused == peer_wrote
    assert stored(core) == ("bob's plan" if peer_wrote else "ana's plan")


@on_a_loop
async def test_also_in_another_process(core):
    paused = await run(publisher(READ, PUBLISH, core=core))
    Path("state.json").write_text(paused.to_state().to_string())
    peer_writes(core)()

    assert in_another_process("resume_agent", core.url).startswith('Not saved: "plan"')
    assert stored(core) == "bob's plan"


@on_a_loop
async def test_two_resumptions_of_one_state_do_not_vouch_for_each_other(core):
    saved = (await run(publisher(READ, PUBLISH, core=core))).to_state().to_string()
    first, second = publisher(core=core), publisher(core=core)
    for agent in (first, second):
        await run(agent, await approved(agent, saved))
    assert first.model.results[-1] == "Published."
    assert second.model.prompts[-1].refused


@pytest.mark.parametrize("decision", ["approve", "reject"])
@on_a_loop
async def test_a_siblings_read_before_the_pause_is_remembered(core, decision):
    @function_tool(needs_approval=True)
    def ask() -> str:
        return "Yes."

    agent = speaker([call("ask"), READ], write("ana's plan"), tools=[*memory_tools(), ask])
    paused = await run(coherent(agent, core=core))
    state = await RunState.from_string(agent, paused.to_state().to_string())
    getattr(state, decision)(state.get_interruptions()[0])
    peer_writes(core)()

    await run(agent, state)

    assert stored(core) == "bob's plan"


@with_and_without_a_peer
@on_a_loop
async def test_an_approval_inside_an_agent_tool_keeps_both_views(core, peer_wrote):
    helper = publisher(READ, PUBLISH, core=core, name="helper")
    tools = [*memory_tools(), helper.as_tool("ask", "Ask.")]
    lead = coherent(speaker(READ, call("ask", input="Go."), write("late"), tools=tools), core=core)
    saved = (await run(lead)).to_state().to_string()
    if peer_wrote:
        peer_writes(core)()

    await run(lead, await approved(lead, saved))

    assert helper.model.prompts[-1].refused == peer_wrote
    assert lead.model.prompts[-1].refused
    assert stored(core) == ("bob's plan" if peer_wrote else "ana's plan")


@on_a_loop
async def test_guardrails_that_run_before_the_approval_do_not_stand_in_for_it(core):
    config = RunConfig(tool_execution={"pre_approval_tool_input_guardrails": True})
    agent = publisher(READ, PUBLISH, core=core)
    paused = await run(agent, run_config=config)
    assert (len(paused.interruptions), stored(core)) == (1, "first plan")
    await run(agent, await approved(agent, paused.to_state().to_string()), run_config=config)
    assert stored(core) == "ana's plan"
