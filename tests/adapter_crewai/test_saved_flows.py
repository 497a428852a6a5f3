"""Two runs of a `@persist` flow on one id."""

import asyncio
import subprocess
import sys
import threading
from functools import partial

import pytest
from crewai import Flow
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow import listen, start
from crewai.flow.human_feedback import human_feedback
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from pydantic import BaseModel

from ccs_adapters.crewai import coherent
from ccs_core import ConversationBusy
from tests.adapter_crewai.support import elsewhere, open_memory
from tests.support.processes import in_threads, quick_path


class Chat(BaseModel):
    id: str = ""
    said: str = ""
    history: list[str] = []


def chat(think=lambda: None, file="flows.db"):
    @persist(SQLiteFlowPersistence(file))
    class Session(Flow[Chat]):
        @start()
        def answer(self):
            think()
            self.state.history.append(self.state.said)

    return Session(memory=open_memory())


def says(flow, words, id_="s1"):
    return lambda: flow.kickoff(inputs={"id": id_, "said": words})


def history():
    return sorted(SQLiteFlowPersistence("flows.db").load_state("s1")["history"])


@pytest.mark.parametrize("how", ["threads", "tasks"])
def test_two_resumes_lose_a_turn_unless_guarded(wrap, wrapped, overlap, how):
    says(wrap(chat()), "hello")()
    flows = {words: wrap(chat(overlap.meet)) for words in ("Rome", "vegan")}

    async def together():
        runs = (f.kickoff_async({"id": "s1", "said": words}) for words, f in flows.items())
        await asyncio.gather(*runs)

    asyncio.run(together()) if how == "tasks" else in_threads(*map(says, flows.values(), flows))
    assert len(history()) == (3 if wrapped else 2)


def test_two_turns_of_a_conversational_flow(wrap, wrapped, overlap):
    saved = SQLiteFlowPersistence("flows.db")

    @persist(saved)
    class Talk(Flow):
        conversational = True

        def route_turn(self, context):
            return "chat"

        @listen("chat")
        def reply(self):
            overlap.meet()
            return "Noted."

    flows = {words: wrap(Talk(memory=open_memory())) for words in ("Rome", "vegan")}
    in_threads(*(partial(flow.handle_turn, text, session_id="s1") for text, flow in flows.items()))
    said = [one["content"] for one in saved.load_state("s1")["messages"] if one["role"] == "user"]
    assert sorted(said) in ([["Rome", "vegan"]] if wrapped else [["Rome"], ["vegan"]])


@pytest.mark.parametrize(("id_", "file"), [("s2", "flows.db"), ("s1", "other.db")])
def test_separate_conversations_never_wait(core, id_, file):
    both = threading.Barrier(2, timeout=60)
    first, second = (coherent(chat(both.wait, one), core=core) for one in ("flows.db", file))
    in_threads(says(first, "Rome"), says(second, "vegan", id_))
    assert history() == ["Rome"]


def test_a_run_that_waits_too_long_gets_a_clear_error(core):
    def second_request():
        with pytest.raises(ConversationBusy, match='the flow state "s1"'):
            elsewhere(says(coherent(chat(), core=core, turn_timeout=0.05), "second"))

    says(coherent(chat(second_request), core=core), "first")()
    assert history() == ["first"]


WORKER = """
from ccs_adapters.crewai import coherent
from tests.adapter_crewai.test_saved_flows import chat, says

says(coherent(chat(lambda: (print("thinking", flush=True), input()))), "vegan")()
"""


def test_a_run_in_another_process_is_waited_for(request, monkeypatch, overlap):
    monkeypatch.setenv("PYTHONPATH", quick_path(request.config.rootpath))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        assert any(b"thinking" in line for line in worker.stdout)
        in_threads(
            says(coherent(chat()), "Rome"),
            lambda: overlap.waiting.wait(60) and worker.communicate(b"\n"),
        )
    assert history() == ["Rome", "vegan"]


@pytest.mark.parametrize("at_once", [True, False])
def test_two_answers_to_one_pause_do_not_both_go_on(wrap, wrapped, overlap, at_once):
    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context)

    class Review(Flow[Chat]):
        @start()
        @human_feedback("Publish?", provider=Later())
        def draft(self):
            return "A draft."

        @listen(draft)
        def publish(self, result):
            if at_once:
                overlap.meet()
            published.append(result.feedback)

    def answers(flow):
        try:
            flow.resume("yes")
        except ConversationBusy:
            published.append("told")

    saved, published = SQLiteFlowPersistence("flows.db"), []
    wrap(Review(persistence=saved, memory=open_memory())).kickoff(inputs={"id": "s1"})
    flows = [wrap(Review.from_pending("s1", saved, memory=open_memory())) for _ in range(2)]
    if at_once:
        in_threads(lambda: answers(flows[0]), lambda: answers(flows[1]))
    else:
        list(map(answers, flows))
    assert sorted(published) == (["told", "yes"] if wrapped else ["yes", "yes"])
