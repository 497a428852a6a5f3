"""The SDK's real OpenAI clients, against a server that rejects a malformed conversation."""

import asyncio

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, SQLiteSession
from agents.memory import OpenAIResponsesCompactionSession
from openai import AsyncOpenAI

from ccs_adapters.openai_agents import coherent, memory_tools
from tests.adapter_openai_agents.support import on_a_loop, run, said, stored, whole_and_streamed
from tests.support.wire import Call, Reply, WireServer

READ = Call("memory_read", {"key": "plan"})
LIST = Call("memory_list", {"prefix": ""})
WRITE = Call("memory_write", {"key": "plan", "content": "ana's plan"})
both_apis = pytest.mark.parametrize("api", [OpenAIResponsesModel, OpenAIChatCompletionsModel])


def playing(*steps):
    """A function among the steps is a peer, who acts while the model thinks."""
    remaining = list(steps)

    def reply(request):
        while callable(remaining[0]):
            remaining.pop(0)()
        step = remaining.pop(0)
        return step if isinstance(step, str) else Reply(calls=step)

    return WireServer(reply)


def connect(wire):
    return AsyncOpenAI(base_url=wire.openai_url, api_key="unused", max_retries=0)


def keeper(core, model):
    return coherent(Agent(name="ana", model=model, tools=memory_tools()), core=core)


@both_apis
@whole_and_streamed
@on_a_loop
async def test_notices_refusals_news_and_a_clear_are_valid(core, open_sqlite, api, streamed):
    session, peer = (coherent(open_sqlite(), core=core) for _ in range(2))
    steps = [
        [LIST],
        "An earlier answer.",
        [READ, LIST],
        lambda: core.agent("bob").write("plan", "bob's plan"),
        lambda: asyncio.run(peer.add_items([said("Move it to Friday.")])),
        [LIST, LIST],
        [WRITE, LIST],
        lambda: asyncio.run(peer.clear_session()),
        [LIST],
        "Done.",
    ]
    with playing(*steps) as wire:
        async with connect(wire) as client:
            agent = keeper(core, api("gpt-test", client))
            for _ in range(2):
                await run(agent, session=session, streamed=streamed)

    noticed, refused, cleared = (request.text for request in wire.requests[-3:])
    assert '[memory] "plan" changed' in noticed
    assert "Friday" in noticed
    assert "Friday" in refused
    assert "Not saved:" in refused
    assert "An earlier answer." in refused
    assert "history was cleared" in cleared
    assert "An earlier answer." not in cleared
    assert "Friday" not in cleared


@whole_and_streamed
@pytest.mark.parametrize(
    "kept", [{"conversation_id": "conv_1"}, {"auto_previous_response_id": True}]
)
@on_a_loop
async def test_a_conversation_kept_by_the_server_is_told_once(core, streamed, kept):
    steps = [[READ], lambda: core.agent("bob").write("plan", "bob's"), [LIST], [WRITE], "Done."]
    with playing(*steps) as wire:
        async with connect(wire) as client:
            agent = keeper(core, OpenAIResponsesModel("gpt-test", client))
            await run(agent, streamed=streamed, **kept)

    assert ["[memory]" in request.text for request in wire.requests] == [False, False, True, False]
    assert stored(core) == "bob's"


@on_a_loop
async def test_a_compacted_history_with_a_late_append_is_valid(core):
    peer = coherent(SQLiteSession("chat", "chat.db"), core=core)
    steps = [[READ], "Read.", lambda: asyncio.run(peer.add_items([said("late")])), "gist", "Done."]
    with playing(*steps) as wire:
        async with connect(wire) as client:
            storage = SQLiteSession("chat", "chat.db")
            session = OpenAIResponsesCompactionSession("chat", storage, client=client)
            agent = keeper(core, OpenAIResponsesModel("gpt-test", client))
            await run(agent, session=coherent(session, core=core))
            await session.run_compaction({"force": True})
            await run(agent, "Next.", session=session)

    summary, *rest = wire.requests[-1].messages
    assert summary["encrypted_content"] == "gist"
    assert [message["content"] for message in rest] == ["late", "Next."]
