"""Two runs on one thread take turns, and nothing that worked has to wait."""

import asyncio
import operator
import subprocess
import sys
from contextlib import ExitStack
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from ccs_adapters.langgraph import coherent
from ccs_core import CoherenceAdapterCore, ConversationBusy
from ccs_core.calls import conversations
from tests.adapter_langgraph.support import elsewhere, meeting, thread
from tests.support.processes import in_threads, quick_path


class Chat(TypedDict):
    said: Annotated[list, operator.add]


def chat(saver, *nodes):
    builder, last = StateGraph(Chat), START
    for number, node in enumerate(nodes or [lambda state: None]):
        builder.add_node(name := f"step{number}", node).add_edge(last, name)
        last = name
    return builder.compile(checkpointer=saver)


def says(graph, words, name="t1"):
    return lambda: graph.invoke({"said": [words]}, thread(name))


def said(graph):
    return sorted(graph.get_state(thread()).values["said"])


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def open_saver(request):
    """Each call gives another request's checkpointer on the same storage."""
    shared = InMemorySaver()
    url = request.param == "postgres" and request.getfixturevalue("postgres_url")

    def open_saver():
        if request.param == "memory":
            return shared
        kind, where = (PostgresSaver, url) if url else (SqliteSaver, "threads.db")
        saver = stack.enter_context(kind.from_conn_string(where))
        saver.setup()
        return saver

    with ExitStack() as stack:
        yield open_saver


@pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "wrapped"])
def test_two_runs_on_one_thread_lose_a_turn_unless_guarded(core, open_saver, overlap, wrapped):
    graphs = [chat(open_saver(), lambda state: overlap.meet()) for _ in range(2)]
    if wrapped:  # A copy keeps the guard.
        graphs = [coherent(graph, core=core).with_config(tags=["chat"]) for graph in graphs]
    in_threads(says(graphs[0], "vegan"), says(graphs[1], "Rome"))
    assert len(said(graphs[0])) == (2 if wrapped else 1)


def test_async_runs_and_streams_keep_their_order(core):
    async def main():
        async with AsyncSqliteSaver.from_conn_string("threads.db") as saver:
            graph = coherent(chat(saver), core=core)

            async def streams(number):
                return [chunk async for chunk in graph.astream({"said": [number]}, thread())]

            await asyncio.gather(
                *(
                    streams(n) if n % 2 else graph.ainvoke({"said": [n]}, thread())
                    for n in range(8)
                ),
                graph.aupdate_state(thread(), {"said": [8]}),
            )
            return (await graph.aget_state(thread())).values["said"]

    assert asyncio.run(main()) == list(range(9))


WORKER = """
from langgraph.checkpoint.sqlite import SqliteSaver
from ccs_adapters.langgraph import coherent
from tests.adapter_langgraph.test_threads import chat, says

def think(state):
    print("thinking", flush=True)
    input()

with SqliteSaver.from_conn_string("threads.db") as saver:
    says(coherent(chat(saver, think)), "vegan")()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_in_another_process_is_waited_for(request, monkeypatch, overlap, killed):
    monkeypatch.setenv("PYTHONPATH", quick_path(request.config.rootpath))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker,
        SqliteSaver.from_conn_string("threads.db") as saver,
    ):
        assert worker.stdout.readline() == b"thinking\n"
        graph = coherent(chat(saver))

        def end_the_worker():
            assert overlap.waiting.wait(60)
            worker.kill() if killed else worker.communicate(b"\n")

        in_threads(says(graph, "Rome"), end_the_worker)
        assert "Rome" in said(graph)
        assert killed or said(graph) == ["Rome", "vegan"]


@pytest.mark.parametrize("apart", ["threads", "savers", "files", "asked"])
def test_separate_conversations_never_wait(core, apart):
    both = meeting()
    with SqliteSaver.from_conn_string("a.db") as a, SqliteSaver.from_conn_string("b.db") as b:
        savers = {"savers": [InMemorySaver(), InMemorySaver()], "files": [a, b]}.get(apart, [a, a])
        graphs = [chat(saver, lambda state: {"said": [both.wait()]}) for saver in savers]
        graphs = [coherent(g, core=core, take_turns=apart != "asked") for g in graphs]
        second = says(graphs[1], "b", "t2" if apart == "threads" else "t1")
        ends = in_threads(says(graphs[0], "a"), second)
        assert sorted(state["said"][-1] for state in ends) == [0, 1]


def test_a_savers_connection_is_used_only_under_its_lock(core):
    """Threads share that connection, and sqlite3 fails at random if two use it at once."""
    with SqliteSaver.from_conn_string("a.db") as saver:
        locked = []
        saver.conn.set_trace_callback(lambda statement: locked.append(saver.lock.locked()))
        says(coherent(chat(saver), core=core), "a")()
    assert set(locked) == {True}


def test_a_run_that_waits_too_long_gets_a_clear_error_and_changes_nothing(core):
    def think(state):
        with pytest.raises(ConversationBusy, match=r'the thread "t1" for 0\.05 seconds'):
            elsewhere(says(graph, "second"))

    graph = coherent(chat(InMemorySaver(), think), core=core, turn_timeout=0.05)
    says(graph, "first")()
    assert said(graph) == ["first"]


def test_a_failed_run_frees_the_thread(core):
    graph = coherent(chat(InMemorySaver(), lambda state: 1 / 0), core=core, turn_timeout=5)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            elsewhere(says(graph, "hello"))


def asks(question):
    return lambda state: {"said": [f"{question} {interrupt(question)}"]}


def test_an_app_may_answer_and_update_while_it_reads_the_stream(core, warned):
    graph = coherent(chat(InMemorySaver(), asks("pay?")), core=core, turn_timeout=5)
    for chunk in graph.stream({"said": []}, thread(), durability="sync"):
        if "__interrupt__" in chunk:
            graph.invoke(Command(resume="yes"), thread())
            graph.update_state(thread(), {"said": ["noted"]})
    assert said(graph) == ["noted", "pay? yes"]
    assert warned() == []


@pytest.mark.parametrize("resumed", [False, True])
def test_a_stream_that_is_left_holds_nobody_up(core, monkeypatch, resumed):
    monkeypatch.setattr(conversations, "IDLE", 0.01)
    graph = coherent(chat(InMemorySaver(), *[lambda state: None] * 3), core=core)
    stream = graph.stream({"said": ["first"]}, thread(), durability="sync")
    next(stream)
    elsewhere(says(graph, "second"))
    assert said(graph) == ["first", "second"]
    list(stream) if resumed else stream.close()
    assert [finding.kind for finding in core.doctor().findings] == ["lost-update"] * resumed


def test_a_second_approval_does_not_answer_the_next_question(core, overlap):
    def pay(state):
        answer = interrupt("pay?")
        overlap.meet()
        return {"said": [f"pay? {answer}"]}

    def approves():
        try:
            return graph.invoke(Command(resume="yes"), thread()) and "resumed"
        except ConversationBusy:
            return "told"

    graph = coherent(chat(InMemorySaver(), pay, asks("delete?")), core=core)
    says(graph, "hello")()
    assert sorted(in_threads(approves, approves)) == ["resumed", "told"]
    assert said(graph) == ["hello", "pay? yes"]


def test_a_run_started_inside_another_on_its_thread_is_named(core):
    saver = InMemorySaver()
    inner = coherent(chat(saver), core=core)
    graph = coherent(chat(saver, lambda state: says(inner, "inner")() and None), core=core)
    says(graph, "outer")()
    (finding,) = core.doctor().findings
    assert "thread_id of its own" in finding.fix


def test_observing_waits_for_nobody_and_names_the_loss(overlap):
    with CoherenceAdapterCore("memory://", observe_only=True) as core:
        graph = coherent(chat(InMemorySaver(), lambda state: overlap.meet()), core=core)
        in_threads(says(graph, "vegan"), says(graph, "Rome"))
        assert len(said(graph)) == 1
        assert [finding.key for finding in core.doctor().findings] == ['the thread "t1"']
