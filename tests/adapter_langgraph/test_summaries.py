"""A summary between two turns of a thread is checked by the doctor."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from ccs_adapters.langgraph import coherent, memory_tools
from tests.adapter_langgraph.support import call, script, thread
from tests.diagnose.support import kinds, the_finding

ALLERGY = "Clara is allergic to shellfish."
FAITHFUL = "Clara has a shellfish allergy."


def with_middleware(summary, model=None, tools=()):
    summariser = FakeListChatModel(responses=[summary])
    middleware = SummarizationMiddleware(summariser, trigger=("messages", 5), keep=("messages", 1))
    model = model or FakeListChatModel(responses=["Noted."])
    return create_agent(model, tools, middleware=[middleware], checkpointer=InMemorySaver())


def by_hand(summary):
    class State(MessagesState):
        summary: str

    def summarise(state):
        old = state["messages"][:-1] if len(state["messages"]) > 2 else []
        return {"summary": summary, "messages": [RemoveMessage(one.id) for one in old]}

    builder = StateGraph(State).add_node(summarise).add_edge(START, "summarise")
    return builder.compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("summary", [FAITHFUL, "They plan a trip.", ""])
@pytest.mark.parametrize("build", [with_middleware, by_hand])
@pytest.mark.parametrize("on_a_loop", [False, True])
def test_what_it_drops_is_found(core, build, summary, on_a_loop):
    graph = coherent(build(summary), core=core)
    for said in (ALLERGY, "Hello?", "Anyone there?"):
        turn = ({"messages": [("user", said)]}, thread())
        asyncio.run(graph.ainvoke(*turn)) if on_a_loop else graph.invoke(*turn)
    assert core.doctor().counts["compactions"] == 1
    if summary == FAITHFUL:
        assert kinds(core) == []
    else:
        assert the_finding(core, "compaction-drop").quotes == (ALLERGY,)
        assert core.why("allergic to shellfish").kind == "compaction-drop"


def test_a_summary_within_a_run_counts_its_facts_once(core):
    graph = with_middleware("They plan a trip.", script(*[call("memory_list")] * 2), memory_tools())
    coherent(graph, core=core).invoke({"messages": [("user", ALLERGY)]}, thread())
    assert the_finding(core, "compaction-drop").count == 1
