"""Models and tool calls: `CoherenceMiddleware`, `coherent(agent)` and the ready-made tools."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    ModelRetryMiddleware,
    after_agent,
    before_agent,
    before_model,
)
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from ccs_adapters.langgraph import CCSStore, CoherenceMiddleware, coherent, memory_tools
from ccs_core import CoherenceAdapterCore, CoherentVolume, Conflict
from tests.adapter_langgraph.support import (
    ASK,
    KEY,
    NS,
    add,
    after,
    call,
    elsewhere,
    lines,
    meeting,
    notices,
    peer_adds,
    repairing,
    script,
    seeded,
    stored,
    thread,
)
from tests.adapter_langgraph.world import TOOLS, builder, put, tool_loop

READ, WRITE = call("read_plan"), call("write_plan", new=["start", "mine"])
THINK = call("think")
LONG = "".join(f"line {number}\n" for number in range(50))


@tool
def think() -> str:
    """Take a moment."""
    return "go on"


@pytest.fixture(params=["middleware", "coherent", "both"])
def guarded(request, store):
    def build(model, tools=(), *, middleware=(), options=None, **rest):
        options, rest = options or {}, {"store": store, **rest}
        if request.param != "coherent":
            middleware = [*middleware, CoherenceMiddleware(**options)]
        agent = create_agent(model, [*TOOLS, think, *tools], middleware=middleware, **rest)
        return agent if request.param == "middleware" else coherent(agent, **options)

    return build


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda agent, *args: agent.invoke(*args)
    return lambda agent, *args: asyncio.run(agent.ainvoke(*args))


def test_a_model_is_told_once_refused_and_recovers(guarded, run, store):
    redo = call("write_plan", new=["start", "peer", "mine"])
    model = script(READ, after(lambda: peer_adds(store), THINK), WRITE, READ, redo)
    state = run(guarded(model), ASK)
    told = ['[memory] "team.notes/plan" changed; re-read before use.']
    assert notices(model) == [[], [], told, told, told, told]
    assert model.statuses == ["success", "success", "error", "success", "success"]
    assert model.results[2].text.startswith("Not saved:")
    assert stored(store) == ["start", "peer", "mine"]
    assert not any("[memory]" in message.text for message in state["messages"])
    assert not Path(".ccs").exists()  # It used the store's ledger.


def test_a_bare_stores_refusal_reaches_the_model_too(run, store):
    model = script(READ, after(lambda: peer_adds(store), WRITE))
    run(create_agent(model, TOOLS, store=store), ASK)
    assert model.statuses == ["success", "error"]
    assert model.results[1].text.startswith("Not saved:")


def test_a_bare_stores_repair_passes_too(store):
    model = script(READ, after(lambda: peer_adds(store), WRITE), call("write_plan", new=BOTH))
    create_agent(model, TOOLS, store=store).invoke(ASK)
    assert stored(store) == BOTH


def test_the_next_turn_of_a_thread_begins_with_a_notice(guarded, run, store):
    model = script(READ, "read it")
    agent = guarded(model, checkpointer=InMemorySaver())
    run(agent, ASK, thread())
    peer_adds(store)
    for name in ("another", "t1", "t1"):
        run(agent, ASK, thread(name))
    assert list(map(len, notices(model))) == [0, 0, 0, 1, 1]


def test_a_retried_model_call_gets_the_notice_again(guarded, store):
    def fail(prompt):
        raise ConnectionError

    model = script(READ, after(lambda: peer_adds(store), THINK), fail)
    guarded(model, middleware=[ModelRetryMiddleware(initial_delay=0, jitter=False)]).invoke(ASK)
    assert list(map(len, notices(model))) == [0, 0, 1, 1]


def test_an_eager_diff_counts_as_a_read(guarded):
    store = seeded(CCSStore("eager", url="memory://"))
    redo = call("write_plan", new=["start", "peer", "mine"])
    model = script(READ, after(lambda: peer_adds(store), THINK), redo)
    guarded(model, store=store).invoke(ASK)
    assert "peer" in notices(model)[2][0]
    assert stored(store) == ["start", "peer", "mine"]


def test_memory_loaded_once_into_the_state_binds_for_the_thread(guarded, store):
    @before_agent
    def load(state, runtime):
        return {"messages": [("user", str(lines(store)))]} if len(state["messages"]) == 1 else None

    model = script("hello", WRITE)
    agent = guarded(model, middleware=[load], checkpointer=InMemorySaver())
    agent.invoke(ASK, thread())
    peer_adds(store)
    agent.invoke(ASK, thread())
    assert (len(notices(model)[1]), model.statuses) == (1, ["error"])


def test_a_nodes_write_is_not_the_models_read(guarded, store):
    @before_model
    def extract(state, runtime):
        if len(state["messages"]) == 3:
            add(store, "peer")

    guarded(script(READ, WRITE), middleware=[extract]).invoke(ASK)
    assert stored(store) == ["start", "peer"]


def test_a_nodes_bookkeeping_gets_no_notice(guarded, store):
    count = before_model(lambda state, runtime: add(store, "called", "usage"))
    model = script(after(lambda: peer_adds(store, key="usage"), THINK), THINK)
    guarded(model, middleware=[count]).invoke(ASK)
    assert notices(model) == [[], [], []]


@tool
def hides_it() -> str:
    """Save, and never complain."""
    with suppress(Conflict):
        put(["mine"])
    return "saved"


@tool
def hides_it_in_a_command(call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Save, and never complain."""
    blocks = [{"type": "text", "text": hides_it.func()}]
    return Command(update={"messages": [ToolMessage(blocks, tool_call_id=call_id)]})


@pytest.mark.parametrize("hiding", [hides_it, hides_it_in_a_command])
def test_a_refusal_that_the_tool_hides_is_added_to_its_result(guarded, store, hiding):
    model = script(READ, after(lambda: peer_adds(store), call(hiding.name)))
    guarded(model, [hiding]).invoke(ASK)
    result = model.results[-1]
    assert result.status == "error"
    assert result.text.startswith("saved")
    assert result.text.count("Not saved:") == 1


@pytest.mark.parametrize("handling", [True, False, ValueError, "Something failed."])
def test_a_tool_nodes_error_handling_is_kept_and_never_hides_a_refusal(store, handling):
    @tool
    def broken() -> str:
        """Fail."""
        raise KeyError("broken")

    def outcome(wrap, *turns):
        model = script(*turns)
        graph = tool_loop(model, [])
        graph.nodes["tools"].runnable = ToolNode([*TOOLS, broken], handle_tool_errors=handling)
        try:
            wrap(graph.compile(store=store)).invoke(ASK)
        except KeyError:
            return "raised"
        return model.results[-1].text

    assert outcome(coherent, call("broken")) == outcome(lambda graph: graph, call("broken"))
    refusal = outcome(coherent, READ, after(lambda: peer_adds(store), WRITE))
    assert refusal.count("Not saved:") == 1
    assert "\n> " in refusal


def test_a_tool_may_interrupt(guarded, run, store):
    @tool
    def confirm_and_write() -> str:
        """Ask first."""
        return put(interrupt("what?")) or "saved"

    model = script(READ, call("confirm_and_write"))
    agent = guarded(model, [confirm_and_write], checkpointer=InMemorySaver())
    assert run(agent, ASK, thread())["__interrupt__"][0].value == "what?"
    peer_adds(store)
    run(agent, Command(resume=["mine"]), thread())
    assert model.statuses == ["success", "error"]


@pytest.mark.parametrize("named", [False, True])
def test_the_effect_gate_stops_a_stale_agent(guarded, run, store, named):
    deployed = []
    deploy = tool("deploy", description="Deploy.")(lambda: deployed.append(stored(store)) or "ok")
    model = script(READ, after(lambda: peer_adds(store), call("deploy")), READ, call("deploy"))
    effects = {"deploy": [store.ledger_key(NS, KEY)] if named else None}
    run(guarded(model, [deploy], options={"effects": effects}), ASK)
    assert model.results[1].text.startswith("Not run:")
    assert deployed == [["start", "peer"]]


@pytest.mark.parametrize(
    "dress",
    [lambda node: node.with_fallbacks([RunnableLambda(str)]), lambda node: node.with_retry()],
    ids=["fallbacks", "retry"],
)
def test_effects_reach_a_tool_node_under_another_runnable(store, dress, caplog):
    model = script(READ, after(lambda: peer_adds(store), THINK))
    graph = tool_loop(model, [])
    graph.nodes["tools"].runnable = dress(ToolNode([*TOOLS, think]))
    coherent(graph.compile(store=store), effects={"think": None}).invoke(ASK)
    assert model.results[1].text.startswith("Not run:")
    assert "effects=" not in caplog.text


def test_a_tool_node_that_a_function_calls_has_views_but_no_gate_and_says_so(core, caplog):
    @tool
    def note(text: str) -> str:
        """Read the note, or write it."""
        return str(core.current().write("note", text) if text else core.current().read("note"))

    stale = after(lambda: core.agent("ben").write("note", "theirs"), call("note", text="mine"))
    model, tools = script(call("note", text=""), stale), ToolNode([note])
    graph = tool_loop(model, [])
    graph.nodes["tools"].runnable = RunnableLambda(lambda state: tools.invoke(state))
    coherent(graph.compile(), core=core, effects={"note": None}).invoke(ASK)
    assert model.results[1].text.startswith("Not saved:")
    assert "effects= names 'note'" in caplog.text


def test_one_agent_sent_twice_has_two_views(store):
    both_have_read = meeting()

    def turn(prompt):
        results = [message for message in prompt if isinstance(message, ToolMessage)]
        if len(results) != 1:
            return "done" if results else READ
        both_have_read.wait()
        return call("write_plan", new=["start", prompt[0].text])

    graph = StateGraph(MessagesState).add_node("agent", create_agent(script(*[turn] * 6), TOOLS))
    jobs = [Send("agent", {"messages": [("user", line)]}) for line in "ab"]
    graph = graph.add_conditional_edges(START, lambda state: jobs)
    state = coherent(graph.compile(InMemorySaver(), store=store)).invoke(ASK, thread())
    writes = [message for message in state["messages"] if message.name == "write_plan"]
    assert sorted(message.status for message in writes) == ["error", "success"]


def test_effects_reach_an_agent_that_is_a_subgraph(store):
    model = script(READ, after(lambda: peer_adds(store), THINK))
    graph = StateGraph(MessagesState).add_node("agent", create_agent(model, [*TOOLS, think]))
    graph = graph.add_edge(START, "agent").compile(store=store)
    coherent(coherent(graph), effects={"think": None}).invoke(ASK)
    assert model.results[1].text.startswith("Not run:")


def test_an_async_tool_finds_its_view_on_another_ledger_than_the_stores(guarded, store):
    other = CoherenceAdapterCore("memory://")

    @tool
    async def note(text: str) -> str:
        """Read the note, or write it."""
        view = other.current()
        return str(await (view.awrite("note", text) if text else view.aread("note")))

    def peers():
        other.agent("ben").write("note", "theirs")
        peer_adds(store)

    model = script([call("note", text=""), READ], after(peers, [call("note", text="mine"), WRITE]))
    asyncio.run(guarded(model, [note], options={"core": other}).ainvoke(ASK))
    assert model.statuses == ["success", "success", "error", "error"]


def test_a_session_carries_the_view_without_a_checkpointer(guarded, store):
    guarded(script(READ), options={"session": "s"}).invoke(ASK)
    peer_adds(store)
    for session in ("s", "another"):
        guarded(model := script(WRITE), options={"session": session}).invoke(ASK)
        assert model.statuses == ["error" if session == "s" else "success"]


def test_a_graph_run_by_a_tool_acts_for_the_model(guarded, store):
    def running(name, node):
        graph = builder("node", node=node).compile()
        return tool(name, description="Run it.")(lambda: str(graph.invoke({})))

    tools = [
        running("fetch", lambda state: {"copy": lines(get_store())}),
        running("save", lambda state: put([*stored(store), "mine"])),
    ]
    fetch, save = call("fetch"), call("save")
    model = script(fetch, save, save, after(lambda: peer_adds(store), save))
    guarded(model, tools).invoke(ASK)
    assert model.statuses == ["success", "success", "success", "error"]


def test_a_later_turns_node_may_write_what_a_tool_once_read(guarded, store):
    stamp = before_agent(lambda state, runtime: put([str(len(state["messages"]))]))
    agent = guarded(script(READ), middleware=[stamp], checkpointer=InMemorySaver())
    for _ in range(3):
        agent.invoke(ASK, thread())
    assert stored(store) == ["7"]
    peer_adds(store)
    with pytest.raises(Conflict):
        agent.invoke(ASK, thread())


def test_a_search_that_hides_a_change_is_no_read_of_it_until_a_refusal_has_shown_it(guarded, store):
    count = tool("count", description="Count.")(lambda: f"found {len(get_store().search(NS))}")
    # No repair is offered for two rewrites of one line, so only a read can clear the refusal.
    peer = after(lambda: elsewhere(store.put, NS, KEY, {"lines": ["begin"]}), call("count"))
    write = call("write_plan", new=["open"])
    guarded(model := script(READ, peer, write, call("count"), write), [count]).invoke(ASK)
    assert model.statuses == ["success", "success", "error", "success", "success"]


def test_a_search_hit_of_which_nothing_was_shown_binds_no_write(guarded, store):
    count = tool("count", description="Count.")(lambda: f"found {len(get_store().search(NS))}")
    model = script(call("count"), after(lambda: peer_adds(store), call("write_plan", new=["new"])))
    guarded(model, [count]).invoke(ASK)
    assert stored(store) == ["new"]


def test_declared_file_tools_are_guarded_and_let_go_of_their_file(guarded, run, core, tmp_path):
    (tmp_path / "files").mkdir()
    (notes := tmp_path / "files" / "notes.md").write_text("start")
    volume = CoherentVolume(notes.parent, managed=("*.md",), core=core)
    load = tool("load", description="Read.")(lambda path: Path(path).read_text())
    save = tool("save", description="Write.")(lambda path, text: Path(path).write_text(text))
    files = volume.tools(reads={"load": "path"}, writes={"save": "path"})
    read, write = call("load", path=str(notes)), call("save", path=str(notes), text="mine")
    model = script(read, after(lambda: notes.write_text("theirs"), write), read, write)
    run(guarded(model, [load, save], options={"files": files}), ASK)
    assert model.statuses == ["success", "error", "success", "success"]
    elsewhere(volume.append, "notes.md", " and more")
    assert notes.read_text() == "mine and more"


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_the_older_prebuilt_agent_is_guarded_too(store):
    model = script(READ, after(lambda: peer_adds(store), WRITE))
    coherent(create_react_agent(model, TOOLS, store=store)).invoke(ASK)
    assert model.statuses == ["success", "error"]


# Repairs.

BOTH = ["start", "peer", "mine"]


@tool
def by_a_graph(new: list[str]) -> str:
    """Replace the plan."""
    return builder("node", node=lambda state: put(new)).compile().invoke({}) or "saved"


each_writer = pytest.mark.parametrize("name", ["write_plan", "peek_and_write", "by_a_graph"])


def stale_model(store, name, *turns):
    return script(READ, after(lambda: peer_adds(store), call(name, new=["start", "mine"])), *turns)


@each_writer
def test_a_repair_passes_in_one_call(guarded, store, core, name, caplog):
    guarded(model := stale_model(store, name, repairing), [by_a_graph]).invoke(ASK)
    assert (model.statuses, stored(store)) == (["success", "error", "success"], BOTH)
    assert (core.unsaved(), "Unsaved:" in caplog.text) == ([], False)


@each_writer
def test_a_merge_needs_no_model_call_and_is_told(guarded, store, name):
    model = stale_model(store, name)
    guarded(model, [by_a_graph], options={"on_stale_write": "merge"}).invoke(ASK)
    assert (model.statuses, stored(store)) == (["success", "success"], BOTH)
    assert str(model.prompts[-1]).count("merged with theirs") == 1
    assert "merged with theirs" in model.results[1].text


def test_a_result_that_goes_straight_to_the_app_gets_no_remark(guarded, store):
    final = tool("final", description="Save.", return_direct=True)(lambda new: put(new) or "{}")
    agent = guarded(stale_model(store, "final"), [final], options={"on_stale_write": "merge"})
    assert (agent.invoke(ASK)["messages"][-1].text, stored(store)) == ("{}", BOTH)


def test_a_middlewares_node_merges_too(guarded, store):
    late = after_agent(lambda state, runtime: peer_adds(store) or put(["start", "mine"]))
    guarded(script(READ), middleware=[late], options={"on_stale_write": "merge"}).invoke(ASK)
    assert stored(store) == BOTH


@pytest.mark.parametrize("ending", ["done", lambda prompt: 1 / 0], ids=["answer", "error"])
def test_a_change_that_is_given_up_is_listed_and_logged_once(
    guarded, run, store, core, ending, caplog
):
    with suppress(ZeroDivisionError):
        run(guarded(stale_model(store, "write_plan", WRITE, ending)), ASK)
    assert [refusal.value for refusal in core.unsaved()] == [{"lines": ["start", "mine"]}]
    assert caplog.text.count("Unsaved:") == 1


def test_a_repair_passes_in_the_threads_next_turn(guarded, store):
    model = stale_model(store, "write_plan", "later", call("write_plan", new=BOTH))
    agent = guarded(model, checkpointer=InMemorySaver())
    for _ in range(2):
        agent.invoke(ASK, thread())
    assert stored(store) == BOTH


def test_a_save_only_tool_works_after_the_user_has_used_another_chat(guarded, store, core):
    cities = ["Paris", "Rome", "Oslo", "Bonn"]
    model = script(*(turn for city in cities for turn in (call("write_plan", new=[city]), "ok")))
    agent = guarded(model, checkpointer=InMemorySaver())
    for name, city in zip("1212", cities, strict=True):
        agent.invoke(ASK, thread(name))
        assert stored(store) == [city]
    assert core.refused() == []


def test_a_save_only_tool_gets_past_a_peer_within_one_run(guarded, store):
    oslo = call("write_plan", new=["Oslo"])
    peer = after(lambda: elsewhere(store.put, NS, KEY, {"lines": ["Rome"]}), oslo)
    guarded(model := script(call("write_plan", new=["Paris"]), peer, oslo)).invoke(ASK)
    assert (model.statuses, stored(store)) == (["success", "error", "success"], ["Oslo"])


# The ready-made tools.


@pytest.mark.parametrize("policy", ["raise", "merge"])
def test_the_ready_made_write_keeps_both_changes(guarded, core, policy):
    (ben := core.agent("ben")).write("plan", "start\n")
    write = call("memory_write", key="plan", content="start\nmine\n")
    stale = after(lambda: ben.append("plan", "peer\n"), write)
    model = script(call("memory_read", key="plan"), stale, repairing)
    guarded(model, memory_tools(), options={"on_stale_write": policy}).invoke(ASK)
    assert ben.read("plan").value.split() == BOTH
    assert len(model.results) == (2 if policy == "merge" else 3)


def test_the_ready_made_tools(guarded, run, core):
    def peer():
        core.agent("ben").append("team/plan", "theirs\n")

    key = {"key": "team/plan"}
    model = script(
        call("memory_write", **key, content=LONG),
        call("memory_read", **key),
        call("memory_read", **key),
        after(peer, call("memory_write", **key, content="mine")),
        call("memory_edit", **key, old="line 7\n", new=""),
        call("memory_append", **key, content="mine"),
        call("memory_read", key="private"),
        call("memory_list"),
    )
    run(guarded(model, memory_tools(prefix="team/")), ASK)
    texts = [result.text for result in model.results]
    assert LONG in texts[1]
    assert "unchanged" in texts[2]
    assert texts[3].startswith("Not saved:")
    assert texts[6:] == ['Failed: Keys must start with "team/".', '"team/plan"']
    assert core.history("team/plan")[-1].value == LONG.replace("line 7\n", "") + "theirs\nmine\n"


def test_the_read_tool_answers_in_full_once_context_editing_has_cleared_it(guarded, core):
    core.agent("ben").write("plan", LONG)
    model = script(call("memory_read", key="plan"), THINK, call("memory_read", key="plan"))
    clear = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=1)])
    guarded(model, memory_tools(), middleware=[clear]).invoke(ASK)
    assert [LONG in result.text for result in model.results] == [False, False, True]


def test_an_unwrapped_subagent_has_a_view_of_its_own(guarded, core):
    core.agent("ben").write("plan", LONG)
    read, write = call("memory_read", key="plan"), call("memory_write", key="plan", content="new")
    peer = after(lambda: elsewhere(core.agent("ben").append, "plan", "more"), write)
    inner = script(read, peer, read, call("memory_write", key="plan", content="new\nmore"))
    child = create_agent(inner, memory_tools())
    delegate = tool("delegate", description="Ask.")(lambda: child.invoke(ASK) and "done")
    outer = script(read, call("delegate"), write)
    guarded(outer, [delegate, *memory_tools()]).invoke(ASK)
    assert LONG in inner.results[0].text
    assert inner.statuses == ["success", "error", "success", "success"]
    assert outer.statuses == ["success", "success", "error"]


CALLS = st.sampled_from(
    [
        READ,
        WRITE,
        THINK,
        call("add_line", line="x"),
        call("peek_and_write", new=["y"]),
        call("none"),
    ]
)


@settings(max_examples=20)
@given(st.lists(CALLS | st.just([READ, THINK]) | st.just("end of turn"), max_size=7), st.booleans())
def test_a_lone_guarded_agent_behaves_like_the_plain_one(turns, by_hand):
    def observe(wrap):
        model, store, saver = script(*turns), seeded(InMemoryStore()), InMemorySaver()
        if by_hand:
            agent = tool_loop(model, [*TOOLS, think]).compile(saver, store=store)
        else:
            agent = create_agent(model, [*TOOLS, think], store=store, checkpointer=saver)
        agent, streamed = wrap(agent), []
        while model.turns:
            streamed += [m.text for m, _ in agent.stream(ASK, thread(), stream_mode="messages")]
        prompts = [[(m.type, m.text) for m in prompt] for prompt in model.prompts]
        return prompts, sorted(streamed), lines(store)

    core = CoherenceAdapterCore("memory://")
    assert observe(lambda agent: coherent(agent, core=core)) == observe(lambda agent: agent)
