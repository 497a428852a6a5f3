"""The harness's `Memory` and `FileSystem`."""

import asyncio
from pathlib import Path

import pytest
from pydantic_ai.capabilities import LocalWorkspace
from pydantic_ai.workspaces import LocalWorkspaceBackend
from pydantic_ai_harness.file_system import FileSystem
from pydantic_ai_harness.memory import (
    FileMemoryStore,
    InMemoryMemoryStore,
    Memory,
    SqliteMemoryStore,
)

from ccs_adapters.pydantic_ai import coherent, coverage
from ccs_core.conformance import Call
from tests.adapter_pydantic_ai.support import agent_with, run
from tests.support.modes import both, kinds, observing
from tests.support.steps import Steps, adding, file_with


def on_files():
    return FileMemoryStore("notes", workspace=LocalWorkspaceBackend(Path.cwd()))


@pytest.fixture(params=["files", "the run's workspace", "sqlite", "in memory"])
def memory(request):
    """Makes an agent's capabilities. Each has its own object for the one storage, if it can."""
    shared = InMemoryMemoryStore()
    return {
        "files": lambda: [Memory(store=on_files())],
        "the run's workspace": lambda: [
            LocalWorkspace("."),
            Memory(store=FileMemoryStore("notes")),
        ],
        "sqlite": lambda: [Memory(store=SqliteMemoryStore(database="notes.db"))],
        "in memory": lambda: [Memory(store=shared)],
    }[request.param]


def note(text, file="trip"):
    return Call("write_memory", {"content": text, "file": file})


LOOK, DELETE = (Call(f"{verb}_memory", {"file": "trip"}) for verb in ("read", "delete"))


def play(capabilities, core, *steps, name="ana"):
    agent = agent_with(name=name, capabilities=capabilities)
    run(coherent(agent, core=core) if core else agent, model := Steps(*steps))
    return model


@both
def test_two_stores_on_one_folder(wrapped, core, overlap, monkeypatch):
    """Unwrapped, both find the file as it was, and then both replace it."""
    from pydantic_ai_harness.memory import _file

    async def replace_together(workspace, target, content, replace=_file._replace_text):
        if target.endswith("trip.md") and not wrapped:
            await overlap.ameet()
        await replace(workspace, target, content)

    monkeypatch.setattr(_file, "_replace_text", replace_together)
    count = 10 if wrapped else 1
    models = {name: Steps(*(note(f"- {name}{n}") for n in range(count))) for name in ("ana", "bob")}
    agents = [
        agent_with((), m, n, capabilities=[Memory(store=on_files())]) for n, m in models.items()
    ]

    async def main():
        await asyncio.gather(
            *((coherent(a, core=core) if wrapped else a).run("Go.") for a in agents)
        )

    asyncio.run(main())
    assert Path("notes/main/trip.md").read_text().count("- ") == (20 if wrapped else 1)
    assert (core.refused(), kinds(core)) == ([], [])


@both
def test_a_delete_after_a_peers_append(wrapped, memory, core):
    guard = wrapped and core
    play(memory(), guard, note("- flights"))
    ana = play(
        memory(), guard, LOOK, lambda: play(memory(), guard, note("- visa"), name="bob"), DELETE
    )
    assert ana.refused == ([1] if wrapped else [])
    assert ("- visa" in play(memory(), guard, LOOK).heard[0]) == wrapped


def test_a_delete_of_what_was_read_or_never_read_passes(memory, core):
    ana = play(memory(), core, note("- a"), LOOK, note("- b"), DELETE, note("- c"))
    bob = play(memory(), core, DELETE, LOOK, name="bob")
    assert (ana.refused, bob.refused, kinds(core)) == ([], [], [])
    assert "- c" not in bob.heard[1]


@both
def test_a_peers_change_after_the_snapshot(wrapped, memory, core):
    guard = wrapped and core
    play(memory(), guard, note("- port 1", "MEMORY.md"))
    change = Call("write_memory", {"content": "port 2", "old_text": "port 1"})
    search = Call("search_memory", {"query": "nothing"})
    ana = play(memory(), guard, search, lambda: play(memory(), guard, change, name="bob"), search)
    assert "port 1" in ana.prompts[0].text
    assert [prompt.notices for prompt in ana.prompts] == [0, 0, wrapped]


def test_an_agents_own_notes_bring_no_notice(memory, core):
    ana = play(
        memory(), core, note("- a", "MEMORY.md"), note("- b", "MEMORY.md"), note("x", "../x")
    )
    assert ana.prompts[-1].notices == 0


def test_a_deleted_file_can_be_restored(core):
    capabilities = [Memory(store=on_files())]
    play(capabilities, core, note("- flights"), DELETE)
    key = next(event.key for event in core.trace() if event.kind == "forget")
    core.restore(key, 1)
    assert Path("notes/main/trip.md").read_text().strip() == "- flights"


def test_observing_names_the_delete(memory):
    with observing() as core:
        play(memory(), core, note("- flights"))
        ana = play(
            memory(), core, LOOK, lambda: play(memory(), core, note("- visa"), name="bob"), DELETE
        )
        assert ana.refused == []
        assert "would-refuse" in [event.kind for event in core.trace()]


@both
def test_the_file_system_tools(wrapped, core):
    file = file_with("memory/plan.md", "- milk\n")
    agent = agent_with(capabilities=[LocalWorkspace("."), FileSystem()])
    if wrapped:
        assert coverage(coherent(agent, core=core, files="memory/**")).ok
    stale = Call("write_file", {"path": "memory/plan.md", "content": "- milk\n- tea\n"})
    run(agent, Steps(Call("read_file", {"path": "memory/plan.md"}), adding(file), stale))
    assert file.read_text() == ("- milk\n- peer\n" if wrapped else "- milk\n- tea\n")


@both
def test_coverage_lists_the_memory(wrapped, core):
    agent = agent_with(capabilities=[Memory()])
    (entry,) = coverage(coherent(agent, core=core) if wrapped else agent)
    assert (entry.what, entry.guarded) == ("the memory's InMemoryMemoryStore", wrapped)
