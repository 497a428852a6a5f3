"""Where Claude Code keeps memory, what it loads by itself, and what a Read shows."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ccs_adapters.claude_code.config import _FIRST_DEFAULTS
from ccs_adapters.claude_code.install import install
from ccs_core import CoherentVolume
from tests.adapter_claude_code.claude import Claude
from tests.support.steps import LONG, adding, file_with
from tests.support.systems import WINDOWS, links

STAMPED = "---\ntype: feedback\nmodified: 2026-12-25T10:00:0{}Z\n---\nUse {}.\n"


def add_worktree(repo, folder):
    if WINDOWS and not shutil.which("git"):
        pytest.skip("There is no git.")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", "-C", repo]
    for words in (["init"], ["commit", "--allow-empty", "-mBegin"], ["worktree", "add", folder]):
        subprocess.run([*git, *words], check=True, capture_output=True)


@pytest.fixture
def repo(project):
    (project / ".git").mkdir()
    install(project, [], [], shared=False)
    return project


@pytest.fixture
def auto(repo):
    return Path.home() / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(repo)) / "memory"


@pytest.fixture
def ana(repo):
    return Claude(repo, "ana")


def is_guarded(claude, path):
    file = file_with(path, "one\n")
    claude.read(file)
    adding(file)()
    claude.prompt()
    return bool(claude.context.pop() and claude.write("one\nmine\n", file))


@pytest.mark.parametrize(
    "place",
    [
        "{auto}/MEMORY.md",
        "{auto}/feedback_testing.md",
        "{home}/.claude/CLAUDE.md",
        "{home}/.claude/rules/style.md",
        "{home}/.claude/agent-memory/reviewer/MEMORY.md",
        "{repo}/.claude/agent-memory/reviewer/notes.md",
        "{repo}/.claude/agent-memory-local/reviewer/notes.md",
        "{repo}/.claude/rules/api.md",
        "{repo}/memory/notes.md",
        "{repo}/../CLAUDE.md",
    ],
)
@pytest.mark.parametrize("start", [".", "backend/api", "../tree", ".claude/worktrees/x"])
def test_every_place_from_wherever_the_session_began(repo, auto, place, start, monkeypatch):
    folder = (repo / start).resolve()
    add_worktree(repo, folder) if "tree" in start else folder.mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(folder))
    assert is_guarded(Claude(folder, "ana"), place.format(auto=auto, home=Path.home(), repo=repo))


def test_sessions_in_and_around_a_worktree_share_its_volume(repo, monkeypatch):
    add_worktree(repo, tree := repo / ".claude/worktrees/x")
    notes = file_with(tree / "memory/notes.md", "one\n")
    for name, start in (("ana", repo), ("ben", tree)):
        monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(start))
        claude = Claude(tree, name)
        assert claude.read(notes) is claude.write(name, notes) is None
    writers = [record.writer for record in CoherentVolume(tree).history(notes)]
    assert writers == ["external", "claude ana", "claude ben"]


def test_settings_that_move_it(repo, ana, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "work"))
    file_with(tmp_path / "work/settings.json", json.dumps({"autoMemoryDirectory": "~/kept"}))
    assert is_guarded(ana, tmp_path / "work/CLAUDE.md")
    assert is_guarded(ana, Path.home() / "kept/topic.md")


def test_an_older_installs_list_means_the_defaults(repo, ana):
    file_with(repo / ".claude/ccs.json", json.dumps({"managed": _FIRST_DEFAULTS}))
    assert is_guarded(ana, repo / ".claude/rules/api.md")


def test_the_rest_of_its_own_folder_is_left_alone(ana):
    assert ana.write("{}", file_with(Path.home() / ".claude/settings.json", "{}")) is None
    assert not (Path.home() / ".claude/.ccs").exists()


@pytest.mark.parametrize("late", [False, True], ids=["before the hook", "after it"])
def test_its_own_stamp_is_no_peers_change(ana, auto, late):
    file = file_with(auto / "feedback.md", STAMPED.format(0, "npm"))
    ana.read(file)
    stamp = lambda: file.write_text(STAMPED.format(1, "pnpm"))  # noqa: E731
    ana.write(
        "---\ntype: feedback\n---\nUse pnpm.\n",
        file,
        afterwards=None if late else stamp,
        last=False,
    )
    stamp()
    ana.end_batch()
    assert (ana.edit("pnpm", "bun", file), ana.context) == (None, [])


def test_the_writer_is_told_when_the_index_outgrows_what_is_loaded(ana, auto):
    index, fits = auto / "MEMORY.md", "---\na: 1\n---\n<!-- x -->\n" + "- note\n" * 199 + "- last\n"
    auto.mkdir(parents=True)
    ana.write(fits, index)
    assert ana.context == []
    ana.edit("- last\n", "- last\n- Never deploy on Friday.\n- more\n", index)
    assert 'last 2 lines, from "- Never deploy on Friday." on' in ana.context.pop()
    ana.edit("- more\n", "", index)
    assert ana.context == []
    ana.write("x" * 25_001, index)
    assert "25 KB" in ana.context.pop()


def test_what_is_loaded_at_the_start_counts_as_read_as_far_as_it_is(repo, ana, auto):
    index = file_with(auto / "MEMORY.md", LONG + LONG.replace("fact", "late"))
    ana.fire("SessionStart", source="startup")
    assert "won't see its last 100 lines" in ana.context.pop()
    assert ana.write("two\n") is None
    assert '"- late 50"' in ana.write(LONG, index)


@pytest.mark.parametrize("source", ["resume", "fork"])
def test_a_resumed_chat_still_has_its_old_copy(repo, ana, source):
    ana.read()
    adding(repo / "CLAUDE.md")()
    later = Claude(repo, "ana" if source == "resume" else "fork")
    later.fire("SessionStart", source=source)
    assert later.write("one\nmine\n")


@links
@pytest.mark.parametrize("link", ["shared", "shared/style.md"])
def test_rules_that_are_linked_in(repo, ana, tmp_path, link):
    file_with(tmp_path / "shared/style.md", "one\n")
    (repo / ".claude/rules" / link).parent.mkdir(parents=True)
    (repo / ".claude/rules" / link).symlink_to(tmp_path / link)
    ana.read(path := ".claude/rules/shared/style.md")
    adding(tmp_path / "shared/style.md")()
    assert "+ - peer" in ana.write("one\nmine\n", path)


def test_a_loaded_file_that_changes_is_told_and_may_still_be_edited(repo, ana):
    ana.fire("SessionStart", source="startup")
    adding(repo / "CLAUDE.md")()
    ana.prompt()
    assert '"CLAUDE.md" changed' in ana.context.pop()
    assert ana.edit("one", "two") is None
    assert ana.write("two\n")


@pytest.mark.parametrize("by", ["nobody", "itself", "a peer"])
def test_the_reader_is_told_that_the_copy_after_a_compaction_may_be_old(repo, ana, by):
    ana.fire("SessionStart", source="startup")
    if by != "nobody":
        ana.edit("one\n", "one\n- peer\n") if by == "itself" else adding(repo / "CLAUDE.md")()
    ana.fire("SessionStart", source="compact")
    assert ["+ - peer" in words for words in ana.context] == ([] if by == "nobody" else [True])
    assert bool(ana.write("two\n")) == (by != "nobody")


@pytest.mark.parametrize("subagent", [None, "helper"])
def test_a_read_from_before_a_compaction_allows_an_edit_and_no_write(repo, subagent):
    claude, notes = Claude(repo, "ana", subagent), file_with(repo / "memory/notes.md", LONG)
    claude.read(notes)
    claude.fire("PostCompact") if subagent else claude.fire("SessionStart", source="compact")
    assert "no longer in this chat" in claude.write("- summary\n", notes)
    assert claude.edit("- fact 7\n", "- seven\n", notes) is None
    assert claude.read(notes) is claude.write("- summary\n", notes) is None


def test_pages_add_up_and_one_alone_allows_only_an_edit(repo, ana):
    notes = file_with(repo / "memory/notes.md", LONG)
    ana.read(notes, limit=100)
    assert "from line 101" in ana.write("- fact 0\n", notes)
    assert ana.edit("- fact 7\n", "- seven\n", notes) is None
    ana.read(notes, offset=101)
    assert ana.write("- fact 0\n", notes) is None


def test_a_read_that_claude_code_cuts_off_is_a_page(repo, ana):
    notes = file_with(repo / "memory/notes.md", LONG)
    call = {"tool_name": "Read", "tool_input": {"file_path": str(notes)}}
    ana.fire("PreToolUse", **call)
    ana.fire("PostToolUse", **call, tool_response={"file": {"content": LONG[:90]}})
    assert ana.write(LONG[:90], notes)
