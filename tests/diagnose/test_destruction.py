"""Gross destruction is named, its command undoes it, and what was meant is left alone."""

import json
import shutil
from contextlib import suppress

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput, guard_store
from ccs_core.diagnose.rules import deletions
from tests.diagnose.support import Chat, all_kinds, kinds, the_finding, undone

NOTES = "".join(f"- Service {n} listens on port {8000 + n}.\n" for n in range(12))
PROFILE = {"name": "Ana Berg", "city": "Oslo", "diet": "vegan"}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "memory").mkdir()
    return tmp_path / "memory"


@pytest.fixture
def volume(core, root):
    return CoherentVolume(root, core=core)


def fill(volume, names):
    for name in names:
        volume.write(name, f"- All that we know of {name[::-1]}.\n")
    return list(names)


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".ccs" not in path.parts)
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("noticed", [0, 3, 71])
def test_a_wiped_folder_is_named_whether_or_not_anyone_has_read_since(core, volume, root, noticed):
    names = fill(volume, [f"{n}.md" for n in range(79)])
    before = contents(root)
    for name in names[8:]:
        (root / name).unlink()
    for name in names[8 : 8 + noticed]:
        with suppress(FileNotFoundError):
            volume.read(name)
    finding = the_finding(core, "mass-deletion")
    assert finding.summary.startswith("71 of the 79 items")
    assert core.why("that we know of dm.04").kind == "mass-deletion"
    undone(core, finding)
    assert contents(root) == before


def test_a_survivor_that_was_edited_outside_does_not_make_it_a_clean_up(core, volume, root):
    for name in fill(volume, [f"{n}.md" for n in range(8)])[1:]:
        (root / name).unlink()
    (root / "0.md").write_text("- Edited.\n")
    the_finding(core, "mass-deletion")


def test_deletions_noticed_far_apart_are_one_only_if_they_can_have_been(
    core, volume, root, monkeypatch
):
    monkeypatch.setattr(deletions, "_AT_ONCE", 0)
    names = fill(volume, [f"{n}.md" for n in range(10)])
    for name in names[:1:-1]:  # One at a time, while the others are still in use.
        (root / name).unlink()
        for other in names:
            with suppress(FileNotFoundError):
                volume.read(other)
    assert all_kinds(core) == []


def test_a_wiped_subfolder_is_named_and_a_file_written_since_is_kept(core, volume, root):
    fill(volume, [f"topics/{n}.md" for n in range(20)] + [f"people/{n}.md" for n in "abcdef"])
    shutil.rmtree(root / "people")
    volume.append("people/a.md", "- New.\n")
    finding = the_finding(core, "mass-deletion")
    assert finding.key.endswith("/people/")
    undone(core, finding)
    assert finding.summary.startswith("6 of the 6 items")
    assert len(volume.list("people/")) == 6
    assert volume.read("people/a.md") == "- All that we know of dm.a/elpoep.\n- New.\n"


def test_a_wiped_store_of_ones_own_is_named(core):
    store = guard_store(rows := {}, core=core, name="crm")
    for name in "abcdefgh":
        store.write(name, {"note": f"About {name}"})
    before = dict(rows)
    rows.clear()
    undone(core, the_finding(core, "mass-deletion"))
    assert rows == before


@pytest.mark.parametrize("name", ["sessions", "page-cache"])
def test_a_store_whose_items_expire_by_themselves_is_nothing(core, name):
    store = guard_store(rows := {}, core=core, name=name)
    for item in "abcdefgh":
        store.write(item, f"About {item}")
    rows.clear()
    assert all_kinds(core) == []


@pytest.mark.parametrize("how", ["forgotten", "dated", "scratch", "renamed", "merged", "a few"])
def test_a_forget_or_a_clean_up_is_nothing(core, volume, root, how):
    folder = "tmp" if how == "scratch" else "notes"
    day = "2030-01-" * (how == "dated")
    names = fill(volume, [f"{folder}/{day}{n}.md" for n in range(10, 30)])
    if how == "merged":
        volume.write("notes/all.md", "".join(map(volume.read, names)))
    if how == "renamed":
        (root / "notes").rename(root / "archive")
    for name in {"dated": names[:-3], "renamed": [], "a few": names[4:9]}.get(how, names):
        volume.forget(name) if how == "forgotten" else (root / name).unlink()
    assert all_kinds(core) == []


@pytest.mark.parametrize(("folder", "gone"), [("notes", slice(-2)), ("users/41", slice(None))])
def test_what_may_be_a_clean_up_or_a_request_is_only_suspected(core, volume, root, folder, gone):
    for name in fill(volume, [f"{folder}/{n}.md" for n in "abcdefghij"])[gone]:
        (root / name).unlink()
    assert (kinds(core), all_kinds(core)) == ([], ["mass-deletion"])


def test_files_that_the_ledger_has_not_met_count_as_left(core, volume, root):
    for number in range(30):
        (root / f"old-{number}.md").write_text(f"Old note {number}")
    for name in fill(volume, [f"{n}.md" for n in range(8)]):
        (root / name).unlink()
    assert all_kinds(core) == []


@pytest.mark.parametrize(("reads", "found"), [(False, ["mass-deletion"]), (True, [])])
def test_a_tool_that_deletes_what_it_never_read_is_suspected(core, reads, found):
    keys = [f"notes/{n}" for n in "abcdefghij"]
    core.agent("bob").atomic_publish({key: f"About {key[::-1]}" for key in keys})

    def sync(view):
        for key in keys[1:-1]:
            if reads:
                view.read(key)
            view.forget(key)

    Chat(core).call("sync", sync)
    assert (kinds(core), all_kinds(core)) == ([], found)


@pytest.mark.parametrize(
    ("name", "whole", "left"),
    [
        ("notes.md", NOTES, ""),
        ("notes.md", NOTES, NOTES[:80]),
        ("notes.md", NOTES, "\0" * 64),
        ("notes.md", NOTES * 2000, (NOTES * 2000)[: 300_000 - 4]),
        ("notes.md", "Grüße aus Köln.\n" * 9, ("Grüße aus Köln.\n" * 9).encode()[:22]),
        ("profile.json", json.dumps(PROFILE), json.dumps(PROFILE)[:30]),
        ("profile.json", json.dumps(PROFILE), "{}"),
        ("graph.jsonl", f"{json.dumps(PROFILE)}\n" * 3, f"{json.dumps(PROFILE)}\n{{"),
    ],
    ids=["empty", "mid-word", "zeros", "large", "mid-character", "json", "no fields", "json lines"],
)
def test_a_file_cut_short_outside_is_named(core, volume, root, name, whole, left):
    volume.write(name, whole)
    (root / name).write_bytes(left if isinstance(left, bytes) else left.encode())
    undone(core, the_finding(core, "cut-short"))
    assert (root / name).read_bytes() == whole.encode()


def test_undo_keeps_what_was_written_after_the_damage(core, volume, root):
    volume.write("notes.md", NOTES)
    (root / "notes.md").write_text("")
    volume.append("notes.md", "- Written since.\n")
    undone(core, the_finding(core, "cut-short"))
    assert volume.read("notes.md") == f"{NOTES}- Written since.\n"


def test_undo_leaves_what_it_cannot_merge_and_says_so(core, volume, root):
    volume.write("profile.json", json.dumps(PROFILE))
    (root / "profile.json").write_text(json.dumps(PROFILE)[:30])
    volume.append("profile.json", "and more")
    now = volume.read("profile.json")
    done = core.undo(the_finding(core, "cut-short").id)
    assert (done.restored, volume.read("profile.json")) == ({}, now)
    assert "doesn't merge" in done.left[volume.key("profile.json")]


@pytest.mark.parametrize(
    "left",
    [
        "{first}... (rest unchanged)\n{new}",
        "{new}// ... existing code ...\n",
        "[... existing content ...]\n{new}",
        "{new}{first}- Service 1 list",
    ],
)
def test_undo_keeps_what_the_damaging_write_added(core, volume, left):
    volume.write("notes.md", NOTES)
    volume.write("notes.md", left.format(first=NOTES[:34], new="- Mia turns 7.\n"))
    undone(core, the_finding(core, "cut-short"))
    assert volume.read("notes.md") == f"{NOTES}- Mia turns 7.\n"


def test_damage_that_recurs_is_undone_from_the_latest_back(core, volume, root):
    volume.write("notes.md", NOTES)
    for length in (250, 80):
        (root / "notes.md").write_text(NOTES[:length])
        volume.read("notes.md")
    undone(core, the_finding(core, "cut-short"))
    assert volume.read("notes.md") == NOTES
    for update in (PROFILE, {"city": "Rome"}, {"diet": "keto"}, {"pet": "cat"}):
        core.agent("ana").write("profile", update)
    undone(core, the_finding(core, "erased-fields"))
    now = core.agent("bob").read("profile").value
    assert now == PROFILE | {"city": "Rome", "diet": "keto", "pet": "cat"}


def test_files_that_are_emptied_together_are_one_finding(core, volume, root):
    names = fill(volume, [f"{letter}.md" for letter in "abcdefgh"])
    before = contents(root)
    for name in names:
        (root / name).write_text("")
    undone(core, the_finding(core, "cut-short"))
    assert contents(root) == before


def test_a_line_that_is_shortened_by_whole_words_is_nothing(core):
    (ana := core.agent("ana")).write(
        "focus", "Works on the billing migration and the search rewrite"
    )
    ana.write("focus", "Works on the billing migration")
    assert all_kinds(core) == []


def test_a_tool_that_dies_after_emptying_a_record_is_named(core):
    core.agent("bob").write("todo", NOTES)

    def save(view):
        view.write("todo", "")
        raise ConnectionError

    with pytest.raises(ConnectionError):
        Chat(core).call("save", save)
    finding = the_finding(core, "cut-short")
    assert (finding.component, "ConnectionError" in finding.evidence[0]) == ("tool", True)
    undone(core, finding)
    assert core.agent("cy").read("todo").value == NOTES


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (NOTES, f"{NOTES[:34]}... (rest of the file unchanged) ...\n"),
        ({"content": NOTES, "tags": ["ops"]}, {"content": NOTES[:80], "tags": ["ops"]}),
        (
            [{"role": "user", "content": "I fly on Friday."}, {"role": "user", "content": "Go."}],
            [{"role": "system", "content": "Summary of the conversation: "}],
        ),
    ],
)
def test_a_write_that_is_plainly_unfinished_is_named(core, before, after):
    (ana := core.agent("ana")).write("notes", before)
    ana.write("notes", after)
    undone(core, the_finding(core, "cut-short"))
    assert ana.read("notes").value == before


def test_emptying_on_purpose_and_rolling_windows_are_no_findings(core, volume, root):
    ana, lines = core.agent("ana"), NOTES.splitlines(keepends=True)
    for key, after in {"queue": [], "status": "", "window": lines[-3:], "first": lines[:3]}.items():
        ana.write(key, lines if isinstance(after, list) else NOTES)
        ana.write(key, after)
    volume.write("scratchpad.md", NOTES)
    (root / "scratchpad.md").write_text("")
    volume.write("notes.md", NOTES)
    for step in ("", NOTES.replace("port", "the port")):  # An editor, seen in mid-save.
        (root / "notes.md").write_text(step)
        volume.read("notes.md")
    assert all_kinds(core) == []
    ana.write("notes", NOTES)
    ana.write("notes", "")
    assert (kinds(core), all_kinds(core)) == ([], ["cut-short"])


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    ("before", "update", "mended"),
    [
        (PROFILE, {"city": "Rome"}, PROFILE | {"city": "Rome"}),
        (PROFILE, {"name": None, "city": "Rome", "diet": ""}, PROFILE | {"city": "Rome"}),
        (
            {"memory": "Likes tea", "rank": 2, "metadata": {"topic": "food"}},
            {"memory": "Likes green tea", "rank": 2, "metadata": {}},
            {"memory": "Likes green tea", "rank": 2, "metadata": {"topic": "food"}},
        ),
    ],
)
def test_an_update_that_erases_other_fields_is_named(core, reads, before, update, mended):
    core.agent("bob").write("profile", before)
    ana = core.agent("ana")
    if reads:
        ana.read("profile")
    ana.write("profile", update)
    finding = the_finding(core, "erased-fields")
    assert "vegan" not in " ".join([finding.summary, *finding.evidence])
    ana.update("profile", lambda now: now | {"pet": "cat"})
    undone(core, finding)
    assert ana.read("profile").value == mended | {"pet": "cat"}


def test_erased_fields_of_a_json_file_come_back(core, volume, root):
    volume.write("profile.json", json.dumps(PROFILE, indent=2))
    (root / "profile.json").write_text('{"city": "Rome"}')
    undone(core, the_finding(core, "erased-fields"))
    assert json.loads(volume.read("profile.json")) == PROFILE | {"city": "Rome"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (PROFILE, {"name": "Ana Berg", "city": "Oslo"}),
        (PROFILE, {"name": "Ana Berg", "town": "Oslo", "food": "vegan"}),
        (PROFILE, {"name": "Ana Berg", "city": "Rome", "diet": None}),
        ({"state": "failed", "error": "Timeout", "attempts": 3}, {"state": "ok"}),
        ({"state": "running", "worker": "w1", "owner": "Ana"}, {"state": "done"}),
        ({"2030-01-01": "a", "2030-01-02": "b"}, {"2030-01-03": "c"}),
        ({"sms": True, "email": True, "post": False}, {"sms": False, "email": False, "post": True}),
    ],
)
def test_an_update_that_means_it_is_nothing(core, before, after):
    (ana := core.agent("ana")).write("profile", before)
    ana.write("profile", after)
    assert all_kinds(core) == []


def test_an_update_that_moves_a_record_is_named_and_a_bare_move_is_not(core):
    (ana := core.agent("ana")).write("r1", {"content": "Likes tea", "scope": "/users/1"})
    ana.write("r1", {"content": "Likes tea", "scope": "/users/2"})
    assert all_kinds(core) == []
    ana.write("r1", {"content": "Likes green tea", "scope": "/"})
    undone(core, the_finding(core, "wrong-scope"))
    assert ana.read("r1").value == {"content": "Likes green tea", "scope": "/users/2"}


@pytest.mark.parametrize("has_a_record", [False, True])
def test_a_write_under_another_users_key_is_named_and_moved(core, has_a_record):
    ana, own = core.agent("ana"), {"user_id": 42, "pet": "cat"}
    ana.write("users/41/profile", theirs := {"user_id": 41, "city": "Oslo"})
    ana.write("users/ana/profile", {"user_id": 7})
    if has_a_record:
        ana.write("users/42/profile", own)
    ana.write("users/41/profile", stray := {"user_id": 42, "city": "Rome"})
    undone(core, the_finding(core, "wrong-scope"))
    assert ana.read("users/41/profile").value == theirs
    assert ana.read("users/42/profile").value == (own if has_a_record else {}) | stray


def test_a_forget_after_the_damage_is_never_undone(core, volume, root):
    volume.write("notes.md", NOTES)
    (root / "notes.md").write_text("")
    finding = the_finding(core, "cut-short")
    volume.read("notes.md")
    volume.forget("notes.md")
    with pytest.raises(InvalidInput, match="no finding"):
        core.undo(finding.id)
    assert not (root / "notes.md").exists()


def test_a_store_that_cannot_be_listed_does_not_stop_the_doctor(caplog):
    with CoherenceAdapterCore("memory://") as core:
        rows = {"a": "x"}
        functions = {"load": rows.get, "store": rows.__setitem__, "remove": rows.pop}
        store = guard_store(**functions, keys=lambda: 1 / 0, name="crm", core=core)
        store.read("a")
        assert kinds(core) == []
    assert "can't be looked at" in caplog.text


def test_a_record_that_names_another_user_may_be_in_its_place(core):
    ana = core.agent("ana")
    ana.write("users/41/inbox/m1", {"user_id": 42, "text": "Hello"})
    ana.write("users/41/emergency_contact", {"user_id": 42})
    assert all_kinds(core) == []
    ana.write("users/ana/profile", {"user_id": "ana", "city": "Oslo"})
    ana.write("users/ana/profile", {"user_id": "bob", "city": "Rome"})
    assert kinds(core) == ["wrong-scope"]


def test_another_users_same_facts_do_not_hide_a_wipe(core):
    store = guard_store(rows := {}, core=core, name="crm")
    for user in ("ana", "bob"):
        for number in range(6):
            store.write(f"users/{user}/{number}", f"Likes dish number {number}")
    for number in range(6):
        store.forget(f"users/bob/{number}")
    store.write("notes", "Something else")
    rows.clear()
    assert the_finding(core, "mass-deletion").details["deleted"] == 7


def test_files_that_only_get_another_ending_are_not_deleted(core, volume, root):
    for name in fill(volume, [f"{n}.txt" for n in "abcdefgh"]):
        text = (root / name).read_text()
        (root / name).with_suffix(".md").write_text(f"---\ntitle: {name}\n---\n{text}")
        (root / name).unlink()
    assert all_kinds(core) == []


@pytest.mark.parametrize("outside", [NOTES, f"{NOTES}- Bob likes green tea.\n"])
def test_a_person_who_corrects_the_last_line_is_only_suspected(core, volume, root, outside):
    volume.write("notes.md", NOTES)
    volume.append("notes.md", "- Bob likes black tea.\n")
    (root / "notes.md").write_text(outside)
    assert (kinds(core), all_kinds(core)) == ([], ["lost-update"])
