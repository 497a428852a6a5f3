"""Somebody else's MCP filesystem server, guarded by declaring its tools.

With `CCS_TEST_FILESYSTEM_SERVER` set to the command of the official server (the npm package
@modelcontextprotocol/server-filesystem), every test runs on that one too.
"""

import os
import sys
from pathlib import Path

import pytest

from ccs_core import CoherentVolume
from ccs_core.conformance import Call
from examples.own_framework import Agent, coherent
from tests.adapter_mcp.client import connect

SERVERS = {"python": [sys.executable, Path(__file__).with_name("plain_server.py")]}
if official := os.environ.get("CCS_TEST_FILESYSTEM_SERVER"):
    SERVERS["official"] = [official]


@pytest.fixture(scope="module", params=SERVERS)
def served(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    with connect(*SERVERS[request.param], root) as client:
        yield root, client


@pytest.fixture
def root(served):
    return served[0]


@pytest.fixture
def run(served):
    root, client = served
    files = CoherentVolume(root).tools(
        reads={"read_text_file": "path"},
        writes={"write_file": "path", "move_file": "destination"},
        edits={"edit_file": "path", "move_file": "source"},
    )

    def run(name, *turns, guarded=True):
        """Each turn is a list of calls, or something that happens while the model thinks."""
        turns, results = list(turns), []

        def model(messages):
            results[:] = [message.text for message in messages if message.role == "tool"]
            while turns and callable(turns[0]):
                turns.pop(0)()
            return turns.pop(0) if turns else "Done."

        agent = Agent(name, model, [])
        agent.call_tool = lambda call: client.call(call.tool, **call.arguments).text
        (coherent(agent, files=files) if guarded else agent).run()
        return results

    return run


def read(path):
    return [Call("read_text_file", {"path": str(path)})]


def write(path, content):
    return [Call("write_file", {"path": str(path), "content": content})]


def test_the_update_that_is_lost_unguarded_is_kept(root, run):
    file = root / "notes.md"

    def race(guarded, *afterwards):
        file.write_text("one\n")
        peer = lambda: run("ben", read(file), write(file, "one\nben\n"), guarded=guarded)  # noqa: E731
        stale = write("notes.md", "one\nana\n")
        return run("ana", read("notes.md"), peer, stale, *afterwards, guarded=guarded)

    race(False)
    assert file.read_text() == "one\nana\n"
    results = race(True, read(file), write(file, "one\nben\nana\n"))
    lead, repair, why, *_ = results[1].splitlines()
    assert lead.startswith("Not saved: to keep both changes, call write_file again")
    assert repair == '"one\\nben\\nana\\n"'
    assert why.startswith('"notes.md" was changed by "ben"')
    assert results[2] == "one\nben\n"
    assert file.read_text() == "one\nben\nana\n"
    assert [v.writer for v in CoherentVolume(root).history(file)] == ["external", "ben", "ana"]


def test_parallel_edits_take_turns_and_are_all_kept(root, run):
    (root / "list.md").write_text("".join(f"todo {number}\n" for number in range(8)))
    edits = [[{"oldText": f"todo {n}", "newText": f"done {n}"}] for n in range(8)]
    run("ana", [Call("edit_file", {"path": "list.md", "edits": edit}) for edit in edits])
    assert (root / "list.md").read_text() == "".join(f"done {number}\n" for number in range(8))
    assert len(CoherentVolume(root).history("list.md")) == 9


def test_a_move_is_recorded_on_both_files_and_cannot_bury_an_unread_one(root, run):
    (root / "a.md").write_text("a"), (root / "b.md").write_text("b")
    moves = [[Call("move_file", {"source": "a.md", "destination": to})] for to in ("b.md", "c.md")]
    results = run("ana", *moves)
    assert "you have not read it" in results[0]
    last = [CoherentVolume(root).history(name)[-1] for name in ("a.md", "b.md", "c.md")]
    assert [(v.writer, v.value) for v in last] == [("ana", None), ("external", "b"), ("ana", "a")]
