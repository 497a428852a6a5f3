import asyncio
import os
import shutil
import subprocess
import sys
import threading

import pytest

from ccs_core import (
    CoherenceAdapterCore,
    CoherentVolume,
    EditMismatch,
    InvalidInput,
    LeaseUnavailable,
    LimitExceeded,
    Limits,
    StaleView,
    State,
)
from ccs_core.calls import Guard
from ccs_core.files import disk
from tests.support.processes import in_threads
from tests.support.systems import WINDOWS


def versions(volume, path):
    return [(record.writer, record.value) for record in volume.history(path)]


def test_a_stale_write_is_refused_until_the_file_is_read_again(notes, ana, ben):
    mine = ana.read("notes.md")
    ben.write("notes.md", ben.read("notes.md") + "ben\n")
    for _ in range(2):
        with pytest.raises(StaleView, match=r'"notes.md" was changed by "ben"') as refusal:
            ana.write("notes.md", mine + "ana\n")
    assert refusal.value.diff == "  one\n+ ben"
    assert ana.state("notes.md") == State.INVALID
    assert [refused.value for refused in ana.refused("notes.md")] == ["one\nana\n"] * 2

    record = ana.write("notes.md", ana.reacquire("notes.md") + "ana\n")
    assert (record.key, record.version) == ("notes.md", 3)
    assert notes.read_text() == "one\nben\nana\n"


@pytest.mark.parametrize(
    "destroy", [lambda v: v.write("notes.md", ""), lambda v: v.forget("notes.md")]
)
def test_a_file_that_was_never_read_is_not_destroyed(notes, ana, destroy):
    with pytest.raises(StaleView, match="you have not read it"):
        destroy(ana)
    assert notes.read_text() == "one\n"


def test_force_and_on_blind_write_allow_it_and_keep_the_old_content(root, notes, ana):
    ana.write("notes.md", "forced", force=True)
    CoherentVolume(root, name="ben", on_blind_write="allow").write("notes.md", "blind")
    assert versions(ana, notes) == [("external", "one\n"), ("ana", "forced"), ("ben", "blind")]


@pytest.mark.parametrize("by_peer", [True, False])
def test_a_deleted_file_comes_back_only_after_its_absence_is_read(notes, ana, ben, by_peer):
    ana.read("notes.md")
    ben.forget("notes.md", force=True) if by_peer else notes.unlink()
    with pytest.raises(StaleView, match="forgotten"):
        ana.write("notes.md", "one\nmore\n")
    assert not notes.exists()
    with pytest.raises(FileNotFoundError):
        ana.read("notes.md")
    ana.write("notes.md", "new\n")
    assert notes.read_text() == "new\n"


def test_of_two_creators_the_second_is_refused(root, ana, ben):
    with pytest.raises(FileNotFoundError):
        ana.read("a/b/new.md")
    ben.write("a/b/new.md", "ben")
    with pytest.raises(StaleView, match="created"):
        ana.write("a/b/new.md", "ana")
    assert (root / "a/b/new.md").read_text() == "ben"


def test_an_outside_edit_of_the_same_size_and_time_is_caught_and_kept(notes, ana):
    ana.read("notes.md")
    before = notes.stat()
    notes.write_text("two\n")
    os.utime(notes, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(StaleView, match='changed by "external"'):
        ana.write("notes.md", "mine\n")
    assert versions(ana, notes) == [("external", "one\n"), ("external", "two\n")]


def test_a_touch_or_new_line_ends_make_nobody_stale(notes, ana):
    ana.read("notes.md")
    notes.write_bytes(b"one\r\n")
    assert ana.write("notes.md", "one\ntwo\n").version == 2
    assert notes.read_bytes() == b"one\r\ntwo\r\n"


@pytest.fixture
def editor_saves_during_the_commit(notes, monkeypatch):
    """The save lands after the ledger has taken the write, and before the draft is renamed."""
    replace_file, saves = disk.replace_file, ["one\neditor\n"]

    def save_first(path, *rest):
        if path == notes and saves:
            notes.write_text(saves.pop())
        replace_file(path, *rest)

    monkeypatch.setattr(disk, "replace_file", save_first)


def test_a_save_during_a_commit_wins(root, notes, ana, editor_saves_during_the_commit):
    ana.read("notes.md")
    with pytest.raises(StaleView, match="external"):
        ana.atomic_publish({"a.md": "a", "notes.md": "mine\n", "z.md": "z"})
    assert (ana.list(), notes.read_text()) == (["notes.md"], "one\neditor\n")
    assert sorted(os.listdir(root)) == [".ccs", "notes.md"]
    assert [refused.code for refused in ana.refused("notes.md")] == ["stale_view"]


def test_an_append_goes_on_top_of_such_a_save(notes, ana, editor_saves_during_the_commit):
    ana.append("notes.md", "ana\n")
    assert notes.read_text() == "one\neditor\nana\n"
    assert ana.refused("notes.md") == []


@pytest.mark.parametrize("read", ["read", "read_bytes"])
def test_on_stale_read_raises_until_reacquire(root, notes, read):
    volume = CoherentVolume(root, on_stale_read="raise")
    assert volume.read("notes.md") == volume.read("notes.md") == "one\n"
    notes.write_bytes(b"two\n")
    for _ in range(2):
        with pytest.raises(StaleView, match=r"Not read.*Reacquire"):
            getattr(volume, read)("notes.md")
    with pytest.raises(StaleView):
        volume.write("notes.md", "mine\n")
    assert volume.reacquire("notes.md") == volume.read("notes.md") == "two\n"
    assert volume.reacquire_bytes("notes.md") == b"two\n"


def test_append_edit_and_update_work_on_the_current_text_and_clear_no_staleness(notes, ana, ben):
    ana.read("notes.md")
    ben.append("notes.md", "two\n")
    ana.append("notes.md", "three\n")
    ana.edit("notes.md", "two", "2")
    ana.update("notes.md", str.upper)
    assert notes.read_text() == "ONE\n2\nTHREE\n"
    with pytest.raises(StaleView):
        ana.write("notes.md", "one\nthree\n")
    with pytest.raises(EditMismatch, match=r'"notes.md".*no longer has that text'):
        ana.edit("notes.md", "two", "2")
    assert ana.update("new.md", repr).value == "None"


def test_forget_with_purge_erases_the_content_from_the_ledger(root, ana):
    ana.write("secret.md", "hunter2-secret")
    assert not ana.forget("secret.md", purge=True).exists
    assert not (root / "secret.md").exists()
    grep = "import sys; print(any(b'hunter2' in open(f, 'rb').read() for f in sys.argv[1:]))"
    found = subprocess.check_output([sys.executable, "-c", grep, *(root / ".ccs").iterdir()])
    assert found.strip() == b"False"


def merged(root, name, base, theirs, mine):
    (root / name).write_text(base, "utf-8")
    volume = CoherentVolume(root, on_stale_write="merge")
    volume.read(name)
    (root / name).write_text(theirs, "utf-8")
    volume.write(name, mine)
    return (root / name).read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "base", "theirs", "mine", "result"),
    [
        ("a.md", "a\n", "a\nb\n", "a\nc\n", "a\nb\nc\n"),
        ("a.json", '{"a": 1, "b": 1}', '{"a": 2, "b": 1}', '{"a": 1, "b": 3}', '{"a": 2, "b": 3}'),
        ("a.json", '{"n":[1]}\n', '{"n":[1,2]}\n', '{"n":[1,"é"]}\n', '{"n":[1,2,"é"]}\n'),
        ("a.json", "", '{"a": 1}', '{"b": 2}', '{"a": 1, "b": 2}'),
        (
            "A.JSON",
            '{\n\t"a": 1\n}\n',
            '{\n\t"a": 1,\n\t"b": 2\n}\n',
            '{\n\t"a": 1,\n\t"c": 3\n}\n',
            '{\n\t"a": 1,\n\t"b": 2,\n\t"c": 3\n}\n',
        ),
        (
            "a.json",
            '{ "a": 1.50,\n  "b": [1, 2],\n  "c": 1 }',
            '{ "a": 2.50,\n  "b": [1, 2],\n  "c": 1 }',
            '{ "a": 1.50,\n  "b": [1, 2],\n  "c": 7 }',
            '{ "a": 2.50,\n  "b": [1, 2],\n  "c": 7 }',
        ),
    ],
)
def test_merging_goes_by_line_and_in_json_by_field(root, name, base, theirs, mine, result):
    assert merged(root, name, base, theirs, mine) == result


@pytest.mark.parametrize(
    ("name", "base", "theirs", "mine"),
    [
        ("a.md", "5\n", "6\n", "6\n"),
        ("a.json", '{"n": 5}', '{"n": 6}', '{"n": 6}'),
        ("a.json", '{\n"z": 0}', '{\n"a": 1,\n"z": 0}', '{\n"a": 2,\n"z": 0}'),
        ("a.json", '{"a": 1}', '{"a": 1, "b": ', '{"a": 2}'),
        ("a.json", '{"a": 1}', '{"a": 1, "b": 1, "b": 2}', '{"a": 2}'),
        ("a.json", '{"a": 1}', '{"a": 1, "b": 0.12345678901234567891}', '{"a": 2}'),
    ],
)
def test_a_merge_that_would_lose_something_is_a_refusal(root, name, base, theirs, mine):
    with pytest.raises(StaleView):
        merged(root, name, base, theirs, mine)
    assert (root / name).read_text() == theirs


def test_a_volumes_settings_are_its_own_and_default_to_its_cores(root, notes):
    core = CoherenceAdapterCore("memory://", on_stale_write="merge")
    merging = CoherentVolume(root, core=core)
    strict = CoherentVolume(root, core=core, on_stale_write="raise")
    merging.read(notes), strict.read(notes)
    notes.write_text("zero\none\n")
    with pytest.raises(StaleView):
        strict.write(notes, "one\ntwo\n")
    assert merging.write(notes, "one\ntwo\n").value == "zero\none\ntwo\n"


def test_a_publish_with_one_stale_file_writes_none(root, notes, ana):
    ana.read("notes.md")
    notes.write_text("two\n")
    with pytest.raises(StaleView):
        ana.atomic_publish({"a.md": "a", "notes.md": "mine"})
    assert ana.list() == ["notes.md"]
    with pytest.raises(InvalidInput, match="same file"):
        ana.atomic_publish({"a.md": "a", "./a.md": "b"})
    assert list(ana.atomic_publish({"./a.md": "a", "b.bin": b"\xff"})) == ["a.md", "b.bin"]
    assert (root / "b.bin").read_bytes() == b"\xff"


def test_a_snapshot_keeps_its_cut_and_a_write_that_rests_on_it_is_judged(ana, ben):
    ben.atomic_publish({"m/a": "1", "m/b": "1", "other": "1"})
    with ana.snapshot(prefix="m/") as cut:
        ben.atomic_publish({"m/a": "2", "m/b": "2", "m/c": "2"})
        assert (cut.list(), cut.read("m/a"), cut.read_bytes("m/b")) == (["m/a", "m/b"], "1", b"1")
        with pytest.raises(FileNotFoundError):
            cut.read("m/c")
        with pytest.raises(InvalidInput, match="not in this snapshot"):
            cut.read("other")
    with pytest.raises(StaleView):
        ana.write("m/a", "from 1")


def test_snapshots_never_show_half_a_publish(ana, ben):
    ben.atomic_publish(dict.fromkeys("abc", "0"))
    done = threading.Event()

    def publish():
        try:
            for number in range(40):
                ben.atomic_publish(dict.fromkeys("abc", str(number)))
        finally:
            done.set()

    def look():
        sizes = set()
        while not (sizes and done.is_set()):
            cut = ana.snapshot(["a", "b", "c"])
            sizes.add(len({cut.read(name) for name in "abc"}))
        return sizes

    assert in_threads(publish, look)[1] == {1}


def test_threads_that_share_a_volume_do_not_vouch_for_each_other(notes, ana):
    both_have_read = threading.Barrier(2)

    def add(line):
        text = ana.read("notes.md")
        both_have_read.wait()
        try:
            return ana.write("notes.md", text + line).value
        except StaleView:
            return None

    outcomes = in_threads(lambda: add("a\n"), lambda: add("b\n"))
    assert set(outcomes) == {None, notes.read_text()}


def test_notices_tell_of_an_outside_edit_once(notes, ana):
    ana.read("notes.md")
    notes.write_text("two\n")
    assert [(notice.key, notice.writer) for notice in ana.notices()] == [("notes.md", "external")]
    assert ana.notices() == []


def test_a_session_remembers_what_was_read(root, notes):
    CoherentVolume(root, session="s").read("notes.md")
    CoherentVolume(root, session="s").write("notes.md", "two\n")
    notes.write_text("three\n")
    with pytest.raises(StaleView, match="you saw version 2"):
        CoherentVolume(root, session="s").write("notes.md", "four\n")


def test_a_lease_on_a_files_key_keeps_writers_off(notes, ana):
    with ana.core.agent("holder").lease(ana.key("notes.md")), pytest.raises(LeaseUnavailable):
        ana.append("notes.md", "two\n")
    assert notes.read_text() == "one\n"


def test_the_async_twins(root, ana, ben):
    async def shout(text):
        return text.upper()

    async def main():
        await ana.awrite("a.md", "")
        await asyncio.gather(*(ben.aappend("a.md", f"{letter}\n") for letter in "abc"))
        with pytest.raises(StaleView):
            await ana.awrite("a.md", "mine")
        await ana.aupdate("a.md", shout)
        async with ana.asnapshot(await ana.alist()) as cut:
            return await cut.aread("a.md")

    assert sorted(asyncio.run(main()).split()) == ["A", "B", "C"]


def test_inside_a_tool_a_volume_acts_for_the_calling_agent_on_any_ledger(core, notes, ana):
    first, second = (Guard(core=core).agent(name) for name in ("first", "second"))
    for agent in (first, second):
        with agent.tool_call("load"):
            ana.read("notes.md")
        agent.before_model_call()
    with first.tool_call("save"):
        ana.write("notes.md", "first\n")
    with second.tool_call("save") as call:
        ana.write("notes.md", "second\n")
    assert '"notes.md" was changed by "first"' in call.refusal
    assert notes.read_text() == "first\n"


def test_a_tool_that_fails_on_a_missing_file_has_shown_the_model_its_absence(core, notes, ana):
    agent = Guard(core=core).agent("agent")
    with agent.tool_call("load"):
        ana.read("notes.md")
    agent.before_model_call()
    notes.unlink()
    with pytest.raises(FileNotFoundError), agent.tool_call("load"):
        ana.read("notes.md")
    agent.before_model_call()
    with agent.tool_call("save") as call:
        ana.write("notes.md", "new\n")
    assert (call.refusal, notes.read_text()) == (None, "new\n")


def test_the_ledger_is_under_the_root_and_out_of_git(root, tmp_path, ana):
    assert ana.core.url == f"sqlite:///{root / '.ccs/ledger.db'}"
    assert (root / ".ccs/.gitignore").read_text() == "*\n"
    assert WINDOWS or (root / ".ccs").stat().st_mode & 0o777 == 0o700
    assert not (tmp_path / ".ccs").exists()


def test_a_volume_that_names_no_ledger_follows_the_folders(root, core, tmp_path):
    CoherentVolume(root, core=core, name="ana").write("a.md", "a")
    assert versions(CoherentVolume(root), "a.md") == [("ana", "a")]
    with pytest.raises(InvalidInput, match="guarded by the ledger"):
        CoherentVolume(root, core=CoherenceAdapterCore(f"sqlite:///{tmp_path}/other.db"))


def test_a_copy_of_a_folder_is_another_volume(root, tmp_path, ana):
    ana.write("a.md", "original")
    copying = "import shutil, sys; shutil.copytree(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", copying, root, tmp_path / "copy"], check=True)
    copy = CoherentVolume(tmp_path / "copy")
    copy.write("a.md", copy.read("a.md") + " copied")
    ana.write("a.md", "still mine")
    assert CoherentVolume(tmp_path / "copy").read("a.md") == "original copied"
    assert versions(ana, "a.md") == [("ana", "original"), ("ana", "still mine")]


def test_a_moved_folder_keeps_its_history(root, tmp_path):
    volume = CoherentVolume(root, name="ana")
    volume.write("a.md", "a")
    volume.core.close()
    shutil.move(root, tmp_path / "moved")
    assert versions(CoherentVolume(tmp_path / "moved"), "a.md") == [("ana", "a")]


def test_on_postgresql(root, notes, postgres_url):
    ana, ben = (CoherentVolume(root, core=CoherenceAdapterCore(postgres_url)) for _ in range(2))
    ana.read("notes.md")
    in_threads(*[lambda v=v: [v.append("notes.md", "x\n") for _ in range(5)] for v in (ana, ben)])
    assert notes.read_text() == "one\n" + "x\n" * 10
    with pytest.raises(StaleView):
        ana.write("notes.md", "mine")
    ana.core.close(), ben.core.close()


def test_ccs_restore_reaches_the_file(root, notes, ana):
    ana.write("notes.md", ana.read("notes.md") + "two\n")
    command = [sys.executable, "-m", "ccs_core.cli", "restore", ana.key("notes.md")]
    subprocess.run([*command, "1"], cwd=root, check=True)
    assert notes.read_text() == "one\n"


def test_a_file_past_the_size_limit_is_left_alone(root):
    core = CoherenceAdapterCore("memory://", limits=Limits(value_bytes=10))
    volume = CoherentVolume(root, core=core)
    (root / "big").write_text("x" * 11)
    for action in (volume.read, lambda path: volume.write(path, "", force=True)):
        with pytest.raises(LimitExceeded, match=r'"big".*value_bytes=10'):
            action("big")
    assert (root / "big").read_text() == "x" * 11
    unmanaged = CoherentVolume(root, "memory/**", core=core)
    unmanaged.append("big", "y")
    assert unmanaged.read_bytes("big") == b"x" * 11 + b"y"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on_stale_read": "warn"}, "on_stale_read"),
        ({"on_stale_write": "overwrite"}, "on_stale_write"),
        ({"core": "sqlite:///x"}, "core="),
        ({"managed": 5}, "managed="),
        ({"managed": ["../**"]}, "start from the root"),
        ({"managed": ["/memory/**"]}, "start from the root"),
    ],
)
def test_bad_options(root, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        CoherentVolume(root, **options)


@pytest.mark.parametrize(
    ("content", "cause"), [({"a": 1}, "json.dumps"), (None, "NoneType"), ("\ud800", "no text file")]
)
def test_bad_content(notes, ana, content, cause):
    for action in (ana.write, ana.append, lambda path, new: ana.update(path, lambda _: new)):
        with pytest.raises(InvalidInput, match=cause):
            action("notes.md", content)
    assert notes.read_text() == "one\n"


def test_a_root_that_is_a_file(notes):
    with pytest.raises(InvalidInput, match="can't be a volume's root"):
        CoherentVolume(notes)


def test_an_append_that_makes_a_deleted_file_again_lets_no_old_text_back(notes, ana, ben):
    old = ana.read(notes)
    ben.forget(notes, force=True)
    ana.append(notes, "two\n")
    with pytest.raises(StaleView):
        ana.write(notes, old + "two\n")
