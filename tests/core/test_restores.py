"""A ledger that goes back in time gives its version numbers out again."""

import pytest

from ccs_core import LedgerError, Retention
from tests.support.backups import back_up
from tests.support.stores import FolderStore

PUT_BACK = "put back to an earlier state"


@pytest.mark.parametrize("seen_by", ["write", "read", "snapshot", "listing"])
@pytest.mark.parametrize("then", ["nothing", "reads a newer key"])
@pytest.mark.parametrize("peer_writes", [0, 1, 2])
def test_a_version_that_was_given_out_again_lets_no_stale_write_pass(
    url, open_core, seen_by, then, peer_writes
):
    ana, before = open_core().agent("ana"), open_core().agent("before")
    before.write("plan", "one")
    put_back = back_up(url)
    (ana if seen_by == "write" else before).write("plan", "lost")
    {
        "write": lambda: None,
        "read": lambda: ana.read("plan"),
        "snapshot": lambda: ana.snapshot(["plan", "other"]).read("plan"),
        "listing": lambda: ana.snapshot(prefix="").read("plan"),
    }[seen_by]()
    put_back()
    bob = open_core().agent("bob")
    for _ in range(peer_writes):
        bob.append("plan", " and bob's")
    bob.write("newer", 1)
    if then != "nothing":
        with pytest.raises(LedgerError, match=PUT_BACK):
            ana.read("newer")
    for _ in range(2):
        with pytest.raises(LedgerError, match=PUT_BACK):
            ana.write("plan", "stale")
    assert bob.read("plan").value == "one" + " and bob's" * peer_writes


def test_a_restore_that_undoes_nothing_we_saw_is_no_error(url, ana, open_core):
    ana.write("plan", "one")
    put_back = back_up(url)
    open_core().agent("bob").write("other", 1)
    put_back()
    assert ana.write("plan", "two").version == 2


def test_a_version_that_retention_has_dropped_is_no_sign_of_a_restore(ana, open_core):
    ana.write("busy", 0)
    ana.write("plan", "one")
    ana.write("busy", 1)
    other = open_core(retention=Retention(versions=1))
    other.engine.ledger.database.unsettled_seconds = -1
    for number in range(2, 5):
        other.agent("bob").write("busy", number)
    other.engine.ledger.sweeper.sweep()
    assert [record.version for record in other.history("busy")] == [5]
    assert ana.write("plan", "two").version == 2


def test_nor_is_a_write_that_was_taken_back(core, ana, tmp_path):
    store = core.engine.attach(FolderStore(tmp_path / "store"))
    ana.write("plan", "one")
    store.before_store = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        ana.write(store.key("item"), "never stored")
    assert ana.write("plan", "two").version == 2
