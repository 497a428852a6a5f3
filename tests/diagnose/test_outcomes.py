"""What became of each conflict, what counts as prevented, and how findings are grouped."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from ccs_core import CoherenceAdapterCore, Conflict
from tests.diagnose.support import all_kinds, ccs, kinds, the_finding


def race(core, key="plan", start="a\n", theirs="a\nb\n"):
    """Ana has read the key, and Bob has changed it since."""
    ana = core.agent("ana")
    ana.write(key, start)
    core.agent("bob").write(key, theirs)
    return ana


def refused(view, key, value):
    with pytest.raises(Conflict) as refusal:
        view.write(key, value)
    return refusal.value


def ended(core):
    found = core.doctor()
    assert sum(found.outcomes.values()) == len(found.conflicts)
    return [one.outcome for one in found.conflicts], found.counts["prevented"]


def test_a_repair_keeps_both_and_is_one_conflict_however_often_it_was_refused(core):
    ana = race(core)
    refused(ana, "plan", "a\nc\n")
    repair = refused(ana, "plan", "a\nc\n").merged
    assert ended(core) == (["unsaved"], 1)
    ana.write("plan", repair)
    assert ended(core) == (["both kept"], 1)


def test_a_restored_write_is_kept_too(core):
    refused(race(core), "plan", "a\nc\n")
    core.restore("plan", refused=core.refused()[0].id)
    assert ended(core) == (["both kept"], 1)


def test_a_merge_is_a_prevented_loss():
    with CoherenceAdapterCore("memory://", on_stale_write="merge") as core:
        race(core).write("plan", "a\nc\n")
        assert ended(core) == (["merged"], 1)


@pytest.mark.parametrize(
    ("value", "outcome"), [("a\nc\n", "overridden"), ("a\nb\nc\n", "both kept")]
)
@pytest.mark.parametrize("refused_first", [False, True])
def test_a_forced_write_prevents_nothing(core, refused_first, value, outcome):
    ana = race(core)
    if refused_first:
        refused(ana, "plan", "a\nc\n")
    ana.write("plan", value, force=True)
    assert ended(core) == ([outcome], 0)


def test_a_rival_answer_that_is_replaced_knowingly_is_overridden_and_no_finding(core):
    ana = race(core, "colour", "red", "green")
    refused(ana, "colour", "blue")
    ana.read("colour")
    ana.write("colour", "blue")
    assert (ended(core), kinds(core)) == ((["overridden"], 1), [])


def test_two_increments_are_both_kept_only_by_the_sum(core):
    ana = race(core, "count", 5, 6)
    refused(ana, "count", 6)
    ana.write("count", ana.read("count").value + 1)
    assert ended(core) == (["both kept"], 1)


def test_a_write_from_before_a_forget_stays_forgotten(core):
    (ana := core.agent("ana")).write("card", "4111")
    core.agent("bob").forget("card")
    refused(ana, "card", "4111, expires in May")
    assert ended(core) == (["forgotten"], 1)


def test_a_refusal_that_saved_nothing_is_not_counted_as_prevented(core):
    ana = race(core)
    refused(ana, "plan", "a\nb\nc\n")  # It had the peer's line anyway.
    ana.read("plan")
    ana.write("plan", "a\nb\nc\n")
    with suppress(Conflict):
        ana.edit("plan", "no such text", "x")
    with core.agent("bob").lease("plan", ttl=60):
        refused(ana, "plan", "a\nb\nc\nd\n")
    ana.write("plan", "a\nb\nc\nd\n")
    assert len(core.refused()) == 3
    assert ended(core) == (["both kept"], 0)


def test_the_doctor_and_the_report_open_with_the_outcomes(core):
    ana = race(core)
    ana.write("plan", refused(ana, "plan", "a\nc\n").merged)
    refused(race(core, "notes"), "notes", "a\nc\n")
    assert ccs(core, "doctor").output.startswith("2 conflicts: 1 both kept, 1 unsaved.\n")
    assert ccs(core, "doctor", "--key", "plan").output.startswith("1 conflict: 1 both kept.\n")
    assert json.loads(ccs(core, "doctor", "--json").output)["outcomes"]["unsaved"] == 1
    ccs(core, "report", "-o", "r.html")
    opening = Path("r.html").read_text(encoding="utf-8").partition("<header>")[2]
    assert (
        opening.index("<b>1</b> both kept")
        < opening.index("<b>1</b> unsaved")
        < opening.index("finding")
    )


def mistype(core, *users):
    for user in users:
        core.agent("ana").write(f"user/{user}/prefs", "x")
        core.agent("bob").read(f"user/{user}/perfs")


def test_one_mistake_made_for_many_users_is_one_finding(core):
    mistype(core, *range(50))
    finding = the_finding(core, "key-mismatch")
    assert (finding.count, len(finding.keys)) == (50, 100)
    assert the_finding(core, "key-mismatch", keys=["user/7/"]).key == "user/7/prefs"


def test_a_dismissed_finding_stays_silent_when_it_recurs_and_in_other_processes(core):
    mistype(core, *range(5))
    core.compacted("The code is 7741.", "Nothing of note.")
    mismatch, drop = core.doctor().findings
    assert f"--dismiss {mismatch.id} --url" in ccs(core, "doctor").output
    assert ccs(core, "doctor", "--dismiss", mismatch.id).exit_code == 0
    mistype(core, 77)
    assert (the_finding(core, "compaction-drop").id, core.doctor().counts["dismissed"]) == (
        drop.id,
        1,
    )
    ccs(core, "doctor", "--dismiss", drop.id)
    assert ccs(core, "doctor").exit_code == 0
    assert core.why("user/77/prefs").kind == "key-mismatch"
    ccs(core, "doctor", "--undismiss", mismatch.id)
    assert the_finding(core, "key-mismatch").count == 6


def test_a_dismissed_loss_does_not_hide_the_next_one(core):
    race(core).write("plan", "a\nc\n", force=True)
    for finding in core.doctor().findings:
        ccs(core, "doctor", "--dismiss", finding.id)
    assert kinds(core) == []
    race(core, start="x\n", theirs="x\ny\n").write("plan", "x\nz\n", force=True)
    assert the_finding(core, "lost-update").quotes == ("y",)


@pytest.mark.parametrize(
    "command", [("doctor", "--dismiss", "x"), ("doctor", "--undismiss", "x"), ("undo", "x")]
)
def test_an_unknown_id_is_an_error(core, command):
    done = ccs(core, *command)
    assert (done.exit_code, "'x'" in done.output) == (2, True)


def test_a_finding_with_no_undo_says_what_to_do_instead(core):
    mistype(core, 1)
    done = ccs(core, "undo", the_finding(core, "key-mismatch").id)
    assert (done.exit_code, "Build the key" in done.output) == (2, True)


def test_a_suspicion_is_shown_and_does_not_affect_the_exit_status(core):
    core.agent("ana").write("chat/alice/bob", "Hello")
    core.agent("bob").read("chat/bob/alice")
    done = ccs(core, "doctor")
    assert (done.exit_code, all_kinds(core)) == (0, ["key-mismatch"])
    assert "No findings, 1 suspicion" in done.output
    assert "swapped segments" in done.output
