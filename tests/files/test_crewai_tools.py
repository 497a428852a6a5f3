"""`files="memory/**"` on the real reader and writer of crewai-tools."""

import pytest
from crewai import Agent, Crew, Task
from crewai_tools import FileReadTool, FileWriterTool

from ccs_adapters.crewai import coherent, coverage
from ccs_adapters.crewai.driver import _neutral
from ccs_adapters.crewai.scripted import ScriptedLLM
from ccs_core import CoherentVolume
from ccs_core.conformance import Call
from tests.support.steps import LONG, Steps, adding, file_with

SPELLINGS = [
    {"filename": "memory/notes.md"},
    {"filename": "notes.md", "directory": "memory"},
    {"filename": "notes.md", "directory": "./memory/"},
]


@pytest.fixture
def notes():
    return file_with("memory/notes.md", "- one\n")


def crew_of(model, *tools, native=True, task="Work."):
    llm = ScriptedLLM(lambda messages: model.respond(map(_neutral, messages)), native=native)
    tools = list(tools) or [FileReadTool(), FileWriterTool()]
    agent = Agent(role="ana", goal="Keep notes.", backstory="Careful.", llm=llm, tools=tools)
    return Crew(
        agents=[agent], tasks=[Task(description=task, expected_output="A word.", agent=agent)]
    )


def read(**more):
    return Call("read_a_files_content", {"file_path": "memory/notes.md", **more})


def write(content, spelling=SPELLINGS[0], overwrite=True):
    return Call("file_writer_tool", {**spelling, "content": content, "overwrite": overwrite})


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_however_the_model_spells_the_path(notes, spelling, native):
    both = "- one\n- peer\n- mine\n"
    model = Steps(read(), adding(notes), write("- one\n- mine\n", spelling), write(both, spelling))
    coherent(crew_of(model, native=native), files="memory/**", on_unguarded="raise").kickoff()
    assert notes.read_text() == both
    assert "Not saved" in model.prompts[2].text


def test_tools_that_are_declared_by_hand_are_resolved_so_too(notes):
    files = CoherentVolume(".", "memory/**").tools(
        reads={"Read a file's content": "file_path"}, writes={"File Writer Tool": "filename"}
    )
    model = Steps(read(), adding(notes), write("- mine\n", SPELLINGS[1], "yes"))
    coherent(crew_of(model), files=files).kickoff()
    assert (model.refused, notes.read_text()) == ([1], "- one\n- peer\n")


def test_the_readers_default_file_and_each_tools_own_folder():
    notes = file_with("data/memory/notes.md", "- one\n")
    tools = FileReadTool("memory/notes.md", base_dir="data"), FileWriterTool(base_dir="data")
    model = Steps(Call("read_a_files_content", {}), write("- two\n"), adding(notes), write("- x\n"))
    coherent(crew_of(model, *tools), files="memory/**").kickoff()
    assert (model.refused, notes.read_text()) == ([2], "- two\n- peer\n")


def test_a_range_of_lines_vouches_for_those_alone():
    notes = file_with("memory/notes.md", LONG)
    model = Steps(read(start_line=1, line_count=1), write("- fact 0\n- mine\n"))
    coherent(crew_of(model), files="memory/**").kickoff()
    assert (model.refused, notes.read_text()) == ([1], LONG)


def test_a_write_that_does_not_overwrite_is_left_to_the_tool(notes):
    model = Steps(write("- mine\n", overwrite=False))
    coherent(crew_of(model), files="memory/**").kickoff()
    assert (model.refused, "already exists" in model.heard[0]) == ([], True)


def test_a_file_in_the_task_counts_as_read(notes):
    model = Steps(write("- two\n"))
    coherent(crew_of(model, task=f"Notes:\n{notes.read_text()}"), files="memory/**").kickoff()
    assert (model.refused, notes.read_text()) == ([], "- two\n")


def test_coverage_gives_the_line_and_a_lone_writer_is_no_alarm(warned):
    lone = coverage(coherent(crew_of(Steps(), FileWriterTool()), on_unguarded="ignore"))
    assert {entry.status for entry in lone} == {"unknown"}
    crew = coherent(crew_of(Steps()))
    assert 'fix: crew = coherent(crew, files="**")' in warned()[0]
    assert coverage(coherent(crew, files="**")).ok
