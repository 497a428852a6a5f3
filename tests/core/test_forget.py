"""Forget is a barrier; a purge erases; a TTL is a forget."""

import random
from pathlib import Path

import pytest

from ccs_core import CoherenceAdapterCore, InvalidInput, Retention, StaleView, VersionConflict
from tests.support.processes import until


def test_a_tombstone_takes_the_next_version_and_later_writes_go_above_it(core, ana):
    ana.write("fact", "old")
    gone = ana.forget("fact")
    assert (gone.version, gone.exists, gone.value, gone.writer) == (2, False, None, "ana")
    assert ana.forget("fact").version == 2
    assert ana.write("fact", "old").version == 3
    assert [record.exists for record in core.history("fact")] == [True, False, True]


def test_a_stale_copy_cannot_bring_a_forgotten_fact_back(ana, bob):
    ana.write("fact", "a secret")
    bob.forget("fact")
    with pytest.raises(StaleView, match="forgotten") as caught:
        ana.write("fact", "a secret, and more")
    assert "secret" not in str(caught.value)
    assert ana.keys() == []


def test_a_refusal_does_not_repeat_a_fact_that_was_forgotten_and_replaced(ana, bob):
    ana.write("fact", "a secret")
    bob.forget("fact")
    bob.write("fact", "news")
    with pytest.raises(StaleView, match="news") as caught:
        ana.write("fact", "more")
    assert "secret" not in str(caught.value)


def test_a_stale_forget_is_refused_unless_the_key_is_gone_anyway(core, ana, bob):
    ana.write("fact", 1)
    bob.write("fact", 2)
    with pytest.raises(StaleView):
        ana.forget("fact")
    bob.forget("fact")
    assert ana.forget("fact").version == 3


def test_at_least_carries_the_barrier_to_another_core(open_core, ana):
    ana.write("fact", "old")
    gone = ana.forget("fact")
    other = open_core().agent("bob")
    assert not other.read("fact", at_least=gone.version).exists
    with pytest.raises(VersionConflict, match="not yet 3"):
        other.read("fact", at_least=3)


def test_once_the_absence_is_seen_an_older_snapshot_hides_the_value_too(ana, bob):
    bob.write("fact", "old")
    with ana.snapshot(prefix="") as cut:
        bob.forget("fact")
        assert cut.read("fact").value == "old"
        assert not ana.read("fact").exists
        assert not cut.read("fact").exists
        assert cut.keys() == []


def test_a_purge_erases_values_and_keeps_who_did_what_when(core, ana, bob):
    ana.write("fact", "a secret")
    bob.write("fact", "a bigger secret")
    with pytest.raises(StaleView):
        ana.write("fact", "a refused secret")
    bob.forget("fact", purge=True)
    with pytest.raises(StaleView):
        ana.write("fact", "a later secret")
    history = core.history("fact")
    assert [(r.value, r.writer, r.purged) for r in history] == [
        (None, "ana", True),
        (None, "bob", True),
        (None, "bob", False),
    ]
    assert all(record.at for record in history)
    assert [(kept.value, kept.purged) for kept in core.refused("fact")] == [(None, True)] * 2
    with pytest.raises(InvalidInput, match="purged"):
        core.restore("fact", 1)


def test_a_forgotten_key_can_be_purged_later(core, ana):
    ana.write("fact", "a secret")
    ana.forget("fact")
    ana.forget("fact", purge=True)
    assert [record.value for record in core.history("fact")] == [None, None]


@pytest.mark.parametrize("how", ["forget", "transaction", "ttl"])
def test_one_option_makes_every_forget_a_purge(open_core, how):
    core = open_core(purge_on_forget=True)
    ana = core.agent("ana")
    ana.write("fact", "a secret", ttl=0.01 if how == "ttl" else None)
    if how == "forget":
        ana.forget("fact")
    elif how == "transaction":
        with ana.transaction() as transaction:
            transaction.forget("fact")
    until(lambda: not ana.read("fact").exists)
    assert [record.value for record in core.history("fact")] == [None, None]


def test_a_purge_leaves_neither_value_nor_hash_in_sqlites_files(tmp_path):
    """Many rows of many sizes, some of them trimmed, so that SQLite moves rows between pages."""
    chance = random.Random(1)
    core = CoherenceAdapterCore("sqlite:///ledger.db", retention=Retention(versions=3))
    ana, keys = core.agent("ana"), [f"key-{chance.random()}" for _ in range(400)]
    traces = {key: [f"secret of {key}".encode()] for key in keys}
    for round_ in range(10):
        sizes = {key: chance.choice([1, 2, 5, 20]) for key in chance.sample(keys, 200)}
        ana.atomic_publish({k: f"secret of {k} {round_} " * size for k, size in sizes.items()})
        for key, head in core.engine.ledger.heads(sizes).items():
            traces[key].append(head.payload.digest.encode())

    def left_behind(key):
        content = b"".join(map(Path.read_bytes, tmp_path.glob("ledger.db*")))
        return [trace for trace in traces[key] if trace in content]

    assert left_behind(keys[0])
    for key in keys[:100]:
        ana.forget(key, purge=True)
        assert not left_behind(key)


def test_a_ttl_that_runs_out_is_a_forget(core, ana, bob):
    ana.write("fact", "brief", ttl=0.01)
    until(lambda: bob.keys() == [])
    assert [(notice.version, notice.exists) for notice in ana.notices()] == [(2, False)]
    with pytest.raises(StaleView, match='forgotten by "ttl"'):
        ana.write("fact", "more")
    assert bob.read("fact").version == 2


def test_a_write_replaces_the_ttl_and_an_append_keeps_it(core, ana):
    def ttl():
        return core.engine.ledger.heads(["log"])["log"].ttl

    ana.write("log", "a", ttl=500)
    ana.append("log", "b")
    assert ttl() == 500
    ana.write("log", "ab")
    assert ttl() is None
