"""The one mechanism behind every wrapped store, and the audit of it."""

import threading

import pytest

from ccs_core import (
    CoherenceAdapterCore,
    InvalidInput,
    LedgerError,
    LostWriteUnderTombstone,
    StaleView,
)
from ccs_core.ledger.copy import copy_ledger
from ccs_core.ledger.marker_file import marker_path
from ccs_core.sources.source import MISSING
from ccs_core.stores.marker import claim
from tests.support.processes import exit_code_of, in_processes, in_thread, in_threads
from tests.support.stores import FolderStore
from tests.support.systems import KILLED, die

PLAN, NOTES = "ccs:folder/plan", "ccs:folder/notes"


@pytest.fixture
def store(core, tmp_path):
    return core.engine.attach(FolderStore(tmp_path / "store"))


def story(core, key=PLAN):
    return [(record.writer, record.value) for record in core.history(key)]


def fail(_):
    raise OSError("the disk is on fire")


def test_what_is_there_is_adopted_when_first_touched(core, store, ana):
    store.put("plan", "old")
    assert ana.keys(store.prefix) == [PLAN]
    assert core.engine.ledger.statuses_under("") == []
    assert ana.read(PLAN).value == "old"
    ana.write(PLAN, "new")
    assert store.load("plan") == "new"
    ana.forget(PLAN)
    assert store.load("plan") is MISSING
    assert story(core) == [("external", "old"), ("ana", "new"), ("ana", None)]


@pytest.mark.parametrize("outside", ["edited", None])
def test_an_outside_change_becomes_a_version_and_makes_views_stale(core, store, ana, outside):
    ana.write(PLAN, "hers")
    store.put("plan", outside) if outside else store.remove("plan")
    with pytest.raises(StaleView, match=r'"plan" was \w+ by "external"'):
        ana.write(PLAN, "stale")
    assert story(core) == [("ana", "hers"), ("external", outside)]


def test_an_outside_rewrite_with_the_same_content_is_no_change(store, ana):
    ana.write(PLAN, "same")
    store.put("plan", "same")
    assert ana.write(PLAN, "next").version == 2


def test_a_store_that_raises_aborts_the_write_and_the_value_is_kept(core, store, ana, bob):
    ana.write(PLAN, "old")
    bob.read(PLAN)
    store.before_store = fail
    with pytest.raises(OSError, match="on fire"):
        ana.write(PLAN, "new")
    assert [(kept.value, kept.code) for kept in core.refused(PLAN)] == [("new", "source_failed")]
    assert story(core) == [("ana", "old")]
    store.before_store = lambda _: None
    assert bob.notices() == []
    assert bob.write(PLAN, "his").version == 3  # Version 2 stays spent.


def test_a_publish_that_the_store_half_takes_is_taken_back(core, store, ana):
    ana.atomic_publish({PLAN: "old", NOTES: "old"})
    store.before_store = lambda item: item == "notes" and fail(item)
    with pytest.raises(OSError, match="on fire"):
        ana.atomic_publish({PLAN: "new", NOTES: "new"})
    assert store.load("plan") == store.load("notes") == "old"
    assert core.audit().findings == []


def test_a_publish_that_peers_may_have_seen_stands_and_reaches_the_store_later(core, store, ana):
    store.before_store = fail
    ana.atomic_publish({PLAN: "new", "plain": "new"})
    assert "failed-save" in [event.kind for event in core.trace(PLAN)]
    assert ana.read(PLAN).value == ana.read("plain").value == "new"
    store.before_store = lambda _: None
    ana.read(PLAN)
    assert store.load("plan") == "new"


def test_a_record_that_a_failed_update_deleted_is_put_back(core, store, ana):
    ana.write(PLAN, "old")
    store.before_store = lambda item: (store.remove(item), fail(item))
    with pytest.raises(OSError, match="on fire"):
        ana.write(PLAN, "new")
    assert ana.read(PLAN).value == "old"
    assert ana.keys(store.prefix) == [PLAN]
    store.before_store = lambda _: None
    assert ana.read(PLAN).version == 1
    assert store.load("plan") == "old"


def _die_publishing(url, folder, hook):
    core = CoherenceAdapterCore(url)
    store = core.engine.attach(FolderStore(folder))
    setattr(store, hook, die)
    core.agent("bob").atomic_publish({PLAN: "new", NOTES: "new"})


@pytest.mark.parametrize("hook", ["before_store", "after_store"])
def test_whoever_comes_next_finishes_an_interrupted_write(url, core, store, ana, hook):
    ana.atomic_publish({PLAN: "old", NOTES: "old"})
    assert exit_code_of(_die_publishing, url, store.folder, hook) == KILLED
    assert store.load("notes") == "old"
    assert ana.read(PLAN).value == "new"
    assert store.load("plan") == store.load("notes") == "new"
    assert story(core) == [("ana", "old"), ("bob", "new")]


@pytest.mark.parametrize(("atomic", "result"), [(True, None), (False, "new")])
def test_an_absence_after_a_kill_is_a_deletion_unless_the_store_deletes_to_replace(
    url, store, ana, atomic, result
):
    store.replaces_atomically = atomic
    ana.write(PLAN, "old")
    exit_code_of(_die_publishing, url, store.folder, "before_store")
    store.remove("plan")
    assert ana.read(PLAN).value == result


def test_a_second_failure_does_not_make_an_unfinished_write_look_overwritten(url, core, store, ana):
    ana.write(PLAN, "old")
    exit_code_of(_die_publishing, url, store.folder, "before_store")
    store.before_store = fail
    with pytest.raises(OSError, match="on fire"):
        ana.write(PLAN, ana.read(PLAN).value + "er")
    store.before_store = lambda _: None
    assert ana.read(PLAN).value == store.load("plan") == "new"


def test_finishing_does_not_overwrite_an_outside_edit_made_since(url, core, store, ana):
    ana.atomic_publish({PLAN: "old", NOTES: "old"})
    exit_code_of(_die_publishing, url, store.folder, "before_store")
    store.put("notes", "edited")
    ana.read(PLAN)
    assert (store.load("plan"), store.load("notes")) == ("new", "edited")
    assert story(core, NOTES) == [("ana", "old"), ("bob", "new"), ("external", "edited")]


def test_a_reader_waits_for_a_write_under_way_rather_than_finish_it(open_core, store, ana):
    impatient = open_core(timeout=0.2)
    twin = impatient.engine.attach(FolderStore(store.folder))

    def read_meanwhile(_):
        with pytest.raises(LedgerError, match="locked"):
            in_thread(lambda: impatient.agent("bob").read(twin.key("plan")))

    store.before_store = read_meanwhile
    assert ana.write(PLAN, "new").version == 1


def _count_up(url, folder):
    core = CoherenceAdapterCore(url)
    store = core.engine.attach(FolderStore(folder))
    view = core.agent("counter")
    in_threads(
        *[lambda: [view.update(store.key("plan"), lambda n: (n or 0) + 1) for _ in range(8)]] * 2
    )


def test_processes_and_threads_lose_nothing_and_see_no_outside_edit(url, core, store):
    in_processes(_count_up, [(url, store.folder)] * 3)
    assert story(core) == [("counter", count) for count in range(1, 49)]
    assert store.load("plan") == 48


def test_a_write_from_a_core_without_the_store_reaches_it_later(open_core, store, ana):
    ana.write(PLAN, "first")
    ana.write(PLAN, "second")
    open_core().restore(PLAN, 1)
    assert store.load("plan") == "second"
    assert ana.read(PLAN).value == store.load("plan") == "first"


def test_a_write_that_the_store_acknowledged_and_dropped_is_reported_and_kept(store, ana):
    ana.write(PLAN, "old")
    store.after_store = store.remove
    with ana.lease(PLAN) as lease, pytest.raises(LostWriteUnderTombstone):
        ana.safe_forget_then_write(PLAN, "new", lease)
    store.after_store = lambda _: None
    assert ana.read(PLAN).value == store.load("plan") == "new"


def _resurrect(store, ana):
    ana.forget(PLAN)
    store.put("plan", "first")


def _lose_under_tombstone(store, ana):
    ana.forget(PLAN)
    ana.write(PLAN, "second")
    store.remove("plan")


@pytest.mark.parametrize("read_since", [False, True])
@pytest.mark.parametrize(
    ("damage", "kind", "repaired"),
    [
        (_resurrect, "resurrected", MISSING),
        (_lose_under_tombstone, "lost-under-tombstone", "second"),
    ],
)
def test_the_audit_names_and_repairs_a_loss(core, store, ana, damage, kind, repaired, read_since):
    ana.atomic_publish({PLAN: "first", NOTES: "fine"})
    damage(store, ana)
    if read_since:
        ana.read(PLAN)
    for _ in range(2):
        report = core.audit()
        assert [(f.kind, f.key) for f in report.findings] == [(kind, PLAN)]
        assert (report.checked, report.clean) == (2, False)
    assert core.audit(repair=True).clean
    assert store.load("plan") == repaired
    assert core.audit().findings == []


def test_the_audit_keeps_an_outside_edit(core, store, ana):
    ana.write(PLAN, "hers")
    store.put("plan", "edited")
    assert [(f.kind, f.repaired) for f in core.audit(repair=True).findings] == [
        ("outside-edit", True)
    ]
    assert story(core) == [("ana", "hers"), ("external", "edited")]


def test_the_audit_says_what_it_could_not_reach(open_core, store, ana):
    ana.write(PLAN, "hers")
    assert list(open_core().audit().unreachable) == [store.prefix]


def test_a_periodic_audit_reports(core, store, ana):
    ana.write(PLAN, "first")
    _resurrect(store, ana)
    reported = threading.Event()
    with core.audit_every(0.01, repair=True, report=lambda _: reported.set()):
        assert reported.wait(60)
    assert store.load("plan") is MISSING


def test_a_process_that_names_no_ledger_follows_the_marker(tmp_path, monkeypatch):
    marker = marker_path(tmp_path / "store")
    first = claim(marker, "folder", None)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for core in (None, CoherenceAdapterCore(strategy="eager")):
        second = claim(marker, "folder", core)
        assert (second.name, second.core.url) == (first.name, first.core.url)
    assert second.core.engine.policy.strategy == "eager"


def test_naming_another_ledger_is_an_error_until_the_ledger_is_copied_there(tmp_path):
    marker = marker_path(tmp_path / "store")
    old, new = (CoherenceAdapterCore(f"sqlite:///{name}.db") for name in ("old", "new"))
    name = claim(marker, "folder", old).name
    with pytest.raises(InvalidInput, match=r"guarded by the ledger .*old\.db"):
        claim(marker, "folder", new)
    copy_ledger(old.engine.ledger, new.engine.ledger)
    assert claim(marker, "folder", new).name == name
    with pytest.raises(InvalidInput, match=r"guarded by the ledger .*new\.db"):
        claim(marker, "folder", old)


@pytest.mark.parametrize("name", ["store", "pins", "health"])
def test_a_store_may_have_the_name_of_one_of_our_own(core, ana, bob, tmp_path, name):
    store = core.engine.attach(FolderStore(tmp_path / name, name))
    ana.write(store.key("plan"), "the user's")
    bob.write(f"ccs:{name}/plan", "ours")
    assert store.load("plan") == ana.read(store.key("plan")).value == "the user's"
    assert bob.read(f"ccs:{name}/plan").value == "ours"
