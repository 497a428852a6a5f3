"""A trim during a run keeps the rest of that run. A forget, which begins alike, does not."""

import asyncio

import pytest
from agents import function_tool

from ccs_adapters.openai_agents import coherent, items
from ccs_core import CoherenceAdapterCore, StaleView
from tests.adapter_openai_agents.errands import approved, publisher
from tests.adapter_openai_agents.support import (
    call,
    in_another_process,
    maybe,
    on_a_loop,
    run,
    said,
    speaker,
    texts,
    whole_and_streamed,
)

think = function_tool(lambda: "Go on.", name_override="think")
TURN = ["think({})", "Go on."]


async def keep_the_end(session, gap):
    found = await session.get_items()
    await session.clear_session()
    await gap()
    await session.add_items(found[-2:])


async def summarise(session, gap):
    await session.get_items()
    await session.clear_session()
    await gap()
    await session.add_items([said("summary")])


async def pop_all(session, gap):
    found = []
    while item := await session.pop_item():
        found.insert(0, item)
    await gap()
    await session.add_items(found[-2:])


async def no_gap():
    pass


every_trim = pytest.mark.parametrize("trim", [keep_the_end, summarise, pop_all])
by_anyone = pytest.mark.parametrize("trimmer_wrapped", [False, True])


class Trimmer:
    """A task that stops halfway through its trim."""

    def __init__(self, trim, session):
        self._trim, self._session = trim, session
        self._halfway, self._go_on = asyncio.Event(), asyncio.Event()

    async def begin(self):
        async def gap():
            self._halfway.set()
            await self._go_on.wait()

        self._task = asyncio.create_task(self._trim(self._session, gap))
        await self._halfway.wait()

    async def finish(self):
        self._go_on.set()
        await self._task


async def with_history(core, opened):
    session = coherent(opened, core=core)
    await session.add_items([said("oldest"), said("older")])
    return session


@every_trim
@by_anyone
@pytest.mark.parametrize("gap", ["none", "a turn", "the rest of the run"])
@on_a_loop
async def test_the_rest_of_the_run_is_kept(core, open_sqlite, trim, trimmer_wrapped, gap):
    session = await with_history(core, open_sqlite())
    trimmer = Trimmer(trim, maybe(trimmer_wrapped, open_sqlite(), core))
    steps = [trimmer.begin, call("think"), call("think"), "answer"]
    if gap != "the rest of the run":
        steps.insert(1 if gap == "none" else 2, trimmer.finish)
    agent = coherent(speaker(*steps, tools=[think]), core=core)

    await run(agent, "question", session=session)
    await trimmer.finish()

    left = ["summary"] if trim is summarise else ["older", "question"]
    assert sorted(await texts(session)) == sorted([*left, *TURN, *TURN, "answer"])
    assert not core.unsaved()
    if gap != "the rest of the run":
        assert await texts(session) in (
            [*left, *TURN * 2, "answer"],
            [*TURN, *left, *TURN, "answer"],
        )
        assert "oldest" in agent.model.prompts[-1].text
        assert not agent.model.prompts[-1].notices


@whole_and_streamed
@on_a_loop
async def test_in_every_kind_of_session(core, open_session, streamed):
    session = await with_history(core, open_session())
    trimmer = Trimmer(summarise, coherent(open_session(), core=core))
    agent = speaker(trimmer.begin, call("think"), trimmer.finish, "answer", tools=[think])
    await run(agent, session=session, streamed=streamed)
    assert await texts(open_session()) == ["summary", *TURN, "answer"]


@on_a_loop
async def test_by_another_process(core, open_sqlite):
    session = await with_history(core, open_sqlite())
    await run(speaker(lambda: in_another_process("trim_by_summary"), "answer"), session=session)
    assert await texts(session) == ["summary of 3", "answer"]


@pytest.mark.parametrize("trim", [keep_the_end, summarise, pop_all, None])
@on_a_loop
async def test_by_the_runs_own_tool(core, open_sqlite, trim):
    session = await with_history(core, open_sqlite())

    @function_tool
    async def tidy() -> str:
        if trim:
            await trim(session, no_gap)
        else:  # The model has the history, so it needs no read to write a summary.
            await session.clear_session()
            await session.add_items([said("summary")])
        return "Tidied."

    agent = coherent(speaker(call("tidy"), "answer", tools=[tidy]), core=core)
    await run(agent, session=session)
    assert (await texts(session))[-3:] == ["tidy({})", "Tidied.", "answer"]
    assert not core.refused()


@on_a_loop
async def test_by_a_summary_that_a_run_of_its_own_wrote(core, open_sqlite):
    async def trim():
        other = coherent(open_sqlite(), core=core)
        result = await run(speaker("summary"), "Summarise.", session=other)
        await other.clear_session()
        await other.add_items([said(result.final_output)])

    session = await with_history(core, open_sqlite())
    await run(speaker(trim, "answer"), session=session)
    assert await texts(session) == ["summary", "answer"]


@on_a_loop
async def test_by_code_that_opens_the_session_for_each_call(core, open_sqlite):
    class Reopening:
        def __getattr__(self, name):
            return getattr(coherent(open_sqlite(), core=core), name)

    session = await with_history(core, open_sqlite())
    await run(speaker(lambda: keep_the_end(Reopening(), no_gap), "answer"), session=session)
    assert await texts(session) == ["older", "Go.", "answer"]


@by_anyone
@on_a_loop
async def test_with_another_run_in_its_gap(core, open_sqlite, trimmer_wrapped):
    session = await with_history(core, open_sqlite())
    trimmer = Trimmer(summarise, maybe(trimmer_wrapped, open_sqlite(), core))
    steps = [trimmer.begin, lambda: run(speaker("B"), "b", session=session), trimmer.finish, "A"]
    await run(speaker(*steps), "a", session=session)
    assert await texts(session) == ["b", "B", "summary", "A"]


@on_a_loop
async def test_by_a_trim_that_keeps_nothing(core, open_sqlite):
    async def trim():
        found = await other.get_items()
        await other.clear_session()
        await other.add_items([item for item in found if item["role"] == "system"])

    session, other = await with_history(core, open_sqlite()), coherent(open_sqlite(), core=core)
    await run(speaker(trim, "answer"), session=session)
    assert await texts(session) == ["answer"]


@pytest.mark.parametrize("first", [0, 1])
@on_a_loop
async def test_two_trims_that_overlap_release_each_turn_once(core, open_sqlite, first):
    session = await with_history(core, open_sqlite())
    both = [Trimmer(summarise, coherent(open_sqlite(), core=core)) for _ in range(2)]
    steps = [both[0].begin, call("think"), both[1].begin, "answer"]
    await run(speaker(*steps, tools=[think]), session=session)
    await both[first].finish()
    await both[1 - first].finish()
    assert await texts(session) == ["summary", "summary", *TURN, "answer"]
    await summarise(session, no_gap)
    assert await texts(session) == ["summary"]


@by_anyone
@on_a_loop
async def test_a_run_waits_out_a_short_gap_even_where_clears_purge(
    core, open_sqlite, monkeypatch, trimmer_wrapped
):
    def waited(clear, now):
        loop.call_soon_threadsafe(trimmer._go_on.set)
        return clear.informed

    monkeypatch.setattr("ccs_core.protocol.item_changes.Clear.worth_a_wait", waited)
    loop = asyncio.get_running_loop()
    with CoherenceAdapterCore(core.url, purge_on_forget=True) as purging:
        session = await with_history(purging, open_sqlite())
        trimmer = Trimmer(summarise, maybe(trimmer_wrapped, open_sqlite(), purging))
        await run(speaker(trimmer.begin, "answer"), session=session)
        assert await texts(open_sqlite()) == ["summary", "answer"]
        assert not purging.refused()


@on_a_loop
async def test_by_a_tool_that_keeps_nothing(core, open_sqlite):
    session = await with_history(core, open_sqlite())

    @function_tool
    async def tidy() -> str:
        await session.clear_session()
        await session.add_items([])
        return "Tidied."

    await run(coherent(speaker(call("tidy"), "answer", tools=[tidy]), core=core), session=session)
    assert await texts(session) == ["tidy({})", "Tidied.", "answer"]


@pytest.mark.parametrize("then", ["nothing", "a greeting", "a peer's note", "a run", "a trim"])
@on_a_loop
async def test_a_forget_still_holds_the_run_back(core, open_sqlite, then):
    session = await with_history(core, open_sqlite())
    other, third = (coherent(open_sqlite(), core=core) for _ in range(2))

    async def forget():
        if then != "a greeting":
            await other.get_items()  # As for an export, which must not make it a trim.
        await other.clear_session()
        if then in ("a greeting", "a peer's note", "a trim"):
            await (other if then == "a greeting" else third).add_items([said("Hello.")])
        if then == "a run":
            await run(speaker("Hello."), "question", session=other)
        if then == "a trim":
            await keep_the_end(third, no_gap)

    await run(speaker(forget, "the old secret"), "question", session=session)

    assert "secret" not in str(await texts(session))
    assert [items.text_of(item) for item in core.refused()[0].value] == ["the old secret"]


@pytest.mark.parametrize("when", ["before its clear", "in its gap"])
@on_a_loop
async def test_a_trim_does_not_undo_a_forget(core, open_sqlite, when):
    session = await with_history(core, open_sqlite())
    trimmer, forgetter = (coherent(open_sqlite(), core=core) for _ in range(2))
    found = await trimmer.get_items()
    for one in (trimmer, forgetter)[:: 1 if when == "in its gap" else -1]:
        await one.clear_session()
    with pytest.raises(StaleView, match="Do not bring back"):
        await trimmer.add_items(found[-1:])
    assert await texts(session) == []
    assert core.refused()[0].value == [said("older")]


@pytest.mark.parametrize("resumed", ["after the trim", "in its gap"])
@on_a_loop
async def test_a_result_is_stored_with_the_call_that_a_trim_removed(core, open_session, resumed):
    session = await with_history(core, open_session())
    agent = publisher(call("publish", text="x"), "answer")
    state = await approved(agent, (await run(agent, session=session)).to_state().to_string())
    trimmer = Trimmer(summarise, coherent(open_session(), core=core))
    await trimmer.begin()
    if resumed == "after the trim":
        await trimmer.finish()
    await run(agent, state, session=session)
    await trimmer.finish()

    assert await texts(session) == ["summary", 'publish({"text": "x"})', "Published.", "answer"]
    assert not core.unsaved()


@on_a_loop
async def test_a_core_that_only_observes_mends_nothing(core, open_sqlite):
    agent = publisher(call("publish", text="x"), "answer")
    state = await approved(agent, (await run(agent)).to_state().to_string())
    with CoherenceAdapterCore(core.url, observe_only=True) as observer:
        session = await with_history(observer, open_sqlite())
        await run(agent, state, session=session)
        assert await texts(session) == ["oldest", "older", "Published.", "answer"]


@on_a_loop
async def test_a_result_whose_call_is_nowhere_is_held_back_and_named(core, open_sqlite):
    agent = publisher(call("publish", text="x"), "answer")
    state = await approved(agent, (await run(agent)).to_state().to_string())
    session = await with_history(core, open_sqlite())
    await run(agent, state, session=session)

    assert await texts(session) == ["oldest", "older", "answer"]
    assert [items.text_of(item) for item in core.unsaved()[0].value] == ["Published."]
