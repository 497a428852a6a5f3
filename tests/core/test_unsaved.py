"""Rule 13: every refusal ends as repaired, overridden or unsaved, and the unsaved are named."""

import asyncio
import json
import shlex
from contextlib import suppress

import pytest
from click.testing import CliRunner

from ccs_core import CoherenceAdapterCore, Conflict, Retention
from ccs_core.cli import main
from ccs_core.diagnose.export import export
from ccs_core.diagnose.replay import replay
from tests.core.models import Model
from tests.core.test_repair import BASE, BOTH, MINE, THEIRS, race, refusal_of


def unsaved(core):
    return [refusal.value for refusal in core.unsaved()]


def logged(caplog):
    return [record.getMessage() for record in caplog.records if "Unsaved" in record.getMessage()]


def test_a_change_that_never_arrives_is_named_once_and_after_a_restart(open_core, caplog):
    core = open_core()
    race(model := Model(core), core.agent("bob"))
    for _ in range(3):
        model.write(MINE)
    assert logged(caplog) == []
    model.agent.end_run()
    core.close()
    later = open_core()
    (refusal,) = asyncio.run(later.aunsaved())
    (line,) = logged(caplog)
    (finding,) = later.doctor().findings
    assert (refusal.key, refusal.writer, refusal.value) == ("plan", "ana", MINE)
    assert (finding.kind, finding.key, finding.quotes) == ("unsaved-write", "plan", ("ana",))
    assert f"ccs restore plan --refused {refusal.id}" in finding.fix in line


def test_plain_codes_unsaved_change_is_logged_at_the_close(core, ana, bob, caplog):
    race(ana, bob)
    refusal_of(ana, MINE)
    core.close()
    assert len(logged(caplog)) == 1


ENDINGS = {
    "appended": (lambda ana, bob: ana.append("plan", "ana\n"), []),
    "added by another": (lambda ana, bob: bob.append("plan", "ana\n"), []),
    "forgotten": (lambda ana, bob: bob.forget("plan"), []),
    "purged": (lambda ana, bob: bob.forget("plan", purge=True), []),
    "saved, then removed": (lambda a, b: [b.append("plan", "ana"), b.write("plan", BASE)], []),
    "only read": (lambda ana, bob: ana.read("plan"), [MINE]),
    "something else added": (lambda ana, bob: ana.append("plan", "other\n"), [MINE]),
    "the peer goes on": (lambda ana, bob: bob.append("plan", "more\n"), [MINE]),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_counts_is_whether_the_change_reached_memory(core, ana, bob, ending, caplog):
    then, left = ENDINGS[ending]
    race(ana, bob)
    refusal_of(ana, MINE)
    then(ana, bob)
    assert unsaved(core) == left
    core.close()
    assert len(logged(caplog)) == len(left)


def test_two_different_changes_are_both_listed(core, ana, bob):
    race(ana, bob)
    for value in (MINE, "one\nother\n"):
        refusal_of(ana, value)
    assert unsaved(core) == [MINE, "one\nother\n"]


def test_an_increment_is_unsaved_until_its_own_writer_makes_it(core, ana, bob):
    race(ana, bob, 5, 6)
    refusal_of(ana, 6)
    bob.write("plan", 7)
    assert unsaved(core) == [6]
    ana.write("plan", ana.read("plan").value + 1)
    assert unsaved(core) == []


def test_a_change_that_the_peer_made_too_is_not_missing(core, ana, bob):
    race(ana, bob, "open", "done")
    refusal_of(ana, "done")
    assert unsaved(core) == []


def test_a_retry_that_puts_in_another_time_is_the_same_change(core, ana, bob):
    race(ana, bob)
    refusal_of(ana, f"{BASE}ran at 10:00:01\n")
    ana.write("plan", f"{ana.read('plan').value}ran at 10:00:02\n")
    assert unsaved(core) == []


def test_a_failed_edit_is_unsaved_until_it_is_made(core, ana, bob):
    race(ana, bob)
    with pytest.raises(Conflict):
        ana.edit("plan", "two", "three")
    assert unsaved(core) == ["three"]
    ana.edit("plan", "one", "three")
    assert unsaved(core) == []


def test_a_transaction_that_runs_again_may_decide_otherwise(core, ana, bob):
    def go_off_call(meanwhile):
        with suppress(Conflict), ana.transaction() as transaction:
            if transaction.read("ana").value == transaction.read("bob").value == "on":
                transaction.write("ana", "off")
            meanwhile()

    bob.atomic_publish({"ana": "on", "bob": "on"})
    go_off_call(lambda: bob.write("bob", "off"))
    assert unsaved(core) == ["off"]
    go_off_call(lambda: None)
    assert unsaved(core) == []


def test_a_repair_is_remembered_when_its_versions_are_gone(open_core):
    core = open_core(retention=Retention(versions=1))
    race(ana := core.agent("ana"), core.agent("bob"))
    ana.write("plan", refusal_of(ana, MINE).merged)
    ana.write("plan", "all new\n")
    ana.write("plan", "and again\n")
    core.engine.ledger.database.unsettled_seconds = 0
    core.engine.ledger.sweeper.sweep()
    assert len(core.history("plan")) == 1
    assert unsaved(core) == []


def test_code_that_reads_and_resends_is_a_finding(core, ana, bob):
    race(ana, bob)
    refusal_of(ana, MINE)
    ana.read("plan")
    ana.write("plan", MINE)
    assert [finding.kind for finding in core.doctor().findings] == ["lost-update"]


@pytest.mark.parametrize("tries", [[MINE], [MINE, BOTH], [MINE, None, MINE, MINE]])
def test_an_export_replays_to_the_same_findings(tries, tmp_path):
    with CoherenceAdapterCore("memory://") as core:
        race(model := Model(core), core.agent("bob"))
        for value in tries:
            model.write(value) if value else model.read()
        export(core, tmp_path / "incident.jsonl", values=True)
        again = replay(tmp_path / "incident.jsonl")
        assert [step for step in again.steps if step.differs] == []
        assert [one.kind for one in again.findings] == [one.kind for one in core.doctor().findings]


@pytest.fixture
def ccs(url):
    def run(*arguments):
        result = CliRunner().invoke(main, arguments, env={"CCS_URL": url}, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_restoring_merges_into_the_current_value_and_only_once(ccs, core, ana, bob):
    race(ana, bob)
    refusal_of(ana, MINE)
    bob.append("plan", "later\n")
    (listed,) = ccs("refused", "--unsaved", "--json")["refused"]
    assert "merged" in ccs("restore", "plan", "--refused", listed["id"])
    assert "already" in ccs("restore", "plan", "--refused", listed["id"])
    assert [record.value for record in core.history("plan")][-1:] == [f"{THEIRS}later\nana\n"]
    assert ccs("refused", "--unsaved", "--json")["refused"] == []


def test_restoring_a_clash_shows_what_it_replaced_and_how_to_undo_that(ccs, core, ana, bob):
    race(ana, bob, "owner: ana\n", "owner: bob\n")
    refusal_of(ana, "owner: cy\n")
    said = ccs("restore", "plan", "--refused", core.unsaved()[0].id)
    assert "- owner: bob\n+ owner: cy" in said
    assert (bob.read("plan").value, core.unsaved()) == ("owner: cy\n", [])
    ccs(*shlex.split(said.rpartition("To undo that: ccs ")[2]))
    assert bob.read("plan").value == "owner: bob\n"


@pytest.mark.parametrize(
    ("mine", "later"),
    [
        ("The patient is allergic to penicillin", "The patient is allergic to latex"),
        ("The user likes peanuts", "The user never likes peanuts"),
    ],
)
def test_a_peers_near_words_are_not_the_refused_change(core, ana, bob, mine, later):
    race(ana, bob)
    refusal_of(ana, f"{BASE}{mine}\n")
    bob.append("plan", f"{later}\n")
    assert unsaved(core) == [f"{BASE}{mine}\n"]


def test_a_refused_change_of_order_is_unsaved_until_that_order_is_there(core, ana, bob):
    race(ana, bob, ["a", "b", "c"], ["a", "b", "c", "d"])
    refusal_of(ana, ["c", "a", "b"])
    assert unsaved(core) == [["c", "a", "b"]]
    bob.write("plan", ["c", "a", "b", "d"])
    assert unsaved(core) == []


def test_a_refused_deletion_is_not_offered_as_something_to_save(core, ana, bob):
    race(ana, bob)
    with pytest.raises(Conflict):
        ana.forget("plan")
    (finding,) = core.doctor().findings
    assert "deletes all that is there now" in finding.fix
