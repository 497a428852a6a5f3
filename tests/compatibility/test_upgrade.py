"""From format 1 to format 2, with the release that wrote format 1 still running."""

import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from ccs_core import CoherenceAdapterCore, LedgerError
from ccs_core.cli import main
from tests.support.processes import Peer, PeerError
from tests.support.release import released

TEXT = "a long note\n" * 200

# Dies before the nth statement of a write transaction, or just after the last.
KILLED = """
import itertools, os
from ccs_core.ledger import upgrade
real, steps = upgrade.upgrade, itertools.count()
class Doomed:
    def __init__(self, sql):
        self.sql = sql
    def __getattr__(self, name):
        if next(steps) == {point}:
            os._exit(9)
        return getattr(self.sql, name)
upgrade.upgrade = lambda sql: (real(Doomed(sql)), Doomed(sql).rows)
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return released(tmp_path_factory.mktemp("release"), "ccs_core")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def old(url, release):
    with Peer(url, code=release, timeout=2) as old:
        old.open()(f"[view.write('notes', {TEXT!r}), view.append('notes', 'old')]")
        assert old("core.engine.ledger.facts()['format']") == "1"
        yield old


def test_looking_at_a_ledger_leaves_the_older_release_running(url, old):
    looks = ["status", "history notes", "show notes 1", "diff notes", "refused", "doctor"]
    for command in [*looks, "backup backup.db", "export -o incident.json"]:
        done = CliRunner().invoke(main, [*command.split(), "--url", url])
        assert done.exit_code == 0, (command, done.output)
    assert CliRunner().invoke(main, ["copy", url, "sqlite:///copy.db"]).exit_code == 0
    with CoherenceAdapterCore(url) as core:
        assert core.agent("ana").read("notes").value == TEXT + "old"
    assert old("view.append('notes', ' still').version") == 3
    for name in ("backup.db", "copy.db"):
        with CoherenceAdapterCore(f"sqlite:///{name}") as core:
            assert [record.value for record in core.history("notes")] == [TEXT, TEXT + "old"]


def test_after_the_first_write_the_older_release_fails_and_changes_nothing(url, old):
    with CoherenceAdapterCore(url) as core, CoherenceAdapterCore(url) as bystander:
        bystander.agent("cy").read("notes")
        old("view.append('notes', ' last')")
        core.agent("ana").append("notes", " new")
        for attempt in (
            "view.write('notes', 'over it', force=True)",
            "view.write('other', 1)",
            "view.read('notes')",
            "core.history('notes')",
            "core.engine.ledger.purge({'notes': 4})",
            "core.engine.ledger.sweeper.sweep()",
        ):
            with pytest.raises(PeerError, match="LedgerError"):
                old(attempt)
        with pytest.raises(PeerError, match="has format 2"):
            old.open()
        assert bystander.agent("cy").keys() == ["notes"]
        endings = [record.value.removeprefix(TEXT) for record in bystander.history("notes")]
        assert endings == ["", "old", "old last", "old last new"]


def test_a_key_that_the_older_release_has_locked_stays_locked(url, old):
    old("(hold := core.engine.ledger.locks.take(['notes']))")
    with CoherenceAdapterCore(url, timeout=0.3) as core:
        with pytest.raises(LedgerError, match="lock"):
            core.engine.ledger.locks.take(["notes"])
        old("hold.release()")
        core.engine.ledger.locks.take(["notes"]).release()


def test_a_kill_at_any_step_of_the_upgrade_leaves_format_1_whole(url, old):
    for point in range(20):
        with Peer(url, first=KILLED.format(point=point)) as doomed:
            doomed.open().send("view.append('notes', '!').version")
            if doomed.process.stdout.readline():
                break
        assert old("view.append('notes', '.').version") == 3 + point
    with CoherenceAdapterCore(url) as core:
        assert point >= 6
        assert core.agent("ana").read("notes").value == f"{TEXT}old{'.' * point}!"
        assert len(core.history("notes")) == 3 + point


@pytest.mark.parametrize("url", ["sqlite:///ledger.db"])
def test_an_upgraded_ledger_has_the_tables_of_a_new_one(url, old):
    def shape(name):
        with CoherenceAdapterCore(f"sqlite:///{name}") as core:
            core.agent("ana").write("plan", 1)
        with closing(sqlite3.connect(name)) as connection:
            query = "SELECT m.name, c.* FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"
            return sorted(connection.execute(query), key=repr)

    assert shape("ledger.db") == shape("new.db")
