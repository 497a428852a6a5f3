"""A run's own hooks, tools and instructions: their clears, their reads, their inner runs."""

import asyncio

import pytest
from agents import RunHooks, custom_span, function_tool, handoff

from ccs_adapters.openai_agents import coherent, inside, items, memory_tools
from tests.adapter_openai_agents.errands import approved
from tests.adapter_openai_agents.support import (
    READ,
    call,
    maybe,
    on_a_loop,
    peer_writes,
    plain_and_wrapped,
    run,
    said,
    speaker,
    stored,
    texts,
    whole_and_streamed,
    write,
)


def resetting(session, **details):
    @function_tool(**details)
    async def reset() -> str:
        await session.clear_session()
        return "Cleared."

    return reset


@plain_and_wrapped
@whole_and_streamed
@pytest.mark.parametrize("summary", [False, True])
@pytest.mark.parametrize("where", ["tool", "handoff", "model hook"])
@on_a_loop
async def test_a_run_outlives_its_own_clear(core, open_sqlite, wrapped, streamed, summary, where):
    async def play(session, wrapped):
        async def clear(_=None) -> str:
            await session.clear_session()
            if summary:
                await session.add_items([said("summary")])
            return "Cleared."

        async def tidy() -> str:
            return await clear()

        class Hooks(RunHooks):
            async def on_llm_start(self, *_):
                await clear()

        agent = last = speaker("answer", name="bob")
        if where == "tool":
            agent = last = speaker(call("tidy"), "answer", tools=[function_tool(tidy)])
        if where == "handoff":
            agent = speaker(call("transfer_to_bob"), handoffs=[handoff(last, on_handoff=clear)])
        await session.add_items([said("old")])
        hooks = Hooks() if where == "model hook" else None
        await run(maybe(wrapped, agent, core), session=session, hooks=hooks, streamed=streamed)
        return await texts(session), last.model.prompts[-1].text

    plain = await play(open_sqlite(), False)
    await open_sqlite().clear_session()
    assert await play(coherent(open_sqlite(), core=core), wrapped) == plain
    assert plain[0][-1] == "answer"
    assert not core.refused()


@on_a_loop
async def test_also_when_that_needed_an_approval(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    tools = [resetting(session, needs_approval=True)]
    agent = coherent(speaker(call("reset"), "answer", tools=tools), core=core)
    state = await approved(agent, (await run(agent, session=session)).to_state().to_string())
    await run(agent, state, session=session)
    assert await texts(session) == ["answer"]
    # The call was stored before the clear, and the API rejects a result without its call.
    assert [items.text_of(item) for item in core.unsaved()[0].value] == ["Cleared."]


@plain_and_wrapped
@on_a_loop
async def test_its_own_clear_does_not_undo_a_forget(core, open_sqlite, wrapped):
    session, other = (coherent(open_sqlite(), core=core) for _ in range(2))
    agent = speaker(other.clear_session, call("reset"), "secret", tools=[resetting(session)])
    await run(maybe(wrapped, agent, core), session=session)
    assert await texts(session) == []


@on_a_loop
async def test_its_clear_holds_other_runs_back(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    waiting, cleared = asyncio.Event(), asyncio.Event()
    other = asyncio.create_task(run(speaker(waiting.set, cleared.wait, "secret"), session=session))
    await waiting.wait()
    await run(speaker(call("reset"), "answer", tools=[resetting(session)]), session=session)
    cleared.set()
    await other
    assert await texts(session) == ["reset({})", "Cleared.", "answer"]


@whole_and_streamed
@on_a_loop
async def test_the_apps_other_task_is_no_part_of_a_run(core, open_sqlite, streamed):
    session, go = coherent(open_sqlite(), core=core), asyncio.Event()

    async def forget():
        await go.wait()
        await session.clear_session()

    await run(speaker("first"), session=session, streamed=streamed)
    task = asyncio.create_task(forget())
    await run(speaker(go.set, lambda: task, "secret"), session=session, streamed=streamed)
    assert await texts(session) == []


@plain_and_wrapped
@on_a_loop
async def test_an_unwrapped_agent_in_a_tool_gets_one_warning(core, caplog, wrapped):
    @function_tool
    async def ask() -> str:
        with custom_span("the tool's own work"):
            core.current().read("other")
        await run(speaker("No memory is used."))
        core.current().read("other")
        worker = speaker(READ, READ, name="worker", tools=memory_tools(core))
        return (await run(maybe(wrapped, worker, core))).final_output

    inside._warn_of_an_inner_run.cache_clear()
    await run(coherent(speaker(call("ask"), tools=[ask]), core=core))
    assert caplog.text.count("The tool 'ask' of 'ana' runs an agent") == (not wrapped)


@whole_and_streamed
@pytest.mark.parametrize("raced", [False, True])
@on_a_loop
async def test_what_instructions_read_is_the_agents_read(core, streamed, raced):
    peer_writes(core, "first")()
    agent = speaker(
        *[peer_writes(core)] * raced,
        write("mine"),
        tools=memory_tools(),
        instructions=lambda _context, _agent: f"Plan: {core.current().read('plan').value}",
    )
    await run(coherent(agent, core=core), streamed=streamed)
    assert stored(core) == ("bob's plan" if raced else "mine")


@on_a_loop
async def test_instructions_leave_a_later_run_held_to_its_history(core):
    peer_writes(core, "first")()
    agent = speaker(
        *(READ, "Read.", write("mine")),
        tools=memory_tools(),
        instructions=lambda _context, _agent: str(core.current().read("rules").value),
    )
    history = (await run(coherent(agent, core=core))).to_input_list()
    peer_writes(core)()
    await run(agent, [*history, said("Save it.")])
    assert stored(core) == "bob's plan"
