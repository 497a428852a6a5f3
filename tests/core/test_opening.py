"""Finding, creating and failing to open a SQLite ledger."""

import os
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from ccs_core import CoherenceAdapterCore, InvalidInput, LedgerError
from tests.support.systems import WINDOWS, modes


@modes
def test_the_default_ledger_is_private_and_ignored_by_git(tmp_path):
    CoherenceAdapterCore().agent("ana").write("plan", 1)
    assert stat.S_IMODE((tmp_path / ".ccs").stat().st_mode) == 0o700
    assert stat.S_IMODE((tmp_path / ".ccs/ledger.db").stat().st_mode) == 0o600
    subprocess.run(["git", "init", "-q"], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_the_argument_wins_over_the_environment(tmp_path, monkeypatch):
    name = "from env%#.db" if WINDOWS else "from env?#.db"
    monkeypatch.setenv("CCS_URL", f"sqlite:///{name}")
    assert CoherenceAdapterCore().url == f"sqlite:///{tmp_path / name}"
    assert CoherenceAdapterCore("memory://").url == "memory://"


def test_a_relative_ledger_stays_put_when_the_working_folder_changes(tmp_path, monkeypatch):
    core = CoherenceAdapterCore("sqlite:///ledger.db")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    core.agent("ana").write("plan", 1)
    assert CoherenceAdapterCore("sqlite:///../ledger.db").agent("bob").read("plan").value == 1


def test_each_memory_ledger_is_private():
    CoherenceAdapterCore("memory://").agent("ana").write("plan", 1)
    assert CoherenceAdapterCore("memory://").agent("ana").keys() == []


@pytest.mark.parametrize(
    "url", ["", "ledger.db", "sqlite://x", "sqlite:///", "memory://x", "redis://u:s3cret@h", 7]
)
def test_a_bad_url_gets_the_forms_that_work(url, tmp_path):
    with pytest.raises(InvalidInput, match="sqlite:///relative/path") as caught:
        CoherenceAdapterCore(url)
    assert "s3cret" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "options",
    [{"strategy": "keen"}, {"on_stale_write": {"*": "win"}}, {"on_blind_write": 1}, {"timeout": 0}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        CoherenceAdapterCore("memory://", **options)


def _run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def _newer(path):
    CoherenceAdapterCore(f"sqlite:///{path}").close()
    _run_sql(path, "UPDATE meta SET value = '3' WHERE name = 'format'")


def _damaged(path):
    CoherenceAdapterCore(f"sqlite:///{path}").close()
    content = path.read_bytes()
    path.write_bytes(content[:100] + b"\xff" * (len(content) - 100))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a SQLite database"),
        (lambda path: _run_sql(path, "CREATE TABLE mine (a)"), "other program's database"),
        (_damaged, "corrupt"),
        (_newer, "has format 3"),
    ],
)
def test_a_file_that_is_not_our_ledger_is_refused_untouched(tmp_path, make, cause):
    path = tmp_path / "ledger.db"
    make(path)
    before = path.read_bytes()
    with pytest.raises(LedgerError, match=cause):
        CoherenceAdapterCore(f"sqlite:///{path}")
    assert path.read_bytes() == before


def test_a_path_that_cannot_hold_a_ledger(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LedgerError, match="can't be created"):
        CoherenceAdapterCore("sqlite:///file/ledger.db")
    with pytest.raises(LedgerError, match="can't be opened"):
        CoherenceAdapterCore(f"sqlite:///{tmp_path}")


def test_a_locked_ledger_refuses_writes_and_still_reads():
    ana = CoherenceAdapterCore("sqlite:///ledger.db", timeout=0.05).agent("ana")
    ana.write("plan", 1)
    with closing(sqlite3.connect("ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(LedgerError, match="locked by another process"):
            ana.write("plan", 2)
        assert {ana.read("plan").value for _ in range(1100)} == {1}
    assert ana.write("plan", 2).version == 2


READ_ONLY = """
import os
from ccs_core import CoherenceAdapterCore
if os.geteuid() == 0:  # Permissions don't bind root.
    os.setuid(65534)
CoherenceAdapterCore("sqlite:///" + os.environ["LEDGER"]).agent("ana").write("plan", 2)
"""


@modes
@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_read_only_ledger_says_so(folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/ledger.db"
        with CoherenceAdapterCore(f"sqlite:///{path}") as core:
            core.agent("ana").write("plan", 1)
        os.chmod(path, 0o444)
        os.chmod(folder, folder_mode)
        command = [sys.executable, "-c", READ_ONLY]
        done = subprocess.run(command, env={"LEDGER": path}, capture_output=True, text=True)
        assert "LedgerError" in done.stderr
        assert "is read-only" in done.stderr


def test_a_closed_core_says_so():
    with CoherenceAdapterCore("memory://") as core:
        ana = core.agent("ana")
    with pytest.raises(LedgerError, match="is closed"):
        ana.write("plan", 1)


def test_current_outside_a_tool_call_names_the_alternative():
    with pytest.raises(InvalidInput, match=r"core\.agent"):
        CoherenceAdapterCore("memory://").current()


def test_a_missing_extra_is_named():
    program = "import sys, ccs_core; sys.modules['psycopg'] = None\n"
    program += "ccs_core.CoherenceAdapterCore('postgresql://localhost/none')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[postgres]"' in done.stderr


def test_buffered_trace_events_are_saved_at_exit():
    program = "import ccs_core; ana = ccs_core.CoherenceAdapterCore().agent('ana'); ana.read('k')"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert [event.kind for event in CoherenceAdapterCore().trace()] == ["read"]
