import os

import pytest

from ccs_core import CoherenceAdapterCore, Retention, StaleView
from ccs_core.sources.source import in_memory_name
from tests.support.stores import FolderStore

A_MOMENT = 1e-9


@pytest.fixture
def retaining(open_core):
    def open_(**retention):
        core = open_core(retention=Retention(**retention))
        core.engine.ledger.database.unsettled_seconds = -1  # No commit is in doubt here.
        return core

    return open_


def versions(core, key):
    return [record.version for record in core.history(key)]


def test_old_versions_go_unless_a_saved_view_rests_on_them(retaining):
    core = retaining(versions=3)
    bob = core.agent("bob")
    for number in range(1, 11):
        bob.write("plan", f"line {number}")
        if number == 2:
            core.agent("ana", session="paused").read("plan")
    core.engine.ledger.sweeper.sweep()
    assert versions(core, "plan") == [2, 8, 9, 10]
    with pytest.raises(StaleView, match="- line 2"):
        core.agent("ana", session="paused").write("plan", "stale")


def test_a_forget_is_remembered_for_as_long_as_a_saved_view_is_from_before_it(retaining):
    core = retaining(versions=1)
    bob = core.agent("bob")
    bob.write("plan", "a secret")
    core.agent("ana", session="paused").read("plan")
    bob.forget("plan")
    bob.write("plan", "news")
    core.engine.ledger.sweeper.sweep()
    with pytest.raises(StaleView, match="news") as caught:
        core.agent("ana", session="paused").write("plan", "stale")
    assert "secret" not in str(caught.value)


def test_age_takes_everything_but_current_values_and_tombstones(retaining):
    core = retaining(days=A_MOMENT)
    ana, saved = core.agent("ana"), core.agent("bob", session="old")
    saved.read("kept")
    ana.atomic_publish({"kept": 1, "gone": 1})
    with pytest.raises(StaleView):
        saved.write("kept", 0)
    ana.write("kept", 2)
    ana.forget("gone")
    ana.lease("never written").release()
    assert core.trace()
    for _ in range(2):
        core.engine.ledger.sweeper.sweep()
    assert (versions(core, "kept"), versions(core, "gone")) == ([2], [2])
    assert core.refused() == core.trace() == core.engine.ledger.saved_views.all() == []
    assert ana.write("gone", 1).version == 3
    with pytest.raises(StaleView):
        saved.write("kept", 0)


def test_an_expired_key_that_nobody_reads_again_is_forgotten_by_the_sweep(retaining):
    core = retaining()
    core.agent("ana").write("brief", 1, ttl=A_MOMENT)
    core.engine.ledger.sweeper.sweep()
    assert [status[1:4] for status in core.engine.ledger.statuses_under("")] == [(2, False, "ttl")]


def test_the_keys_of_an_in_memory_source_expire_once_it_is_gone(retaining, tmp_path):
    core = retaining(days=A_MOMENT)
    live, dead = (core.engine.attach(FolderStore(tmp_path / n, in_memory_name(n))) for n in "ab")
    core.agent("ana").atomic_publish({live.key("plan"): 1, dead.key("plan"): 1})
    del dead
    core.engine.ledger.sweeper.sweep()
    assert core.engine.ledger.source_prefixes() == [live.prefix]


def test_the_ledgers_size_levels_off_under_a_steady_load():
    core = CoherenceAdapterCore(
        "memory://", retention=Retention(versions=10, refused=20, events=200)
    )

    def size_after_load():
        for number in range(900):
            key, ana = f"key{number % 3}", core.agent("ana")
            ana.read(key)
            core.agent("bob").write(key, os.urandom(1000))
            if number % 5 == 0:
                with pytest.raises(StaleView):
                    ana.write(key, os.urandom(1000))
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return core.engine.ledger.database.read(lambda sql: sql.rows(query))[0][0]

    first, _, third = (size_after_load() for _ in range(3))
    assert third < 1.1 * first < 900 * 1000  # Less than the values of one round.
