"""Old versions of a large value are stored as differences, and nobody can tell."""

import os
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccs_core import Retention
from ccs_core.diagnose.evidence import LedgerEvidence
from ccs_core.diagnose.incident import around
from ccs_core.ledger import deltas
from tests.support.stores import FolderStore

TEXT = random.Random(1).randbytes(20_000).hex()
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 300), st.binary(max_size=40)))


def stored(core):
    return core.engine.ledger.database.rows("SELECT SUM(length(data)) FROM {ccs}history")[0][0]


def values(core, key="notes"):
    return [record.value for record in core.history(key)]


@pytest.fixture
def written(ana):
    texts = [f"{number}{TEXT}" + "line\n" * number for number in range(12)]
    for text in texts:
        ana.write("notes", text)
    return texts


@given(st.integers(0, 4000), st.sampled_from([b"a", b"ab\n", None]), EDITS)
def test_a_delta_gives_the_value_back(size, pattern, edits):
    value = base = (pattern * size)[:size] if pattern else TEXT[:size].encode()
    for where, removed, added in edits:
        at = int(where * len(base))
        base = base[:at] + added + base[at + removed :]
    for old, new in ((value, base), (base, value)):
        if (delta := deltas.delta(old, new)) is not None:
            assert deltas.restore(delta, new) == old
            assert deltas.restored_size(delta) == len(old) >= 2 * len(delta)


@pytest.mark.parametrize(
    "new",
    [
        TEXT + "appended",
        "prepended" + TEXT,
        "stamp" + TEXT[5:20_000] + "edit" + TEXT[20_010:] + "line",
        TEXT[20_000:] + TEXT[:20_000],
        "".join(TEXT[at : at + 1000] + "!" for at in range(0, len(TEXT), 1000)),
    ],
    ids=["append", "prepend", "three places", "halves swapped", "forty places"],
)
def test_usual_changes_make_small_deltas(new):
    assert len(deltas.delta(TEXT.encode(), new.encode())) < len(TEXT) / 40


def test_every_way_of_reading_history_gets_whole_values(core, written):
    ledger = core.engine.ledger
    assert stored(core) < 1.1 * len(TEXT)
    assert values(core) == written
    assert [ledger.payload("notes", n).plain() for n in range(1, 13)] == written
    assert [version.payload.plain() for version in ledger.newest_first("notes")] == written[::-1]
    assert [each.payload.plain() for each in LedgerEvidence(ledger).values()] == written
    incident = around(core.trace(), ledger, values=True)
    assert [each.payload.plain() for each in incident.values()] == written


def test_a_long_history_has_whole_versions_to_start_from(core, ana):
    ana.write("notes", TEXT[:2400])
    for number in range(80):
        ana.write("notes", TEXT[:2400] + os.urandom(300).hex() + str(number))
    query = "SELECT version FROM {ccs}history WHERE base IS NULL ORDER BY version"
    assert core.engine.ledger.database.rows(query) == [(32,), (64,), (81,)]
    assert core.engine.ledger.payload("notes", 1).plain() == TEXT[:2400]


def test_a_write_that_is_taken_back_leaves_the_value_whole(core, ana, tmp_path):
    store = core.engine.attach(FolderStore(tmp_path / "store"))
    ana.write(key := store.key("notes"), TEXT)
    store.before_store = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        ana.append(key, "never stored")
    store.before_store = lambda _: None
    assert core.engine.ledger.heads([key, "other"])[key].payload.plain() == TEXT
    ana.append(key, "!")
    assert values(core, key) == [TEXT, TEXT + "!"]


def test_a_version_that_a_saved_view_rests_on_outlives_those_after_it(open_core):
    core = open_core(retention=Retention(versions=2))
    core.engine.ledger.database.unsettled_seconds = -1
    ana = core.agent("ana")
    for number in range(1, 21):
        ana.write("notes", TEXT + "x" * number)
        if number in (2, 3, 9):
            core.agent("cy", session=f"paused at {number}").read("notes")
        if number % 7 == 0:
            core.engine.ledger.sweeper.sweep()
    core.engine.ledger.sweeper.sweep()
    assert values(core) == [TEXT + "x" * number for number in (2, 3, 9, 19, 20)]
    assert stored(core) < 1.1 * len(TEXT)


def test_erasing_some_versions_keeps_the_others(core, written):
    core.engine.ledger.purge_versions("notes", [4, 5, 11])
    assert values(core) == [None if n in (3, 4, 10) else text for n, text in enumerate(written)]


def test_a_purge_reaches_what_only_a_delta_held(core, ana):
    for text in (TEXT + "the secret", TEXT, TEXT + "more"):
        ana.write("notes", text)
    ana.forget("notes", purge=True)
    assert stored(core) == 0
    assert not any(b"the secret" in path.read_bytes() for path in Path().glob("ledger.db*"))


def test_retention_by_bytes_drops_what_was_replaced_longest_ago(open_core):
    core = open_core(retention=Retention(history_bytes=100_000))
    core.engine.ledger.database.unsettled_seconds = -1
    ana = core.agent("ana")
    ana.write("old", TEXT)
    for _ in range(40):
        ana.write("busy", os.urandom(10_000))
    ana.write("old", "replaced just now")
    assert values(core, "old") == [TEXT, "replaced just now"]
    assert [record.version for record in core.history("busy")] == list(range(34, 41))


def test_keys_that_expire_one_by_one_share_a_rebuild_of_the_file(open_core, monkeypatch):
    core, scrubs = open_core(purge_on_forget=True), []
    ana, database = core.agent("ana"), core.engine.ledger.database
    scrub = database.scrub
    monkeypatch.setattr(database, "scrub", lambda **how: scrubs.append(how) or scrub(**how))
    for number in range(5):
        ana.write(f"brief/{number}", f"secret {number}", ttl=600)
        database.write(lambda sql: sql.change("UPDATE {ccs}heads SET expires_at = 1 WHERE ttl > 0"))
        assert not ana.read(f"brief/{number}").exists
        assert not any(b"secret" in path.read_bytes() for path in Path().glob("ledger.db*"))
    core.close()
    assert [how["rebuild"] for how in scrubs] == [True, False, False, False, False, True]


def test_a_large_first_read_of_a_store_locks_a_few_keys_at_a_time(core, ana, tmp_path, monkeypatch):
    store, sizes = core.engine.attach(FolderStore(tmp_path / "store")), []
    for number in range(1000):
        store.put(str(number), number)
    claim = (database := core.engine.ledger.database).claim
    monkeypatch.setattr(database, "claim", lambda slots: sizes.append(len(slots)) or claim(slots))
    cut = ana.snapshot(prefix=store.prefix)
    assert [cut.read(store.key(str(number))).value for number in range(1000)] == list(range(1000))
    assert sizes == [256, 256, 256, 232]
