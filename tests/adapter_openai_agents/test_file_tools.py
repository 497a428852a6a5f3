"""`files="memory/**"` on the SDK's apply-patch tool."""

import pickle
from itertools import count
from pathlib import Path

import pytest
from agents import Agent, ApplyPatchTool, Runner, ShellTool, apply_diff
from openai.types.responses import ResponseApplyPatchToolCall

from ccs_adapters.openai_agents import coherent, coverage
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from tests.support.processes import in_thread
from tests.support.steps import Steps, adding, file_with

_ids = count()


class Editor:
    def __init__(self, root):
        self._root = Path(root).absolute()

    def create_file(self, operation):
        file_with(self._root / operation.path, apply_diff("", operation.diff, mode="create"))

    def update_file(self, operation):
        file = self._root / operation.path
        file.write_text(apply_diff(file.read_text(), operation.diff))

    def delete_file(self, operation):
        (self._root / operation.path).unlink()


def patch(kind, diff=None):
    operation = {"type": f"{kind}_file", "path": "memory/notes.md"} | (
        {"diff": diff} if diff else {}
    )
    ids = {"id": f"ap_{next(_ids)}", "call_id": f"call_{next(_ids)}", "status": "completed"}
    return ResponseApplyPatchToolCall(type="apply_patch_call", operation=operation, **ids)


@pytest.fixture
def notes():
    return file_with("work/memory/notes.md", "- one\n")


def run(notes, *steps):
    model = Steps(*steps)
    tools = [ApplyPatchTool(editor=Editor("work"))]
    agent = Agent(
        "ana", instructions=notes.read_text(), model=ScriptedSdkModel(model.arespond), tools=tools
    )
    in_thread(
        lambda: Runner.run_sync(coherent(agent, files="memory/**", on_unguarded="raise"), "Go.")
    )
    return model


def test_a_stale_create_is_refused_with_its_repair(notes):
    steps = patch("create", "+- one\n+- mine\n+"), patch("create", "+- one\n+- peer\n+- mine\n+")
    model = run(notes, adding(notes), *steps)
    assert (model.refused, notes.read_text()) == ([0], "- one\n- peer\n- mine\n")


def test_a_patch_passes_and_a_stale_delete_does_not(notes):
    model = run(notes, adding(notes), patch("update", "@@\n-- one\n+- two\n"), patch("delete"))
    assert (model.refused, notes.read_text()) == ([1], "- two\n- peer\n")


def test_a_lone_agent_deletes_and_creates_in_one_turn(notes):
    model = run(notes, [patch("delete"), patch("create", "+- new")])
    assert (model.refused, notes.read_text()) == ([], "- new")


def test_coverage_names_a_shell_and_a_pickle_keeps_the_pattern(notes):
    agent = Agent("ana", tools=[ApplyPatchTool(editor=Editor("work")), ShellTool(executor=print)])
    copy = pickle.loads(pickle.dumps(coherent(agent, files="memory/**")))
    assert [entry.what for entry in coverage(copy) if not entry.guarded] == ['the tool "shell"']
