"""A record that an outside edit has made too large for the ledger."""

import threading

import pytest
from click.testing import CliRunner
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import coherent
from ccs_core import CoherenceAdapterCore, InvalidInput, Limits
from ccs_core.cli import main

BIG = {"text": "x" * 2000}


@pytest.fixture
def core():
    with CoherenceAdapterCore(limits=Limits(value_bytes=1000)) as core:
        yield core


def outgrown(plain, core, value=BIG):
    store = coherent(plain, core=core)
    store.put(("n",), "k", {"text": "small"})
    plain.put(("n",), "k", value)
    return store, store.ledger_key(("n",), "k")


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_a_restore_keeps_the_large_value_until_a_purge(core, open_store, kind):
    store, key = outgrown(plain := open_store(kind), core)
    assert core.history(key)[0].value == core.restore(key, 1).value == {"text": "small"}
    (kept,) = core.refused(key)
    assert (kept.value, core.unsaved()) == (BIG, [])
    core.restore(key, refused=kept.id)
    assert plain.get(("n",), "k").value == store.get(("n",), "k").value == BIG
    core.agent("ana").forget(key, purge=True)
    assert {one.value for one in (*core.history(key), *core.refused(key))} == {None}


def test_a_restore_that_could_keep_no_copy_is_refused(core):
    _store, key = outgrown(plain := InMemoryStore(), core, {"lock": (lock := threading.Lock())})
    with pytest.raises(InvalidInput, match="would destroy it"):
        core.restore(key, 1)
    assert "would destroy it" in CliRunner().invoke(main, ["restore", key, "1"]).output
    assert plain.get(("n",), "k").value == {"lock": lock}
