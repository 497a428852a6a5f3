"""What `coherent` changes for the whole process, and that an unwrapped crew can't tell."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from crewai import Memory
from crewai.project import CrewBase
from crewai.project import agent as declared_agent
from crewai.tools import tool

from ccs_adapters.crewai import coherent, memory_tools, patches, scripted, seams, unsaved
from ccs_core import StaleView
from tests.adapter_crewai import bystander
from tests.adapter_crewai.support import (
    REFUSED,
    Model,
    agent,
    call,
    crew,
    open_memory,
    search,
    stored,
)
from tests.adapter_crewai.test_processes import start


def result_of(script, file):
    process = start(f"tests.adapter_crewai.{script}")
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(Path(file).read_text())


def test_only_the_table_is_changed_for_the_process():
    changed = set(result_of("changes", "changed.json"))
    coherent(open_memory())
    listed = {seams.find(place) for place in patches.PATCHES} - {None}
    # A function is changed under several names: one for each module that has imported it.
    assert {place for place in changed if seams.find(place) not in listed} == set()
    assert {seams.find(place) for place in changed} == listed


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """What the unwrapped application does in a process that has never imported us."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("alone")
        patch.chdir(folder)
        patch.setenv("CREWAI_STORAGE_DIR", str(folder / "crewai"))
        return result_of("bystander", "alone.json")


def test_the_unwrapped_application_does_what_a_guard_would_prevent(alone, native):
    """Otherwise the comparisons below could pass with a guard on it."""
    outcome = alone[str(native)]
    assert outcome["lookups"] == ["tea"]  # The delegate got it from the cache.
    assert "Budget 90" not in str(outcome["prompts"][4][-1])  # So did the second search.
    assert outcome["planned"][0] == ["Budget 70", "Budget 90"]
    assert [record["content"] for record in outcome["stored"]] == ["Budget 70", "Parcel was sent"]


def test_an_unwrapped_crew_is_plain_after_a_wrapped_one(core, memory, alone, native):
    ana = agent("ana", Model(search("Budget"), native=native))
    coherent(crew(ana, memory=memory, cache=True), core=core).kickoff()
    before = core.trace(), core.engine.ledger.keys("ccs:")
    assert bystander.play(scripted, "plain", native) == alone[str(native)]
    assert (core.trace(), core.engine.ledger.keys("ccs:")) == before
    assert not Path(".ccs").exists()


def test_an_unwrapped_crew_is_plain_while_a_wrapped_one_runs(core, memory, alone, native):
    """Each of its model calls falls inside a tool call of the wrapped crew."""
    turns = len(alone[str(native)]["prompts"])
    meeting = threading.Barrier(2, timeout=60)

    @tool
    def wait(turn: int) -> str:
        """Read the plan, and wait for the other crew."""
        core.current().read("plan")
        meeting.wait()
        return f"Turn {turn}."

    steps = [call("wait", turn=turn) for turn in range(turns)]
    model = Model(
        *steps,
        lambda: core.agent("bob").write("plan", "B"),
        call("memory_write", key="plan", content="A"),
        native=native,
    )
    ana = agent("ana", model, tools=[wait, *memory_tools()])
    wrapped = coherent(crew(ana, memory=memory, cache=True), core=core)
    keys = core.engine.ledger.keys("ccs:")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(wrapped.kickoff)
        outcome = bystander.play(scripted, "plain", native, before_each_reply=meeting.wait)
        running.result()

    assert outcome == alone[str(native)]
    assert REFUSED in model.heard(turns + 1)
    assert {event.agent for event in core.trace()} == {"ana", "bob", "application"}
    assert core.engine.ledger.keys("ccs:") == keys
    assert not Path(".ccs").exists()


@pytest.mark.parametrize("run", [lambda it: it.kickoff(), lambda it: asyncio.run(it.akickoff())])
def test_the_deprecated_executor_is_guarded(core, native, run):
    old = pytest.importorskip("crewai.agents.crew_agent_executor", reason="Only older releases.")
    read, change = call("memory_read", key="plan"), partial(core.agent("bob").write, "plan", "new")
    write = call("memory_write", key="plan", content="A")
    model = Model(read, change, write, read, native=native)
    ana = agent("ana", model, tools=memory_tools(), executor_class=old.CrewAgentExecutor)
    run(coherent(crew(ana, cache=True), core=core))
    assert REFUSED in model.heard(2)
    assert "new" in model.heard(3)


class Logged(Memory):
    def recall(self, *args, **kwargs):
        return Memory.recall(self, *args, **kwargs)


@pytest.mark.parametrize("way", ["bound earlier", "older slice", "subclass", "second memory"])
def test_a_recall_counts_where_a_method_on_the_instance_would_miss_it(core, peer, way):
    kind = Logged if way == "subclass" else Memory
    memory = kind(storage="memory", llm=scripted.Librarian(), embedder=scripted.embed)
    recall = memory.slice(["/"]).recall if way == "older slice" else memory.recall
    coherent(memory, core=core)
    if way == "second memory":
        memory = open_memory(storage=seams.storage_of(memory))
        recall = memory.recall
    recall("Budget")
    peer.remember("Budget 90")
    with pytest.raises(StaleView):
        memory.remember("Budget 70")
    assert stored() == ["Budget 90"]


def test_a_failed_save_is_kept_though_its_method_was_bound_earlier(core):
    def broken(texts):
        raise OSError("No embedder.")

    memory = open_memory(embedder=broken)
    remember_many = memory.remember_many
    coherent(memory, core=core)
    remember_many(["Parcel sent"])
    memory.drain_writes()
    assert [save.contents for save in unsaved(memory)] == [["Parcel sent"]]


def test_a_crew_class_still_memoises_its_agents_inside_a_guarded_run(core):
    """`@CrewBase` keeps them in a cache of the tool cache's class."""

    @CrewBase
    class Team:
        agents_config = tasks_config = None

        @declared_agent
        def helper(self):
            return agent("helper", Model())

    def reply(messages):
        team = Team()
        return str(team.helper() is team.helper())

    team = coherent(crew(agent("ana", scripted.ScriptedLLM(reply))), core=core)
    assert team.kickoff().raw == "True"


def test_the_cache_never_answers_a_read_in_a_copy_or_a_second_run(core, native):
    read = call("memory_read", key="plan")
    model = Model(native=native)
    team = crew(agent("ana", model, tools=memory_tools(core)), cache=True)
    coherent(team, core=core)
    runs = [team.kickoff, team.kickoff, lambda: team.kickoff_for_each([{}])]
    for number, run in enumerate(runs):
        core.agent("bob").write("plan", "old")
        change = partial(core.agent("bob").write, "plan", f"new {number}")
        model.steps = [read, change, call("memory_list"), read, "Done."]
        run()
        assert f"new {number}" in model.heard(len(model.prompts) - 1)
