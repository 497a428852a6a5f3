"""With no conflict, what is wrapped behaves like what is not."""

import asyncio
import tempfile
from contextlib import closing

import pytest
from agents import SessionSettings, SQLiteSession, function_tool
from agents.extensions.memory import EncryptedSession
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs_adapters.openai_agents import coherent, items
from ccs_core import CoherenceAdapterCore
from tests.adapter_openai_agents.summaries import compacting
from tests.adapter_openai_agents.support import call, maybe, run, said, speaker, texts

words = st.sampled_from(["a", "b", "naïve ✓", "'; DROP TABLE x; --"])
operations = st.one_of(
    st.tuples(st.just("add"), st.lists(words, max_size=10)),
    st.tuples(st.just("get"), st.sampled_from([None, 0, 1, 3, 100])),
    st.tuples(st.just("run"), st.booleans()),
    st.tuples(st.sampled_from(["pop", "pop", "clear", "compact"]), st.none()),
)
STACKS = {
    "sqlite": lambda storage: storage,
    "encrypted": lambda storage: EncryptedSession("chat", storage, "key"),
    "compaction": compacting,
}


async def play_session(stack, steps, limit, wrapped, core):
    session_settings = SessionSettings(limit=None if stack == "compaction" else limit)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(SQLiteSession("chat", f"{folder}/db", session_settings=session_settings)) as store,
    ):
        session, seen = maybe(wrapped, STACKS[stack](store), core), []
        for op, argument in steps:
            if op == "add":
                await session.add_items(list(map(said, argument)))
            elif op == "get":
                seen.append(list(map(items.text_of, await session.get_items(argument))))
            elif op == "run":
                agent = speaker("answer")
                await run(maybe(wrapped, agent, core), session=session, streamed=argument)
                seen.append(agent.model.prompts)
            elif op == "pop":
                seen.append(items.text_of(await session.pop_item()))
            elif op == "clear":
                await session.clear_session()
            elif stack == "compaction":
                await session.run_compaction({"force": True, "compaction_mode": "input"})
        return seen, await texts(session)


@pytest.mark.parametrize("stack", STACKS)
@settings(max_examples=30)
@given(steps=st.lists(operations, min_size=3, max_size=10), limit=st.sampled_from([None, 2]))
def test_a_session(stack, steps, limit):
    with CoherenceAdapterCore("memory://") as core:
        plain, wrapped = (asyncio.run(play_session(stack, steps, limit, w, core)) for w in (0, 1))
        assert wrapped == plain
        assert not core.refused()
        assert "external" not in {event.agent for event in core.trace()}


turns = st.lists(
    st.one_of(
        st.builds(call, st.sampled_from(["get", "fail"]), key=st.sampled_from("xy")).map(
            lambda one: [one, one]
        ),
        st.builds(call, st.just("put"), key=st.sampled_from("xy"), text=words),
        st.just(call("ask", input="Go.")),
        st.just("Done."),
    ),
    max_size=7,
)


async def play_agent(steps, streamed, core):
    plain_store = {}

    @function_tool
    def get(key: str) -> str:
        return str(core.current().read(key).value if core else plain_store.get(key))

    @function_tool
    async def put(key: str, text: str) -> str:
        await core.current().awrite(key, text) if core else plain_store.update({key: text})
        return "Saved."

    @function_tool
    def fail(key: str) -> str:
        raise KeyError(key)

    helper = speaker(call("get", key="x"), name="helper", tools=[get])
    agent = speaker(*steps, tools=[get, put, fail, helper.as_tool("ask", "Ask.")])
    session, outputs = SQLiteSession("chat"), []
    if core:
        agent, session = coherent(agent, core=core), coherent(session, core=core)
    for _ in range(steps.count("Done.") + 1):
        result = await run(agent, session=session, streamed=streamed)
        outputs.append((result.final_output, [item.type for item in result.new_items]))
    return outputs, agent.model.prompts, helper.model.prompts, await texts(session)


@settings(max_examples=30)
@given(steps=turns, streamed=st.booleans())
def test_an_agent_over_several_runs(steps, streamed):
    with CoherenceAdapterCore("memory://") as core:
        wrapped = asyncio.run(play_agent(steps, streamed, core))
        assert core.doctor().findings == []
    assert wrapped == asyncio.run(play_agent(steps, streamed, None))
