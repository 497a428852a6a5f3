"""What a guarded memory refuses, and the ordinary work that it must let through."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from crewai import Crew
from crewai.events import MemorySaveFailedEvent, crewai_event_bus
from crewai.memory.analyze import ConsolidationPlan
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.storage.qdrant_edge_storage import QdrantEdgeStorage
from crewai.memory.types import MemoryRecord
from crewai.tools import tool

from ccs_adapters.crewai import coherent, retry_saves, scripted, undo_forget, unsaved
from ccs_core import CoherenceAdapterCore, InvalidInput, Limits, StaleView
from tests.adapter_crewai.support import (
    NOTICE,
    REFUSED,
    HeldEmbedder,
    Model,
    agent,
    call,
    crew,
    elsewhere,
    interrupted,
    merge,
    open_memory,
    records,
    save,
    search,
    stored,
    supersede,
    task,
)


def run(core, memory, *steps, **fields):
    model = Model(*steps)
    coherent(crew(agent("ana", model, **fields), memory=memory), core=core).kickoff()
    return model


def test_a_stale_recall_is_refused_even_if_the_peer_writes_during_planning(core, peer):
    memory = open_memory(plan=interrupted(merge, lambda: peer.remember("Budget 90")))
    model = run(core, memory, save("Budget 70"))
    assert REFUSED in model.heard(1)
    assert stored() == ["Budget 90"]


def test_a_stale_agent_may_save_a_fact_beside_the_changed_one(core, peer):
    memory = open_memory(plan=lambda new, shown: ConsolidationPlan())
    model = run(core, memory, lambda: peer.remember("Budget 90"), save("Budget owner is Kim"))
    assert model.refusals == 0
    assert stored() == ["Budget 90", "Budget owner is Kim"]


def test_the_second_of_two_equal_changes_is_refused_when_the_planner_sees_nothing_new(core, peer):
    memory = open_memory(plan=lambda new, shown: ConsolidationPlan(insert_new=False))
    model = run(core, memory, lambda: peer.remember("Budget 90"), save("Budget 90"))
    assert REFUSED in model.heard(1)


def test_of_a_batch_only_the_stale_fact_is_refused_and_the_model_hears_which(core, memory, peer):
    model = run(core, memory, lambda: peer.remember("Budget 90"), save("Budget 70", "Parcel sent"))
    assert 'This concerns "Budget 70". The others were saved.' in model.heard(1)
    assert (stored(), unsaved(memory)) == (["Budget 90", "Parcel sent"], [])


def test_an_agents_own_batch_does_not_make_it_stale(core, memory):
    model = run(
        core, memory, save("Budget 90", "Parcel sent"), save("Budget 80"), "Fact: Budget 70"
    )
    assert NOTICE not in "".join(model.prompts[-1])
    assert (stored(), core.refused()) == (["Budget 70", "Parcel sent"], [])


def test_a_search_in_the_same_turn_does_not_vouch_for_a_save(core, memory, peer):
    model = run(
        core, memory, lambda: peer.remember("Budget 90"), [search("Budget"), save("Budget 70")]
    )
    assert REFUSED in model.heard(1)
    assert stored() == ["Budget 90"]


def test_a_search_clears_a_refusal_over_a_record_that_was_replaced(core, memory):
    peer = coherent(open_memory(plan=supersede), core=core)
    change = lambda: peer.remember("Budget 90")  # noqa: E731
    model = run(core, memory, change, save("Budget 70"), search("Budget"), save("Budget 60"))
    assert (model.refusals, stored()) == (1, ["Budget 60"])


def test_a_search_that_could_not_have_found_a_forgotten_record_does_not_clear_it(
    core, memory, peer
):
    (record,) = records()
    texts = [f"Parcel {number}" for number in range(20)]
    pairs = zip(texts, scripted.embed(texts), strict=True)
    memory.storage.save([MemoryRecord(content=text, embedding=vector) for text, vector in pairs])
    forget = lambda: peer.forget(record_ids=[record.id])  # noqa: E731
    assert run(core, memory, forget, search("Parcel"), save("Budget 90")).refusals == 1

    record = peer.remember("Budget 100")
    assert run(core, memory, forget, search("Budget"), save("Budget 90")).refusals == 0


def test_after_a_refusal_a_search_shows_the_record_that_it_would_miss(core, memory, peer):
    def change():  # Once there is a subscope, CrewAI's deep recall skips the records above it.
        peer.remember("Budget 90")
        peer.remember("Parcel sent", scope="/post")

    steps = (change, search("Budget"), save("Budget 70"), search("Budget"), save("Budget 60"))
    model = run(core, memory, *steps)
    assert "Budget 90" not in model.heard(1).partition(NOTICE)[0]
    assert "(score=1.00) Budget 90" in model.heard(3)
    assert (model.refusals, stored()) == (1, ["Budget 60", "Parcel sent"])


@pytest.mark.parametrize("root_scope", [None, "/crew/x"])
def test_an_automatic_save_does_not_bring_back_the_value_that_it_recalled(core, root_scope):
    memory = coherent(open_memory(root_scope=root_scope), core=core)
    memory.remember("Budget 100")
    failures = []
    with crewai_event_bus.scoped_handlers():
        crewai_event_bus.on(MemorySaveFailedEvent)(lambda _, event: failures.append(event.error))
        run(core, memory, lambda: memory.remember("Budget 90"), "Fact: Budget 100")
        crewai_event_bus.flush()
    assert stored() == ["Budget 90"]
    assert [error.startswith(REFUSED) for error in failures] == [True]


def test_a_forgotten_fact_does_not_return_through_a_later_tasks_context(core, memory):
    @tool
    def forget_it() -> str:
        """Forget the budget."""
        return str(memory.forget())

    ana = agent("ana", Model(call("forget_it"), "I forgot: Budget 100"), tools=[forget_it])
    bob = Model("Fact: Budget 100", "Fact: Budget 100")
    coherent(crew(ana, agent("bob", bob), memory=memory), core=core).kickoff()
    assert stored() == []

    coherent(crew(agent("bob", bob), memory=memory), core=core).kickoff()  # A new run states it.
    assert stored() == ["Budget 100"]


@pytest.mark.parametrize("by", ["scope", "source"])
def test_one_users_forget_does_not_block_the_same_words_about_another(core, by):
    embedder = HeldEmbedder("green")
    memory = coherent(open_memory(embedder=embedder), core=core)
    record = memory.remember("Likes tea", **{by: "/u/1"})
    memory.remember_many(["Likes tea, green"], **{by: "/u/2"})
    assert embedder.reached.wait(60)
    memory.forget(**({"scope": "/u/1"} if by == "scope" else {"record_ids": [record.id]}))
    embedder.release.set()
    memory.drain_writes()
    assert (stored(), core.refused()) == (["Likes tea, green"], [])


def test_tasks_in_turn_are_never_refused(core, memory):
    ana, bob = agent("ana", Model("Fact: Budget 90", "Fact: Budget 70")), Model("Fact: Budget 80")
    agents = [ana, agent("bob", bob)]
    tasks = [task(agents[0]), task(agents[1]), task(agents[0])]
    coherent(Crew(agents=agents, tasks=tasks, memory=memory), core=core).kickoff()
    assert (stored(), core.refused()) == (["Budget 70"], [])


def test_a_program_that_only_saved_a_fact_may_save_over_an_agents_change(core, memory):
    run(core, memory, save("Budget 90"))
    memory.remember("Budget 200")
    assert stored() == ["Budget 200"]


def test_a_program_that_recalled_a_fact_must_recall_it_again(core, memory, peer):
    (match,) = memory.recall("Budget")
    peer.remember("Budget 90")
    for stale in (
        lambda: memory.remember("Budget 70"),
        lambda: memory.update(match.record.id, content="Budget 70"),
        lambda: memory.forget(record_ids=[match.record.id]),
    ):
        with pytest.raises(StaleView, match="Search memory for it again"):
            stale()
    memory.update(match.record.id, importance=0.9)  # It leaves the peer's text alone.
    with pytest.raises(StaleView):
        memory.remember("Budget 70")
    memory.list_records()
    memory.remember("Budget 60")
    assert [(record.content, record.importance) for record in records()] == [("Budget 60", 0.9)]


def test_two_threads_on_one_memory_do_not_vouch_for_each_other(memory):
    memory.recall("Budget")
    elsewhere(lambda: (memory.recall("Budget"), memory.remember("Budget 90")))
    with pytest.raises(StaleView):
        memory.remember("Budget 70")


def test_a_forget_by_filter_is_never_refused(memory, peer):
    memory.recall("Budget")
    peer.remember("Budget 90")
    assert (memory.forget(scope="/"), stored()) == (1, [])


def test_an_update_keeps_a_change_made_while_it_was_embedding(core, memory):
    (record,) = records()
    embedder = HeldEmbedder("90")
    slow = coherent(open_memory(embedder=embedder), core=core)
    with ThreadPoolExecutor(1) as pool:
        update = pool.submit(slow.update, record.id, content="Budget 90")
        assert embedder.reached.wait(60)
        memory.update(record.id, categories=["money"])
        embedder.release.set()
        update.result()
    assert [(found.content, found.categories) for found in records()] == [("Budget 90", ["money"])]


def test_a_slice_has_seen_only_what_it_returned(core, memory, peer):
    memory.remember("Parcel packed")
    memory.recall("Parcel")
    peer.remember("Parcel sent")
    view = memory.slice(["/"], read_only=False)
    assert [match.record.content for match in view.recall("Budget", limit=1)] == ["Budget 100"]
    with pytest.raises(StaleView):
        view.remember("Parcel lost", scope="/")


def test_a_slow_recall_does_not_return_what_was_forgotten_meanwhile(core, memory):
    class Slow(LanceDBStorage):
        def search(self, *args, **kwargs):
            hits = super().search(*args, **kwargs)
            elsewhere(memory.forget)
            return hits

    slow = coherent(open_memory(storage=Slow("memory", compact_every=0)), core=core)
    assert slow.recall("Budget", depth="shallow") == []


def test_planning_again_has_a_bound_and_keeps_the_fact(core, peer):
    (record,) = records()
    counter = iter(range(100))

    def always_overtaken(new, shown):
        elsewhere(lambda: peer.update(record.id, content=f"Budget {next(counter)}"))
        return merge(new, shown)

    memory = coherent(open_memory(plan=always_overtaken), core=core)
    memory.remember("Budget frozen")
    assert (stored(), core.refused()) == (["Budget 8", "Budget frozen"], [])


def down(texts):
    if any("!" in text for text in texts):
        raise ConnectionError("the embedder is down")
    return scripted.embed(texts)


def test_a_retry_is_judged_by_what_its_author_had_seen_and_by_later_forgets(core, peer):
    broken = open_memory(embedder=down)
    run(core, broken, "Fact: Budget 70!\nFact: Parcel sent!")
    broken.remember_many(["Address: Elm Street!"], scope="/u/1")
    with pytest.raises(ConnectionError):
        retry_saves(broken)
    assert len(unsaved(broken)) == 2
    peer.remember("Budget 90")
    peer.reset("/u/1")
    assert [record.content for record in retry_saves(peer)] == ["Parcel sent!"]
    assert stored() == ["Budget 90", "Parcel sent!"]
    assert [kept.contents for kept in unsaved(peer)] == [["Budget 70!"]]


def test_a_save_that_is_retried_while_it_is_still_running_is_stored_once(core, peer):
    embedder = HeldEmbedder("Parcel")
    slow = coherent(open_memory(embedder=embedder, plan=lambda *_: ConsolidationPlan()), core=core)
    slow.remember_many(["Parcel sent"])
    assert embedder.reached.wait(60)
    retry_saves(peer)
    embedder.release.set()
    slow.drain_writes()
    assert stored() == ["Budget 100", "Parcel sent"]


def test_purging_leaves_no_text_in_the_ledger_and_still_stops_the_automatic_save(tmp_path):
    with CoherenceAdapterCore(f"sqlite:///{tmp_path}/purging.db", purge_on_forget=True) as core:
        memory = coherent(open_memory(), core=core)
        memory.remember_many(["Password swordfish"])
        run(core, memory, memory.forget, "Fact: Password swordfish")
        assert stored() == []
        with pytest.raises(InvalidInput, match="purged"):
            undo_forget(memory)
        assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.glob("purging.db*"))


def test_a_reset_can_be_undone_and_frees_the_table_for_another_embedder(core, memory):
    before = records()
    memory.reset()
    narrow = coherent(open_memory(embedder=lambda texts: [[1.0, 0.0]] * len(texts)), core=core)
    narrow.remember("Parcel sent")
    assert stored() == ["Parcel sent"]
    narrow.reset()
    undo_forget(memory, 1)
    assert [r.model_dump(exclude={"last_accessed"}) for r in records()] == [
        r.model_dump(exclude={"last_accessed"}) for r in before
    ]
    assert undo_forget(memory, 1) == []


def test_a_forget_of_more_records_than_one_commit_takes(tmp_path):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/small.db", limits=Limits(commit_keys=7))
    storage = LanceDBStorage("memory", compact_every=0)
    storage.save([MemoryRecord(content=f"Fact {n}", embedding=[1.0] * 128) for n in range(20)])
    memory = coherent(open_memory(), core=core)
    assert (memory.forget(), stored()) == (20, [])
    assert len(undo_forget(memory)) == len(stored()) == 20


def test_merging_joins_changes_to_different_fields_and_embeds_the_result(tmp_path):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/merging.db", on_stale_write="merge")
    memory, peer = (coherent(open_memory(), core=core) for _ in range(2))
    record = memory.remember("Trip\nby car\n")
    memory.recall("Trip")
    peer.update(record.id, categories=["travel"])
    memory.storage.update(record.model_copy(update={"content": "Trip\nby train\n"}))
    (found,) = records()
    assert (found.content, found.categories) == ("Trip\nby train\n", ["travel"])
    assert found.embedding == pytest.approx(scripted.embed([found.content])[0], abs=1e-6)


def test_observing_refuses_nothing_and_records_the_stale_plan(tmp_path):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/observing.db", observe_only=True)
    plan = interrupted(merge, lambda: memory.forget(record_ids=[record.id]))
    memory = coherent(open_memory(plan=plan), core=core)
    record = memory.remember("Trip to Oslo")
    memory.remember("Trip on Monday")
    assert (stored(), core.refused()) == (["Trip to Oslo on Monday"], [])
    assert "would-refuse" in [event.kind for event in core.trace()]


def test_qdrant_edge_is_guarded_too(core, tmp_path):
    storage = QdrantEdgeStorage(tmp_path / "qdrant")
    memory = coherent(open_memory(storage=storage), core=core)
    memory.remember("Budget 100")
    steps = (lambda: memory.remember("Budget 90"), save("Budget 70"), search("Budget"))
    model = run(core, memory, *steps, save("Budget 60", "Parcel sent"))
    assert model.refusals == 1
    assert sorted(r.content for r in storage.list_records()) == ["Budget 60", "Parcel sent"]
    assert "external" not in [event.kind for event in core.trace()]
    assert (memory.forget(), storage.count()) == (2, 0)
    assert len(undo_forget(memory)) == storage.count() == 2
    memory.close()


class OwnStorage:
    """A backend that we know nothing about."""

    def __init__(self):
        self._inner = LanceDBStorage("memory", compact_every=0)

    def __getattr__(self, name):
        return getattr(self._inner, name)


@pytest.mark.parametrize("by", ["object", "name"])
def test_memories_on_a_storage_of_the_users_own_share_versions(core, by):
    first = OwnStorage()
    second, name = (first, None) if by == "object" else (OwnStorage(), "team")
    second._inner = first._inner
    ana, bob = (coherent(open_memory(storage=s), core=core, name=name) for s in (first, second))
    ana.remember("Budget 100")
    ana.recall("Budget")
    bob.remember("Budget 90")
    with pytest.raises(StaleView) as refusal:
        ana.remember("Budget 70")
    assert refusal.value.writer == "application"


def test_the_ledger_can_be_postgresql(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        memory = coherent(open_memory(), core=core)
        memory.remember("Budget 100")
        steps = (lambda: memory.remember("Budget 90"), save("Budget 70"), search("Budget"))
        model = run(core, memory, *steps, save("Budget 60"), "Fact: Parcel sent")
        assert (model.refusals, stored()) == (1, ["Budget 60", "Parcel sent"])
        assert (memory.forget(), len(undo_forget(memory))) == (2, 2)
