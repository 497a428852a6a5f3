"""Tools that use `open()`, declared with `files=`, in a plain agent loop."""

import asyncio
import gc
import locale
import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput, LedgerError
from ccs_core.calls import Guard
from ccs_core.conformance import Call
from examples.own_framework import Agent, coherent
from tests.support.processes import exit_code_of, in_processes, in_thread, in_threads
from tests.support.systems import KILLED, die


def load(path):
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return "No such file."


def save(path, content):
    with open(path, "w") as file:
        file.write(content)
    return "Saved."


def add(path, line):
    return save(path, load(path) + line)


def declare(volume, **options):
    uses = {"reads": {"load": "path"}, "writes": {"save": "path"}, "edits": {"add": "path"}}
    return volume.tools(**uses | options)


def run(name, files, *turns, **options):
    """Each turn is a call, a list of calls, or something that happens while the model thinks."""
    turns, heard = list(turns), []

    def model(messages):
        heard[:] = [message.text for message in messages[1:] if message.role != "assistant"]
        while turns and callable(turns[0]):
            turns.pop(0)()
        if not turns:
            return "Done."
        return turn if isinstance(turn := turns.pop(0), list) else [turn]

    agent = Agent(name, model, [load, save, add])
    (coherent(agent, files=files, **options) if files else agent).run()
    return heard


def loading(path="root/notes.md"):
    return Call("load", {"path": path})


def saving(content, path="root/notes.md"):
    return Call("save", {"path": path, "content": content})


def adding(line):
    return Call("add", {"path": "root/notes.md", "line": line})


def test_undeclared_the_update_is_lost(notes):
    run("ana", None, loading(), lambda: run("ben", None, adding("ben\n")), saving("one\nana\n"))
    assert notes.read_text() == "one\nana\n"


def test_declared_the_stale_call_is_refused_before_it_runs(notes, ana):
    files = declare(ana)
    heard = run(
        "ana",
        files,
        loading(),
        lambda: run("ben", files, loading(), saving("one\nben\n")),
        saving("one\nana\n"),
        saving("one\nana\n"),
        loading(),
        saving("one\nben\nana\n"),
        saving("one\nben\nana\nagain\n"),
    )
    assert heard[2].startswith('Not saved: this drops "ben"')
    assert heard[1].splitlines()[1:] == heard[2].splitlines()[1:]
    assert heard[1].startswith("Not saved:")
    assert '"notes.md" was changed by "ben"' in heard[1]
    assert "> + ben" in heard[1]
    assert heard[3:] == ["one\nben\n", "Saved.", "Saved."]
    assert [record.writer for record in ana.history(notes)] == ["external", "ben", "ana", "ana"]
    assert ana.refused(notes)[0].value == "one\nana\n"


def test_a_peers_change_is_told_and_an_edit_passes_but_clears_nothing(notes, ana):
    peer = lambda: ana.append("notes.md", "peer\n")  # noqa: E731
    heard = run("ben", declare(ana), loading(), peer, adding("ben\n"), saving("one\nben\n"))
    assert heard[1] == 'Saved.\n\n[memory] "notes.md" changed; re-read before use.'
    assert heard[2].startswith("Not saved")
    assert notes.read_text() == "one\npeer\nben\n"


def test_blind_and_deleted_files(notes, ana):
    heard = run(
        "ben",
        declare(ana),
        saving("blind"),
        loading(),
        notes.unlink,
        saving("ghost"),
        loading(),
        saving("new"),
    )
    assert "you have not read it" in heard[0]
    assert "forgotten" in heard[2]
    assert (heard[3:], notes.read_text()) == (["No such file.", "Saved."], "new")


def test_the_repair_passes_with_no_second_read(root, notes):
    volume = CoherentVolume(root)
    turns = [loading(), lambda: volume.append("notes.md", "ben\n"), saving("one\nana\n")]
    heard = run("ana", declare(volume), *turns, saving("one\nben\nana\n"))
    assert 'call save again with this as "content"' in heard[1]
    assert (heard[2:], notes.read_text()) == (["Saved."], "one\nben\nana\n")
    assert volume.core.unsaved() == []


def test_the_adapters_merge_is_made_once_the_tool_has_run(root, notes):
    volume = CoherentVolume(root)
    turns = [loading(), lambda: volume.append("notes.md", "ben\n"), saving("one\nana\n")]
    heard = run("ana", declare(volume), *turns, on_stale_write="merge")
    assert "merged with theirs" in heard[1]
    assert notes.read_text() == "one\nben\nana\n"
    assert [record.writer for record in volume.history("notes.md")][-1:] == ["ana"]
    assert volume.core.doctor().findings == []


def test_a_merge_that_cannot_be_written_is_a_refusal(root, notes, monkeypatch):
    def peer():
        volume.append("notes.md", "ben\n")
        patch.setattr(os, "replace", lambda *_: os.rmdir(root))  # It raises.

    volume = CoherentVolume(root)
    with monkeypatch.context() as patch:
        turns = [loading(), peer, saving("one\nana\n")]
        assert "Not saved" in run("ana", declare(volume), *turns, on_stale_write="merge")[1]
    assert volume.read("notes.md") == notes.read_text() == "one\nben\n"
    assert [one.value for one in volume.core.unsaved()] == ["one\nben\nana\n"]


def test_a_tool_that_uses_a_windows_code_page_has_shown_its_lines(root, notes, monkeypatch):
    notes.write_bytes(text := "- café\n- 日本\n".encode())
    monkeypatch.setattr(locale, "getencoding", lambda: "cp1252")
    monkeypatch.setitem(globals(), "open", partial(open, encoding="cp1252", newline=""))
    turns = [loading(), saving(text.decode("cp1252") + "- tea\n")]
    assert run("ana", declare(CoherentVolume(root)), *turns)[1] == "Saved."
    assert notes.read_bytes() == text + b"- tea\n"


def test_a_tool_that_empties_a_file_and_fails_is_a_finding(root, notes, monkeypatch):
    notes.write_bytes(b"- Kim likes green tea\n- Kim lives in Oslo\n")
    monkeypatch.setitem(globals(), "open", partial(open, encoding="ascii"))
    volume = CoherentVolume(root)
    with suppress(UnicodeError):
        run("ana", declare(volume), loading(), saving(notes.read_text() + "- 記\n"))
    assert [finding.kind for finding in volume.core.doctor().findings] == ["cut-short"]


def test_a_merging_volume_still_refuses_since_the_tool_would_not_write_the_merge(root, notes):
    volume = CoherentVolume(root, on_stale_write="merge")
    peer = lambda: notes.write_text("zero\none\n")  # noqa: E731
    assert "Not saved" in run("ben", declare(volume), loading(), peer, saving("one\ntwo\n"))[1]


def test_of_two_writes_in_one_turn_one_is_refused(notes, ana):
    heard = run("ben", declare(ana), loading(), [saving("one\na\n"), saving("one\nb\n")])
    assert sorted(text[:6] for text in heard[1:]) == ["Not sa", "Saved."]


def add_ten_lines(name):
    files = declare(CoherentVolume("root"))
    return run(
        name, files, *[[adding(f"{name} {n}a\n"), adding(f"{name} {n}b\n")] for n in range(5)]
    )


def test_parallel_edits_from_several_processes_are_all_kept(notes, ana):
    assert in_processes(add_ten_lines, [("a",), ("b",), ("c",)]) == [["Saved."] * 10] * 3
    assert len(set(notes.read_text().splitlines())) == len(ana.history(notes)) == 31


def test_other_files_pass_and_the_ledger_is_off_limits(root, notes, tmp_path):
    files = declare(CoherentVolume(root, "memory/**"))
    outside = str(tmp_path / "outside.md")
    heard = run("ben", files, saving("x"), saving("x", outside), saving("x", "root/.ccs/volume"))
    assert heard[:2] == ["Saved.", "Saved."]
    assert heard[2].startswith("Not run:")
    assert "belongs to the ledger" in heard[2]


def refusal(agent, tool, **arguments):
    with agent.tool_call(tool, arguments=arguments) as call:
        pass
    agent.before_model_call()
    return call.refusal


def test_ways_to_name_the_file(root, notes, ana, tmp_path):
    (root / "b.md").touch()
    files = ana.tools(
        reads={"load_many": "paths"},
        writes={"move": ("source", "target"), "save_notes": Path("notes.md"), "save": "path"},
    )
    agent = Guard(files=files).agent("ben")
    assert "not read" in refusal(agent, "save_notes")
    assert "not read" in refusal(agent, "move", source="new.md", target="b.md")
    assert 'the argument "path"' in refusal(agent, "save", file="notes.md")
    assert refusal(agent, "load_many", paths=[str(notes), "b.md"]) is None
    assert refusal(agent, "save_notes") is None
    assert refusal(agent, "move", source="new.md", target="b.md") is None

    elsewhere = Guard(files=declare(ana, relative_to=tmp_path)).agent("ben")
    assert refusal(elsewhere, "save", path="notes.md") is None
    assert "not read" in refusal(elsewhere, "save", path="root/notes.md")


def test_a_tool_that_fails_halfway_leaves_the_old_content_in_the_history(notes, ana):
    agent = Guard(files=declare(ana)).agent("ben")
    refusal(agent, "load", path="notes.md")
    with pytest.raises(TypeError), agent.tool_call("save", arguments={"path": "notes.md"}):
        save(notes, None)
    assert [(r.writer, r.value) for r in ana.history(notes)] == [("external", "one\n"), ("ben", "")]


def test_a_read_that_fails_counts_only_if_it_found_the_file_missing(notes, ana):
    agent = Guard(files=declare(ana)).agent("ben")

    def failing_read():
        with pytest.raises(RuntimeError), agent.tool_call("load", arguments={"path": "notes.md"}):
            raise RuntimeError
        agent.before_model_call()

    failing_read()
    assert "not read" in refusal(agent, "save", path="notes.md")
    refusal(agent, "load", path="notes.md")
    notes.unlink()
    failing_read()
    assert refusal(agent, "save", path="notes.md") is None


@pytest.fixture
def impatient(root, tmp_path):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/impatient.db", timeout=0.3)
    return CoherentVolume(root, core=core)


def test_the_file_is_held_from_begin_to_finish_in_whatever_threads(notes, impatient):
    agent = Guard(files=declare(impatient)).agent("ben")
    call = in_thread(agent.tool_call("add", arguments={"path": "notes.md"}).begin)
    with pytest.raises(LedgerError, match="locked"):
        impatient.append("notes.md", "peer\n")

    def tool():
        with call.current():
            impatient.append("notes.md", "through the volume\n")
            add(notes, "straight\n")

    in_thread(tool)
    assert in_thread(call.finish) is None
    impatient.append("notes.md", "peer\n")
    assert [r.writer for r in impatient.history(notes)] == ["external", "ben", "ben", "volume"]


def test_on_postgresql_too_a_hold_may_end_in_another_thread(root, notes, postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        volume = CoherentVolume(root, core=core)
        agent = Guard(core=core, files=declare(volume)).agent("ben")
        call = in_thread(agent.tool_call("add", arguments={"path": "notes.md"}).begin)
        add(notes, "ben\n")
        in_thread(call.finish)
        volume.append(notes, "peer\n")
        assert [r.writer for r in volume.history(notes)] == ["external", "ben", "volume"]


def die_inside_a_tool():
    agent = Guard(files=declare(CoherentVolume("root"))).agent("ben")
    with agent.tool_call("add", arguments={"path": "notes.md"}), open("root/notes.md", "w"):
        die()


def test_a_kill_inside_a_tool_blocks_nobody_and_the_old_content_is_kept(notes, ana):
    assert exit_code_of(die_inside_a_tool) == KILLED
    assert [record.value for record in ana.history(notes)] == ["one\n", ""]


def test_a_refused_or_abandoned_call_holds_nothing(notes, impatient):
    agent = Guard(files=declare(impatient)).agent("ben")
    refused = agent.tool_call("save", arguments={"path": "notes.md"}).begin()
    agent.tool_call("add", arguments={"path": "notes.md"}).begin()
    gc.collect()
    assert refused.refusal
    assert impatient.append("notes.md", "peer\n").version == 2


def test_a_call_that_is_cancelled_while_it_waits_for_the_file_lets_go(notes, ana):
    agent = Guard(files=declare(ana)).agent("ben")
    first, second = (agent.tool_call("add", arguments={"path": "notes.md"}) for _ in range(2))

    async def main():
        await first.abegin()
        waiting = asyncio.create_task(second.abegin())
        await asyncio.sleep(0)
        waiting.cancel()
        await first.afinish()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(main())
    assert ana.append("notes.md", "peer\n").version == 2


def test_a_reader_never_sees_a_half_written_file(notes, ana):
    agent, emptied = Guard(files=declare(ana)).agent("ben"), threading.Event()
    looked = threading.Event()
    load_from_disk = ana._files.folder.load

    def slow_tool():
        with agent.tool_call("add", arguments={"path": "notes.md"}), open(notes, "w") as file:
            ana._files.folder.load = lambda item: (load_from_disk(item), looked.set())[0]
            emptied.set()
            looked.wait()
            file.write("whole\n")

    def reader():
        emptied.wait()
        return ana.read("notes.md")

    assert in_threads(slow_tool, reader)[1] == "whole\n"
    assert [record.value for record in ana.history(notes)] == ["one\n", "whole\n"]


def test_an_observing_core_refuses_nothing_and_traces_what_it_would_have(root, notes):
    core = CoherenceAdapterCore("memory://", observe_only=True)
    volume = CoherentVolume(root, core=core, on_stale_read="raise")
    agent = Guard(core=core, files=declare(volume)).agent("ben")
    refusal(agent, "load", path="notes.md"), volume.read(notes)
    notes.write_text("two\n")
    assert refusal(agent, "save", path="notes.md") is refusal(agent, "save") is None
    assert volume.read(notes) == "two\n"
    kinds = [event.kind for event in core.trace()]
    assert (kinds.count("would-refuse"), kinds.count("stale-read")) == (1, 1)


def test_bad_declarations(ana):
    with pytest.raises(InvalidInput, match=r"volume\.tools"):
        Guard(files={"save": "path"})
    for writes in (["save"], {"save": None}, {save: "path"}):
        with pytest.raises(InvalidInput, match="writes= maps tool names"):
            ana.tools(writes=writes)


@pytest.mark.parametrize(
    ("root", "given", "guarded"),
    [
        ("/", "/plan.md", True),
        ("/", "plan.md", True),
        ("/memories/", "/memories/./plan.md", True),
        ("/memories", "/plan.md", False),
        ("/memories", "/memories/../plan.md", False),
    ],
)
def test_a_tool_with_a_virtual_root(core, root, given, guarded):
    volume = CoherentVolume("virtual", core=core)
    volume.write("plan.md", "unread\n")
    agent = Guard(core=core, files=volume.tools(writes={"save": "path"}, virtual_root=root)).agent(
        "a"
    )
    with agent.tool_call("save", None, {"path": given, "content": "mine\n"}) as call:
        pass
    assert bool(call.refusal) == guarded


def test_a_notice_that_a_model_copied_into_its_refused_write_is_no_part_of_its_change(notes, ana):
    copied = 'one\n[memory] "notes.md" changed; re-read before use.\nben\n'
    peer = lambda: ana.append("notes.md", "peer\n")  # noqa: E731
    turns = loading(), peer, saving(copied), loading(), saving("one\npeer\nben\n")
    assert run("ben", declare(ana), *turns)[-1] == "Saved."
    assert ana.core.unsaved() == []
