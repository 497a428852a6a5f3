"""A conversation that goes on with a new ledger, or with an older backup."""

import pytest
from agents import SessionSettings, function_tool

from ccs_adapters.openai_agents import coherent, memory_tools
from tests.adapter_openai_agents.errands import approved, publisher
from tests.adapter_openai_agents.support import (
    READ,
    call,
    on_a_loop,
    peer_writes,
    run,
    speaker,
    stored,
    write,
)
from tests.support.redeploy import FATES, Deployment, seed_plan, warnings_of_a_lost_view

PUBLISH = call("publish", text="ana's plan")
by_calls_and_by_name = pytest.mark.parametrize("options", [{}, {"session": "user 7"}])


@function_tool
def clock() -> str:
    return "Noon."


async def go_on(core, session, /, *steps, **options):
    agent = coherent(speaker(*steps, tools=[*memory_tools(), clock]), core=core, **options)
    await run(agent, session=session)
    return [prompt.refused for prompt in agent.model.prompts[1:]]


@by_calls_and_by_name
@pytest.mark.parametrize("fate", FATES)
@on_a_loop
async def test_an_agent_whose_view_is_gone_has_to_read_again(fate, options, open_sqlite, caplog):
    deployment, session = Deployment(seed_plan), open_sqlite()
    await go_on(deployment.core, session, READ, **options)
    core = deployment.restart(fate)
    await go_on(core, session, call("clock"), **options)
    peer_writes(core)()
    steps = write("ana's plan"), READ, write("ana's plan")
    assert await go_on(core, session, *steps, **options) == [True, False, False]
    assert len(warnings_of_a_lost_view(caplog)) == 1


@on_a_loop
async def test_a_backup_that_has_only_an_earlier_view_is_noticed(open_sqlite):
    deployment, session = Deployment(seed_plan), open_sqlite()
    await go_on(deployment.core, session, call("memory_read", key="other"))
    deployment.back_up()
    await go_on(deployment.core, session, READ)
    assert await go_on(deployment.restart("restored"), session, write("ana's plan")) == [True]


@pytest.mark.parametrize(
    ("fate", "first"),
    [("replaced", "Hello."), ("kept", call("clock")), ("kept", call("memory_list"))],
)
@by_calls_and_by_name
@on_a_loop
async def test_a_chat_that_had_read_nothing_hears_nothing(
    fate, first, options, open_sqlite, caplog
):
    deployment, session = Deployment(seed_plan), open_sqlite()
    await go_on(deployment.core, session, first, **options)
    assert await go_on(deployment.restart(fate), session, write("mine"), **options) == [False]
    assert not warnings_of_a_lost_view(caplog)


@on_a_loop
async def test_a_chat_that_never_overwrites_hears_nothing_on_a_new_ledger(open_sqlite, caplog):
    deployment, session = Deployment(seed_plan), open_sqlite()
    await go_on(deployment.core, session, call("clock"))
    assert await go_on(deployment.restart("replaced"), session, call("clock")) == [False]
    assert not warnings_of_a_lost_view(caplog)


@pytest.mark.parametrize("has_read", [True, False])
@pytest.mark.parametrize("fate", FATES)
@on_a_loop
async def test_an_approved_write_is_refused_if_its_run_had_read(fate, has_read, caplog):
    deployment = Deployment(seed_plan)
    paused = await run(publisher(*[READ] * has_read, PUBLISH, core=deployment.core))
    core = deployment.restart(fate)
    peer_writes(core)()
    agent = publisher(core=core)
    await run(agent, await approved(agent, paused.to_state().to_string()))
    assert stored(core) == ("bob's plan" if has_read else "ana's plan")
    assert len(warnings_of_a_lost_view(caplog)) == has_read


@on_a_loop
async def test_a_view_is_not_lost_when_a_limit_hides_the_call_that_read(core, open_sqlite):
    seed_plan(core)
    session = coherent(open_sqlite(session_settings=SessionSettings(limit=1)), core=core)
    await go_on(core, session, READ)
    peer_writes(core)()
    assert await go_on(core, session, write("ana's plan")) == [True]
