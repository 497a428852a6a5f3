"""A refusal is followed to its end: both writes are kept, or the unsaved one is named."""

import asyncio
from contextlib import suppress

import pytest
from agents import MaxTurnsExceeded, RunContextWrapper, SQLiteSession, function_tool

from ccs_adapters.openai_agents import coherent, memory_tools
from ccs_core import InvalidInput
from tests.adapter_openai_agents.errands import approved, publisher
from tests.adapter_openai_agents.support import (
    READ,
    call,
    on_a_loop,
    peer_writes,
    run,
    speaker,
    stored,
    texts,
    whole_and_streamed,
    write,
)

BASE, BOBS, ANAS = "book flights\n", "renew passport\n", "pack\n"
both_surfaces = pytest.mark.parametrize("surface", ["ready-made", "the user's"])


@pytest.fixture(autouse=True)
def _plan(core):
    core.agent("setup").write("plan", BASE)


def keeper(core, *steps, surface="ready-made", options=(), **details):
    @function_tool
    def memory_read(key: str) -> str:
        return core.current().read(key).value

    @function_tool
    async def memory_write(key: str, content: str) -> str:
        await core.current().awrite(key, content)
        return "Saved."

    tools = memory_tools() if surface == "ready-made" else [memory_read, memory_write]
    return coherent(speaker(*steps, tools=tools, **details), core=core, **dict(options))


def stale(core):
    return READ, peer_writes(core, BASE + BOBS), write(BASE + ANAS)


@both_surfaces
@whole_and_streamed
@on_a_loop
async def test_the_repair_passes_in_one_call(core, surface, streamed, caplog):
    agent = keeper(core, *stale(core), write(BASE + BOBS + ANAS), surface=surface)
    await run(agent, streamed=streamed)
    refusal, saved = agent.model.results[1:]
    assert (refusal[:10], saved[:5]) == ("Not saved:", "Saved")
    assert "pack" in refusal
    assert (stored(core), core.unsaved()) == (BASE + BOBS + ANAS, [])
    assert "Unsaved" not in caplog.text


@pytest.mark.parametrize("as_json", [False, True])
@on_a_loop
async def test_a_repair_may_wait_for_an_approval(core, as_json, caplog):
    agent = publisher(*stale(core), call("publish", text=BASE + BOBS + ANAS), core=core)
    paused = await run(agent)
    state = await approved(agent, paused.to_state().to_string()) if as_json else paused.to_state()
    if not as_json:
        state.approve(paused.interruptions[0])
    await run(agent, state)
    assert (stored(core), core.unsaved()) == (BASE + BOBS + ANAS, [])
    assert "Unsaved" not in caplog.text


@both_surfaces
@on_a_loop
async def test_a_merge_takes_no_model_call_and_the_model_is_told(core, surface):
    agent = keeper(core, *stale(core), surface=surface, options={"on_stale_write": "merge"})
    await run(agent)
    assert (stored(core), len(agent.model.prompts)) == (BASE + BOBS + ANAS, 3)
    assert agent.model.results[-1].startswith("Saved")
    assert "merged" in agent.model.results[-1]


@on_a_loop
async def test_being_told_does_not_change_the_runs_output(core):
    stop, merge = {"stop_at_tool_names": ["memory_write"]}, {"on_stale_write": "merge"}
    agent = keeper(core, *stale(core), surface="the user's", options=merge, tool_use_behavior=stop)
    assert (await run(agent)).final_output == "Saved."
    assert stored(core) == BASE + BOBS + ANAS


@on_a_loop
async def test_a_session_takes_the_option_and_checks_it(core):
    with pytest.raises(InvalidInput, match="on_stale_write"):
        coherent(plain := SQLiteSession("chat"), core=core, on_stale_write="mrege")
    assert "get_items" not in vars(plain)
    session = coherent(plain, core=core, on_stale_write="merge")
    await run(speaker(lambda: run(speaker("B"), "b", session=session), "A"), "a", session=session)
    assert await texts(session) == ["a", "b", "B", "A"]


def fail():
    raise ConnectionError


async def be_cancelled():
    raise asyncio.CancelledError


@whole_and_streamed
@pytest.mark.parametrize("ending", ["Done.", fail, be_cancelled, "max_turns"])
@on_a_loop
async def test_an_unsaved_change_is_listed_and_logged_once(core, streamed, ending, caplog):
    agent = keeper(core, *stale(core), ending)
    with suppress(ConnectionError, asyncio.CancelledError, MaxTurnsExceeded):
        await run(agent, streamed=streamed, max_turns=2 if ending == "max_turns" else 9)
    assert [refusal.value for refusal in core.unsaved()] == [BASE + ANAS]
    assert caplog.text.count("Unsaved") == 1
    core.close()
    assert caplog.text.count("Unsaved") == 1


@pytest.mark.parametrize("carrier", ["session", "session=", "context"])
@on_a_loop
async def test_a_save_only_tool_is_not_refused_for_its_own_earlier_write(core, carrier):
    options = {"session": "t-1"} if carrier == "session=" else {}
    details = {"session": SQLiteSession("chat"), "context": RunContextWrapper(None)}
    details = {name: value for name, value in details.items() if name == carrier}
    agent = keeper(
        core, write("one"), "Done.", write("three"), surface="the user's", options=options
    )
    await run(agent, **details)
    await run(keeper(core, write("two")))
    await run(agent, **details)
    assert stored(core) == "three"
