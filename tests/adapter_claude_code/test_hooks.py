import json

import pytest

from ccs_adapters.claude_code import conversation
from ccs_adapters.claude_code.hook import answer
from ccs_core import CoherentVolume, InvalidInput, LeaseUnavailable
from tests.adapter_claude_code.claude import Claude
from tests.support.processes import until

CHANGED = '[memory] "CLAUDE.md" changed; re-read before use.'


@pytest.fixture
def ana(project):
    return Claude(project, "ana")


@pytest.fixture
def ben(project):
    return Claude(project, "ben")


@pytest.fixture
def file(project):
    return project / "CLAUDE.md"


@pytest.fixture
def volume(project):
    return CoherentVolume(project, name="peer")


def versions(volume):
    return [(record.writer, record.value) for record in volume.history("CLAUDE.md")]


@pytest.mark.parametrize("batches", [True, False])
def test_a_stale_write_or_edit_is_denied_with_the_diff(project, file, volume, batches):
    ana, ben = (Claude(project, name, batches=batches) for name in ("ana", "ben"))
    ana.read(), ben.read()
    assert ben.write("one\nben\n") is None
    for denial in (ana.write("one\nana\n"), ana.write("one\nana\n"), ana.edit("one", "1")):
        assert denial.startswith("Not saved:")
        assert '"CLAUDE.md" was changed by "claude ben"' in denial
        assert denial.endswith("> + ben")
    assert [kept.value for kept in volume.refused(file)] == ["one\nana\n", "one\nana\n", "1\n"]
    ana.read()
    assert ana.edit("ben\n", "ben\nana\n") is None
    assert versions(volume)[1:] == [("claude ben", "one\nben\n"), ("claude ana", "one\nben\nana\n")]
    assert ana.context == []


@pytest.mark.parametrize("batches", [True, False])
def test_the_repair_of_a_write_or_an_edit_passes_with_no_read(project, file, volume, batches):
    ana = Claude(project, "ana", batches=batches)
    ana.read()
    volume.append(file, "ben\n")
    assert 'call Write again with this as "content"' in (denial := ana.write("one\nana\n"))
    assert ana.write(json.loads(denial.splitlines()[1])) is None
    volume.append(file, "cy\n")
    assert "call Edit again with the same arguments" in ana.edit("one", "1")
    assert [ana.edit("one", "1"), ana.edit("ana", "Ana")] == [None, None]
    assert file.read_text() == "1\nben\nAna\ncy\n"
    assert (ana.context, volume.core.unsaved(), volume.core.doctor().findings) == ([], [], [])


def test_a_refusal_counts_only_once_its_batch_has_ended(ana, file, volume):
    ana.read()
    volume.append(file, "ben\n")
    assert ana.write("one\nana\n", last=False)
    assert ana.write("one\nben\nana\n")
    assert ana.write("one\nben\nana\n") is None


def test_a_resend_after_a_read_is_denied_once_more_and_then_a_finding(ana, file, volume):
    ana.read()
    volume.append(file, "ben\n")
    ana.write("one\nana\n"), ana.read()
    assert 'this drops "ben"' in ana.write("one\nana\n")
    assert ana.write("one\nana\n") is None
    assert [finding.kind for finding in volume.core.doctor().findings] == ["lost-update"]


def test_claude_is_told_when_it_drops_its_own_change(ana, file, volume):
    ana.read()
    volume.append(file, "ben\n")
    ana.write("one\nana\n")
    assert ana.write("one\nben\n") is None
    assert 'drops "ana"' in ana.context[0]
    assert [refusal.value for refusal in volume.core.unsaved()] == ["one\nana\n"]


def test_a_lone_conversation_is_never_denied_or_told_anything(ana, file):
    ana.prompt(), ana.read()
    denials = [
        ana.edit("one", "two", last=False),
        ana.edit("two", "three", last=False),
        ana.write("four  \n", afterwards=lambda: file.write_text("four\n")),
        ana.write("four\n"),
        ana.write("new", "MEMORY.md"),
        ana.edit("new", "newer", "MEMORY.md"),
    ]
    ana.prompt()
    assert (denials, ana.context) == ([None] * 6, [])


def test_each_subagent_has_its_own_view(project, ana):
    first, second = Claude(project, "ana", "agent-1"), Claude(project, "ana", "agent-2")
    ana.read(), first.read()
    assert "you have not read it" in second.write("blind")
    assert first.write("first\n") is None
    assert 'by "claude ana agent agent-1"' in ana.write("parent\n")


def test_an_edit_needs_no_read_and_is_not_one(ana, file):
    assert ana.edit("one", "two") is None
    assert "you have not read it" in ana.write("blind")
    assert file.read_text() == "two\n"


def test_a_read_does_not_vouch_for_a_write_of_the_same_batch(ana, file):
    ana.read()
    file.write_text("two\n")
    ana.read(last=False)
    assert "external" in ana.write("from one\n")
    assert ana.write("from two\n") is None


def test_a_read_that_the_user_declined_is_no_read(ana):
    ana.read(meanwhile=lambda: "declined")
    assert "you have not read it" in ana.write("blind")


def test_a_change_just_after_a_read_is_not_taken_as_seen(ana, file):
    ana.read(afterwards=lambda: file.write_text("two\n"))
    assert ana.context == [CHANGED]
    assert "external" in ana.write("from one\n")


@pytest.mark.parametrize("moment", [Claude.prompt, Claude.end_batch])
def test_a_shell_write_is_seen_afterwards_and_told_once(ana, file, volume, moment):
    ana.read()
    shell = {"tool_name": "Bash", "tool_input": {"command": "echo two > CLAUDE.md"}}
    assert ana.fire("PreToolUse", **shell) is None
    file.write_text("two\n")
    moment(ana), moment(ana)
    assert ana.context == [CHANGED]
    assert versions(volume) == [("external", "one\n"), ("external", "two\n")]


@pytest.mark.parametrize("hooks_hear_the_read", [True, False])
def test_a_deleted_file_is_written_again_only_after_a_read(ana, file, hooks_hear_the_read):
    ana.read()
    file.unlink()
    assert all("forgotten" in ana.write("ghost") for _ in range(2))
    if hooks_hear_the_read:
        ana.read()
    else:
        ana.end_batch({"tool_name": "Read", "tool_input": {"file_path": str(file)}})
    assert ana.write("new") is None


@pytest.mark.parametrize("outcome", ["declined", None])
def test_peers_are_kept_off_until_the_write_has_run_or_is_declined(ana, ben, volume, outcome):
    ana.read(), ben.read()

    def peers_try():
        assert 'leased to "claude ana"' in ben.write("ben\n")
        with pytest.raises(LeaseUnavailable):
            volume.append("CLAUDE.md", "peer\n")
        return outcome

    ana.write("ana\n", meanwhile=peers_try)
    assert volume.append("CLAUDE.md", "peer\n").value == ("one" if outcome else "ana") + "\npeer\n"


@pytest.mark.parametrize("watched", [True, False])
def test_a_write_that_outwaits_its_lease_is_told_what_it_replaced(
    ana, volume, monkeypatch, watched
):
    monkeypatch.setattr(conversation, "_LEASE_SECONDS", 0.01)
    ana.read()

    def peer_appends():
        until(lambda: not volume.core.engine.ledger.leases.live())
        volume.append("CLAUDE.md", "peer\n")

    look = (lambda: volume.read("CLAUDE.md")) if watched else None
    ana.write("one\nana\n", meanwhile=peer_appends, afterwards=look)
    assert '"peer" changed "CLAUDE.md" while your Write was waiting' in ana.context[0]
    assert ana.context[0].endswith("> + peer")
    assert [value for _, value in versions(volume)] == ["one\n", "one\npeer\n", "one\nana\n"]
    assert "Not saved" in ana.write("one\nana\nmore\n")


def test_a_write_that_a_watcher_recorded_first_is_still_the_writers_own(ana, volume):
    ana.read()
    ana.write("two\n", afterwards=lambda: volume.read("CLAUDE.md"))
    ana.edit("two", "three", afterwards=lambda: volume.read("CLAUDE.md"))
    assert (ana.write("four\n"), ana.context) == (None, [])


def test_a_change_on_top_of_a_write_is_a_version_of_its_own(ana, file, volume):
    ana.read()
    ana.write("two\n", afterwards=lambda: file.write_text("two\nby hand\n"))
    assert versions(volume)[1:] == [("claude ana", "two\n"), ("external", "two\nby hand\n")]
    assert ana.context == [CHANGED]


def test_other_files_are_left_alone_and_open_no_ledger(project, ana, tmp_path):
    (tmp_path / "other").mkdir()
    for path in ("code.py", tmp_path / "other/CLAUDE.md"):
        (project / path).write_text("theirs")
        assert ana.write("blind", path) is None
    ana.prompt()
    assert not list(tmp_path.rglob(".ccs"))


def configure(project, content):
    (project / ".claude").mkdir()
    (project / ".claude/ccs.json").write_text(content)


def test_configured_patterns_and_folders_outside_the_project(project, ana, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("CCS_URL", f"sqlite:///{tmp_path}/shared.db")
    configure(project, json.dumps({"managed": ["*.ipynb"], "folders": ["~/auto"]}))
    (tmp_path / "auto").mkdir()
    memory, notebook = tmp_path / "auto/MEMORY.md", project / "a.ipynb"
    for path in (memory, notebook):
        path.write_text("one")
        ana.read(path)
    memory.write_text("two"), notebook.write_text("two")
    ana.prompt()
    assert ana.context[0].count("MEMORY.md") == ana.context[0].count("a.ipynb") == 1
    assert "Not saved" in ana.write("stale", memory)
    edit = {"notebook_path": str(notebook), "new_source": "x"}
    assert "Not saved" in ana.fire("PreToolUse", tool_name="NotebookEdit", tool_input=edit)
    assert ana.write("unmanaged now") is None


def test_with_no_ledger_to_ask_a_write_is_denied_and_a_read_is_not(ana, file, monkeypatch):
    monkeypatch.setenv("CCS_URL", "nonsense")
    ana.batches = False
    assert "can't check this write" in ana.write("x")
    assert ana.write("x", "code.py") is None
    with pytest.raises(InvalidInput):
        ana.read()
    assert file.read_text() == "one\n"


@pytest.mark.parametrize("content", ['{"managed": "memory"}', '{"manged": []}', "{", "[]"])
def test_a_broken_configuration_denies_writes_and_names_itself(project, ana, content):
    configure(project, content)
    ana.batches = False
    assert "ccs.json" in ana.write("x")
    with pytest.raises(InvalidInput):  # An error blocks nothing, so Claude can mend the file.
        ana.write("{}", ".claude/ccs.json")


def test_a_session_starts_with_the_health_gate(project, ana, monkeypatch):
    def start():
        return answer({**ana.common, "hook_event_name": "SessionStart", "source": "startup"})

    (project / "CLAUDE.md").unlink()
    assert start() is None
    assert not (project / ".ccs").exists()
    ana.read()
    assert start() is None

    CoherentVolume(project).core.health.fresh("daily-summary", 60)
    output = start()
    assert output["systemMessage"].startswith("Memory is unhealthy:")
    assert "daily-summary" in output["systemMessage"]
    assert output["hookSpecificOutput"] == {
        "hookEventName": "SessionStart",
        "additionalContext": f"[memory] {output['systemMessage']}",
    }
    monkeypatch.setenv("CCS_URL", "nonsense")
    assert "Can't use a ledger URL" in start()["systemMessage"]


def test_the_ledger_is_off_limits(ana):
    assert "belongs to the ledger" in ana.write("x", ".ccs/ledger.db")


@pytest.mark.parametrize(
    "event",
    [
        {},
        {"hook_event_name": "SomethingNew"},
        {"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": None},
        {"hook_event_name": "PostToolUse", "tool_name": "Read", "tool_input": {"file_path": 5}},
        {"hook_event_name": "PostToolBatch", "tool_calls": [None, {}]},
    ],
)
def test_events_that_name_no_file_get_no_answer(project, event):
    assert answer(event) is None


def test_why_counts_what_claude_has_read(ana, volume):
    volume.append("CLAUDE.md", "Maria owns billing.\n")
    assert volume.core.why("Maria owns billing").kind == "not-retrieved"
    ana.read()
    assert volume.core.why("Maria owns billing").verdict == "reached"
