"""What a release stored opens, whole, in this one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from ccs_core import CoherenceAdapterCore, InvalidInput, LeaseUnavailable, Retention, StaleView
from ccs_core.calls import Guard
from ccs_core.ledger.schema import FORMAT
from ccs_core.stores.marker import claim
from tests.support.stores import FolderStore

HERE = Path(__file__).parent
FIXTURES = [f"format-{number}.{kind}" for number in range(1, FORMAT + 1) for kind in ("db", "sql")]


@pytest.fixture(params=FIXTURES)
def old(request):
    fixture = HERE / request.param
    if fixture.suffix == ".db":
        url = f"sqlite:///{shutil.copy(fixture, 'old.db')}"
    else:
        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url) as connection:
            connection.execute(fixture.read_text(encoding="utf-8"))
    with CoherenceAdapterCore(url, retention=Retention(days=100_000)) as core:
        yield core


def test_values_history_refusals_and_the_trace(old):
    reader = old.agent("reader")
    assert {key: reader.read(key).value for key in reader.keys("")} == {
        "address/new": "Rome",
        "address/old": "Oslo",
        "bytes": b"\0\xff",
        "json": {"é": [1, 2.5, None]},
        "plan": "one\ntwo\n",
        "rule": "Ask before you delete anything.",
    }
    assert reader.read("address/old").superseded_by == "address/new"
    assert [(r.writer, r.value) for r in old.history("plan")] == [
        ("ana", "one\n"),
        ("bob", "one\ntwo\n"),
    ]
    assert [record.value for record in old.history("forgotten")] == ["was forgotten", None]
    assert [record.purged for record in old.history("purged")] == [True, False]
    assert [(kept.value, kept.rested_on) for kept in old.refused()] == [("refused\n", 1)]
    assert [event.kind for event in old.trace("plan")][:4] == ["write", "read", "write", "refusal"]
    assert "Fridays" in str([finding.quotes for finding in old.doctor().findings])


def test_the_protocol_carries_on(old, tmp_path):
    bob = old.agent("bob")
    assert bob.write("plan", "one\ntwo\n").version == 2, "digests are computed as they were"
    assert bob.write("json", {"é": [1, 2.5, None]}).version == 1
    assert bob.write("forgotten", "back").version == 3
    with pytest.raises(StaleView):
        old.agent("cy", session="paused").write("plan", "stale")
    with pytest.raises(LeaseUnavailable):
        bob.write("leased", 1)

    bob.write("json", {})
    notice = Guard(core=old, session="mid-turn").agent("dee").before_model_call(["Go on."])
    assert '"json" changed' in notice
    assert "Ask before you delete anything." in notice

    store = FolderStore(tmp_path / "store")
    store.put("notes", "second")
    old.engine.attach(store)
    assert store.load("notes") == "first"


def test_the_tables_have_not_changed_without_a_new_format():
    def tables(path):
        with closing(sqlite3.connect(path)) as connection:
            rows = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
            return sorted(" ".join(sql.split()) for (sql,) in rows)

    CoherenceAdapterCore("sqlite:///new.db").close()
    assert tables("new.db") == tables(shutil.copy(HERE / f"format-{FORMAT}.db", "old.db"))


def test_a_marker_of_format_one_is_followed_and_a_newer_one_refused(core, tmp_path):
    marker = tmp_path / ".store.ccs"
    content = {"format": 1, "name": "store-1", "url": core.url, "ledger": core.engine.ledger.id}
    marker.write_text(json.dumps(content))
    followed = claim(marker, "store", None)
    assert (followed.name, followed.core.url) == ("store-1", core.url)
    marker.write_text(newer := json.dumps(content | {"format": 2}))
    with pytest.raises(InvalidInput, match="newer"):
        claim(marker, "store", None)
    assert marker.read_text() == newer
