"""What the line says that it covers, and the stores, subagents and files that it reaches."""

import asyncio
import copy
import pickle
from types import SimpleNamespace

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from deepagents.backends.utils import create_file_data
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

from ccs_adapters.langgraph import CoherenceMiddleware, coherent, coverage, memory_tools
from ccs_core import StaleView, Unguarded, guard_store
from tests.adapter_langgraph.support import (
    ASK,
    KEY,
    NS,
    after,
    call,
    elsewhere,
    lines,
    notices,
    peer_adds,
    repairing,
    script,
    seeded,
    stored,
    thread,
)


def statuses(target):
    return {entry.what: entry.status for entry in coverage(target)}


def one_node(node, **compiled):
    return StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile(**compiled)


@tool
def add_up(a: int, b: int) -> int:
    """Add."""
    return a + b


@tool
def remember(text: str, runtime: ToolRuntime) -> str:
    """Save."""
    runtime.store.put(NS, KEY, {"lines": [text]})
    return "Saved."


def test_a_guarded_agent_is_listed_and_hears_nothing(core, warned):
    tools = [add_up, remember, *memory_tools()[:1]]
    agent = create_agent(script(), tools, store=InMemoryStore(), checkpointer=InMemorySaver())
    assert {entry.fix for entry in coverage(agent) if not entry.guarded} == {
        "graph = coherent(graph)"
    }
    coherent(agent, core=core, on_unguarded="raise").invoke(ASK, thread())
    assert statuses(agent) == {
        "the store": "guarded",
        "each thread's checkpoints": "guarded",
        'the tool "add_up"': "no state",
        'the tool "remember"': "guarded",
        'the tool "memory_read"': "guarded",
    }
    assert warned() == []


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_guarding_nothing_is_said_once_and_can_raise(core, warned, in_a_loop):
    def make(**options):
        return coherent(create_agent(script(), [add_up]), core=core, **options)

    async def serve():
        await make().ainvoke(ASK)

    for _ in range(2):
        asyncio.run(serve()) if in_a_loop else make().invoke(ASK)
    assert [warning[:23] for warning in warned()] == ["coherent guards nothing"]
    with pytest.raises(Unguarded):
        make(on_unguarded="raise")


def test_a_checkpointer_that_the_server_adds_later_counts(core, warned):
    agent = coherent(create_agent(script(), [add_up]), core=core)
    agent.checkpointer = InMemorySaver()
    agent.invoke(ASK, thread())
    assert warned() == []


def test_the_middleware_alone_leaves_the_store_and_the_threads_out(core):
    agent = create_agent(
        script(),
        [remember],
        store=InMemoryStore(),
        checkpointer=InMemorySaver(),
        middleware=[CoherenceMiddleware(core=core)],
    )
    assert set(statuses(agent).values()) == {"unguarded"}


def test_a_node_that_replaces_a_dicts_items_is_named(core, warned):
    notes = {}

    def node(state):
        notes["last"] = state["messages"]

    coherent(one_node(node, store=InMemoryStore()), core=core)
    (warning,) = warned()
    assert 'the dict notes: the node "n" can write over' in warning


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
@pytest.mark.parametrize("held", ["too", "only", "in the config"])
def test_a_node_that_holds_the_original_store_is_guarded(core, open_store, kind, held):
    app = SimpleNamespace(store=seeded(open_store(kind)))

    def update(store):
        old = lines(store)
        peer_adds(store)
        store.put(NS, KEY, {"lines": [*old, "mine"]})

    def by_closure(state):
        update(app.store)

    def by_config(state, config):
        update(config["configurable"]["db"])

    node = by_config if held == "in the config" else by_closure
    graph = coherent(one_node(node, store=None if held == "only" else app.store), core=core)
    assert coverage(graph).ok
    with pytest.raises(StaleView) as refusal:
        graph.invoke(ASK, {"configurable": {"db": app.store}})
    assert refusal.value.merged == {"lines": ["start", "peer", "mine"]}
    assert stored(app.store) == ["start", "peer"]


def test_so_is_one_that_holds_an_async_store(core):
    async def main():
        async with AsyncSqliteStore.from_conn_string("store.db") as store:

            async def node(state):
                await store.aget(NS, KEY)
                await asyncio.to_thread(peer_adds, store)
                await store.aput(NS, KEY, {"lines": ["mine"]})

            await store.setup()
            with pytest.raises(StaleView):
                await coherent(one_node(node), core=core).ainvoke(ASK)
            return (await store.aget(NS, KEY)).value

    assert asyncio.run(main()) == {"lines": ["peer"]}


class Picklable(InMemoryStore):
    def __init__(self):
        super().__init__()
        self._data, self._vectors = {}, {}


def test_outside_the_graph_the_original_store_is_as_it_was(core):
    store = Picklable()
    coherent(one_node(lambda state: None, store=store), core=core)
    assert store.list_namespaces() == []
    assert store.__class__ is Picklable
    assert {type(copy.deepcopy(store)), type(pickle.loads(pickle.dumps(store)))} == {Picklable}
    assert core.trace() == []


def test_a_back_end_that_holds_the_original_store_is_guarded(core):
    store = InMemoryStore()
    files = StoreBackend(namespace=lambda runtime: ("files",), store=store)
    elsewhere(files.write, "/plan.md", "start\n")
    write = call("write_file", file_path="/m/plan.md", content="start\nmine\n")
    model = script(
        call("read_file", file_path="/m/plan.md"),
        after(lambda: elsewhere(files.edit, "/plan.md", "start\n", "start\npeer\n"), write),
        repairing,
    )
    backend = CompositeBackend(StateBackend(), {"/m/": files})
    agent = coherent(create_deep_agent(model, backend=backend), core=core, on_unguarded="raise")
    agent.invoke(ASK)
    assert store.get(("files",), "/plan.md").value["content"] == "start\npeer\nmine\n"


def test_a_deep_agents_folder_is_named(core, warned, tmp_path):
    backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    coherent(create_deep_agent(script(), backend=backend), core=core)
    (warning,) = warned()
    assert f"the files in {tmp_path}" in warning
    assert 'files="**"' in warning


def test_a_dynamic_prompt_counts_as_a_read(core):
    profiles = {"u1": "likes tea\n"}

    @tool
    def save(user: str, text: str) -> str:
        """Save."""
        profiles[user] = text
        return "Saved."

    @dynamic_prompt
    def about(request):
        return f"The user: {profiles['u1']}"

    store = guard_store(profiles, core=core)
    mine = call("save", user="u1", text="likes tea\nmine\n")
    model = script(after(lambda: elsewhere(store.append, "u1", "peer\n"), mine), repairing)
    agent = create_agent(model, [save], middleware=[about])
    coherent(agent, core=core, stores=store.tools(writes={"save": "user"}), on_unguarded="raise")
    agent.invoke(ASK)
    assert profiles["u1"] == "likes tea\npeer\nmine\n"


def test_an_agent_that_a_tool_invokes_is_guarded_with_the_same_options(core):
    profiles = {"u1": "start\n"}

    @tool
    def load(user: str) -> str:
        """Load."""
        return profiles[user]

    @tool
    def save(user: str, text: str) -> str:
        """Save."""
        profiles[user] = text
        return "Saved."

    mine = call("save", user="u1", text="start\nmine\n")
    peer = after(lambda: profiles.update(u1="start\npeer\n"), mine)
    helper = create_agent(script(call("load", user="u1"), peer, repairing), [load, save])

    @tool
    def delegate() -> str:
        """Ask the helper."""
        return helper.invoke(ASK)["messages"][-1].text

    tools = guard_store(profiles, core=core).tools(reads={"load": "user"}, writes={"save": "user"})
    boss = create_agent(script(call("delegate")), [delegate])
    coherent(boss, core=core, stores=tools, on_unguarded="raise").invoke(ASK)
    assert profiles["u1"] == "start\npeer\nmine\n"


def two_subagents(wrap, ana, ben, **options):
    """Each writes its (path, text). Returns the graph, and its model."""
    subagents = [
        {
            "name": name,
            "description": name,
            "system_prompt": "Work.",
            "model": script(call("write_file", file_path=path, content=text)),
        }
        for name, (path, text) in {"ana": ana, "ben": ben}.items()
    ]
    model = script([call("task", description="Go.", subagent_type=n) for n in ("ana", "ben")])
    return wrap(create_deep_agent(model, subagents=subagents, **options)), model


FILES = {"files": {name: create_file_data("- base\n") for name in ("/a.md", "/b.md")}}


def texts(state):
    return {path: file["content"] for path, file in state["files"].items()}


@pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "wrapped"])
@pytest.mark.parametrize("bens", ["/a.md", "/b.md"])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_parallel_subagents_lose_a_files_change_unless_guarded(core, wrapped, bens, durability):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        agent, _ = two_subagents(
            lambda graph: coherent(graph, core=core) if wrapped else graph,
            ("/a.md", "- base\n- ana\n"),
            (bens, "- base\n- ben\n"),
            checkpointer=saver,
        )
        files = texts(agent.invoke(ASK | FILES, thread(), durability=durability))
        assert texts(agent.get_state(thread()).values) == files
    assert "- ben" in files[bens]
    assert ("- ana" in files["/a.md"]) == wrapped
    assert core.doctor().findings == []


def test_changes_to_a_file_that_clash_are_told_and_kept(core):
    agent, model = two_subagents(
        lambda graph: coherent(graph, core=core), ("/a.md", "- ana\n"), ("/a.md", "- ben\n")
    )
    assert texts(agent.invoke(ASK | FILES))["/a.md"] == "- ben\n"
    assert "> - ana" in notices(model)[-1][0]
    assert [(lost.key, lost.value) for lost in core.unsaved()] == [("/a.md", "- ana\n")]
    assert [finding.kind for finding in core.doctor().findings] == ["lost-update"]
