"""Damage to a memory's records that the guard can't refuse is named, and can be undone."""

import pytest

from ccs_adapters.crewai import coherent
from ccs_core import CoherenceAdapterCore
from tests.adapter_crewai.support import open_memory, records, stored
from tests.diagnose.support import all_kinds, kinds, the_finding, undone

FACTS = [
    f"{topic} is settled"
    for topic in ["Budget", "Parcel", "Venue", "Menu", "Music", "Seating", "Lights"]
]


def scopes():
    return sorted(record.scope for record in records())


@pytest.mark.parametrize("around_the_guard", [True, False])
def test_a_scope_that_is_deleted(core, around_the_guard):
    memory = coherent(open_memory(), core=core)
    for scope in ("/wedding", "/office", "/home"):
        for fact in FACTS:
            memory.remember(f"{fact} for the {scope[1:]}", scope=scope)
    (open_memory() if around_the_guard else memory).forget(scope="/wedding")
    if around_the_guard:
        finding = the_finding(core, "mass-deletion")
        assert finding.key.endswith("/wedding/")
        undone(core, finding)
    assert (all_kinds(core), len(stored())) == ([], len(FACTS) * (2 + around_the_guard))


def test_a_save_to_a_records_own_scope_lands_under_the_root_twice(core):
    memory = coherent(open_memory(root_scope="/crew"), core=core)
    first = memory.remember("Budget 100", scope="/plans")
    assert all_kinds(core) == []
    memory.remember("Parcel sent", scope=first.scope)
    assert scopes() == ["/crew/crew/plans", "/crew/plans"]
    undone(core, the_finding(core, "wrong-scope"))
    assert scopes() == ["/crew/plans"] * 2


def test_an_update_can_move_a_record_out_of_its_memory(core):
    memory = coherent(open_memory(root_scope="/crew"), core=core)
    record = memory.remember("Budget 100", scope="/plans")
    memory.update(record.id, content="Budget 90", scope="/crew/drafts")
    assert kinds(core) == []
    memory.update(record.id, scope="/final")
    assert memory.recall("Budget") == []
    undone(core, the_finding(core, "wrong-scope"))
    assert [hit.record.scope for hit in memory.recall("Budget")] == ["/crew/final"]


def test_what_a_consolidation_does_to_other_fields_and_scopes_is_seen_when_only_observing():
    with CoherenceAdapterCore("sqlite:///ledger.db", observe_only=True) as core:
        memory = coherent(open_memory(), core=core)
        memory.remember("Budget 100", scope="/u/7", private=True, source="ana")
        memory.remember("Budget 90", scope="/u/7", private=True, source="ana")
        undone(core, the_finding(core, "erased-fields"))
        assert [(r.content, r.private, r.source) for r in records()] == [("Budget 90", True, "ana")]
        memory.remember("Parcel late", scope="/u/10")
        memory.remember("Parcel sent", scope="/u/1")
        assert '"/u/1", and it is in "/u/10"' in the_finding(core, "wrong-scope").evidence[0]
