import asyncio
import json
import logging
import queue
import shutil
import subprocess
import sys

import pytest

from ccs_core import CoherentVolume, InvalidInput, Watcher
from ccs_core.calls import Guard
from ccs_core.sources.source import MISSING, Source
from tests.support.systems import WINDOWS

PATIENCE = 60


def summary(changes):
    return [(change.key, change.value) for change in changes]


@pytest.mark.parametrize("mode", ["events", "polling", "without watchfiles"])
def test_an_outside_edit_becomes_a_version_and_a_notice_with_no_access(
    core, root, notes, ana, mode, monkeypatch
):
    if mode == "without watchfiles":
        monkeypatch.setitem(sys.modules, "watchfiles", None)
    agent, changes = Guard(core=core).agent("agent"), queue.Queue()
    with agent.tool_call("load"):
        ana.read("notes.md")
    interval = 3600 if mode == "events" else 0.02

    def next_change():
        return summary([changes.get(timeout=PATIENCE)])[0]

    with Watcher(ana, changes.put, interval=interval, settle=0.02, poll=mode == "polling"):
        (root / "notes.md.tmp").write_text("two\n")
        (root / "notes.md.tmp").replace(notes)
        assert next_change() == ("notes.md", "two\n")
        assert '"notes.md" changed' in agent.before_model_call()

        (root.parent / "made").mkdir()
        (root.parent / "made/new.md").write_text("new")
        (root.parent / "made").rename(root / "made")
        assert next_change() == ("made/new.md", "new")
        shutil.rmtree(root / "made")
        assert next_change() == ("made/new.md", None)


def test_a_save_that_takes_the_file_away_for_a_moment_is_one_version(root, notes, ana, monkeypatch):
    watcher = Watcher(ana, settle=0.001)
    assert watcher.check() == []
    (root / ".notes.md.swp").write_text("swap")
    notes.rename(root / "notes.md~")
    with monkeypatch.context() as patch:  # The editor goes on between the watcher's two looks.
        patch.setattr(watcher._stop, "wait", lambda _: notes.write_text("two\n") and False)
        assert watcher.check() == []
    assert summary(watcher.check()) == [("notes.md", "two\n")]
    assert [record.value for record in ana.history("notes.md")] == ["one\n", "two\n"]
    assert {event.key for event in ana.core.trace()} == {ana.key("notes.md")}


def test_guarded_writes_and_unmanaged_files_are_not_reported(root, notes):
    volume = CoherentVolume(root, "memory/**")
    watcher = Watcher(volume, settle=0.001)
    watcher.check()
    volume.write("memory/a.md", "ours")
    notes.write_text("unmanaged")
    (root / "memory/b.md").write_text("theirs")
    assert summary(watcher.check()) == [("memory/b.md", "theirs")]


class Table(Source):
    def __init__(self, rows):
        super().__init__("table")
        self.rows = rows

    def load(self, item):
        if isinstance(value := self.rows.get(item, MISSING), Exception):
            raise value
        return value

    def store(self, item, value):
        self.rows[item] = value

    def remove(self, item):
        del self.rows[item]

    def items(self, prefix):
        return [item for item in list(self.rows) if item.startswith(prefix)]


def test_any_other_source_is_polled_and_a_failure_stops_nothing(core, caplog):
    table = core.engine.attach(Table({"a": ConnectionError("down"), "b": 1, "c": 1}))
    view, changes = core.agent("reader"), queue.Queue()
    view.read(table.key("b"))

    def report_and_fail(change):
        changes.put(change)
        raise ValueError("the user's own bug")

    async def main():
        async with Watcher(core, report_and_fail, interval=0.01, settle=0.001):
            table.rows["b"] = 2
            first = await asyncio.to_thread(changes.get, timeout=PATIENCE)
            del table.rows["c"]
            return first, await asyncio.to_thread(changes.get, timeout=PATIENCE)

    with caplog.at_level(logging.WARNING, "ccs"):
        assert summary(asyncio.run(main())) == [(table.key("b"), 2), (table.key("c"), None)]
    assert [notice.writer for notice in view.notices()] == ["external"]
    assert caplog.text.count("ConnectionError") == caplog.text.count("ValueError") == 1


def test_bad_arguments(root, ana):
    with pytest.raises(InvalidInput, match="a volume or a core"):
        Watcher(root)
    with pytest.raises(InvalidInput, match="interval"):
        Watcher(ana, interval=0)


def test_ccs_watch(root, notes):
    command = [sys.executable, "-m", "ccs_core.cli", "watch", "--root", root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--json"], **pipes) as watch:
        try:
            assert "Watching" in watch.stderr.readline()
            notes.write_text("two\n")
            change = json.loads(watch.stdout.readline())
        finally:
            watch.terminate()
    assert (change["path"], change["version"]) == ("notes.md", 2)
    assert WINDOWS or watch.returncode == 0  # There, `terminate` kills.
    notes.unlink()
    once = subprocess.check_output([*command, "--once"], text=True)
    assert once.endswith("'notes.md' deleted: version 3\n")
