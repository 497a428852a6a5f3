"""The table of graph shapes.

The stored plan begins as ["start"]. In a stale shape, a plain store loses the line "peer" or
brings back a deleted plan. In a legitimate one, nothing should be refused. `wrong` names the
set-ups that get a shape wrong; the docs list the same shapes.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langchain_core.runnables import RunnableParallel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, RetryPolicy, Send, interrupt

from ccs_core import Conflict
from tests.adapter_langgraph.support import (
    ASK,
    KEY,
    NS,
    PATIENCE,
    after,
    call,
    elsewhere,
    lines,
    meeting,
    script,
    thread,
)
from tests.adapter_langgraph.world import NODES, TOOLS, builder, put, steps, tool_loop

STORE, BOTH = ("store",), ("store", "graph")
GO, RESUME = {"turn": 1}, Command(resume=True)
READ, STALE = call("read_plan"), {"new": ["start", "mine"]}
WRITE, PEEK = call("write_plan", **STALE), call("peek_and_write", **STALE)


class Shape(NamedTuple):
    name: str
    run: Callable
    stale: bool
    wrong: tuple
    revives: bool


SHAPES: list[Shape] = []


def stale(run=None, *, wrong=(), revives=False, is_stale=True):
    def register(run):
        SHAPES.append(Shape(run.__name__, run, is_stale, wrong, revives))

    return register(run) if run else register


def legitimate(run=None, *, wrong=()):
    return stale(run, wrong=wrong, is_stale=False)


def paths(kind, name, *edges, **marks):
    def run(w):
        w.run(*edges)

    run.__name__ = name
    kind(run, **marks)


def race():
    """Two read-modify-writes that both read before either writes. "peer" is written first."""
    both_read, first_wrote = meeting(), threading.Event()

    def racer(line):
        copy = lines(get_store())
        both_read.wait()
        assert line == "peer" or first_wrote.wait(PATIENCE)
        put([*copy, line])
        first_wrote.set()

    return racer


def in_order(first, second):
    """Two nodes for one step, of which the second starts when the first has ended."""
    ended = threading.Event()

    def early(state):
        try:
            return NODES[first](state)
        finally:
            ended.set()

    def late(state):
        assert ended.wait(PATIENCE)
        return NODES[second](state)

    return {"early": early, "late": late}


def by_turn(w, first, second):
    """A graph with a checkpointer that takes one path in turn 1 and another in turn 2."""
    graph = builder(f"> {first}", f"> {second}")
    heads = [path.split(">")[0].strip() for path in (first, second)]
    graph.add_conditional_edges(START, lambda state: heads[state["turn"] - 1])
    return w.compile(graph, checkpointer=InMemorySaver())


# Sequences and branches

paths(stale, "read_and_put_in_two_nodes", "read > peer > write")
paths(stale, "read_long_before_the_put", "read > think > peer > think2 > write")
paths(stale, "search_then_put", "search > peer > write")
paths(stale, "read_then_delete", "read > peer > delete")
paths(stale, "second_put_after_a_peer", "read > write > peer > write2")
paths(stale, "put_after_a_peers_delete", "read > peer_deletes > write", revives=True)
paths(stale, "create_race", "peer_deletes > read > peer > write")
paths(
    stale, "read_in_one_branch_put_after_the_join", "read", "think", "> read+think > peer > write"
)
paths(stale, "read_in_a_side_branch_carried_in_state", "read", "think > peer > write")
paths(stale, "uneven_branches", "read > think > write", "think2 > rival", wrong=STORE)
paths(
    stale,
    "re_read_in_a_side_branch",
    "read > think > think2 > write",
    "think3 > peer > glance",
    wrong=STORE,
)
paths(stale, "incidental_re_read_before_the_put", "read > peer > glance > write", wrong=BOTH)
paths(
    stale,
    "create_peer_deletes_put_without_a_read",
    "reset > peer_deletes > reset2",
    revives=True,
    wrong=BOTH,
)

paths(legitimate, "read_then_put", "read > think > write")
paths(legitimate, "one_read_three_puts", "read > write > write2 > write3")
paths(legitimate, "fresh_read_after_a_peer", "read > peer > read2 > write")
paths(legitimate, "own_read_modify_write_after_a_peer", "read > peer > update")
paths(legitimate, "upsert_without_a_read", "peer > reset")
paths(legitimate, "upserts_around_a_peer", "reset > peer > reset2")
paths(legitimate, "delete_without_a_read", "peer > delete")
paths(legitimate, "delete_then_create", "read > delete > reset")
paths(legitimate, "recreate_after_reading_the_absence", "read > peer_deletes > read2 > write")
paths(
    legitimate,
    "branch_writes_then_the_join_writes",
    "read > write",
    "> read > think",
    "> write+think > write2",
)
paths(legitimate, "branches_that_take_turns", "update", "think > read > write")
paths(legitimate, "incidental_read_then_an_overwrite", "glance > peer > reset", wrong=BOTH)


@stale
def read_and_put_in_one_node(w):
    w.run("node", node=steps("read", "peer", "write"))


@stale
def same_step_branches(w):
    racer = race()
    w.run("a", "b", a=lambda state: racer("peer"), b=lambda state: racer("mine"))


@stale
def one_read_two_writing_branches(w):
    w.run("read > early", "> read > late", **in_order("rival", "write"))


@stale
def siblings_fresh_read_does_not_vouch(w):
    w.run("read > peer > early", "> peer > late", **in_order("glance", "write"))


@stale(wrong=STORE)
def two_node_branches(w):
    nodes = in_order("read", "think")
    later = steps(nodes["late"], "peer", "read_b")
    w.run("early > write", "late > think", early=nodes["early"], late=later)


@stale
def send_fan_out(w):
    racer = race()
    graph = builder(worker=lambda state: racer(state["copy"][0]))
    fan = [Send("worker", {"copy": [line]}) for line in ("peer", "mine")]
    graph.add_conditional_edges(START, lambda state: fan)
    w.compile(graph).invoke(GO)


@stale(wrong=STORE)
def send_chains_of_uneven_length(w):
    def worker(state):
        line, wait = state["copy_b"]
        copy = state.get("copy") or lines(get_store())
        if wait:
            return Command(goto=Send("worker", {"copy": copy, "copy_b": [line, wait - 1]}))
        return put([*copy, line])

    graph = builder(worker=worker)
    fan = [Send("worker", {"copy_b": job}) for job in (["peer", 1], ["mine", 2])]
    graph.add_conditional_edges(START, lambda state: fan)
    w.compile(graph).invoke(GO)


@stale(wrong=STORE)
def branches_routed_by_command(w):
    def hop(state):
        return Command(goto="write")

    w.run("read > hop", "think > rival", "> write", hop=hop)


@stale
def read_in_a_conditional_edge(w):
    graph = builder("think", "> peer > delete")
    graph.add_conditional_edges("think", lambda state: "peer" if lines(get_store()) else END)
    w.compile(graph).invoke(GO)


@stale
def retry_without_a_fresh_read(w):
    graph = builder("read > peer")
    policy = RetryPolicy(retry_on=Conflict, initial_interval=0, jitter=False)
    graph.add_node("write", NODES["write"], retry_policy=policy).add_edge("peer", "write")
    w.compile(graph).invoke(GO)


@stale
def threads_inside_one_node(w):
    racer = race()
    both = RunnableParallel(a=lambda _: racer("peer"), b=lambda _: racer("mine"))
    w.run("node", node=lambda state: both.invoke(None) and None)


@stale
def async_tasks_inside_one_node(w):
    async def racer(line):
        item = await get_store().aget(NS, KEY)
        await both_read.wait()
        if line != "peer":
            await first_wrote.wait()
        await get_store().aput(NS, KEY, {"lines": [*item.value["lines"], line]})
        first_wrote.set()

    async def node(state):
        await asyncio.gather(racer("peer"), racer("mine"))

    both_read, first_wrote = asyncio.Barrier(2), asyncio.Event()
    asyncio.run(w.graph("node", node=node).ainvoke(GO))


@stale
def sync_nodes_in_an_async_run(w):
    asyncio.run(w.graph("read > peer > write").ainvoke(GO))


@stale
def node_with_a_timeout(w):
    async def save(state):
        await get_store().aput(NS, KEY, {"lines": state["copy"]})

    graph = builder("read > peer").add_node("save", save, timeout=PATIENCE)
    asyncio.run(w.compile(graph.add_edge("peer", "save")).ainvoke(GO))


@legitimate
def loop_of_reads_and_puts(w):
    graph = builder("read > write > peer")
    graph.add_conditional_edges("peer", lambda state: "read" if len(state["copy"]) < 6 else END)
    w.compile(graph).invoke(GO)


@legitimate
def last_wins_branches(w):
    w.run("early", "late", **in_order("rival", "reset"))


@legitimate(wrong=BOTH)
def incidental_read_then_last_wins_branches(w):
    w.run("glance > early", "> glance > late", **in_order("rival", "reset"))


@legitimate
def siblings_old_read_does_not_bind(w):
    nodes = in_order("glance", "think")
    w.run("early", "late", early=nodes["early"], late=steps(nodes["late"], "peer", "reset"))


@legitimate
def fan_out_one_at_a_time(w):
    w.graph("update", "update2", "update3").invoke(GO, {"max_concurrency": 1})


@legitimate
def peer_rewrites_the_same_content(w):
    same = {"lines": ["start"]}
    w.run("read > same > write", same=lambda state: elsewhere(w.store.put, NS, KEY, same))


@legitimate
def retry_with_a_fresh_read(w):
    failures = [ConnectionError()]

    def flaky(state):
        if failures:
            w.peer()
            raise failures.pop()

    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = builder().add_node("node", steps("read", flaky, "write"), retry_policy=policy)
    w.compile(graph.add_edge(START, "node")).invoke(GO)


@legitimate
def error_handler_undoes_its_nodes_put(w):
    def fail(state):
        raise ConnectionError

    graph = builder("read")
    graph.add_node("node", steps("write", fail), error_handler=lambda state: put(state["copy"]))
    w.compile(graph.add_edge("read", "node")).invoke(GO)


# Subgraphs and the functional API


@stale
def parent_reads_subgraph_puts(w):
    w.run("read > peer > child", child=builder("write").compile())


@stale
def subgraph_reads_parent_puts(w):
    w.run("child > peer > write", child=builder("read").compile())


@stale
def two_subgraphs_called_by_one_node(w):
    reader, writer = builder("read").compile(), builder("write").compile()
    w.run("node", node=steps(reader.invoke, "peer", writer.invoke))


@stale
def parallel_subgraphs(w):
    nodes = in_order("rival", "think")
    a = builder("think > early", early=nodes["early"]).compile()
    b = builder("late > write", late=nodes["late"]).compile()
    w.run("read > a", "> read > b", a=a, b=b)


@stale
def one_subgraph_run_twice_at_once(w):
    racer = race()
    child = builder("node", node=lambda state: racer(state["copy"][0])).compile()
    w.run("node", node=lambda state: child.batch([{"copy": ["peer"]}, {"copy": ["mine"]}]) and None)


@stale(wrong=STORE)
def uneven_branches_in_a_subgraph(w):
    w.run("child", child=builder("read > think > write", "think2 > rival").compile())


@legitimate
def parent_and_subgraph_write_in_turn(w):
    w.run("read > child > write", child=builder("write").compile())


@legitimate
def node_reads_calls_a_writing_subgraph_and_puts(w):
    w.run("node", node=steps("read", builder("write").compile().invoke, "write"))


@stale
def functional_tasks_in_sequence(w):
    @entrypoint(store=w.store)
    def flow(state):
        state = task(NODES["read"], name="read")(state).result()
        w.peer()
        task(NODES["write"], name="write")(state).result()

    w.wrap(flow).invoke(GO)


@stale
def functional_tasks_at_once(w):
    racer = task(race())

    @entrypoint(store=w.store)
    def flow(state):
        return [future.result() for future in [racer("peer"), racer("mine")]]

    w.wrap(flow).invoke(GO, {"max_concurrency": 4})


@legitimate
def functional_tasks_write_in_turn(w):
    write = task(NODES["write"])

    @entrypoint(store=w.store)
    def flow(state):
        NODES["write"](write(write(NODES["read"](state)).result()).result())

    w.wrap(flow).invoke(GO)


def paused_flow(w, meanwhile):
    @entrypoint(InMemorySaver(), store=w.store)
    def flow(state):
        state = task(NODES["read"], name="read")(state).result()
        state = task(NODES["write"], name="write")(state).result()
        interrupt("go on?")
        NODES["write"](state)

    w.wrap(flow).invoke(GO, thread())
    meanwhile()
    w.wrap(flow).invoke(RESUME, thread())


@stale
def functional_flow_resumed_after_a_peer(w):
    paused_flow(w, w.peer)


@legitimate
def functional_flow_resumed(w):
    paused_flow(w, lambda: None)


# Pauses, turns and runs


@stale
def pause_between_read_and_put(w):
    graph = w.graph("read > pause > write", checkpointer=InMemorySaver())
    graph.invoke(GO, thread())
    w.peer()
    graph.invoke(RESUME, thread())


@stale
def breakpoint_between_read_and_put(w):
    graph = w.compile(
        builder("read > think > write"), checkpointer=InMemorySaver(), interrupt_before=["think"]
    )
    graph.invoke(GO, thread(), durability="exit")
    w.peer()
    graph.invoke(None, thread())


@stale
def pause_inside_a_subgraph(w):
    child = builder("read > pause > write").compile()
    graph = w.graph("child", child=child, checkpointer=InMemorySaver())
    graph.invoke(GO, thread())
    w.peer()
    graph.invoke(RESUME, thread())


@stale
def sibling_writes_while_a_branch_is_paused(w):
    slow = steps("pause", "write")
    graph = w.graph("read > slow", "> read > rival", slow=slow, checkpointer=InMemorySaver())
    graph.invoke(GO, thread())
    graph.invoke(RESUME, thread())


@stale(wrong=STORE)
def read_interrupt_and_put_in_one_node(w):
    def review(state):
        put(interrupt(lines(get_store())))

    graph = w.graph("review", review=review, checkpointer=InMemorySaver())
    shown = graph.invoke(GO, thread())["__interrupt__"][0].value
    w.peer()
    graph.invoke(Command(resume=[*shown, "mine"]), thread())


@stale
def bare_resume_after_a_refusal(w):
    graph = w.graph("read > peer > write", checkpointer=InMemorySaver())
    with suppress(Conflict):
        graph.invoke(GO, thread())
    graph.invoke(None, thread())


@stale
def two_threads_at_once(w):
    racer = race()
    graph = w.graph("a", a=lambda state: racer(state["copy"][0]), checkpointer=InMemorySaver())
    graph.batch([{"copy": ["peer"]}, {"copy": ["mine"]}], [thread("t1"), thread("t2")])


@stale
def another_run_of_the_same_graph_does_not_vouch(w):
    def meanwhile(state):
        if state["turn"] == 1:
            elsewhere(graph.invoke, {"turn": 2})

    def save(state):
        put([*state["copy"], "mine" if state["turn"] == 1 else "peer"])

    graph = w.graph("read > meanwhile > save", meanwhile=meanwhile, save=save)
    graph.invoke(GO)


@stale(wrong=BOTH)
def read_carried_into_the_next_turn(w):
    graph = by_turn(w, "read", "write")
    graph.invoke({"turn": 1}, thread())
    w.peer()
    graph.invoke({"turn": 2}, thread())


@stale(wrong=BOTH)
def read_outside_passed_in_as_input(w):
    copy = lines(w.store)
    w.peer()
    w.graph("write").invoke({"copy": copy})


@legitimate
def upsert_in_the_turn_after_a_read(w):
    graph = by_turn(w, "read", "reset")
    graph.invoke({"turn": 1}, thread())
    w.peer()
    graph.invoke({"turn": 2}, thread())


@legitimate
def fresh_read_after_a_pause(w):
    graph = w.graph(
        "read > node", node=steps("pause", "glance", "reset"), checkpointer=InMemorySaver()
    )
    graph.invoke(GO, thread())
    w.peer()
    graph.invoke(RESUME, thread())


@legitimate
def rerun_node_builds_on_its_second_read(w):
    graph = w.graph("node", node=steps("read", "pause", "write"), checkpointer=InMemorySaver())
    graph.invoke(GO, thread())
    w.peer()
    graph.invoke(RESUME, thread())


@legitimate(wrong=("graph",))
def rerun_node_overwrites_on_purpose(w):
    graph = w.graph("node", node=steps("glance", "pause", "reset"), checkpointer=InMemorySaver())
    graph.invoke(GO, thread())
    w.peer()
    graph.invoke(RESUME, thread())


@legitimate
def one_run_control_for_two_runs(w):
    control = RunControl()
    w.graph("read").invoke(GO, control=control)
    w.peer()
    w.graph("reset").invoke(GO, control=control)


@legitimate
def one_thread_id_in_two_checkpointers(w):
    w.agent(READ, checkpointer=InMemorySaver()).invoke(ASK, thread())
    w.peer()
    w.agent(WRITE, checkpointer=InMemorySaver()).invoke(ASK, thread())


# Outside any graph


@stale
def script_reads_then_puts(w):
    copy = lines(w.store)
    w.peer()
    w.store.put(NS, KEY, {"lines": copy})


@stale
def script_gathers_its_reads_and_puts(w):
    async def main():
        [item] = await asyncio.gather(w.store.aget(NS, KEY))
        w.peer()
        await asyncio.gather(w.store.aput(NS, KEY, item.value))

    asyncio.run(main())


@stale
def script_misses_a_peer_that_its_graph_saw(w):
    copy = lines(w.store)
    w.peer()
    w.run("update")
    w.store.put(NS, KEY, {"lines": copy})


@legitimate
def script_reads_runs_a_writing_graph_and_resets(w):
    lines(w.store)
    w.run("update")
    w.store.put(NS, KEY, {"lines": []})


@legitimate
def script_reads_and_a_graph_upserts(w):
    lines(w.store)
    w.peer()
    w.run("reset")


@legitimate
def one_request_reads_and_another_upserts(w):
    async def reader():
        await w.store.aget(NS, KEY)

    async def writer():
        await w.store.aput(NS, KEY, {"lines": []})

    async def server():
        await asyncio.create_task(reader())
        w.peer()
        await asyncio.create_task(writer())

    asyncio.run(server())


@legitimate(wrong=BOTH)
def reused_pool_thread(w):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lines, w.store).result()
        w.peer()
        pool.submit(lambda: w.store.put(NS, KEY, {"lines": []})).result()


# Tool calls


@stale
def tool_reads_later_tool_puts(w):
    w.agent(READ, after(w.peer, WRITE)).invoke(ASK)


@stale
def tool_reads_in_one_turn_and_puts_in_the_next(w):
    agent = w.agent(READ, "read it", WRITE, checkpointer=InMemorySaver())
    agent.invoke(ASK, thread())
    w.peer()
    agent.invoke(ASK, thread())


@stale
def tool_call_repeated_after_its_refusal(w):
    w.agent(READ, after(w.peer, WRITE), WRITE).invoke(ASK)


@stale
def tool_gets_then_overwrites(w):
    w.agent(READ, after(w.peer, PEEK)).invoke(ASK)


@stale
def tool_adds_a_line_then_the_model_overwrites(w):
    w.agent(READ, after(w.peer, call("add_line", line="mine")), WRITE).invoke(ASK)


@stale
def read_and_put_called_in_one_model_turn(w):
    agent = w.compile(tool_loop(script(READ, after(w.peer, [READ, WRITE])), TOOLS))
    agent.invoke(ASK, {"max_concurrency": 1})


@stale
def sibling_calls_in_one_task(w):
    racer = tool("racer", description="Add a line.")(race())
    model = script([call("racer", line="peer"), call("racer", line="mine")])
    w.compile(tool_loop(model, [racer])).invoke(ASK)


@stale
def sibling_calls_in_two_tasks(w):
    racer = tool("racer", description="Add a line.")(race())
    w.agent([call("racer", line="peer"), call("racer", line="mine")], tools=[racer]).invoke(ASK)


@stale
def memory_in_the_prompt_then_a_tool_puts(w):
    prompt = dynamic_prompt(lambda request: "\n".join(lines(get_store())))
    w.agent(after(w.peer, WRITE), middleware=[prompt]).invoke(ASK)


@stale
def tool_reads_and_a_later_node_puts(w):
    graph = StateGraph(MessagesState).add_node("agent", create_agent(script(READ), TOOLS))
    graph.add_node("save", lambda state: w.peer() or put(["start", "mine"]))
    w.compile(graph.add_edge(START, "agent").add_edge("agent", "save")).invoke(ASK)


@stale
def put_approved_after_a_peer(w):
    ask_first = HumanInTheLoopMiddleware({"write_plan": True})
    agent = w.agent(READ, WRITE, middleware=[ask_first], checkpointer=InMemorySaver())
    agent.invoke(ASK, thread())
    w.peer()
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread())


@stale
def subagents_write_does_not_vouch_for_its_caller(w):
    child = create_agent(script(call("add_line", line="peer"), READ), TOOLS)
    delegate = tool("delegate", description="Ask a colleague.")(lambda: child.invoke(ASK) and "ok")
    w.agent(READ, call("delegate"), WRITE, tools=[delegate]).invoke(ASK)


@stale
def agents_as_nodes_do_not_vouch_for_each_other(w):
    graph = StateGraph(MessagesState)
    graph.add_node("ana", create_agent(script(READ, "read it", WRITE), TOOLS))
    graph.add_node("ben", create_agent(script(call("add_line", line="peer"), READ), TOOLS))
    route = iter(["ben", END])
    graph.add_edge(START, "ana").add_conditional_edges("ana", lambda state: next(route))
    w.compile(graph.add_edge("ben", "ana")).invoke(ASK)


@stale(wrong=STORE, revives=True)
def tool_creates_peer_deletes_tool_updates(w):
    w.agent(WRITE, after(lambda: elsewhere(w.store.delete, NS, KEY), WRITE)).invoke(ASK)


@legitimate
def tool_reads_once_and_puts_three_times(w):
    w.agent(READ, *(call("write_plan", new=[line]) for line in "abc")).invoke(ASK)


@legitimate
def tool_reads_again_after_a_peer(w):
    w.agent(READ, after(w.peer, READ), WRITE).invoke(ASK)


@legitimate
def tool_does_its_own_read_modify_write(w):
    w.agent(READ, after(w.peer, call("add_line", line="mine"))).invoke(ASK)


@legitimate
def tool_overwrites_what_the_model_never_saw(w):
    w.agent(after(w.peer, PEEK), after(w.peer, PEEK)).invoke(ASK)


@legitimate(wrong=("graph",))
def tool_upserts_around_a_peer(w):
    w.agent(WRITE, after(w.peer, WRITE)).invoke(ASK)


@legitimate
def another_thread_upserts(w):
    agent = w.agent(READ, "read it", WRITE, checkpointer=InMemorySaver())
    agent.invoke(ASK, thread("t1"))
    w.peer()
    agent.invoke(ASK, thread("t2"))


@legitimate
def memory_in_every_prompt(w):
    prompt = dynamic_prompt(lambda request: "\n".join(lines(get_store())))
    w.agent(READ, after(w.peer, call("add_line", line="mine")), WRITE, middleware=[prompt]).invoke(
        ASK
    )


@legitimate
def new_turn_on_a_deleted_thread(w):
    agent = w.agent(READ, "read it", WRITE, checkpointer=(saver := InMemorySaver()))
    agent.invoke(ASK, thread())
    saver.delete_thread("t1")
    w.peer()
    agent.invoke(ASK, thread())
