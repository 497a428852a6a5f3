"""On PostgreSQL a writer can lose a file's lock and live. A peer then finishes its write."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ccs_core import CoherentVolume
from tests.support.postgres import drop_connections, two_processes
from tests.support.processes import in_thread


@pytest.fixture
def volumes(root, notes, postgres_url):
    with two_processes(postgres_url) as (slow, peer):
        yield CoherentVolume(root, core=slow, name="ana"), CoherentVolume(root, core=peer)


@pytest.fixture
def lose_lock_before(monkeypatch, postgres_url):
    def arrange(call, meanwhile):
        real = getattr(os, call)

        def stalled(*arguments):
            monkeypatch.setattr(os, call, real)
            assert drop_connections(postgres_url, "state = 'idle in transaction'") == 1
            meanwhile()
            return real(*arguments)

        monkeypatch.setattr(os, call, stalled)

    return arrange


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("added", ["", "ben\n"])
def test_a_write_that_a_peer_has_finished_happens_once(
    root, notes, volumes, lose_lock_before, call, added
):
    ana, ben = volumes

    def overtake():
        assert ben.read("notes.md") == "one\nana\n"
        if added:
            ben.write("notes.md", "one\nana\n" + added)

    lose_lock_before(call, lambda: in_thread(overtake))
    ana.update("notes.md", lambda text: text + "ana\n")
    assert notes.read_text() == "one\nana\n" + added
    assert [record.version for record in ben.history("notes.md")] == [1, 2, 3][: 2 + bool(added)]
    assert not ana.refused("notes.md")
    assert not list(root.glob("*.ccs-draft"))


def test_a_peers_half_written_draft_is_not_put_in_place(
    notes, volumes, lose_lock_before, monkeypatch
):
    ana, ben = volumes
    write, replace, found = os.write, os.replace, []
    halfway, go_on = threading.Event(), threading.Event()

    def write_half(descriptor, data):
        monkeypatch.setattr(os, "write", write)
        written = write(descriptor, data[: len(data) // 2])
        halfway.set()
        assert go_on.wait(60)
        return written

    def replace_and_look(*paths):
        try:
            replace(*paths)
        finally:
            found.append(notes.read_text())
            go_on.set()

    def start_finishing():
        monkeypatch.setattr(os, "write", write_half)
        reads.append(pool.submit(ben.read, "notes.md"))
        assert halfway.wait(60)

    monkeypatch.setattr(os, "replace", replace_and_look)
    with ThreadPoolExecutor(1) as pool:
        reads = []
        lose_lock_before("replace", start_finishing)
        ana.update("notes.md", lambda text: text + "two\nthree\n")
    assert set(found) <= {"one\n", "one\ntwo\nthree\n"}
    assert notes.read_text() == reads[0].result() == "one\ntwo\nthree\n"
