"""A SQLite ledger lies in a folder that people copy, search, clean and restore."""

import json
import os
import shutil
import sqlite3
import stat
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput, LedgerError, StaleView
from ccs_core.cli import main
from ccs_core.core import default_core
from tests.support.backups import read_every_file
from tests.support.processes import Peer, PeerError, in_threads
from tests.support.systems import WINDOWS, modes, unlinks_open_files

linux = pytest.mark.skipif(sys.platform != "linux", reason="Other systems only fail closed.")


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'ledger.db'}"


@pytest.fixture
def peer(url):
    with Peer(url, timeout=0.3) as peer:
        yield peer


def backup(url, target="backup.db"):
    done = CliRunner().invoke(main, ["backup", target, "--url", url, "--json"])
    assert done.exit_code == 0, done.output
    assert json.loads(done.output)["bytes"] == os.path.getsize(target)
    return target


def value_now(url, key):
    with Peer(url) as fresh:
        return fresh.open()(f"view.read({key!r}).value")


@linux
def test_a_peer_that_comes_and_goes_after_we_read_our_folder_loses_us_nothing(url, ana, tmp_path):
    for number in range(3):
        read_every_file(tmp_path)
        with Peer(url) as peer:
            peer.open()("[view.append('log', 'p'), core.close()]")
        ana.append("log", str(number))
    assert value_now(url, "log") == ana.read("log").value == "p0p1p2"


@linux
def test_reading_the_folder_during_a_commit_lets_no_second_writer_in(core, peer, tmp_path):
    peer.open()

    def stall(sql):
        read_every_file(tmp_path)
        with pytest.raises(PeerError, match="locked by another process"):
            peer("view.write('plan', 1)")

    core.engine.ledger.database.write(stall)
    assert peer("view.write('plan', 1).version") == 1


@linux
def test_reading_the_folder_keeps_a_key_locked(core, peer, tmp_path):
    take = "core.engine.ledger.locks.take(['plan']).release()"
    with core.engine.ledger.locks.hold(["plan"]):
        read_every_file(tmp_path)
        with pytest.raises(PeerError, match="LockTimeout"):
            peer.open()(take)
    peer(take)


@linux
def test_a_read_whose_pages_were_written_over_is_made_again(core, ana, peer, tmp_path):
    keys = [f"key/{number:03}" for number in range(300)]
    ana.atomic_publish(dict.fromkeys(keys, "a" * 900))
    peer.open()
    rounds = []

    def slow_scan(sql):
        cursor = sql.execute("SELECT digest FROM heads ORDER BY key")
        found = cursor.fetchmany(5)
        if not rounds:
            read_every_file(tmp_path)
            peer(f"view.atomic_publish(dict.fromkeys({keys}, 'b'), force=True) and None")
            peer("core.engine.ledger.database.scrub()")
        rounds.append(found)
        return found + cursor.fetchall()

    digests = core.engine.ledger.database.read(slow_scan)
    assert (len(digests), len(set(digests))) == (300, 1)


@linux
def test_a_core_that_is_collected_while_another_opens_leaves_it_its_locks(
    url, tmp_path, monkeypatch
):
    dying, connect = CoherenceAdapterCore(url), sqlite3.connect
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda *a, **k: dying.close() or connect(*a, **k))
        ana = CoherenceAdapterCore(url).agent("ana")
    ana.write("plan", 1)
    read_every_file(tmp_path)
    with Peer(url) as peer:
        peer.open()("core.close()")
    assert Path("ledger.db-wal").exists()


def _delete(url):
    for path in Path().glob("ledger.db*"):
        path.unlink()


def _move_a_backup_in(url):
    os.replace("backup.db", "ledger.db")


def _move_a_plain_copy_in(url):
    with closing(sqlite3.connect("backup.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    os.replace("backup.db", "ledger.db")


def _copy_a_backup_over(url):
    shutil.copyfile("backup.db", "ledger.db")


@unlinks_open_files
@pytest.mark.parametrize(
    ("mishap", "told", "found"),
    [
        (_delete, "was deleted", None),
        (_move_a_backup_in, "was replaced", "backed up"),
        pytest.param(_move_a_plain_copy_in, "was replaced", "backed up", marks=linux),
        pytest.param(_copy_a_backup_over, "was overwritten", "backed up", marks=linux),
    ],
)
@pytest.mark.parametrize("reopened_first", [False, True])
def test_no_write_is_acknowledged_into_a_ledger_that_is_gone(
    url, core, ana, peer, mishap, told, found, reopened_first
):
    ana.write("plan", "backed up")
    backup(url)
    ana.write("plan", "later")
    mishap(url)
    if reopened_first and mishap is _copy_a_backup_over:  # It is the very file that we have open.
        with pytest.raises(PeerError, match="Stop that process"):
            peer.open()
    elif reopened_first:
        assert value_now(url, "plan") == found
        told = "while this process was using it"
    for _ in range(2):
        with pytest.raises(LedgerError, match=told):
            ana.write("plan", "into the void")
    core.close()
    assert value_now(url, "plan") == found
    with closing(sqlite3.connect("ledger.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@unlinks_open_files
def test_the_default_core_starts_again_on_the_ledger_that_is_there_now():
    old = default_core()
    old.agent("ana").write("plan", 1)
    shutil.rmtree(".ccs")
    url = old.url
    assert value_now(url, "plan") is None
    default_core().agent("ana").write("plan", 2)
    assert value_now(url, "plan") == 2


@linux
@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_a_deleted_log_is_saved_by_the_process_that_has_it_open(url, ana, peer, suffixes):
    ana.write("plan", "only in the log")
    for suffix in suffixes:
        os.unlink(f"ledger.db{suffix}")
    with pytest.raises(PeerError, match="-wal or -shm file was deleted"):
        peer.open()
    ana.write("other", 1)
    assert peer.open()("[view.read(key).value for key in ('plan', 'other')]") == [
        "only in the log",
        1,
    ]


@linux
def test_a_second_name_for_the_file_is_not_a_second_ledger(ana, tmp_path):
    ana.write("plan", 1)
    os.link("ledger.db", "linked.db")
    with (
        Peer(f"sqlite:///{tmp_path}/linked.db", timeout=0.1) as peer,
        pytest.raises(PeerError, match="linked or mounted without its folder"),
    ):
        peer.open()


@unlinks_open_files
def test_a_deleted_lock_file_is_made_again_for_everyone(core, peer):
    core.engine.ledger.locks.take(["plan"]).release()
    os.unlink("ledger.db-locks")
    with core.engine.ledger.locks.hold(["plan"]), pytest.raises(PeerError, match="LockTimeout"):
        peer.open()("core.engine.ledger.locks.take(['plan'])")


@modes
@pytest.mark.parametrize("made_by_an_older_release", [False, True])
def test_the_lock_file_has_the_ledgers_mode_and_owner(url, made_by_an_older_release):
    Path("ledger.db").touch()
    os.chmod("ledger.db", 0o664)
    if os.geteuid() == 0:
        os.chown("ledger.db", 4242, 4343)
    if made_by_an_older_release:
        Path("ledger.db-locks").touch(0o600)
    with CoherenceAdapterCore(url) as core:
        CoherentVolume("files", core=core).write("notes.md", "x")
    ledger, locks = os.stat("ledger.db"), os.stat("ledger.db-locks")
    assert (locks.st_mode, locks.st_uid, locks.st_gid) == (ledger.st_mode, *ledger[4:6])


@pytest.mark.parametrize("query", ["?", "?timeout=5", "?check_same_thread=false&timeout=5"])
def test_a_url_with_harmless_parameters_names_the_same_ledger(url, ana, query):
    ana.write("plan", 1)
    with CoherenceAdapterCore(url + query) as other:
        assert (other.url, other.agent("bob").read("plan").value) == (url, 1)


def test_any_other_parameter_is_refused_by_name(url, tmp_path):
    with pytest.raises(InvalidInput, match="'mode'"):
        CoherenceAdapterCore(f"{url}?timeout=5&mode=ro")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(WINDOWS, reason="No file there has such a name.")
def test_a_ledger_that_was_made_with_parameters_in_its_name_still_opens(url, caplog):
    with CoherenceAdapterCore(url) as core:
        core.agent("ana").write("plan", 1)
    os.rename("ledger.db", "ledger.db?mode=rwc")
    with CoherenceAdapterCore(f"{url}?mode=rwc") as core:
        assert core.agent("ana").read("plan").value == 1
    assert "parameters in its name" in caplog.text


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_a_backup_under_load_is_one_instant_and_can_be_restored(request, url, ledger):
    url = url if ledger == "sqlite" else request.getfixturevalue("postgres_url")
    names, done = [f"backup-{number}.db" for number in range(3)], []
    with CoherenceAdapterCore(url) as core:
        ana = core.agent("ana")
        ana.atomic_publish({"left": "0", "right": "0"})
        core.agent("cy", session="paused").read("left")

        def write():
            while not done:
                ana.atomic_publish(
                    dict.fromkeys(["left", "right"], "x" * 3000 + os.urandom(4).hex())
                )

        def back_up():
            try:
                for name in names:
                    ana.update("left", lambda value: value)
                    backup(url, name)
            finally:
                done.append(True)

        ana.atomic_publish({"left": "1", "right": "1"})
        in_threads(write, back_up)
        whole = [record.value for record in core.history("left")]
    for name in names:
        assert WINDOWS or stat.S_IMODE(os.stat(name).st_mode) == 0o600
        with CoherenceAdapterCore(f"sqlite:///{name}") as restored:
            left, right = ([r.value for r in restored.history(key)] for key in ("left", "right"))
            assert left == right == whole[: len(left)]
            with pytest.raises(StaleView):
                restored.agent("cy", session="paused").write("left", "stale")
            assert restored.agent("bob").append("left", "!").version == len(left) + 1


def test_a_backup_replaces_nothing_and_leaves_nothing_behind(url, ana):
    Path("taken.db").write_text("mine")
    for target, cause in [("taken.db", "exists"), ("no/such/folder.db", "can't be written")]:
        done = CliRunner().invoke(main, ["backup", target, "--url", url])
        assert (done.exit_code, cause in done.output) == (2, True)
    assert Path("taken.db").read_text() == "mine"
    assert not list(Path().glob(".*"))
