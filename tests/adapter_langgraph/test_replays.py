"""Results that LangGraph hands out again: after a resume, and from a cache."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, interrupt

from ccs_adapters.langgraph import CCSStore, coherent
from ccs_core import StaleView
from tests.adapter_langgraph.support import (
    ASK,
    KEY,
    NS,
    call,
    lines,
    peer_adds,
    script,
    seeded,
    stored,
    thread,
)
from tests.adapter_langgraph.world import NODES, builder, put, steps
from tests.support.processes import exit_code_of

GO = {"turn": 1}
BOTH = ["start", "peer", "mine"]


def by_an_agent(old):
    agent = create_agent(script(lambda prompt: f"{prompt[0].text} mine"))
    return agent.invoke({"messages": " ".join(old)})["messages"][-1].text.split()


def by_a_subgraph(old):
    child = builder("add", add=lambda state: {"copy": [*state["copy"], "mine"]}).compile()
    return child.invoke({"copy": old})["copy"]


@task
def add_mine(old):
    return [*old, "mine"]


MAKERS = {
    "task": lambda old: add_mine(old).result(),
    "subgraph": by_a_subgraph,
    "agent": by_an_agent,
}


def failing(times=1):
    failures = [TimeoutError()] * times

    def fail(*_):
        if failures:
            raise failures.pop()

    return fail


def flow_of(make, store, fail, saver=None, save=put):
    @entrypoint(saver or InMemorySaver(), store=store)
    def flow(_):
        new = make(lines(get_store()))
        fail()
        save(new)

    return flow


def fail_then_peer(graph, store):
    with pytest.raises(TimeoutError):
        graph.invoke(GO, thread())
    peer_adds(store)


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("wrap", [coherent, lambda graph: graph], ids=["graph", "store"])
def test_a_replayed_result_loses_a_line_unless_guarded(store, maker, wrap):
    plain = seeded(InMemoryStore())
    fail_then_peer(flow := flow_of(MAKERS[maker], plain, failing()), plain)
    flow.invoke(None, thread())
    assert stored(plain) == ["start", "mine"]

    fail_then_peer(flow := wrap(flow_of(MAKERS[maker], store, failing())), store)
    for _ in range(2):
        with pytest.raises(StaleView):
            flow.invoke(None, thread())
    flow.invoke(GO, thread())  # The way out: a new input replays nothing.
    assert stored(store) == BOTH


@pytest.mark.parametrize("maker", MAKERS)
def test_a_replayed_result_is_saved_if_no_peer_wrote(store, maker):
    flow = coherent(flow_of(MAKERS[maker], store, failing()))
    with pytest.raises(TimeoutError):
        flow.invoke(GO, thread())
    flow.invoke(None, thread())
    assert stored(store) == ["start", "mine"]


@pytest.mark.parametrize("maker", MAKERS)
def test_a_replayed_result_is_merged_if_asked(store, maker):
    flow = coherent(flow_of(MAKERS[maker], store, failing()), on_stale_write="merge")
    fail_then_peer(flow, store)
    flow.invoke(None, thread())
    assert stored(store) == BOTH


def resume(url):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        flow = flow_of(MAKERS["task"], CCSStore(url=url), failing(0), saver)
        with pytest.raises(StaleView):
            coherent(flow).invoke(None, thread())


def test_a_result_that_is_replayed_in_another_process(store, core):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        fail_then_peer(coherent(flow_of(MAKERS["task"], store, failing(), saver)), store)
    assert exit_code_of(resume, core.url) == 0


def test_a_task_that_failed_is_made_anew_and_rests_on_the_new_read(store):
    in_task, after_task = failing(), failing()

    @task
    def reword(old):
        in_task()
        return [line.upper() for line in old]

    flow = coherent(flow_of(lambda old: reword(old).result(), store, after_task))
    fail_then_peer(flow, store)
    with pytest.raises(TimeoutError):
        flow.invoke(None, thread())
    flow.invoke(None, thread())
    assert stored(store) == ["START", "PEER"]


def test_a_task_from_before_the_read_does_not_rest_on_it(store):
    fail = failing()

    @entrypoint(InMemorySaver(), store=store)
    def flow(_):
        add_mine([]).result()
        old = lines(get_store())
        fail()
        put([line.upper() for line in old])

    fail_then_peer(coherent(flow), store)
    flow.invoke(None, thread())
    assert stored(store) == ["START", "PEER"]


def test_a_replayed_tasks_own_write_is_no_peers(store):
    def mark_busy(old):
        task(put)([*old, "busy"]).result()
        return ["start", "done"]

    flow = coherent(flow_of(mark_busy, store, failing()))
    with pytest.raises(TimeoutError):
        flow.invoke(GO, thread())
    flow.invoke(None, thread())
    assert stored(store) == ["start", "done"]


def test_a_replayed_result_may_be_saved_by_a_task(store):
    flow = flow_of(MAKERS["task"], store, failing(), save=lambda new: task(put)(new).result())
    fail_then_peer(coherent(flow), store)
    with pytest.raises(StaleView):
        flow.invoke(None, thread())


def test_a_replayed_result_may_be_saved_by_a_later_node(store):
    fail = failing()

    async def node(state):
        new = await add_mine((await get_store().aget(NS, KEY)).value["lines"])
        fail()
        return {"copy": new}

    graph = coherent(builder("node > write", node=node).compile(InMemorySaver(), store=store))
    with pytest.raises(TimeoutError):
        asyncio.run(graph.ainvoke(GO, thread()))
    peer_adds(store)
    with pytest.raises(StaleView):
        asyncio.run(graph.ainvoke(None, thread()))


def test_a_tool_whose_inner_agent_is_replayed_tells_its_model(store):
    @tool
    def rewrite() -> str:
        """Have a colleague rewrite the plan."""
        new = by_an_agent(lines(get_store()))
        interrupt(new)
        return put(new) or "saved"

    model = script(call("rewrite"), call("rewrite"))
    agent = coherent(create_agent(model, [rewrite], store=store, checkpointer=InMemorySaver()))
    agent.invoke(ASK, thread())
    peer_adds(store)
    for _ in range(2):
        agent.invoke(Command(resume=True), thread())
    assert (model.statuses, stored(store)) == (["error", "success"], BOTH)


# Caches


def cached_graph(store, runs, cached, *, before="think", then="write", **policy):
    graph = builder(f"> {then}", before)
    graph.add_node("cached", steps(runs.append, cached), cache_policy=CachePolicy(**policy))
    graph.add_edge(before, "cached").add_edge("cached", then.split()[0])
    return graph.compile(store=store, cache=InMemoryCache())


def cached_flow(store, runs):
    load = task(steps(runs.append, "read"), name="load", cache_policy=CachePolicy())

    @entrypoint(store=store, cache=InMemoryCache())
    def flow(state):
        NODES["write"](load(state).result())

    return flow


CACHED = {
    "node": lambda store, runs: cached_graph(store, runs, "read"),
    "subgraph": lambda store, runs: cached_graph(store, runs, builder("read").compile().invoke),
    "task": cached_flow,
    "earlier read": lambda store, runs: cached_graph(
        store, runs, "think", before="read", key_func=lambda _: ""
    ),
}


@pytest.mark.parametrize("kind", CACHED)
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_cached_read_loses_a_line_unless_guarded(store, kind, asynchronous):
    def play(store, wrap):
        graph = wrap(CACHED[kind](store, []))
        for _ in range(2):
            if asynchronous and kind != "task":
                asyncio.run(graph.ainvoke(GO))
            else:
                graph.invoke(GO)
            peer_adds(store)
        return stored(store)

    assert play(seeded(InMemoryStore()), lambda graph: graph) == ["start", "mine", "peer"]
    assert play(store, coherent) == ["start", "mine", "peer", "mine", "peer"]


def test_a_hit_repeats_its_reads(store):
    runs, meanwhile = [], [peer_adds, None]

    def save(state):
        if action := meanwhile.pop():
            action(store)
            NODES["write"](state)

    graph = builder("> save", save=save)
    graph.add_node("cached", steps(runs.append, "read"), cache_policy=CachePolicy())
    graph = graph.add_edge(START, "cached").add_edge("cached", "save")
    graph = coherent(graph.compile(store=store, cache=InMemoryCache()))
    graph.invoke(GO)
    with pytest.raises(StaleView):
        graph.invoke(GO)
    assert len(runs) == 1


def test_an_entry_that_owes_nothing_to_memory_outlives_its_changes(store):
    runs = []
    graph = builder("read", "> write")
    policy = CachePolicy(key_func=lambda _: "")
    graph.add_node("cached", lambda state: runs.append(1) or {"turn": 9}, cache_policy=policy)
    graph.add_edge("read", "cached").add_edge("cached", "write")
    graph = coherent(graph.compile(store=store, cache=InMemoryCache()))
    assert [graph.invoke(GO)["turn"] for _ in range(3)] == [9, 9, 9]
    assert (len(runs), len(stored(store))) == (1, 4)


def test_an_unwrapped_graph_can_use_our_entries(store, caplog):
    runs = []
    plain = cached_graph(store, runs, "read", then="glance")
    assert coherent(plain.copy()).invoke(GO) == plain.invoke(GO)
    assert (len(runs), caplog.text) == (1, "")
