"""Each way in which CrewAI's memory loses data: lost on the plain framework, then wrapped."""

import threading

import pytest
from crewai import Crew
from crewai.memory.analyze import ConsolidationAction, ConsolidationPlan
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.tools import tool

from ccs_adapters.crewai import retry_saves, scripted, undo_forget, unsaved
from tests.adapter_crewai.support import (
    REFUSED,
    HeldEmbedder,
    Model,
    agent,
    call,
    crew,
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


@pytest.mark.parametrize("plan", [scripted.replace_same_topic, supersede])
def test_two_agents_save_from_one_recall(wrap, wrapped, core, native, plan):
    memory = open_memory(plan=plan)
    memory.remember("Budget 100")
    both_have_read, ana_has_saved = threading.Barrier(2, timeout=60), threading.Event()
    ana = Model(
        search("Budget"), both_have_read.wait, save("Budget 90"), ana_has_saved.set, native=native
    )
    bob = Model(
        search("Budget"), both_have_read.wait, ana_has_saved.wait, save("Budget 70"), native=native
    )
    agents = [agent("ana", ana), agent("bob", bob), agent("cy", Model())]
    tasks = [task(member, async_execution=member.role != "cy") for member in agents]

    wrap(Crew(agents=agents, tasks=tasks, memory=memory)).kickoff()

    assert "Saved to memory" in ana.heard(2)
    if wrapped:
        assert stored() == ["Budget 90"]
        assert REFUSED in bob.heard(2)
        assert "Saved to memory" not in bob.heard(2)
        assert [(r.writer, r.value["content"]) for r in core.refused()] == [("bob", "Budget 70")]
    else:
        assert stored() == ["Budget 70"]
        assert "Saved to memory" in bob.heard(2)


def test_an_old_handle_erases_a_finished_update(wrap, wrapped):
    first = wrap(open_memory())
    record = first.remember("Budget 100")
    second = wrap(open_memory())
    first.update(record.id, content="Budget 90")
    second.update(record.id, importance=0.9)
    found = [(record.content, record.importance) for record in records()]
    assert found == [("Budget 90" if wrapped else "Budget 100", 0.9)]


def test_a_handle_opened_before_the_table_reads_empty(wrap, wrapped):
    early = wrap(open_memory())
    wrap(open_memory()).remember("Budget 100")
    found = [match.record.content for match in early.recall("Budget")]
    assert found == (["Budget 100"] if wrapped else [])


def test_consolidation_overwrites_an_update(wrap, wrapped, core):
    plan = interrupted(merge, lambda: memory.update(record.id, content="Trip by train"))
    memory = wrap(open_memory(plan=plan))
    record = memory.remember("Trip by car")
    memory.remember("Trip on Monday")
    assert stored() == ["Trip by train on Monday" if wrapped else "Trip by car on Monday"]
    assert core.refused() == []
    assert [event.kind for event in core.trace()].count("replan") == wrapped


def test_consolidation_deletes_an_update(wrap, wrapped):
    def drop_drafts(new, shown):
        drafts = [id_ for id_, old in shown.items() if "draft" in old]
        actions = [ConsolidationAction(action="delete", record_id=id_) for id_ in drafts]
        return ConsolidationPlan(actions=actions)

    plan = interrupted(drop_drafts, lambda: memory.update(record.id, content="Trip is booked"))
    memory = wrap(open_memory(plan=plan))
    record = memory.remember("Trip draft")
    memory.remember("Trip on Monday")
    assert stored() == ["Trip is booked"] * wrapped + ["Trip on Monday"]


def test_consolidation_brings_back_a_forgotten_record(wrap, wrapped):
    plan = interrupted(merge, lambda: memory.forget(record_ids=[record.id]))
    memory = wrap(open_memory(plan=plan))
    record = memory.remember("Trip to Oslo")
    memory.remember("Trip on Monday")
    assert stored() == ["Trip on Monday" if wrapped else "Trip to Oslo on Monday"]


class FailsToAdd(LanceDBStorage):
    """Its own `update`, so that the guard has to use it."""

    failures = 0

    def update(self, record):
        super().update(record)

    def _do_write(self, op, *args, **kwargs):
        if op == "add" and self.failures:
            self.failures -= 1
            raise OSError("No space left on device")
        return super()._do_write(op, *args, **kwargs)


def test_a_failed_update_loses_the_record(wrap, wrapped, core):
    storage = FailsToAdd("memory", compact_every=0)
    memory = wrap(open_memory(storage=storage))
    record = memory.remember("Budget 100")
    storage.failures = 1
    with pytest.raises(OSError, match="No space"):
        memory.update(record.id, content="Budget 90")
    assert stored() == ["Budget 100"] * wrapped
    assert [refusal.value["content"] for refusal in core.refused()] == ["Budget 90"] * wrapped


def test_an_update_cut_short_between_delete_and_add_loses_the_record(wrap, wrapped):
    class Interrupted(FailsToAdd):
        def _do_write(self, op, *args, **kwargs):
            try:
                return super()._do_write(op, *args, **kwargs)
            except OSError:
                raise KeyboardInterrupt from None  # Like a kill, it gets no clean-up.

    storage = Interrupted("memory", compact_every=0)
    memory = wrap(open_memory(storage=storage))
    record = memory.remember("Budget 100")
    storage.failures = 1
    with pytest.raises(KeyboardInterrupt):
        memory.update(record.id, content="Budget 90")
    assert [found.content for found in memory.list_records()] == ["Budget 90"] * wrapped


def test_a_consolidation_fails_halfway(wrap, wrapped):
    storage = FailsToAdd("memory", compact_every=0)
    memory = wrap(open_memory(storage=storage, plan=supersede))
    memory.remember("Budget 100")
    storage.failures = 1
    with pytest.raises(OSError, match="No space"):
        memory.remember("Budget 90")
    assert stored() == ["Budget 100"] * wrapped


@pytest.mark.parametrize("by", ["id", "scope"])
def test_a_queued_save_lands_after_forget(wrap, wrapped, core, by):
    embedder = HeldEmbedder("flat")
    memory = wrap(open_memory(embedder=embedder))
    ids = [memory.remember("Address: 4 Elm Street", scope="/u/1").id] if by == "id" else None
    memory.remember_many(["Address is a flat on Elm Street"], scope="/u/1")
    assert embedder.reached.wait(60)
    wrap(open_memory()).forget(scope="/u/1", record_ids=ids)
    embedder.release.set()
    memory.drain_writes()
    assert stored() == ([] if wrapped else ["Address is a flat on Elm Street"])
    assert len(core.refused()) == wrapped

    memory.remember("Address: 4 Elm Street", scope="/u/1")  # Stated anew.
    assert stored() == ["Address: 4 Elm Street"]


@pytest.mark.parametrize("repeated", ["ADDRESS  4 elm street.", "Address is on Elm Street"])
def test_an_automatic_save_stores_a_forgotten_fact_again(wrap, wrapped, repeated):
    memory = open_memory()
    record = memory.remember("Address: 4 Elm Street")
    answer = f"Fact: {repeated}\nFact: Parcel was sent"
    model = Model(lambda: memory.forget(record_ids=[record.id]), answer)
    wrap(crew(agent("ana", model), memory=memory)).kickoff()
    assert "4 Elm Street" in "".join(model.prompts[0])
    assert stored() == [repeated] * (not wrapped) + ["Parcel was sent"]


def test_two_items_of_one_batch_update_one_record(wrap, wrapped):
    memory = wrap(open_memory(plan=merge))
    memory.remember("Trip to Oslo")
    memory.remember_many(["Trip on Monday", "Trip by train"])
    memory.drain_writes()
    assert stored() == ["Trip to Oslo on Monday" + " by train" * wrapped]


def test_a_rewrite_drops_the_tail_of_a_long_record(wrap, wrapped):
    memory = wrap(open_memory(plan=merge))
    memory.remember(f"Trip notes: {'scenic ' * 40}and the door code is 4711")
    memory.remember("Trip on Monday")
    (content,) = stored()
    assert content.endswith("on Monday")
    assert ("4711" in content) == wrapped


def test_a_rewrite_makes_a_private_record_public(wrap, wrapped):
    memory = wrap(open_memory())
    memory.remember("Salary 100", source="ana", private=True)
    memory.remember("Salary 120", source="ana", private=True)
    found = [(record.content, record.private, record.source) for record in records()]
    assert found == [("Salary 120", True, "ana") if wrapped else ("Salary 120", False, None)]


def test_a_save_overwrites_another_users_private_record(wrap, wrapped):
    memory = wrap(open_memory())
    memory.remember("Salary 100", source="ana", private=True)
    memory.remember("Salary 120", source="bob", private=True)
    assert stored() == ["Salary 100"] * wrapped + ["Salary 120"]


def test_a_background_save_fails(wrap, wrapped, core, caplog):
    outage = [ConnectionError("the embedder is down")]

    def embedder(texts):
        if "Parcel was sent" in texts and outage:
            raise outage.pop()
        return scripted.embed(texts)

    memory = open_memory(embedder=embedder)
    result = wrap(crew(agent("ana", Model("Fact: Parcel was sent")), memory=memory)).kickoff()
    assert (result.raw, stored()) == ("Fact: Parcel was sent", [])
    if wrapped:
        (kept,) = unsaved(memory)
        assert (kept.contents, kept.agent) == (["Parcel was sent"], "ana")
        assert kept.error == "ConnectionError: the embedder is down"
        assert "A background save by 'ana' failed" in caplog.text
        assert "failed-save" in [event.kind for event in core.trace()]
        assert [record.content for record in retry_saves(memory)] == ["Parcel was sent"]
        assert (stored(), unsaved(memory), retry_saves(memory)) == (["Parcel was sent"], [], [])


@pytest.mark.parametrize(
    ("root", "saved", "asked"), [("/crew/x", "/p", "/crew/x/p"), (None, "p", "/p")]
)
def test_a_scope_is_spelt_another_way(wrap, wrapped, core, caplog, root, saved, asked):
    memory = wrap(open_memory(root_scope=root))
    record = memory.remember("Budget 100", scope=saved)
    assert memory.recall("Budget", scope=asked) == []
    assert memory.recall("Budget", scope="/elsewhere") == []
    found = [event.detail["found"] for event in core.trace() if event.kind == "scope-mismatch"]
    assert found == [record.scope] * wrapped
    assert (f"there are records under {record.scope!r}" in caplog.text) == wrapped


@pytest.mark.parametrize(
    ("criteria", "meant", "spared"),
    [({"record_ids": []}, [], []), ({"scope": "/u/1"}, ["One"], ["Two"])],
)
def test_a_forget_takes_more_than_it_was_asked_to(wrap, wrapped, core, criteria, meant, spared):
    memory = wrap(open_memory())
    scopes = {"One": "/u/1", "Root": "/", "Ten": "/u/10", "Two": "/u/2"}
    for content, scope in scopes.items():
        memory.remember(content, scope=scope)
    assert memory.forget(**criteria) == len(scopes) - len(spared)
    assert stored() == spared
    if wrapped:
        (report,) = [event for event in core.trace() if event.kind == "over-broad-forget"]
        undo_forget(memory, report.version, excess_only=True)
        assert stored() == [content for content in scopes if content not in meant]
        assert memory.recall("Ten", scope="/u/10")[0].record.content == "Ten"


def test_the_tool_cache_answers_reads_and_writes(wrap, wrapped, native):
    memory = open_memory()
    memory.remember("Budget 100")
    computed = []

    @tool
    def double(number: int) -> str:
        """Double a number."""
        computed.append(number)
        return str(2 * number)

    model = Model(
        *(search("Budget"), save("Budget 90"), call("double", number=2), search("Budget")),
        *(save("Budget 80"), call("double", number=2), save("Budget 90")),
        native=native,
    )
    wrap(crew(agent("ana", model, tools=[double]), memory=memory, cache=True)).kickoff()
    assert ("Budget 90" if wrapped else "Budget 100") in model.heard(4)
    assert stored() == ["Budget 90" if wrapped else "Budget 80"]
    assert computed == [2]
