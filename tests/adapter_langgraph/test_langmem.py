"""langmem's tools and managers, each on a plain store and on a guarded one."""

import asyncio
import re
import uuid
from functools import partial

import pytest
from langchain.agents import create_agent
from langgraph.store.memory import InMemoryStore
from langmem import (
    ReflectionExecutor,
    create_manage_memory_tool,
    create_memory_store_manager,
    create_search_memory_tool,
)

from ccs_adapters.langgraph import coherent
from ccs_core import StaleView
from tests.adapter_langgraph.support import ASK, PATIENCE, after, call, elsewhere, repairing, script
from tests.adapter_langgraph.world import builder

MEMORIES, ID = ("memories",), str(uuid.UUID(int=1))
SEARCH = call("search_memory", query="drinks")
TALK = {"messages": [{"role": "user", "content": "I like green tea."}]}


def remember(store, text, key=ID):
    elsewhere(store.put, MEMORIES, key, {"kind": "Memory", "content": {"content": text}})


def held(store):
    return str([hit.value["content"] for hit in elsewhere(store.search, MEMORIES)])


PEERS = {
    "update": (lambda store: remember(store, "tea, but allergic to mint"), "mint"),
    "delete": (lambda store: elsewhere(store.delete, MEMORIES, ID), "[]"),
}
each_peer = pytest.mark.parametrize(("peer", "evidence"), PEERS.values(), ids=PEERS)


def agent(model, store):
    tools = [create_search_memory_tool(MEMORIES), create_manage_memory_tool(MEMORIES)]
    return create_agent(model, tools, store=store)


def update(memory_id=ID):
    return call("manage_memory", action="update", id=memory_id, content="green tea")


@each_peer
@pytest.mark.parametrize("whole_graph", [False, True])
def test_manage_memory_undoes_a_peer_unless_guarded(core, peer, evidence, whole_graph):
    def play(store, wrap):
        remember(store, "tea")
        model = script(SEARCH, after(lambda: peer(store), update()))
        asyncio.run(wrap(agent(model, store)).ainvoke(ASK))
        return model.statuses[-1], evidence in held(store)

    assert play(InMemoryStore(), lambda graph: graph) == ("success", False)
    wrap = coherent if whole_graph else lambda graph: graph
    assert play(coherent(InMemoryStore(), core=core), wrap) == ("error", True)


@pytest.mark.parametrize("policy", ["raise", "merge"])
def test_manage_memory_keeps_both_changes_with_no_second_search(core, policy):
    store = coherent(InMemoryStore(), core=core)
    elsewhere(store.put, MEMORIES, ID, {"content": "Likes tea.\n"})
    peer = partial(elsewhere, store.put, MEMORIES, ID, {"content": "Likes tea.\nNo mint.\n"})
    mine = call("manage_memory", action="update", id=ID, content="Likes tea.\nHas a cat.\n")
    model = script(SEARCH, after(peer, mine), repairing)
    coherent(agent(model, store), on_stale_write=policy).invoke(ASK)
    assert held(store) == str(["Likes tea.\nNo mint.\nHas a cat.\n"])
    assert model.statuses[1:] == (["success"] if policy == "merge" else ["error", "success"])


def test_a_fresh_search_clears_the_refusal(core):
    store = coherent(InMemoryStore(), core=core)
    remember(store, "tea")
    model = script(SEARCH, after(lambda: remember(store, "thé à la menthe"), SEARCH), update())
    coherent(agent(model, store)).invoke(ASK)
    assert "green tea" in held(store)
    assert core.refused() == []


def test_a_memory_that_the_model_created_is_not_brought_back(core):
    def play(store, wrap):
        def update_it(prompt):
            memory_id = prompt[-1].text.split()[-1]
            elsewhere(store.delete, MEMORIES, memory_id)
            return update(memory_id)

        wrap(agent(script(call("manage_memory", content="tea"), update_it), store)).invoke(ASK)
        return held(store)

    assert play(InMemoryStore(), lambda graph: graph) == "['green tea']"
    assert play(coherent(InMemoryStore(), core=core), coherent) == "[]"


def manager(store, meanwhile, **options):
    """Its model rewrites the one memory that it is shown, while `meanwhile` happens."""

    def patch(prompt):
        meanwhile()
        shown = re.search(r"\b[0-9a-f]{32}\b", " ".join(m.text for m in prompt)).group()
        edit = {"op": "replace", "path": "/content", "value": "green tea"}
        return call("PatchDoc", json_doc_id=shown, planned_edits="", patches=[edit])

    return create_memory_store_manager(script(patch), namespace=MEMORIES, store=store, **options)


def in_the_background(manager, store, config=None):
    executor = ReflectionExecutor(manager, store=store)
    try:
        executor.submit(TALK, config=config).result(PATIENCE)
    finally:
        executor.shutdown(wait=False)


def in_a_node(work, store):
    builder("node", node=lambda state: work() and None).compile(store=store).invoke({})


def after_its_graph(manager, store):
    """The job waits in the executor's queue until the run that submitted it is over."""
    configs = []
    builder("node", node=lambda state, config: configs.append(config)).compile().invoke({})
    in_the_background(manager, store, configs[0])


def awaited(manager, store):
    try:
        asyncio.run(manager.ainvoke(TALK))
    except StaleView:
        return "raised"


WAYS = {
    "sync": lambda manager, store: manager.invoke(TALK) and None,
    "async": awaited,
    "in a node": lambda manager, store: in_a_node(lambda: manager.invoke(TALK), store),
    "executor": lambda manager, store: in_the_background(manager, store, {"configurable": {}}),
    "executor after a graph": after_its_graph,
}


@each_peer
@pytest.mark.parametrize("way", WAYS)
def test_a_manager_undoes_a_peer_unless_guarded(core, caplog, way, peer, evidence):
    def play(store):
        remember(store, "tea")
        outcome = WAYS[way](manager(store, lambda: peer(store)), store)
        return outcome, evidence in held(store)

    assert play(InMemoryStore()) == (None, False)
    # All but the async manager swallow the refusal, so it has to be found elsewhere.
    told = "raised" if way == "async" else None
    assert play(coherent(InMemoryStore(), core=core)) == (told, True)
    assert [r.value["content"] for r in core.refused()] == [{"content": "green tea"}]
    assert [event.kind for event in core.trace()].count("refusal") == 1
    assert "Refused" in caplog.text


@pytest.mark.parametrize("way", WAYS)
def test_a_manager_merges_if_asked(core, way):
    store = coherent(InMemoryStore(), core=core, on_stale_write="merge")
    remember(store, "tea")
    noted = {"kind": "Memory", "content": {"content": "tea", "note": "no mint"}}
    WAYS[way](manager(store, lambda: elsewhere(store.put, MEMORIES, ID, noted)), store)
    assert held(store) == str([{"content": "green tea", "note": "no mint"}])


def test_a_manager_that_searches_only_from_its_pool_is_guarded(core):
    store = coherent(InMemoryStore(), core=core)
    remember(store, "tea")
    searching = manager(store, lambda: remember(store, "mint"), query_model=script(SEARCH))
    elsewhere(searching.invoke, TALK)
    assert "mint" in held(store)
    assert len(core.refused()) == 1


@pytest.mark.parametrize("way", ["sync", "async", "in a node"])
def test_a_manager_with_no_peer_saves_again_and_again(core, way):
    store = coherent(InMemoryStore(), core=core)
    for text in ("tea", "black tea"):
        remember(store, text)
        WAYS[way](manager(store, lambda: None), store)
        assert "green tea" in held(store)
    assert core.refused() == []
