"""`why` stops at the first no, and the commands print and exit as documented."""

import json

import pytest
from click.testing import CliRunner

from ccs_core import CoherenceAdapterCore, CoherentVolume, StaleView
from ccs_core.cli import main
from ccs_core.files.folder import Folder
from tests.diagnose.support import Chat

FACT = "The launch is on 12 May."


def outcome(core, subject, **how):
    found = core.why(subject, **how)
    assert [step.answer for step in found.steps[:-1]] == [True] * (len(found.steps) - 1)
    return found.verdict, found.kind, len(found.steps)


@pytest.mark.parametrize("subject", ["launch", "launch is on 12 may"])
def test_a_fact_is_followed_to_the_prompt_and_out_of_it(core, subject):
    assert outcome(core, subject) == ("never-written", None, 2)
    core.agent("bob").write("launch", FACT)
    assert outcome(core, subject) == ("lost", "not-retrieved", 3)
    chat = Chat(core)
    chat.call("look", lambda view: view.read("launch") and "Looked.")
    chat.ask()
    assert outcome(core, subject) == ("lost", "not-in-prompt", 4)
    chat.read("launch")
    chat.ask()
    assert outcome(core, subject) == ("reached", None, 4)
    assert outcome(core, subject, agent="cy") == ("lost", "not-retrieved", 3)
    chat.ask("Go on.", keep=1)
    assert outcome(core, subject) == ("lost", "compaction-drop", 4)
    core.agent("bob").forget("launch")
    assert outcome(core, subject) == ("forgotten", None, 2)


def test_a_mismatch_is_found_from_either_key_and_from_the_text(core):
    core.agent("bob").write("a/launch", FACT)
    core.agent("ana").read("launch/a")
    assert outcome(core, "a/launch") == outcome(core, FACT) == ("lost", "key-mismatch", 3)
    assert outcome(core, "launch/a") == ("lost", "key-mismatch", 2)


def test_a_refused_a_lost_and_a_replaced_write_are_told_apart(core):
    ana, bob = core.agent("ana"), core.agent("bob")
    ana.write("plan", "first idea")
    bob.write("plan", FACT)
    with pytest.raises(StaleView):
        ana.write("plan", "second idea")
    assert outcome(core, "second idea") == ("lost", "refused", 2)
    ana.write("plan", "third idea", force=True)
    assert outcome(core, FACT) == ("lost", "lost-update", 2)
    assert outcome(core, "first idea") == ("lost", "overwritten", 2)


def test_a_fact_that_was_only_in_the_chat(core):
    chat = Chat(core)
    chat.ask(FACT)
    chat.ask("Go on.", keep=1)
    assert outcome(core, "12 May") == ("lost", "compaction-drop", 2)


def test_with_no_match_it_says_so_and_shows_the_nearest(core, ccs):
    core.agent("bob").write("owners", "Tom runs the servers.\nMaria owns billing.")
    found = core.why("billing is owned by Maria")
    assert found.nearest[0] == {"key": "owners", "version": 1, "text": "Maria owns billing."}
    said = ccs("doctor", "--why", "billing is owned by Maria").output
    assert "No match" in said
    assert "Maria owns billing." in said
    assert "never" not in said.lower()
    assert core.why("ownres").nearest[0]["key"] == "owners"
    assert core.why("the wifi password").nearest == []


def test_what_the_trace_does_not_show_is_not_called_lost(core, ccs):
    (bob := core.agent("bob")).write("launch", FACT)
    core.agent("script").read("launch")
    assert outcome(core, FACT) == ("unknown", None, 4)
    assert "Lost" not in ccs("doctor", "--why", FACT).output
    bob.write("launch", "Launch: May 12th.")
    assert outcome(core, FACT) == ("unknown", None, 2)


def test_a_part_of_a_value_does_not_vouch_for_the_words_asked_about(core):
    core.agent("bob").write("notes", f"The first line.\n{FACT}")
    chat = Chat(core)
    chat.call("head", lambda view: view.read("notes").value.splitlines()[0])
    chat.ask()
    assert (core.why(FACT).verdict, core.why("notes").verdict) == ("unknown", "reached")


def test_any_key_that_holds_a_fact_may_deliver_it(core):
    core.agent("bob").atomic_publish({"a": FACT, "b": FACT, "c": FACT})
    chat = Chat(core)
    chat.read("b")
    chat.ask()
    assert (core.why(FACT).verdict, core.why(FACT).key) == ("reached", "b")


def test_a_diff_in_a_notice_delivers_a_fact():
    with CoherenceAdapterCore("memory://", strategy="eager") as core:
        core.agent("bob").write("notes", "The first line.\n")
        chat = Chat(core)
        chat.read("notes")
        chat.ask()
        core.agent("bob").append("notes", FACT)
        assert FACT in chat.ask()
        assert outcome(core, FACT) == ("reached", None, 4)


def test_a_failed_save_or_a_dead_hook_stops_at_the_first_question(core, tmp_path, monkeypatch):
    volume = CoherentVolume(tmp_path, managed=("*.md",), core=core)
    monkeypatch.setattr(Folder, "store", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        volume.write("n.md", FACT)
    assert outcome(core, FACT) == outcome(core, "n.md") == ("lost", "failed-save", 1)
    core.health.hook("save", calls=1, grace=0)
    Chat(core).ask("Hello.")
    assert outcome(core, "something else") == ("lost", "dead-hook", 1)


@pytest.fixture
def ccs(core):
    def run(*arguments):
        core.trace()
        return CliRunner().invoke(main, [*arguments, "--url", core.url])

    return run


def test_the_doctor_command(core, ccs):
    core.agent("ana\x1b[2J").write("a/launch", FACT)
    assert ccs("doctor").exit_code == 0
    core.agent("bob").read("launch/a")
    core.compacted("The code is \x1b[2J7741.", "Nothing.")
    text, as_json = ccs("doctor"), ccs("doctor", "--json", "--since", "1h")
    assert text.exit_code == as_json.exit_code == 1
    assert "Fix:" in text.output
    assert "\x1b" not in text.output
    findings = json.loads(as_json.output)["findings"]
    assert [finding["kind"] for finding in findings] == ["key-mismatch", "compaction-drop"]
    assert findings[0].keys() >= {"component", "evidence", "fix"}
    asked = ccs("doctor", "--why", "12 May")
    assert (asked.exit_code, asked.output.count("Yes.")) == (1, 2)
    assert "Lost: key-mismatch." in asked.output


@pytest.mark.parametrize(
    "bad",
    [("--since", "soon"), ("--matcher", "no.such:thing"), ("--expect", "ana"), ("--why", " ")],
)
def test_the_doctor_command_refuses_bad_input(ccs, bad):
    done = ccs("doctor", *bad)
    assert (done.exit_code, done.output[:6]) == (2, "Error:")


def test_the_health_command(core, ccs, tmp_path):
    assert ccs("health").exit_code == 0
    core.health.fresh("prices", 60)
    done = ccs("health", "--json", "--check", "builtins:list")
    failing = [c["name"] for c in json.loads(done.output)["checks"] if c["status"] == "failing"]
    assert (done.exit_code, failing) == (1, ['freshness of "prices"', 'check "builtins:list"'])
    (tmp_path / "bad.db").write_text("not a database, " * 100)
    done = CliRunner().invoke(main, ["health", "--url", f"sqlite:///{tmp_path}/bad.db"])
    assert done.exit_code == 1
    assert "corrupt" in done.output


def test_a_line_that_is_edited_out_was_not_lost(core):
    (bob := core.agent("bob")).write("notes", f"{FACT}\nOther notes.\n我对花生过敏。")
    bob.edit("notes", f"{FACT}\n", "")
    assert outcome(core, FACT) == ("forgotten", None, 2)
    assert core.why("花生过敏").key == "notes"
