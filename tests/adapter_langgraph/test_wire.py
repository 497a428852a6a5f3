"""What we add to a prompt, as the real OpenAI and Anthropic clients send it."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from ccs_adapters.langgraph import CCSStore, coherent, memory_tools
from tests.adapter_langgraph.support import ASK, peer_adds, seeded, stored, thread
from tests.adapter_langgraph.world import TOOLS
from tests.support.wire import Call, Reply, WireServer


def openai(wire, **options):
    return ChatOpenAI(model="m", base_url=wire.openai_url, api_key="-", max_retries=0, **options)


CLIENTS = {
    "chat": openai,
    "responses": lambda wire: openai(wire, use_responses_api=True),
    "anthropic": lambda wire: ChatAnthropic(
        model="m", base_url=wire.anthropic_url, api_key="-", max_retries=0
    ),
}


@pytest.mark.parametrize("api", CLIENTS)
@pytest.mark.parametrize(("strategy", "asynchronous"), [("lazy", False), ("eager", True)])
def test_notices_and_refusals_are_valid_on_the_wire(api, strategy, asynchronous):
    store = seeded(CCSStore(strategy, url="memory://"))
    stale = [Call("write_plan", {"new": ["mine"]}), Call("memory_list")]
    replies = iter([Reply(calls=[Call("read_plan")]), Reply(calls=stale), "sorry", "done"])

    def answer(request):
        if len(wire.requests) in (2, 3):
            peer_adds(store, f"peer {len(wire.requests)}")
        return next(replies)

    async def two_turns():
        for _ in range(2):
            await agent.ainvoke(ASK, thread()) if asynchronous else agent.invoke(ASK, thread())

    with WireServer(answer) as wire:
        tools, saver = [*TOOLS, *memory_tools()], InMemorySaver()
        agent = coherent(create_agent(CLIENTS[api](wire), tools, store=store, checkpointer=saver))
        asyncio.run(two_turns())
    assert {request.api for request in wire.requests} == {api}
    assert "Not saved:" in wire.requests[2].text
    assert "[memory]" in wire.requests[3].text
    assert stored(store) == ["start", "peer 2", "peer 3"]


@pytest.mark.parametrize("api", CLIENTS)
def test_a_notice_may_follow_parallel_tool_results(api, store):
    both = Reply(calls=[Call("memory_list"), Call("memory_list")])
    replies = iter([Reply(calls=[Call("read_plan")]), both, "done"])

    def answer(request):
        if len(wire.requests) == 2:
            peer_adds(store)
        return next(replies)

    with WireServer(answer) as wire:
        agent = create_agent(CLIENTS[api](wire), [*TOOLS, *memory_tools()], store=store)
        coherent(agent).invoke(ASK)
    assert "[memory]" in str(wire.requests[-1].messages[-1])
