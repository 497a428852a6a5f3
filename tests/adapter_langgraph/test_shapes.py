import re
from contextlib import suppress
from pathlib import Path

import pytest
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import CCSStore, coherent
from ccs_core import CoherenceAdapterCore, Conflict
from tests.adapter_langgraph.shapes import SHAPES
from tests.adapter_langgraph.support import KEY, NS, elsewhere, seeded, stored
from tests.adapter_langgraph.world import World

STALE = [shape for shape in SHAPES if shape.stale]
LEGITIMATE = [shape for shape in SHAPES if not shape.stale]


def each(shapes):
    return pytest.mark.parametrize("shape", shapes, ids=lambda shape: shape.name)


def on_plain_store(shape):
    store = seeded(InMemoryStore())
    elsewhere(shape.run, World(store))
    return store


def guarded(shape, setup):
    """Run a shape on a bare `CCSStore`, or as `coherent(graph)` over the user's own store."""
    core = CoherenceAdapterCore("memory://")
    if setup == "store":
        world = World(seeded(CCSStore(core=core)))
    else:
        world = World(coherent(seeded(InMemoryStore()), core=core), coherent)
    with suppress(Conflict):
        elsewhere(shape.run, world)
    return world.store, core.refused()


def has_lost(shape, store):
    if shape.revives:
        return elsewhere(store.get, NS, KEY) is not None
    return "peer" not in stored(store)


@each(STALE)
def test_a_plain_store_loses(shape):
    assert has_lost(shape, on_plain_store(shape))


@each(STALE)
@pytest.mark.parametrize("setup", ["store", "graph"])
def test_a_stale_put_is_refused_unless_listed_as_missed(shape, setup):
    store, refused = guarded(shape, setup)
    missed = setup in shape.wrong
    assert (has_lost(shape, store), not refused) == (missed, missed)


@each(LEGITIMATE)
@pytest.mark.parametrize("setup", ["store", "graph"])
def test_a_legitimate_put_passes_unless_listed_as_refused(shape, setup):
    store, refused = guarded(shape, setup)
    assert bool(refused) == (setup in shape.wrong)
    assert refused or stored(store) == stored(on_plain_store(shape))


def test_the_docs_give_the_tables_counts_and_name_real_tests():
    here = Path(__file__).parent
    page = (here.parents[1] / "docs" / "langgraph.md").read_text()
    assert f"of {len(STALE)} stale shapes | Refused, of {len(LEGITIMATE)} legitimate" in page
    for setup, row in (("store", "A guarded store alone"), ("graph", "`coherent(graph)`")):
        missed, refused = (sum(setup in s.wrong for s in kind) for kind in (STALE, LEGITIMATE))
        assert f"| {row} | {missed} | {refused} |" in page
    tests = "".join(path.read_text() for path in here.glob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", page) if f"def {name}(" not in tests] == []
