"""What only Windows does to files, pipes and names. `.ci/run` runs these under Wine."""

import os
import re
import subprocess
import sys

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput, StaleView
from ccs_core.ledger import systems
from tests.support.processes import Peer, PeerError
from tests.support.systems import on_windows

pytestmark = on_windows


@pytest.fixture
def after_a_refusal(monkeypatch):
    """Does something once Windows has turned us away, and before we try again."""

    def plan(act):
        tries = systems.tries

        def watched(*arguments):
            for number, _ in enumerate(tries(*arguments)):
                if number == 1:
                    act()
                yield True

        monkeypatch.setattr(systems, "tries", watched)

    return plan


@pytest.mark.parametrize("left", ["two\n", None])
def test_a_write_or_a_delete_waits_out_a_reader(notes, ana, after_a_refusal, left):
    ana.read(notes)
    with notes.open() as reader:
        after_a_refusal(reader.close)
        ana.write(notes, left) if left else ana.forget(notes)
        assert reader.closed
    assert (notes.read_text() if notes.exists() else None) == left


@pytest.mark.parametrize("left", ["two\n", None])
def test_what_an_editor_saved_while_we_waited_for_it_is_kept(notes, ana, after_a_refusal, left):
    ana.read(notes)
    with notes.open("ab") as editor:
        after_a_refusal(lambda: editor.closed or (editor.write(b"by hand\n"), editor.close()))
        with pytest.raises(StaleView):
            ana.write(notes, left) if left else ana.forget(notes)
    assert notes.read_text() == "one\nby hand\n"


def test_a_reader_that_stays_stops_a_delete_but_no_write(root, notes, ana, monkeypatch):
    monkeypatch.setattr(systems, "_READER_SECONDS", 0.05)
    ana.read(notes)
    with notes.open():
        ana.write(notes, "2\n")
        with pytest.raises(PermissionError):
            ana.forget(notes)
    assert ana.read(notes) == notes.read_text() == "2\n"
    assert sorted(os.listdir(root)) == [".ccs", "notes.md"]


def test_a_lock_keeps_another_process_out_until_its_holder_dies(core):
    taking = "bool(held := core.engine.ledger.locks.take(['plan']))"
    with Peer(core.url, timeout=0.2) as second:
        with Peer(core.url) as first:
            assert first.open()(taking)
            with pytest.raises(PeerError, match="LockTimeout"):
                second.open()(taking)
        assert second(taking)


@pytest.mark.parametrize("command", ["diff", "history", "show"])
def test_a_pipe_takes_any_character(command):
    with CoherenceAdapterCore() as core:
        for text in ("a\n", "a → 小明 ✅\n"):
            core.agent("ana").write("plan", text)
    output = subprocess.check_output([sys.executable, "-m", "ccs_core.cli", command, "plan"])
    assert "→ 小明 ✅" in output.decode()


@pytest.mark.parametrize(
    "spelling",
    ["memory\\NOTES.md", "MEMORY/notes.md.", "{}\\memory/notes.MD", "\\\\?\\{}\\Memory\\Notes.md"],
)
def test_every_spelling_of_a_path_is_one_key(root, ana, ben, spelling):
    ana.write("Memory/Notes.md", "one\n")
    spelling = spelling.format(str(root).upper())
    ben.write(spelling, ben.read(spelling) + "two\n")
    with pytest.raises(StaleView):
        ana.write("Memory/Notes.md", "mine\n")
    assert ana.list() == ["Memory/Notes.md"]


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(("stored", "used"), [("Kim/Card.md", "kim/card.md"), ("Zoë.md", "ZOË.md")])
def test_a_deleted_file_stays_deleted_in_any_spelling(root, ana, ben, stored, used, by_hand):
    ben.write(stored, "4111\n")
    ana.read(used)
    (root / stored).unlink() if by_hand else ben.forget(stored)
    with pytest.raises(StaleView):
        ana.write(used, "4111\nmore\n")
    ana.forget(used, purge=True, force=True)
    assert [record.value for record in ben.history(stored)] == [None, None]


def test_a_file_that_is_made_again_in_another_case_goes_on_from_its_history(root, ana):
    ana.write("Notes.md", "one\n")
    (root / "Notes.md").unlink()
    (root / "NOTES.md").write_bytes(b"two\n")
    ana.write("notes.md", ana.read("notes.md") + "three\n")
    assert [record.version for record in ana.history("NOTES.md")] == [1, 2, 3]


def test_a_script_gets_its_arguments_as_they_are(tmp_path):
    (tmp_path / "app.py").write_text("import sys; print(*sys.argv[1:])")
    arguments = ["*.py", "~", "%PATH%"]
    command = [sys.executable, "-m", "ccs_core.cli", "run", "app.py", *arguments]
    assert subprocess.check_output(command, text=True).split() == arguments


def test_a_suggested_command_runs_in_cmd(root, ana, ben):
    ana.write("Q&A notes.md", "one\n")
    ben.append("Q&A notes.md", "two\n")
    with pytest.raises(StaleView):
        ana.write("Q&A notes.md", "one\nthree\n")
    (finding,) = ana.core.doctor().findings
    (arguments,) = re.findall("`ccs (restore .*?)`", finding.fix)
    subprocess.run(
        f'"{sys.executable}" -m ccs_core.cli {arguments}', shell=True, cwd=root, check=True
    )
    assert ana.read("Q&A notes.md") == "one\ntwo\nthree\n"


@pytest.mark.parametrize("pattern", ["memory/**", "**/*.md", "memory/notes.md"])
def test_a_pattern_holds_for_a_file_that_is_made_later_in_another_case(root, pattern):
    ana, ben = (CoherentVolume(root, pattern, name=name) for name in ("ana", "ben"))
    ana.write("Memory/NOTES.MD", "one\n")
    with pytest.raises(StaleView):
        ben.write("memory/notes.md", "blind\n")
    assert ben.list() == ben.list("Memory/") == ["Memory/NOTES.MD"]


@pytest.mark.parametrize(
    "path", ["..\\out.md", "C:\\out.md", ".CCS\\volume", ".ccs./volume", "NUL"]
)
def test_no_path_leaves_the_root_or_reaches_the_ledger(ana, path):
    with pytest.raises(InvalidInput, match=r"outside|belongs to the ledger"):
        ana.read(path)
