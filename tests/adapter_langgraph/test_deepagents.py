"""deepagents' file tools over a store, plain and guarded."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import coherent
from tests.adapter_langgraph.support import ASK, after, call, elsewhere, repairing, script, thread

FILE = {"file_path": "/plan.md"}
READ = call("read_file", **FILE)
WRITE = call("write_file", **FILE, content="start\nmine\n")


class Files:
    def __init__(self, store, wrap=lambda agent: agent):
        self.store, self.wrap = store, wrap
        self.backend = StoreBackend(namespace=lambda runtime: ("files",), store=store)
        elsewhere(self.backend.write, "/plan.md", "start\n")

    def peer_edits(self):
        elsewhere(self.backend.edit, "/plan.md", "start\n", "start\ntheirs\n")

    def peer_deletes(self):
        elsewhere(self.backend.delete, "/plan.md")

    def agent(self, *turns, **options):
        self.model = script(*turns)
        backend = StoreBackend(namespace=lambda runtime: ("files",))
        return self.wrap(
            create_deep_agent(self.model, backend=backend, store=self.store, **options)
        )

    @property
    def text(self):
        item = elsewhere(self.store.get, ("files",), "/plan.md")
        return item and item.value["content"]


@pytest.fixture(params=["store", "graph"])
def files(request, core):
    store = coherent(InMemoryStore(), core=core)
    return Files(store, coherent) if request.param == "graph" else Files(store)


def test_write_file_loses_a_peers_edit_unless_guarded(files):
    plain = Files(InMemoryStore())
    plain.agent(READ, after(plain.peer_edits, WRITE)).invoke(ASK)
    assert plain.text == "start\nmine\n"

    redo = call("write_file", **FILE, content="start\ntheirs\nmine\n")
    files.agent(READ, after(files.peer_edits, WRITE), READ, redo).invoke(ASK)
    assert files.model.statuses == ["success", "error", "success", "success"]
    assert files.text == "start\ntheirs\nmine\n"


@pytest.mark.parametrize("policy", ["raise", "merge"])
def test_write_file_keeps_both_edits_with_no_second_read(core, policy):
    files = Files(coherent(InMemoryStore(), core=core, on_stale_write=policy), coherent)
    files.agent(READ, after(files.peer_edits, WRITE), repairing).invoke(ASK)
    assert files.text == "start\ntheirs\nmine\n"
    assert files.model.statuses[1:] == (["success"] if policy == "merge" else ["error", "success"])
    assert core.unsaved() == []


def test_write_file_brings_back_a_deleted_file_unless_guarded(files):
    plain = Files(InMemoryStore())
    for each in (plain, files):
        each.agent(READ, after(each.peer_deletes, WRITE)).invoke(ASK)
    assert (plain.text, files.text) == ("start\nmine\n", None)


@pytest.mark.parametrize(
    "between",
    [
        call("ls", path="/"),
        call("glob", pattern="*.md"),
        call("edit_file", **FILE, old_string="no such text", new_string=""),
        call("edit_file", **FILE, old_string="start", new_string="begin"),
    ],
    ids=["ls", "glob", "failed edit", "edit"],
)
def test_a_tool_that_loads_the_file_without_showing_it_is_no_read(files, between):
    files.agent(READ, after(files.peer_edits, between), WRITE).invoke(ASK)
    assert files.model.statuses[-1] == "error"
    assert "theirs" in files.text


def test_edit_file_goes_on_top_of_a_peers_edit(files, core):
    edit = call("edit_file", **FILE, old_string="start", new_string="begin")
    files.agent(READ, after(files.peer_edits, edit)).invoke(ASK)
    assert (files.text, core.refused()) == ("begin\ntheirs\n", [])


def test_a_subagent_is_judged_by_its_own_reads(files):
    task = call("task", description="Add a line.", subagent_type="general-purpose")
    theirs = call("write_file", **FILE, content="start\ntheirs\n")
    files.agent(READ, task, READ, theirs, "added", WRITE).invoke(ASK)
    assert files.model.statuses == ["success", "success", "error"]
    assert files.text == "start\ntheirs\n"


def test_a_memory_file_in_the_system_prompt_counts_as_read(files):
    agent = files.agent(after(files.peer_edits, WRITE), memory=["/plan.md"])
    agent.invoke(ASK)
    assert files.text == "start\ntheirs\n"


def test_a_wrapped_agent_knows_that_the_memory_file_is_loaded_once_for_a_thread(core):
    files = Files(coherent(InMemoryStore(), core=core), coherent)
    agent = files.agent("hello", WRITE, memory=["/plan.md"], checkpointer=InMemorySaver())
    agent.invoke(ASK, thread())
    files.peer_edits()
    agent.invoke(ASK, thread())
    assert files.text == "start\ntheirs\n"
