"""What a wide pattern leaves out of the ledger, and what a rename is called."""

import os
import subprocess
import sys

import pytest

from ccs_core import CoherentVolume, StaleView, Watcher
from tests.support.steps import file_with
from tests.support.systems import WINDOWS

SECRETS = [".env", "app/.env.local", "id_ed25519", "certs/a.pem", ".ssh/config", ".git/config"]


def ledger_bytes(root):
    return b"".join(file.read_bytes() for file in (root / ".ccs").iterdir())


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_copied_by_nothing(root, ana, name):
    file_with(root / name, "TOKEN=hunter2\n")
    assert ana.read(name) == "TOKEN=hunter2\n"
    if not WINDOWS:
        os.symlink(root / name, root / "link.md")
        assert ana.read("link.md") == "TOKEN=hunter2\n"
    Watcher(ana, settle=0.01).check()
    assert ana.snapshot(prefix="").list() == []
    assert b"hunter2" not in ledger_bytes(root)


@pytest.mark.parametrize(
    ("pattern", "name"), [(".env", ".env"), ("**/*.pem", "a/b.pem"), ("**", ".env.example")]
)
def test_unless_a_pattern_names_it(root, pattern, name):
    file_with(root / name, "x\n")
    assert CoherentVolume(root, pattern).list() == [name]


@pytest.mark.parametrize(
    "rules", ["build/\n*.log\n!keep.log\n", "\ufeffbuild/\r\n*.log\r\n!keep.log"]
)
@pytest.mark.parametrize(
    ("pattern", "watched"),
    [("**", [".gitignore", "a.md", "keep.log", "sub/.gitignore"]), ("build/**", ["build/a.md"])],
)
def test_the_watcher_skips_what_git_ignores_unless_it_is_named(root, rules, pattern, watched):
    file_with(root / ".gitignore", rules), file_with(root / "sub/.gitignore", "*.md\n")
    for name in ("a.md", "build/a.md", "a.log", "keep.log", "sub/b.md"):
        file_with(root / name, "x\n")
    volume = CoherentVolume(root, pattern)
    Watcher(volume, settle=0.01).check()
    keys = volume.core.agent("x").keys("ccs:files")
    assert [key.partition("/")[2] for key in keys] == watched


def test_a_folder_that_is_ignored_whole_is_still_memory(root, notes, ana):
    file_with(root / ".gitignore", "*\n")
    Watcher(ana, settle=0.01).check()
    assert ana.core.agent("x").keys(ana.key(notes))


@pytest.mark.skipif(WINDOWS, reason="A rename leaves no time on the file.")
def test_a_renamed_file_is_called_so(root, notes, ana):
    ana.read(notes)
    os.renames(notes, root / "old/notes.md")
    watch = [sys.executable, "-m", "ccs_core.cli", "watch", "--once", "--root", root]
    assert "renamed to 'old/notes.md'" in subprocess.check_output(watch, text=True)
    with pytest.raises(StaleView, match=r'renamed to "old/notes\.md"') as refusal:
        ana.write(notes, "one\ntwo\n")
    assert "bring back" not in str(refusal.value)


def test_a_deleted_file_with_an_older_twin_is_not(root, ana):
    ana.write("twin.md", "same\n"), ana.write("a.md", "same\n")
    os.unlink(root / "a.md")
    with pytest.raises(StaleView, match="forgotten"):
        ana.write("a.md", "same\nmore\n")
