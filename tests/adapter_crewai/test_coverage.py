"""What the line says that it covers, and the output files and checkpoints that it reaches."""

import gc
import json
from pathlib import Path

import pytest
from crewai import Agent, Crew, Flow, Memory
from crewai.flow.flow import start
from crewai.state.checkpoint_config import CheckpointConfig
from crewai.state.runtime import RuntimeState
from crewai.tools import BaseTool, tool

from ccs_adapters.crewai import coherent, coverage, restored, runs
from ccs_core import Unguarded, guard_store
from tests.adapter_crewai.support import REFUSED, Model, agent, call, crew, open_memory, task


@tool("Add up")
def add_up(a: int, b: int) -> int:
    """Add."""
    return a + b


def test_a_guarded_crew_is_listed_and_hears_nothing(core, warned):
    ana = agent("ana", Model(), tools=[add_up])
    team = Crew(agents=[ana], tasks=[task(ana, output_file="report.md")], memory=open_memory())
    assert {entry.fix for entry in coverage(team)} == {None, "crew = coherent(crew)"}
    coherent(team, core=core, on_unguarded="raise").kickoff()
    assert {entry.what: entry.status for entry in coverage(team)} == {
        "the memory in memory": "guarded",
        "the output file report.md": "guarded",
        'the tool "Add up"': "no state",
    }
    assert warned() == []


def test_guarding_nothing_is_said_once_and_can_raise(core, warned):
    for _ in range(2):
        coherent(crew(agent("ana", Model(), tools=[add_up])), core=core).kickoff()
    assert [one.partition(":")[0] for one in warned()] == ["coherent guards nothing in the crew"]
    with pytest.raises(Unguarded):
        coherent(crew(agent("ana", Model())), core=core, on_unguarded="raise")


def test_a_crew_that_a_flow_builds_is_checked_as_it_starts(core, warned):
    notes = {}

    class Note(BaseTool):
        name: str = "Save note"
        description: str = "Save."

        def _run(self, topic: str, text: str) -> str:
            notes[topic] = text
            return "Saved."

    class Work(Flow):
        @start()
        def work(self):
            crew(agent("bob", Model(), tools=[add_up])).kickoff()
            crew(agent("ana", Model(), tools=[Note()])).kickoff()

    coherent(Work(memory=open_memory()), core=core).kickoff()
    (warning,) = warned()
    assert 'guard_store(notes).tools(writes={"Save note": "topic"})' in warning


def test_a_memory_that_only_a_tool_holds_is_guarded(core, peer):
    memory = open_memory()

    @tool
    def look() -> str:
        """Look."""
        return memory.recall("Budget")[0].record.content

    @tool
    def keep(text: str) -> str:
        """Keep."""
        return str(memory.remember(text))

    model = Model(call("look"), lambda: peer.remember("Budget 90"), call("keep", text="Budget 70"))
    coherent(
        crew(agent("ana", model, tools=[look, keep])), core=core, on_unguarded="raise"
    ).kickoff()
    assert REFUSED in model.heard(2)


def test_memory_in_the_inputs_counts_as_read(core):
    profiles = {"u1": "likes tea\n"}

    @tool
    def save(user: str, text: str) -> str:
        """Save."""
        profiles[user] = text
        return "Saved."

    store = guard_store(profiles, core=core)
    mine = call("save", user="u1", text="likes tea\nmine\n")
    ana = agent("ana", Model(lambda: store.append("u1", "peer\n"), mine), tools=[save])
    team = Crew(agents=[ana], tasks=[task(ana, "Update this: {profile}")])
    coherent(team, core=core, stores=store.tools(writes={"save": "user"}), on_stale_write="merge")
    team.kickoff(inputs={"profile": profiles["u1"]})
    assert profiles["u1"] == "likes tea\npeer\nmine\n"


REPORT = Path("report.md")


def writes_report(wrap, answer, meanwhile=None, **fields):
    ana = agent("ana", Model(*[lambda: REPORT.write_text(meanwhile)] * bool(meanwhile), answer))
    wrap(Crew(agents=[ana], tasks=[task(ana, output_file="{name}.md", **fields)])).kickoff(
        inputs={"name": "report"}
    )
    return REPORT.read_text()


@pytest.mark.parametrize("in_background", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_output_file_loses_a_peers_edit_unless_guarded(wrap, wrapped, encoding, in_background):
    REPORT.write_text("- old\n", encoding, newline="\r\n")
    text = writes_report(wrap, "- old\n- mine", "- old\n- peer\n", async_execution=in_background)
    assert text == ("- old\n- peer\n- mine" if wrapped else "- old\n- mine")


def test_an_output_file_in_json_stays_json(core):
    REPORT.write_text(json.dumps(old := {"a": 1, "b": 2, "c": 3}, indent=1))
    mine, theirs = (json.dumps(old | {name: 0}, indent=1) for name in "xy")
    text = writes_report(lambda team: coherent(team, core=core), mine, theirs)
    assert json.loads(text) == old | {"x": 0, "y": 0}


def test_a_report_that_another_run_wrote_meanwhile_is_kept_and_named(core, warned):
    assert writes_report(lambda team: coherent(team, core=core), "Mine.", "Theirs.") == "Mine."
    assert [(lost.key, lost.value) for lost in core.unsaved()] == [("report.md", "Theirs.")]
    assert "`ccs show report.md --refused " in warned()[0]
    assert [finding.kind for finding in core.doctor().findings] == ["lost-update"]


def test_replacing_the_last_runs_report_is_no_loss(core, warned):
    for answer in ("First.", "Second."):
        assert writes_report(lambda team: coherent(team, core=core), answer) == answer
    assert warned() == []


@pytest.fixture
def saved_crew(monkeypatch):
    """Makes a crew that a checkpoint can hold. Its model is never called."""
    monkeypatch.setenv("OPENAI_API_KEY", "unused")

    def saved_crew(wrap):
        ana = Agent(role="Ana", goal="Help.", backstory="Careful.", llm="gpt-4o-mini")
        memory = Memory(storage=str(Path("memory").absolute()))
        team = wrap(Crew(agents=[ana], tasks=[task(ana)], memory=memory))
        return CheckpointConfig(restore_from=RuntimeState([team]).checkpoint("saved"))

    return saved_crew


def test_a_crew_from_a_checkpoint_is_guarded_as_the_one_that_was_saved(
    core, saved_crew, wrap, wrapped
):
    coherent(open_memory("another"), core=core)
    config = saved_crew(wrap)
    gc.collect()
    assert coverage(Crew.from_checkpoint(config)).ok == wrapped


def test_in_another_process_its_memorys_marker_has_it_guarded(core, saved_crew):
    config = saved_crew(lambda team: coherent(team, core=core))
    restored._guards.clear()
    team = Crew.from_checkpoint(config)
    with runs._as_crew(team, {}):
        assert coverage(team).ok
