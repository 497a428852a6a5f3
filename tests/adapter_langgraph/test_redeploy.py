"""A thread that goes on with a new ledger, or with an older backup."""

import sqlite3
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START
from langgraph.types import CachePolicy, Command

from ccs_adapters.langgraph import CCSStore, coherent
from ccs_core import StaleView
from tests.adapter_langgraph.support import ASK, call, peer_adds, script, seeded, stored, thread
from tests.adapter_langgraph.world import NODES, TOOLS, builder, tool_loop
from tests.support.redeploy import FATES, Deployment, warnings_of_a_lost_view

READ, WRITE = call("read_plan"), call("write_plan", new=["start", "mine"])


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


@pytest.fixture
def deployment():
    return Deployment(lambda core: seeded(CCSStore(core=core)))


@pytest.fixture
def saver():
    with closing(sqlite3.connect("threads.db", check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


@pytest.fixture(params=["wrapped agent", "only the store"])
def go_on(request, saver):
    def go_on(core, *turns):
        model, parts = script(*turns), {"store": CCSStore(core=core), "checkpointer": saver}
        if request.param == "wrapped agent":
            graph = coherent(create_agent(model, [*TOOLS, clock], **parts))
        else:
            graph = tool_loop(model, [*TOOLS, clock]).compile(**parts)
        graph.invoke(ASK, thread())
        return model.statuses[-len(turns) :]

    return go_on


@pytest.mark.parametrize("fate", FATES)
def test_a_model_whose_view_is_gone_has_to_read_again(deployment, go_on, fate, caplog):
    go_on(deployment.core, READ)
    core = deployment.restart(fate)
    go_on(core, call("clock"))
    peer_adds(CCSStore(core=core))
    assert go_on(core, WRITE) == ["error"]
    assert go_on(core, WRITE, READ, WRITE) == ["error", "success", "success"]
    assert len(warnings_of_a_lost_view(caplog)) == 1


@pytest.mark.parametrize("fate", [*FATES, "kept"])
def test_a_thread_that_had_read_nothing_hears_nothing(deployment, go_on, fate, caplog):
    go_on(deployment.core, call("clock"))
    assert go_on(deployment.restart(fate), WRITE) == ["success"]
    assert not warnings_of_a_lost_view(caplog)


def test_a_ledger_that_is_kept_loses_no_view(deployment, go_on, caplog):
    go_on(deployment.core, READ)
    assert go_on(deployment.restart(), WRITE) == ["success"]
    assert not warnings_of_a_lost_view(caplog)


@pytest.mark.parametrize("fate", FATES)
def test_a_resumed_node_may_not_write_what_an_earlier_one_read(deployment, saver, fate, caplog):
    def graph(core):
        return builder("read > pause > write").compile(saver, store=CCSStore(core=core))

    graph(deployment.core).invoke({"turn": 1}, thread())
    resumed = graph(deployment.restart(fate))
    peer_adds(resumed.store)
    resumed.update_state(thread(), {"turn": 2})
    with pytest.raises(StaleView):
        resumed.invoke(Command(resume="yes"), thread())
    assert stored(resumed.store) == ["start", "peer"]
    assert len(warnings_of_a_lost_view(caplog)) == 1


def test_a_nodes_read_for_an_earlier_input_is_no_loss(deployment, saver, caplog):
    builder("read").compile(saver, store=CCSStore(core=deployment.core)).invoke({}, thread())
    store = CCSStore(core=deployment.restart("replaced"))
    builder("reset").compile(saver, store=store).invoke({"turn": 2}, thread())
    assert stored(store) == ["reset"]
    assert not warnings_of_a_lost_view(caplog)


def test_a_tool_node_written_by_hand_has_to_read_again_too(deployment, saver, caplog):
    def answer(state):
        (asked,) = state["messages"][-1].tool_calls
        result = next(one for one in TOOLS if one.name == asked["name"]).invoke(asked["args"])
        return {"messages": [ToolMessage(str(result), tool_call_id=asked["id"])]}

    def go_on(core, *turns):
        graph = tool_loop(script(*turns), answer).compile(saver, store=CCSStore(core=core))
        coherent(graph).invoke(ASK, thread())
        return stored(graph.store)

    go_on(deployment.core, READ)
    core = deployment.restart("replaced")
    peer_adds(CCSStore(core=core))
    assert go_on(core, WRITE) == ["start", "peer"]
    assert go_on(core, READ, WRITE) == ["start", "mine"]
    assert len(warnings_of_a_lost_view(caplog)) == 1


def test_a_cached_read_is_a_miss_once_its_version_number_has_another_value(deployment):
    cache = InMemoryCache()

    def read_after(line, core):
        peer_adds(store := CCSStore(core=core), line)
        graph = builder().add_node("read", NODES["read"], cache_policy=CachePolicy())
        graph = graph.add_edge(START, "read").compile(store=store, cache=cache)
        return coherent(graph).invoke({"turn": 1})["copy"]

    assert read_after("old", deployment.core) == ["start", "old"]
    assert read_after("new", deployment.restart("restored")) == ["start", "new"]
