"""Code is in no race with a crew that it waited for. A fact that has arrived is not unsaved."""

import asyncio
from contextvars import Context

import pytest
from crewai import Crew, Flow, Process
from crewai.flow.flow import listen, start
from crewai.tools import tool

from ccs_adapters.crewai import coherent, retry_saves, unsaved
from ccs_core import StaleView
from tests.adapter_crewai.support import (
    Model,
    agent,
    call,
    crew,
    elsewhere,
    open_memory,
    save,
    stored,
    task,
)


@pytest.mark.parametrize("how", ["save", "update", "delegate"])
def test_a_flow_may_follow_its_crews_tools(wrap, core, how):
    memory = open_memory()
    record = memory.remember("Status: new")

    @tool
    def draft() -> str:
        """Mark it as drafted."""
        return memory.update(record.id, content="Status: drafted").content

    step = save("Status: drafted") if how == "save" else call("draft")
    ana = agent("ana", Model(step), tools=[draft])
    ask = call("delegate_work_to_coworker", task="Work.", context="None.", coworker="ana")
    managed = {"process": Process.hierarchical, "manager_llm": Model(ask).llm}

    class Work(Flow):
        @start()
        def run_crew(self):
            self.recall("Status")
            if how == "delegate":
                Crew(agents=[ana], tasks=[task(None)], memory=memory, **managed).kickoff()
            else:
                crew(ana, memory=memory).kickoff()
            memory.drain_writes()
            assert stored() == ["Status: drafted"]

        @listen(run_crew)
        def conclude(self):
            self.remember("Status: published")

    wrap(Work(memory=memory, suppress_flow_events=True)).kickoff()
    assert (stored(), core.refused()) == (["Status: published"], [])


@pytest.mark.parametrize("kickoff", ["kickoff", "kickoff_async"])
@pytest.mark.parametrize(
    ("read", "facts"),
    [
        ("recall", ["Status: new", "Status: drafted", "Status: published"]),
        ("list", ["Budget 100", "Budget 90", "Budget 500"]),
    ],
)
def test_an_application_may_follow_its_crew(wrap, core, kickoff, read, facts):
    memory = open_memory()
    memory.remember(facts[0])
    team = wrap(crew(agent("ana", Model(f"Fact: {facts[1]}")), memory=memory))

    def application():
        memory.recall(facts[0]) if read == "recall" else memory.list_records()
        team.kickoff() if kickoff == "kickoff" else asyncio.run(team.kickoff_async())
        memory.remember(facts[2])

    Context().run(application)
    assert (stored(), core.refused()) == ([facts[2]], [])


@pytest.mark.parametrize("other", ["another thread's crew", "a peer, after its own crew"])
def test_an_application_is_still_stale_after_anyone_elses_save(memory, peer, other):
    memory.remember("Status: new")
    team = crew(agent("ana", Model(save("Status: drafted"))), memory=memory)
    memory.recall("Status")
    if other == "another thread's crew":
        elsewhere(team.kickoff)
    else:
        team.kickoff()
        elsewhere(lambda: peer.remember("Status: withdrawn"))
    with pytest.raises(StaleView):
        memory.remember("Status: published")


def test_a_refused_fact_that_the_automatic_save_stores_is_not_unsaved(core, caplog):
    memory = coherent(open_memory(), core=core)
    record = memory.remember("Trip: Oslo")
    model = Model(
        lambda: memory.update(record.id, content="Trip: Oslo, Rome"),
        save("Trip: Oslo, Bern"),
        "Fact: Trip: Oslo, Bern",
    )
    crew(agent("ana", model), memory=memory).kickoff()
    assert (model.refusals, stored()) == (1, ["Trip: Oslo, Bern", "Trip: Oslo, Rome"])
    assert core.unsaved() == unsaved(memory) == []
    assert "unsaved-write" not in [finding.kind for finding in core.doctor().findings]
    assert "Unsaved:" not in caplog.text


def test_a_restored_save_is_no_longer_kept(core, memory, peer):
    memory.recall("Budget")
    peer.remember("Budget 90")
    with pytest.raises(StaleView):
        memory.remember("Budget 70")
    (refusal,) = core.unsaved()
    assert len(unsaved(memory)) == 1
    core.restore(refusal.key, refused=refusal.id)
    assert retry_saves(memory) == unsaved(memory) == core.unsaved() == []
    assert [record.content for record in memory.list_records()] == ["Budget 70"]
