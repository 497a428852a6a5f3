"""What we add to a prompt, as the real OpenAI and Anthropic clients send it."""

import asyncio
import json
from functools import partial
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import messages_from_dict, messages_to_dict
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from ccs_adapters.langgraph import CCSStore, CoherenceMiddleware, coherent, memory_tools
from tests.adapter_langgraph.support import (
    ASK,
    call,
    notices,
    peer_adds,
    script,
    seeded,
    stored,
    thread,
)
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


RULE = "Answer in German."
LIST = Reply(calls=[Call("memory_list")])


@tool
def picture() -> list:
    """Answer in blocks."""
    return [{"type": "text", "text": "a picture"}]


@pytest.mark.parametrize("api", CLIENTS)
@pytest.mark.parametrize("kept_by", ["a checkpointer", "the app", "the app, with the middleware"])
def test_pins_and_notices_stay_where_they_were_in_later_turns(api, kept_by, core, store):
    core.pin("rules/tone", RULE, always=True)
    read, look = Reply(calls=[Call("read_plan")]), Reply(calls=[Call("picture")])
    replies = iter([read, look, LIST, "one", LIST, "two", "three"])

    def answer(request):
        if len(wire.requests) == 2:
            peer_adds(store)
        return next(replies)

    with WireServer(answer) as wire, SqliteSaver.from_conn_string(":memory:") as saver:
        tools, messages = [*TOOLS, picture, *memory_tools()], []
        for _ in range(3):  # The agent is made anew, as by another process.
            build = partial(create_agent, CLIENTS[api](wire), tools, store=store)
            if kept_by == "a checkpointer":
                state = coherent(build(checkpointer=saver)).invoke(ASK, thread())
                continue
            alone = kept_by == "the app"
            agent = coherent(build()) if alone else build(middleware=[CoherenceMiddleware()])
            state = agent.invoke({"messages": [*messages_from_dict(messages), ("user", "go")]})
            messages = json.loads(json.dumps(messages_to_dict(state["messages"])))
    assert [request.text.count(RULE) for request in wire.requests] == [1] * 7
    assert [request.text.count("changed;") for request in wire.requests] == [0, 0, 1, 1, 1, 1, 1]
    assert not any("[memory]" in message.text for message in state["messages"])


def test_a_structured_answer_is_the_models_own(core):
    class Answer(BaseModel):
        city: str

    core.pin("rules/tone", RULE, always=True)
    replies = [Reply(calls=[Call("Answer", args)]) for args in ({}, {"city": "Bonn"})]
    with WireServer(replies) as wire:
        agent = create_agent(openai(wire), response_format=ToolStrategy(Answer))
        assert coherent(agent, core=core).invoke(ASK)["structured_response"] == Answer(city="Bonn")
    assert [request.text.count(RULE) for request in wire.requests] == [1, 1]


def test_a_pin_comes_back_once_after_each_summary(core):
    core.pin("rules/tone", RULE, always=True)
    model = script(*[call("memory_list")] * 7)
    summarising = SummarizationMiddleware(script(), trigger=("messages", 7), keep=("messages", 2))
    coherent(create_agent(model, memory_tools(), middleware=[summarising]), core=core).invoke(ASK)
    prompts = [[message.text for message in prompt] for prompt in model.prompts]
    assert [str(prompt).count(RULE) for prompt in prompts] == [1] * 8
    rewritten = [new for old, new in pairwise(prompts) if new[: len(old)] != old]
    assert [len(prompt) <= 4 and "summary" in prompt[0] for prompt in rewritten] == [True] * 3


def test_a_forgotten_pin_is_taken_out_and_the_others_come_back(core):
    core.pin("rules/tone", RULE, always=True)
    core.pin("card", "4111 1111", always=True)
    agent = coherent(create_agent(model := script()), core=core)
    messages = agent.invoke(ASK)["messages"]
    core.agent("ben").forget("card")
    for _ in range(2):
        state = asyncio.run(agent.ainvoke({"messages": [*messages, ("user", "go on")]}))
        messages = state["messages"]
    prompts = [" ".join(message.text for message in prompt) for prompt in model.prompts]
    assert [(text.count("4111"), text.count(RULE)) for text in prompts] == [(1, 1), (0, 1), (0, 1)]


def test_agents_that_share_messages_do_not_share_pins(core):
    core.pin("rules/tone", RULE, always=True, agents=["ana"])
    models = {"ana": script(), "ben": script()}
    agents = [(name, create_agent(model, name=name)) for name, model in models.items()]
    graph = StateGraph(MessagesState).add_sequence(agents).add_edge(START, "ana")
    coherent(graph.compile(), core=core).invoke(ASK)
    assert [len(notices(model)[0]) for model in models.values()] == [1, 0]
