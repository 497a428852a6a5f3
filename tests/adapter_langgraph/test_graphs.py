"""`coherent(graph)`, beyond the table of shapes."""

import asyncio
import weakref
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_store
from langgraph.graph import END, START
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt

from ccs_adapters.langgraph import CCSStore, CoherenceMiddleware, coherent, seams
from ccs_core import (
    CoherenceAdapterCore,
    InvalidInput,
    LedgerError,
    MissingDependency,
    StaleView,
    requires_current,
)
from ccs_core.calls import Guard
from ccs_core.views.current import acting
from tests.adapter_langgraph.support import (
    KEY,
    add,
    lines,
    meeting,
    peer_adds,
    seeded,
    stored,
    thread,
)
from tests.adapter_langgraph.world import NODES, builder, put, steps
from tests.support.processes import exit_code_of, until_collected

GO = {"turn": 1}


def appenders(count, runs):
    """Branches that all read before any of them writes, the first time that they run."""
    together = meeting(count)

    def appender(name):
        def node(state):
            copy = lines(get_store())
            runs.append(name)
            if runs.count(name) == 1:
                together.wait()
            put([*copy, name])

        return node

    names = [f"branch{number}" for number in range(count)]
    return builder(*names, **{name: appender(name) for name in names})


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_two_branches_lose_a_line_unless_guarded(kind, open_store, core):
    plain, inner = (seeded(open_store(kind, name)) for name in ("plain", "inner"))
    appenders(2, []).compile(store=plain).invoke(GO)
    assert len(lines(plain)) == 2

    runs = []
    with pytest.raises(StaleView):
        coherent(appenders(2, runs).compile(store=inner), core=core).invoke(GO)
    [refusal] = core.refused()
    assert {*lines(inner), *refusal.value["lines"]} == {"start", "branch0", "branch1"}
    assert len(runs) == 2  # No node ran again, since nobody asked for that.


@pytest.mark.parametrize("nested", [False, True])
def test_retries_run_only_the_refused_nodes_again(store, nested):
    graph, once = appenders(4, []), []
    if nested:
        graph = builder("first > child", first=once.append, child=graph.compile())
    coherent(graph.compile(store=store), retries=3).invoke(GO)
    assert sorted(stored(store)) == ["branch0", "branch1", "branch2", "branch3", "start"]
    assert len(once) == nested


MERGING = {
    "graph": lambda graph, store: coherent(graph.compile(store=store), on_stale_write="merge"),
    "store": lambda graph, store: graph.compile(store=coherent(store, on_stale_write="merge")),
    "subgraph": lambda graph, store: MERGING["graph"](builder("a", a=graph.compile()), store),
    "invoked": lambda graph, store: MERGING["graph"](
        builder("a", a=steps(graph.compile().invoke)), store
    ),
}


@pytest.mark.parametrize("target", MERGING)
def test_branches_merge_if_asked_and_no_node_runs_again(target):
    store, runs = seeded(InMemoryStore()), []
    MERGING[target](appenders(3, runs), store).invoke(GO)
    assert (sorted(lines(store)), len(runs)) == (["branch0", "branch1", "branch2", "start"], 3)


def test_later_nodes_go_on_merging_from_their_copy(store):
    graph = builder("read > peer > write > write2").compile(store=store)
    coherent(graph, on_stale_write="merge").invoke(GO)
    assert sorted(stored(store)) == ["mine", "mine", "peer", "start"]


def test_a_node_may_put_the_repair_that_it_catches(store):
    def save(state):
        with pytest.raises(StaleView) as refusal:
            NODES["write"](state)
        put(refusal.value.merged["lines"])

    coherent(builder("read > peer > save", save=save).compile(store=store)).invoke(GO)
    assert stored(store) == ["start", "peer", "mine"]


@pytest.mark.parametrize("wrap", [coherent, lambda graph: graph], ids=["graph", "store"])
def test_a_refused_nodes_change_is_listed_and_logged_once(store, core, wrap, caplog):
    with pytest.raises(StaleView):
        wrap(builder("read > peer > write").compile(store=store)).invoke(GO)
    assert (len(core.unsaved()), caplog.text.count("Unsaved:")) == (1, 1)


def test_a_bare_store_retries_by_langgraphs_own_policy(store):
    graph = appenders(2, []).compile(store=store)
    graph.retry_policy = (RetryPolicy(retry_on=StaleView, initial_interval=0, jitter=False),)
    graph.invoke(GO)
    assert len(stored(store)) == 3


def test_a_node_is_not_run_again_for_a_read_that_it_would_not_repeat(store):
    runs = []
    graph = builder("read > peer > save", save=steps(runs.append, "write")).compile(store=store)
    with pytest.raises(StaleView):
        coherent(graph, retries=3).invoke(GO)
    assert len(runs) == 1


def test_retries_are_bounded_and_keep_the_nodes_own_policy(store):
    runs = []

    def flaky(state):
        runs.append(1)
        if len(runs) == 1:
            raise ConnectionError

    own = RetryPolicy(retry_on=ConnectionError, initial_interval=0, jitter=False)
    graph = builder().add_node("node", steps(flaky, "read", "peer", "write"), retry_policy=own)
    with pytest.raises(StaleView):
        coherent(graph.add_edge(START, "node").compile(store=store), retries=3).invoke(GO)
    assert len(runs) == 4


def test_nodes_and_edges_find_their_view_through_the_core(core):
    def load(state):
        core.current().read("plan")

    def route(state):
        core.agent("peer").write("plan", "theirs")
        return "save" if core.current().state("plan") == "INVALID" else END

    async def save(state):
        assert [notice.key for notice in await core.current().anotices()] == ["plan"]
        await core.current().awrite("plan", "mine")

    graph = builder("load", load=load, save=save).add_conditional_edges("load", route)
    with pytest.raises(StaleView):
        asyncio.run(coherent(graph.compile(), core=core).ainvoke(GO))
    assert [refusal.writer for refusal in core.refused("plan")] == ["save"]


def test_a_gated_node_does_not_run_on_a_stale_read(store):
    sent = []
    send = requires_current()(lambda state: sent.append(state["copy"]))
    coherent(builder("read > send", send=send).compile(store=store)).invoke(GO)
    with pytest.raises(StaleView, match="Not run"):
        coherent(builder("read > peer > send", send=send).compile(store=store)).invoke(GO)
    assert sent == [["start"]]


def test_a_refusal_that_a_branch_swallows_still_stands_after_the_join(store):
    first_wrote = meeting()

    def winner(state):
        NODES["rival"](state)
        first_wrote.wait()

    def loser(state):
        first_wrote.wait()
        with pytest.raises(StaleView):
            NODES["write"](state)

    paths = "read > winner", "> read > loser", "> winner+loser > write"
    with pytest.raises(StaleView):
        builder(*paths, winner=winner, loser=loser).compile(store=store).invoke(GO)
    assert stored(store) == ["start", "peer"]


def test_a_store_in_another_frameworks_tool_acts_for_that_agent(store, core):
    agent = Guard(core=core).agent("ana")
    with agent.tool_call("read"):
        lines(store)
    peer_adds(store)
    assert "team.notes/plan" in agent.before_model_call()
    with agent.tool_call("run a graph"):
        coherent(builder("reset").compile(store=store)).invoke(GO)
    assert "peer" in stored(store)
    assert len(core.refused()) == 1


def test_parts_shared_with_other_graphs_stay_unguarded(core):
    guarded = []
    child = builder("probe", probe=lambda state: guarded.append(acting.get() is not None)).compile()
    parent = builder("child", child=child)
    graph = parent.compile()
    assert coherent(graph, core=core) is graph
    for each in (graph, graph.with_config(tags=["copy"]), child, parent.compile()):
        each.invoke(GO)
    assert guarded == [True, True, False, False]


@pytest.mark.parametrize("by", ["a parent", "a server"])
def test_a_store_that_is_supplied_later_is_guarded_too(core, by):
    store = seeded(InMemoryStore())
    graph = coherent(appenders(2, []).compile(), core=core, retries=1)
    if by == "a parent":
        graph = builder("child", child=graph).compile(store=store)
    else:
        graph = graph.copy(update={"store": store})
    graph.invoke(GO)
    assert len(lines(store)) == 3


def test_wrapping_twice_adds_options_and_nothing_else(core):
    graph = coherent(appenders(2, []).compile(store=seeded(InMemoryStore())), core=core)
    store = graph.store
    coherent(coherent(graph, retries=1)).invoke(GO)
    assert graph.store is store
    assert len(stored(store)) == 3
    assert len(core.refused()) == 1


def test_a_finished_run_leaves_nothing_behind(store):
    kept = []

    def node(state):
        add(get_store(), "mine")
        kept.append(weakref.ref(acting.get().place))

    coherent(builder("node", node=node).compile(store=store)).invoke(GO)
    (place,) = kept
    until_collected(place)


def test_updating_the_state_runs_edges_outside_any_task(store):
    graph = builder("think", "> pause")
    graph.add_conditional_edges("think", lambda state: "pause" if lines(store) else END)
    graph = coherent(graph.compile(store=store, checkpointer=InMemorySaver()))
    graph.update_state(thread(), {"turn": 2}, as_node="think")
    assert graph.get_state(thread()).next == ("pause",)


def test_a_cached_step_does_not_break_the_chain_of_reads(store):
    graph = builder("read").add_node(
        "cached", lambda state: {}, cache_policy=CachePolicy(key_func=lambda _: "")
    )
    graph.add_node("write", steps(lambda state: state["turn"] == 2 and peer_adds(store), "write"))
    graph.add_edge("read", "cached").add_edge("cached", "write")
    graph = coherent(graph.compile(store=store, cache=InMemoryCache()))
    graph.invoke(GO)
    with pytest.raises(StaleView):
        graph.invoke({"turn": 2})


# Pausing, and going on in another process.


def paused_graph(shape):
    def review(state):
        put(interrupt(lines(get_store())))

    return {
        "between": builder("read > pause > think > write"),
        "inside": builder("review", review=review),
        "beside": builder("read > slow", "> read > rival", slow=steps("pause", "write")),
    }[shape]


@pytest.mark.parametrize("rereads", [True, False])
def test_two_approvals_that_each_set_one_field_both_pass_unless_one_is_stale(store, rereads):
    store.put(("jobs",), "queue", {"pending": [1, 2], "last": "none"})

    def approve(state):
        now = get_store().get(("jobs",), "queue").value["pending"]
        shown = interrupt(now)
        pending = [one for one in (now if rereads else shown) if one != state["turn"]]
        get_store().put(("jobs",), "queue", {"pending": pending, "last": "ab"[state["turn"] - 1]})

    graph = coherent(builder("approve", approve=approve).compile(InMemorySaver(), store=store))
    for turn in (1, 2):
        graph.invoke({"turn": turn}, thread(str(turn)))
    graph.invoke(Command(resume=[1, 2]), thread("1"))
    with nullcontext() if rereads else pytest.raises(StaleView):
        graph.invoke(Command(resume=[1, 2]), thread("2"))
    expected = {"pending": [], "last": "b"} if rereads else {"pending": [2], "last": "a"}
    assert store.get(("jobs",), "queue").value == expected


def resume_all(url):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        for shape, wrap in RESUMED:
            graph = wrap(paused_graph(shape).compile(saver, store=CCSStore(url=url)))
            with pytest.raises(StaleView):
                graph.invoke(Command(resume=["start", "mine"]), thread(shape))


RESUMED = [("between", lambda graph: graph), ("beside", lambda graph: graph), ("inside", coherent)]


def test_runs_resumed_in_another_process_rest_on_what_they_read(store, core):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        for shape, wrap in reversed(RESUMED):
            wrap(paused_graph(shape).compile(saver, store=store)).invoke(GO, thread(shape))
    peer_adds(store, "later")
    assert exit_code_of(resume_all, core.url) == 0
    assert stored(store) == ["start", "peer", "later"]
    assert len(core.refused()) == len(RESUMED)


def test_a_view_that_cannot_be_saved_fails_a_read_but_not_a_put(store, core, monkeypatch, caplog):
    def fail(session, agent, changes):
        if changes:
            raise LedgerError("the disk is full")

    def fill(state):
        monkeypatch.setattr(core.engine.ledger.saved_views, "save", fail)

    graph = builder("read > fill > write > write2", fill=fill).compile(InMemorySaver(), store=store)
    graph.invoke(GO, thread())
    assert stored(store) == ["start", "mine", "mine"]
    assert "not saved" in caplog.text
    with pytest.raises(LedgerError):
        graph.invoke(GO, thread())


def test_a_paused_branch_keeps_its_own_write(store):
    child = builder("write > pause > write2").compile()
    graph = builder("read > child", "> read > think", child=child)
    graph = graph.compile(InMemorySaver(), store=store)
    graph.invoke(GO, thread())
    graph.invoke(Command(resume=True), thread())
    assert stored(store) == ["start", "mine", "mine"]


def test_a_paused_branch_is_not_vouched_for_by_an_earlier_step_of_another(store):
    async def main():
        async with AsyncSqliteSaver.from_conn_string("threads.db") as saver:
            graph = builder("read > think > slow", "think2 > rival", slow=steps("pause", "write"))
            graph = coherent(graph.compile(saver, store=store))
            await graph.ainvoke(GO, thread("a\0" * 200))
            await graph.ainvoke(Command(resume=True), thread("a\0" * 200))

    with pytest.raises(StaleView):
        asyncio.run(main())


# With no conflict, a guarded graph is the plain graph.

OWN_KEY = st.sampled_from(["get", "put", "update", "delete", "search", "none"])


def random_graph(layers, nest, fan):
    """Layers of parallel lanes. Each lane keeps to its own key, so nothing conflicts."""

    def node(action, lane):
        def act(state):
            store, namespace = get_store(), ("lane", str(lane))
            item = store.get(namespace, KEY) if action in ("get", "update") else None
            if action in ("put", "update"):
                store.put(namespace, KEY, {"n": item.value["n"] + 1 if item else 0})
            elif action == "delete":
                store.delete(namespace, KEY)
            hits = store.search(namespace) if action == "search" else [item] if item else []
            return {"copy": [hit.value for hit in hits]} if lane == 0 else None

        return builder("inner", inner=act).compile() if nest and lane == 0 else act

    graph, before = builder(), [START]
    for depth, (actions, joined) in enumerate(layers):
        names = [f"n{depth}_{lane}" for lane in range(len(actions))]
        for lane, name in enumerate(names):
            graph.add_node(name, node(actions[lane], lane))
            graph.add_edge(before if joined and depth else before[lane % len(before)], name)
        before = names
    graph.add_node("worker", lambda job: add(get_store(), "sent", job))
    return graph.add_conditional_edges(before[0], lambda _: [Send("worker", k) for k in fan])


class Names(BaseCallbackHandler):
    def __init__(self):
        self.started = []

    def on_chain_start(self, serialized, inputs, *, name=None, **details):
        self.started.append(str(name))


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.lists(OWN_KEY, min_size=3, max_size=3), st.booleans()), min_size=1, max_size=4
    ),
    st.booleans(),
    st.lists(st.sampled_from("xy"), unique=True),
    st.sampled_from(["invoke", "stream", "events"]),
)
def test_a_guarded_graph_behaves_like_the_plain_one(layers, nest, fan, how):
    async def events(graph, config):
        found = graph.astream_events(GO, config, version="v2")
        return sorted([(event["event"], event["name"]) async for event in found])

    def observe(wrap):
        store, names = InMemoryStore(), Names()
        graph = wrap(random_graph(layers, nest, fan).compile(InMemorySaver(), store=store))
        config = {**thread(), "callbacks": [names]}
        run = {
            "invoke": lambda: graph.invoke(GO, config),
            "stream": lambda: list(graph.stream(GO, config, stream_mode="values")),
            "events": lambda: asyncio.run(events(graph, config)),
        }[how]
        return {
            "two turns": [run(), run()],
            "items": {(hit.namespace, hit.key): hit.value for hit in store.search((), limit=99)},
            "history": [(state.values, state.next) for state in graph.get_state_history(thread())],
            "traced": sorted(names.started),
            "drawn": graph.get_graph(xray=True).draw_mermaid(),
        }

    core = CoherenceAdapterCore("memory://")
    assert observe(lambda graph: coherent(graph, core=core)) == observe(lambda graph: graph)


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (lambda: coherent("graph"), "not str"),
        (lambda: coherent(builder("read")), r"compile\(\) first"),
        (lambda: coherent(builder("read").compile(), retries=-1), "retries must be"),
        (lambda: coherent(builder("read").compile(), retry=1), "Unknown option 'retry'"),
        (lambda: coherent(builder("read").compile(), core="memory://"), "core="),
        (lambda: coherent(InMemoryStore(), effects={}), "not effects="),
        (lambda: coherent(InMemoryStore(), on_stale_write="marge"), "on_stale_write must be"),
        (lambda: CoherenceMiddleware(sesion="s"), "Unknown option 'sesion'"),
        (lambda: coherent(InMemoryStore(), name=""), "store's name"),
    ],
)
def test_bad_input_is_named(wrap, words):
    with pytest.raises(InvalidInput, match=words):
        wrap()


def test_a_missing_seam_names_the_supported_range(store, monkeypatch):
    graph = builder("update").compile(store=store)
    with monkeypatch.context() as patch:
        patch.delattr(ToolNode, "_execute_tool_sync")
        with pytest.raises(MissingDependency, match=r"langgraph>=1\.3\.5"):
            coherent(graph)
    monkeypatch.setattr(seams, "_CALL", "renamed in a later version")
    with pytest.raises(MissingDependency, match=r"langgraph>=1\.3\.5"):
        graph.invoke(GO)
    assert stored(store) == ["start"]
