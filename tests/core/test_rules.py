"""One test for each sentence of the rules about a view's reads and writes."""

import asyncio
import logging
import pickle
import threading

import pytest

import ccs_core
from ccs_core import (
    CoherenceError,
    Conflict,
    EditMismatch,
    InvalidInput,
    StaleView,
    State,
    VersionConflict,
)
from ccs_core.ledger.model import Write
from ccs_core.protocol.records import Author
from tests.support.processes import in_thread, in_threads


@pytest.fixture
def stale(ana, bob):
    """Ana has seen version 1 of the plan, and Bob has written version 2."""
    bob.write("plan", "one\n")
    ana.read("plan")
    bob.write("plan", "one\ntwo\n")


def values(core, key):
    return [record.value for record in core.history(key)]


def test_a_key_that_was_never_written_is_absent_at_version_zero(ana):
    record = ana.read("plan")
    assert (record.value, record.version, record.exists, record.writer) == (None, 0, False, None)


@pytest.mark.usefixtures("stale")
@pytest.mark.parametrize("clear", ["read", "reacquire"])
def test_a_stale_write_is_refused_until_the_key_is_read_again(core, ana, clear):
    for _ in range(2):
        with pytest.raises(StaleView):
            ana.write("plan", "mine")
    getattr(ana, clear)("plan")
    assert ana.write("plan", "mine").version == 3
    assert values(core, "plan") == ["one\n", "one\ntwo\n", "mine"]


def test_reading_an_absence_is_a_read(ana, bob):
    ana.read("plan")
    bob.write("plan", "his")
    with pytest.raises(StaleView, match='created by "bob"'):
        ana.write("plan", "hers")


def test_ones_own_write_is_a_read(ana, bob):
    ana.write("plan", 1)
    ana.write("plan", 2)
    bob.write("plan", 3)
    with pytest.raises(StaleView):
        ana.write("plan", 4)


@pytest.mark.usefixtures("stale")
def test_a_refusal_says_what_happened_and_loses_nothing(core, ana, caplog):
    with caplog.at_level(logging.WARNING, "ccs"), pytest.raises(StaleView) as caught:
        ana.write("plan", "mine")
    error = caught.value
    assert (error.key, error.seen_version, error.current_version) == ("plan", 1, 2)
    for part in ('"plan"', "version 1", "version 2", '"bob"', "+ two", "Read it again"):
        assert part in str(error)
    assert "'plan'" in caplog.text
    assert "two" not in caplog.text
    (kept,) = core.refused("plan")
    assert (kept.value, kept.writer, kept.rested_on, kept.current_version) == ("mine", "ana", 1, 2)
    assert core.restore("plan", refused=kept.id).value == "mine"
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_a_rewrite_with_the_same_content_takes_no_version(ana, bob):
    bob.write("plan", {"a": 1, "b": 2})
    ana.read("plan")
    assert bob.write("plan", {"b": 2, "a": 1}).version == 1
    assert ana.notices() == []
    assert ana.write("plan", {}).version == 2


def test_a_stale_write_is_refused_even_if_it_equals_the_current_value(ana, bob):
    bob.write("count", 5)
    ana.read("count")
    bob.write("count", 6)
    with pytest.raises(StaleView):
        ana.write("count", 6)


def test_staleness_goes_by_version_even_if_the_old_content_is_back(ana, bob):
    bob.write("plan", "a")
    ana.read("plan")
    bob.write("plan", "b")
    bob.write("plan", "a")
    with pytest.raises(StaleView):
        ana.write("plan", "c")


DERIVED = {
    "append": lambda view: view.append("plan", "three\n"),
    "edit": lambda view: view.edit("plan", "one", "uno"),
    "update": lambda view: view.update("plan", lambda text: text + "three\n"),
}


@pytest.mark.usefixtures("stale")
@pytest.mark.parametrize("op", DERIVED)
def test_a_derived_write_applies_to_the_current_value_and_leaves_a_stale_view_stale(ana, op):
    assert "two" in DERIVED[op](ana).value
    with pytest.raises(StaleView):
        ana.write("plan", "mine")


@pytest.mark.parametrize("op", DERIVED)
def test_a_derived_write_advances_a_current_view(ana, bob, op):
    bob.write("plan", "one\n")
    ana.read("plan")
    DERIVED[op](ana)
    assert ana.write("plan", "mine").version == 3


def test_append_extends_lists_and_refuses_to_mix_types(ana):
    ana.append("items", {"a": 1})
    assert ana.append("items", [2, 3]).value == [{"a": 1}, 2, 3]
    ana.write("count", 1)
    with pytest.raises(InvalidInput, match="holds int"):
        ana.append("count", "x")


def test_an_edit_that_no_longer_matches_shows_the_text_around_it(core, ana):
    lines = [f"filler {letter * 5}" for letter in "abcdefghijklmnop"]
    ana.write("plan", "\n".join([*lines, "the port is 9090", "end"]))
    with pytest.raises(EditMismatch, match="> the port is 9090") as caught:
        ana.edit("plan", "the port is 8080", "the port is 1")
    assert "aaaaa" not in str(caught.value)
    with pytest.raises(EditMismatch, match="more than once"):
        ana.edit("plan", "filler", "x")
    assert [kept.value for kept in core.refused("plan")] == ["the port is 1", "x"]


@pytest.mark.parametrize(("op", "code"), [("edit", "edit_mismatch"), ("call", "stale_view")])
def test_a_refusal_that_holds_no_whole_value_is_not_restored_as_one(core, ana, op, code):
    ana.write("plan", "kept")
    head = core.engine.ledger.head("plan")
    part = Write(head, core.engine.keyspace.encode("plan", "a part"), op)
    core.engine.ledger.refusals.keep(Author("bob", "run"), code, [part])
    with pytest.raises(InvalidInput, match="not a whole value"):
        core.restore("plan", refused=core.refused()[0].id)


def test_a_write_without_a_read_is_a_traced_upsert(core, ana, bob):
    bob.write("plan", "his")
    ana.write("plan", "hers")
    assert values(core, "plan") == ["his", "hers"]
    assert core.trace("plan")[-1].detail["blind"]


def test_blind_writes_can_be_refused(open_core):
    core = open_core(on_blind_write="raise")
    core.agent("bob").write("plan", "his")
    with pytest.raises(StaleView, match="have not read it"):
        core.agent("ana").write("plan", "hers")
    assert core.agent("ana").write("plan", "hers", force=True).version == 2


@pytest.mark.usefixtures("stale")
def test_force_overrides_staleness(ana):
    assert ana.write("plan", "mine", force=True).version == 3
    assert ana.write("plan", "again").version == 4


def test_write_cas(core, ana, bob):
    assert ana.write_cas("plan", "a", expected_version=0).version == 1
    for wrong in (0, 2):
        with pytest.raises(VersionConflict):
            bob.write_cas("plan", "b", expected_version=wrong)
    assert bob.write_cas("plan", "b", expected_version=1).version == 2
    bob.forget("plan")
    assert ana.write_cas("plan", "c", expected_version=0).version == 4
    assert len(core.refused("plan")) == 2


def test_states(ana, bob):
    assert ana.state("plan") is State.INVALID
    ana.write("plan", 1)
    bob.read("plan")
    assert (ana.state("plan"), bob.state("plan")) == (State.MODIFIED, State.SHARED)
    with bob.lease("plan"):
        assert bob.state("plan") is State.EXCLUSIVE
        bob.write("plan", 2)
    assert (ana.state("plan"), bob.state("plan")) == (State.INVALID, State.MODIFIED)


@pytest.mark.usefixtures("stale")
def test_a_notice_is_given_once_for_each_change_and_is_not_a_read(ana, bob):
    assert [(n.key, n.seen_version, n.version, n.writer) for n in ana.notices()] == [
        ("plan", 1, 2, "bob")
    ]
    ana.append("plan", "hers\n")
    assert ana.notices() == []
    bob.forget("plan", force=True)
    assert [notice.exists for notice in ana.notices()] == [False]
    assert ana.state("plan") is State.INVALID


@pytest.mark.usefixtures("stale")
def test_reads_writes_refusals_and_notices_are_traced(core, ana):
    ana.notices()
    with pytest.raises(StaleView):
        ana.write("plan", "a secret")
    events = core.trace("plan")
    assert [(e.kind, e.agent, e.version, e.rested_on) for e in events] == [
        ("write", "bob", 1, None),
        ("read", "ana", 1, None),
        ("write", "bob", 2, 1),
        ("notice", "ana", 2, 1),
        ("refusal", "ana", 2, 1),
    ]
    assert len({event.run for event in events}) == 2
    assert "secret" not in repr(events)


@pytest.mark.parametrize("session", [None, "t-42"])
def test_twin_views_do_not_vouch_for_each_other(core, bob, session):
    first, second = (core.agent("ana", session=session) for _ in range(2))
    first.read("plan")
    bob.write("plan", "his")
    second.read("plan")
    with pytest.raises(StaleView):
        first.write("plan", "hers")


def test_threads_that_share_a_view_do_not_vouch_for_each_other(core, ana):
    ana.write("count", 5)
    both_have_read = threading.Barrier(2)

    def increment():
        count = ana.read("count").value
        both_have_read.wait()
        try:
            return ana.write("count", count + 1).value
        except StaleView:
            return None

    assert set(in_threads(increment, increment)) == {6, None}


@pytest.mark.usefixtures("stale")
def test_a_thread_with_no_observation_is_judged_by_the_views_and_never_as_blind(ana):
    with pytest.raises(StaleView):
        in_thread(lambda: ana.write("plan", "mine"))
    ana.read("plan")
    assert in_thread(lambda: ana.write("plan", "mine")).version == 3


def test_tasks_that_share_a_view_do_not_vouch_for_each_other(ana, bob):
    async def slow(has_read, may_write):
        await ana.aread("plan")
        has_read.set()
        await may_write.wait()
        await ana.awrite("plan", "stale")

    async def main():
        has_read, may_write = asyncio.Event(), asyncio.Event()
        task = asyncio.create_task(slow(has_read, may_write))
        await has_read.wait()
        await bob.awrite("plan", "his")
        await ana.aread("plan")
        may_write.set()
        await task

    with pytest.raises(StaleView):
        asyncio.run(main())


def test_a_saved_view_resumes_on_another_core(open_core, core, bob):
    bob.write("plan", "one")
    core.agent("ana", session="t-42").read("plan")
    bob.write("plan", "two")
    resumed = open_core().agent("ana", session="t-42")
    assert len(resumed.notices()) == 1
    assert open_core().agent("ana", session="t-42").notices() == []
    with pytest.raises(StaleView):
        resumed.write("plan", "mine")
    assert core.agent("ana", session="other").write("plan", "mine").version == 3


def test_keys_are_listed_by_literal_prefix_in_order(ana):
    keys = [
        "a%",
        "a_b",
        "a/1",
        "aXb",
        "é",
        "é/😀",
        "b'; DROP TABLE heads; --",
        "{ccs}?",
        "\U0010ffff",
    ]
    ana.atomic_publish(dict.fromkeys([*keys, "gone", "ccs:store/x"], 1))
    ana.forget("gone")
    assert ana.keys() == sorted(keys)
    for prefix in ("a%", "a_", "é", "A", "{", "\U0010ffff", "\ud7ff"):
        assert ana.keys(prefix) == sorted(key for key in keys if key.startswith(prefix))
    assert ana.keys("ccs:") == ["ccs:store/x"]


def test_update_gives_up_after_a_bounded_number_of_tries(core, ana, bob, monkeypatch):
    monkeypatch.setattr("ccs_core.views.writer._TRIES", 5)

    def always_beaten(count):
        bob.write("count", (count or 0) + 1)
        return -1

    with pytest.raises(Conflict, match="5 tries"):
        ana.update("count", always_beaten)
    assert [kept.value for kept in core.refused("count")] == [-1]


def test_errors_have_distinct_codes_and_avoid_the_bases_that_frameworks_swallow():
    exported = [getattr(ccs_core, name) for name in ccs_core.__all__]
    errors = [e for e in exported if isinstance(e, type) and issubclass(e, BaseException)]
    assert all(issubclass(error, CoherenceError) for error in errors)
    assert len({error.code for error in errors}) == len(errors)
    assert {e.__name__ for e in errors if issubclass(e, RuntimeError | ValueError | OSError)} == {
        "ForgetWriteOrderViolation",
        "LostWriteUnderTombstone",
    }


@pytest.mark.parametrize(("options", "force"), [({"observe_only": True}, False), ({}, True)])
def test_a_stale_write_that_is_let_through_is_traced_as_one(open_core, options, force):
    core = open_core(on_stale_write="merge", **options)
    ana = core.agent("ana")
    ana.write("plan", [], force=force)
    core.agent("bob").append("plan", "his")
    assert ana.write("plan", ["hers"], force=force).value == ["hers"]
    assert [(e.rested_on, e.detail["over"]) for e in core.trace() if "stale" in e.detail] == [
        (1, 2)
    ]
    assert core.refused() == []


def test_a_write_can_supersede_another_key(core, ana, bob):
    bob.write("address/old", "Oslo")
    ana.write("address/new", "Rome", supersedes="address/old")
    assert [notice.key for notice in bob.notices()] == ["address/old"]
    old = bob.read("address/old")
    assert (old.value, old.role, old.superseded_by) == ("Oslo", "historical", "address/new")
    assert bob.append("address/old", ", Norway").role == "historical"
    assert bob.write("address/old", "Oslo, Norway").role == "current"
    assert [record.role for record in core.history("address/old")][::3] == ["historical", "current"]
    assert ana.write("move", "Oslo to Rome", role="transition").role == "transition"


def test_superseding_what_has_changed_since_it_was_read_is_refused(ana, bob):
    ana.write("old", "Oslo")
    bob.write("old", "Bergen")
    with pytest.raises(StaleView):
        ana.write("new", "Rome", supersedes="old")
    assert ana.keys() == ["old"]
