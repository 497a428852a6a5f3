"""Each loss on the plain SDK, and what becomes of it when the session is wrapped."""

import asyncio
import logging
from pathlib import Path

import pytest
from agents import GuardrailFunctionOutput, OutputGuardrail, SessionSettings, function_tool

from ccs_adapters.openai_agents import coherent, items
from ccs_core import StaleView
from tests.adapter_openai_agents.errands import approved, publisher
from tests.adapter_openai_agents.support import (
    call,
    in_another_process,
    maybe,
    on_a_loop,
    plain_and_wrapped,
    run,
    said,
    speaker,
    texts,
    whole_and_streamed,
)

SECRET = "The code is 1234."


@function_tool
def think() -> str:
    return "Go on."


async def interleave(session_a, session_b):
    """Run A starts first and answers last. Run B is the calling task's."""
    asked, answered = asyncio.Event(), asyncio.Event()
    ana = speaker(asked.set, answered.wait, "answer A")
    first = asyncio.create_task(run(ana, "question A", session=session_a))
    await asked.wait()
    await run(speaker("answer B", name="bob"), "question B", session=session_b)
    answered.set()
    await first


@plain_and_wrapped
@pytest.mark.parametrize("objects", [1, 2])
@on_a_loop
async def test_pop_item_removes_another_runs_answer(core, open_session, wrapped, objects):
    sessions = [maybe(wrapped, open_session(), core) for _ in range(objects)]
    await interleave(sessions[0], sessions[-1])
    turns = ["question A", "question B", "answer B", "answer A"]
    assert await texts(open_session()) == turns

    if wrapped:
        with pytest.raises(StaleView, match="Read it again"):
            await sessions[-1].pop_item()
        with pytest.raises(StaleView):
            await sessions[-1].pop_item()
        assert await texts(sessions[-1]) == turns  # Which is a read.
    assert items.text_of(await sessions[-1].pop_item()) == "answer A"


@plain_and_wrapped
@whole_and_streamed
@on_a_loop
async def test_a_run_does_not_hear_of_another_runs_turn(core, open_session, wrapped, streamed):
    def bob():
        session = maybe(wrapped, open_session(), core)
        return run(speaker("Friday it is.", name="bob"), "Move it to Friday.", session=session)

    ana = speaker(bob, call("think"), call("think"), "answer A", tools=[think])
    session = maybe(wrapped, open_session(), core)
    await run(maybe(wrapped, ana, core), "question A", session=session, streamed=streamed)

    _, second, third = ana.model.prompts
    assert ("> user: Move it to Friday.\n> assistant: Friday it is." in second.text) == wrapped
    assert (second.notices, third.notices) == (wrapped, wrapped)
    assert third.messages[: len(second.messages)] == second.messages
    kept = await texts(open_session())
    assert {"question A", "answer A", "Move it to Friday.", "Friday it is."} <= set(kept)
    assert "[memory]" not in "".join(kept)


@plain_and_wrapped
@whole_and_streamed
@on_a_loop
async def test_a_run_refills_a_session_that_was_cleared(core, open_session, wrapped, streamed):
    session, other = (maybe(wrapped, open_session(), core) for _ in range(2))
    await session.add_items([said(SECRET)])

    agent = speaker(other.clear_session, f"You said: {SECRET}")
    result = await run(agent, session=session, streamed=streamed)

    assert SECRET in result.final_output
    assert await texts(other) == ([] if wrapped else [f"You said: {SECRET}"])
    assert [refusal.code for refusal in core.refused()] == ["stale_view"] * wrapped
    await run(speaker("Hello."), "Hi.", session=session)
    assert (await texts(other))[-2:] == ["Hi.", "Hello."]


@plain_and_wrapped
@on_a_loop
async def test_the_model_still_sees_a_history_that_was_cleared(core, open_sqlite, wrapped):
    session = maybe(wrapped, open_sqlite(), core)
    await run(speaker(call("think"), SECRET, tools=[think]), "Go.", session=session)

    agent = speaker(session.clear_session, call("think"), tools=[think])
    await run(maybe(wrapped, agent, core), "Go.", session=session)

    before, after = agent.model.prompts
    assert SECRET in before.text
    assert (SECRET in after.text) != wrapped
    if wrapped:
        assert [m.text for m in after.messages[:2]] == ["Go.", "think({})"]
        assert after.results[0].startswith("Go on.\n[memory] This chat's history was cleared")
        assert [items.text_of(i) for i in core.refused()[0].value] == ["think({})", "Go on."]


@plain_and_wrapped
@pytest.mark.parametrize("as_json", [False, True], ids=["object", "json"])
@pytest.mark.parametrize("cleared", [False, True], ids=["untouched", "cleared"])
@on_a_loop
async def test_a_resumed_run_refills_a_cleared_session(
    core, open_sqlite, wrapped, as_json, cleared
):
    session = maybe(wrapped, open_sqlite(), core)
    await session.add_items([said("From before an earlier clear.")])
    await session.clear_session()
    await session.add_items([said(SECRET)])
    agent = publisher(call("publish", text="x"), SECRET)
    state = (await run(agent, session=session)).to_state()
    if as_json:
        state = await approved(agent, state.to_string())
    else:
        state.approve(state.get_interruptions()[0])
    if cleared:
        await session.clear_session()
        await session.add_items([said("A new start.")])

    await run(agent, state, session=maybe(wrapped, open_sqlite(), core))

    assert (await texts(session))[-1] == ("A new start." if wrapped and cleared else SECRET)


@on_a_loop
async def test_a_run_resumed_in_another_process_cannot_refill_either(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    paused = await run(publisher(call("publish", text="x")), SECRET, session=session)
    Path("state.json").write_text(paused.to_state().to_string())
    await session.clear_session()
    await session.add_items([said("A new start.")])

    assert in_another_process("resume_session") == SECRET
    assert await texts(session) == ["A new start."]


@pytest.mark.parametrize("agent_wrapped", [False, True])
@on_a_loop
async def test_nor_can_one_whose_call_was_held_back_for_a_guardrail(
    core, open_sqlite, agent_wrapped
):
    passing = OutputGuardrail(lambda *_: GuardrailFunctionOutput(None, False))
    agent = publisher(
        call("publish", text="x"),
        core=core if agent_wrapped else None,
        output_guardrails=[passing],
        tool_use_behavior="stop_on_first_tool",
    )
    session = coherent(open_sqlite(), core=core)
    saved = (await run(agent, SECRET, session=session)).to_state().to_string()
    await session.clear_session()
    restarted = ["A new start."] * agent_wrapped
    await session.add_items(list(map(said, restarted)))

    result = await run(agent, await approved(agent, saved), session=session)

    assert result.final_output == "Published."
    assert await texts(session) == restarted


@on_a_loop
async def test_a_tool_of_the_stale_run_cannot_refill_it(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)

    @function_tool
    async def note() -> str:
        await session.add_items([said(SECRET)])
        return "Noted."

    other = coherent(open_sqlite())
    agent = speaker(call("note"), other.clear_session, call("note"), tools=[note])
    await run(coherent(agent, core=core), session=session)

    assert agent.model.results[0] == "Noted."
    assert agent.model.results[1].startswith('Not saved: "session chat" was cleared')
    assert await texts(session) == []


@plain_and_wrapped
@on_a_loop
async def test_a_limit_drops_a_standing_rule(core, open_sqlite, wrapped, caplog):
    caplog.set_level(logging.INFO, "ccs")
    session = maybe(wrapped, open_sqlite(session_settings=SessionSettings(limit=2)), core)
    await session.add_items([said("Never deploy on Friday.")])
    for _ in range(2):
        agent = speaker()
        await run(agent, session=session)

    assert "Friday" not in agent.model.prompts[0].text
    reports = [event.detail for event in core.trace() if event.kind == "truncated"]
    assert reports == [{"hidden": 1}] * wrapped
    assert ("hides the oldest 1 items" in caplog.text) == wrapped


@pytest.mark.parametrize("pinned", [False, True])
@on_a_loop
async def test_a_pin_outlasts_a_session_limit(core, open_sqlite, pinned):
    session = coherent(open_sqlite(session_settings=SessionSettings(limit=2)), core=core)
    await session.add_items([said("Never deploy on Friday.")])
    if pinned:
        await core.apin("rule", "Never deploy on Friday.")
    for _ in range(2):
        agent = coherent(speaker(), core=core)
        await run(agent, session=session)

    assert ("Friday" in agent.model.prompts[0].text) == pinned
    found = [finding.kind for finding in (await core.adoctor()).findings]
    assert found == ["compaction-drop"] * (not pinned)
