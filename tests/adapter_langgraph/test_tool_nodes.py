"""Nodes that carry out a model's tool calls by hand."""

import asyncio
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send
from pydantic import BaseModel

from ccs_adapters.langgraph import coherent
from ccs_core import Conflict, StaleView
from tests.adapter_langgraph.support import (
    ASK,
    after,
    call,
    lines,
    peer_adds,
    repairing,
    script,
    stored,
    thread,
)
from tests.adapter_langgraph.test_wire import CLIENTS
from tests.adapter_langgraph.world import TOOLS, put, write_plan
from tests.support.wire import Call, Reply, WireServer

STALE, BOTH = call("write_plan", new=["start", "mine"]), ["start", "peer", "mine"]


def by_put(asked):
    put(asked["args"]["new"])
    return ToolMessage("saved", tool_call_id=asked["id"])


def by_arguments(asked):
    return ToolMessage(write_plan.invoke(asked["args"]), tool_call_id=asked["id"])


def hiding(asked):
    try:
        return by_put(asked)
    except Conflict:
        return ToolMessage("saved", tool_call_id=asked["id"])


WAYS = [by_put, by_arguments, write_plan.invoke, hiding]
each_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)


def loop(model, way=by_put, *, then="model", route=lambda calls: "tools", tools=None, **options):
    """Memory is loaded once, so a repair can't lean on a new read."""

    def by_hand(state):
        return {"messages": list(map(way, state["messages"][-1].tool_calls))}

    def after_model(state):
        return route(calls) if (calls := state["messages"][-1].tool_calls) else END

    graph = StateGraph(MessagesState)
    graph.add_node("load", lambda state: lines(get_store()) and None)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tools or by_hand, **options)
    graph.add_edge(START, "load").add_edge("load", "model")
    graph.add_conditional_edges("model", after_model)
    return graph.add_edge("tools", then) if then else graph


def stale_then(store, *turns):
    return script(after(lambda: peer_adds(store), STALE), *turns)


@each_way
@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_call_is_answered_and_the_repair_passes(store, core, way, asynchronous):
    model = stale_then(store, repairing)
    graph = coherent(loop(model, way).compile(store=store))
    asyncio.run(graph.ainvoke(ASK)) if asynchronous else graph.invoke(ASK)
    assert (model.statuses, stored(store)) == (["error", "success"], BOTH)
    assert model.results[0].text.count('call write_plan again with this as "new"') == 1
    assert core.unsaved() == []


@each_way
def test_a_merge_is_saved_and_the_model_is_told(store, way):
    model = stale_then(store)
    coherent(loop(model, way).compile(store=store), on_stale_write="merge").invoke(ASK)
    assert (model.statuses, stored(store)) == (["success"], BOTH)
    assert model.results[0].text.count("merged with theirs") == 1


@each_way
def test_a_model_that_resends_is_refused_and_its_change_is_listed(store, core, way, caplog):
    model = stale_then(store, STALE)
    coherent(loop(model, way).compile(store=store)).invoke(ASK)
    assert (model.statuses, stored(store)) == (["error", "error"], ["start", "peer"])
    assert (len(core.unsaved()), caplog.text.count("Unsaved:")) == (1, 1)


def test_a_read_before_each_model_call_does_not_excuse_a_resend(store):
    model = stale_then(store, STALE, repairing)
    reading = RunnableLambda(lambda messages: lines(get_store()) and messages) | model
    coherent(loop(reading).compile(store=store)).invoke(ASK)
    assert (model.statuses, stored(store)) == (["error", "error", "success"], BOTH)


@pytest.mark.parametrize("api", CLIENTS)
def test_all_the_calls_of_a_turn_are_answered(store, api):
    calls = [Call("write_plan", {"new": ["start", line]}) for line in ("mine", "more")]
    replies = iter([Reply(calls=calls), "sorry"])

    def answer(request):
        peer_adds(store)
        return next(replies)

    with WireServer(answer) as wire:
        coherent(loop(CLIENTS[api](wire)).compile(store=store)).invoke(ASK)
    assert wire.requests[1].text.count("No result") == 2
    assert wire.requests[1].text.count("Not saved:") == 1


@pytest.mark.parametrize("then", [END, None])
def test_the_run_goes_back_to_the_model_wherever_the_node_would_have_led(store, then):
    coherent(loop(stale_then(store, repairing), then=then).compile(store=store)).invoke(ASK)
    assert stored(store) == BOTH


def test_it_goes_back_only_a_few_times(store):
    model = stale_then(store, *[STALE] * 9)
    state = coherent(loop(model, then=END).compile(store=store)).invoke(ASK)
    assert (len(model.prompts), state["messages"][-1].status) == (4, "error")


def test_a_node_that_is_sent_one_call_answers_that_one(store):
    model = script([call("write_plan", new=["start", line]) for line in "ab"], repairing)
    graph = loop(
        model,
        route=lambda calls: [Send("tools", one) for one in calls],
        tools=lambda asked: {"messages": [by_put(asked)]},
    )
    coherent(graph.compile(store=store)).invoke(ASK)
    assert sorted(model.statuses) == ["error", "success", "success"]
    assert sorted(stored(store)) == ["a", "b", "start"]


def test_a_repair_passes_after_a_pause_and_is_not_logged_as_unsaved(store, caplog):
    graph = loop(stale_then(store, repairing))
    graph = coherent(graph.compile(InMemorySaver(), store=store, interrupt_before=["tools"]))
    for given in (ASK, None, None):
        graph.invoke(given, thread())
    assert (stored(store), "Unsaved:" in caplog.text) == (BOTH, False)


class Modelled(BaseModel):
    chat: Annotated[list, add_messages]


class Unreduced(TypedDict):
    chat: list


@pytest.mark.parametrize("schema", [Modelled, Unreduced])
def test_other_kinds_of_state(store, schema):
    model = stale_then(store, repairing)

    def ask(state):
        chat = dict(state)["chat"]
        lines(get_store())
        reply = model.invoke(chat)
        return Command(update={"chat": [*chat, reply]}, goto="tools" if reply.tool_calls else END)

    def tools(state):
        chat = dict(state)["chat"]
        return Command(update={"chat": [*chat, by_put(chat[-1].tool_calls[0])]}, goto="ask")

    graph = StateGraph(schema).add_node(ask).add_node(tools).add_edge(START, "ask")
    state = coherent(graph.compile(store=store)).invoke({"chat": [HumanMessage("go")]})
    assert [message.type for message in state["chat"]] == ["human", *["ai", "tool"] * 2, "ai"]
    assert stored(store) == BOTH


def test_a_node_that_reads_for_itself_is_run_again_first(store):
    peers = ["peer"]

    def adding(asked):
        old = lines(get_store())
        if peers:
            peer_adds(store, peers.pop())
        return by_put({**asked, "args": {"new": [*old, "mine"]}})

    policy = RetryPolicy(retry_on=StaleView, initial_interval=0, jitter=False)
    model = script(STALE)
    coherent(loop(model, adding, retry_policy=policy).compile(store=store)).invoke(ASK)
    assert (model.statuses, stored(store)) == (["success"], BOTH)


def test_a_nodes_own_error_handler_still_gets_the_refusal(store):
    handled = []
    graph = loop(stale_then(store), error_handler=lambda state: handled.append(1))
    coherent(graph.compile(store=store)).invoke(ASK)
    assert handled == [1]


def test_calls_that_a_tool_node_will_answer_are_left_to_it(store):
    graph = loop(stale_then(store), route=lambda calls: "log", tools=ToolNode(TOOLS))
    graph.add_node("log", lambda state: put(["log"])).add_edge("log", "tools")
    with pytest.raises(StaleView):
        coherent(graph.compile(store=store)).invoke(ASK)
