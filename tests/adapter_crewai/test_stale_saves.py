"""A save over a record that has changed since its caller saw it ends with both changes kept."""

import json

import pytest
from crewai import Crew, Flow, Process
from crewai.flow.flow import listen, start
from crewai.memory.analyze import ConsolidationPlan
from crewai.tools import tool

from ccs_adapters.crewai import coherent, retry_saves, scripted, unsaved
from ccs_adapters.crewai.peer_change import PeerChange
from ccs_core import StaleView
from tests.adapter_crewai.support import (
    REFUSED,
    Model,
    agent,
    call,
    crew,
    elsewhere,
    merge,
    merge_or_supersede,
    open_memory,
    records,
    save,
    search,
    stored,
    supersede,
    task,
)

replace = scripted.replace_same_topic


def stale_save(core, plan, base, theirs, *steps):
    """An agent recalls `base`, a peer makes it `theirs`, and the agent goes on with `steps`."""
    memory = coherent(open_memory(plan=plan), core=core)
    record = memory.remember(base)
    model = Model(lambda: memory.update(record.id, content=theirs), *steps)
    crew(agent("ana", model), memory=memory).kickoff()
    return memory, model


@pytest.mark.parametrize(
    ("before", "after", "text", "kept"),
    [
        ("Formats: XLSX", "Formats: XLSX, CSV", "Formats are csv, PDF and XLSX.", True),
        ("Formats: XLSX", "Formats: XLSX, CSV", "Formats: XLSX, PDF", False),
        ("Formats: XLSX, CSV", "Formats: XLSX", "Formats: XLSX, CSV, PDF", False),
        ("Kim is in", "Kim is not in", "Kim is in on Monday", False),
        ("Balance 5", "Balance -5", "Balance 5, checked", False),
        ("Costs $5", "Costs €5", "Costs $5 a day", False),
        ("Ana leads Bob", "Bob leads Ana", "Ana leads Bob today", False),
        ("Ana leads Bob", "Bob leads Ana", "Bob leads Ana today", True),
        ("Ana owes 5", "Ana owes 5. Bob owes 5", "Ana owes 5, and Bob is out", False),
        ("喜欢茶", "喜欢茶和咖啡", "喜欢茶和咖啡和水", True),
    ],
)
def test_whether_a_text_keeps_a_peers_change(before, after, text, kept):
    assert PeerChange([(before, after)], after).is_kept_in(text) == kept


@pytest.mark.parametrize(
    ("plan", "base", "theirs", "fact", "result"),
    [
        (merge, "Trip: Oslo", "Trip: Oslo Rome", "Trip: Bern", ["Trip: Oslo Rome Bern"]),
        (supersede, "Trip: Oslo", "Trip: Oslo Rome", "Trip: Rome Oslo", ["Trip: Rome Oslo"]),
        (merge, "Trip costs 5", "Trip costs 6", "Trip lasts 9", ["Trip costs 6 lasts 9"]),
        (replace, "Trip: Oslo", "Trip: Oslo Rome", "Trip: Bern", ["Trip: Bern", "Trip: Oslo Rome"]),
        (supersede, "Budget 100", "Budget 90", "Budget is Kim's", ["Budget 90", "Budget is Kim's"]),
        (replace, "Budget 100", "Budget 90", "Budget 90, checked", ["Budget 90, checked"]),
    ],
)
def test_an_automatic_save_keeps_both_changes(core, plan, base, theirs, fact, result):
    memory, _ = stale_save(core, plan, base, theirs, f"Fact: {fact}")
    assert (stored(), core.refused(), unsaved(memory)) == (result, [], [])


def test_a_programs_save_is_merged_by_line_and_embedded_again(core, memory, peer):
    record = memory.remember("Trip\nby car")
    memory.recall("Trip")
    peer.update(record.id, content="Trip\nby car\nto Oslo")
    assert memory.remember("Trip\nby car\nin May").content == "Trip\nby car\nto Oslo\nin May"
    found = next(found for found in records() if found.id == record.id)
    assert found.embedding == pytest.approx(scripted.embed([found.content])[0], abs=1e-6)
    memory.remember("Trip\nby bus")  # It still hasn't seen the peer's line.
    assert "to Oslo" in "".join(stored())


@pytest.mark.parametrize(
    ("plan", "base", "theirs", "fact"),
    [
        (replace, "Budget 100", "Budget 90", "Budget 70"),
        (merge, "Budget 100", "Budget 90", "Budget 70"),
        (supersede, "Budget 100", "Budget 90", "Budget is down to 70"),
        (replace, "Owner: Kim", "Owner: Lee", "Owner: Max"),
        (replace, "Trip: Oslo, Rome", "Trip: Oslo", "Trip: Oslo, Rome, Bern"),
    ],
)
def test_an_automatic_save_that_contradicts_a_peer_stays_retryable(
    core, caplog, plan, base, theirs, fact
):
    memory, _ = stale_save(core, plan, base, theirs, f"Fact: {fact}\nFact: Parcel sent")
    assert caplog.text.count("Unsaved: a change by 'ana'") == 1
    assert retry_saves(memory) == []
    assert [refusal.writer for refusal in core.unsaved()] == ["ana"]
    (kept,) = unsaved(memory)
    assert (kept.contents, kept.agent) == ([fact], "ana")
    assert kept.error.startswith(f"StaleView: {REFUSED}")
    assert stored() == sorted([theirs, "Parcel sent"])


def test_a_refused_save_is_stored_by_a_retry_once_the_peer_has_backed_down(core, memory, peer):
    record = memory.remember("Owner: Kim")
    memory.recall("Owner")
    peer.update(record.id, content="Owner: Lee")
    with pytest.raises(StaleView):
        memory.remember("Owner: Max")
    peer.update(record.id, content="Owner: Kim")
    assert len(core.unsaved()) == 1
    assert [record.content for record in retry_saves(peer)] == ["Owner: Max"]
    assert core.unsaved() == []
    assert (stored(), unsaved(memory)) == (["Budget 100", "Owner: Max"], [])


@pytest.mark.parametrize("end", ["its author saves again", "the record is forgotten"])
def test_a_refused_save_is_no_longer_kept_once(core, memory, peer, end):
    memory.recall("Budget")
    peer.remember("Budget 90")
    with pytest.raises(StaleView):
        memory.remember("Budget 70")
    assert len(unsaved(memory)) == 1
    if end == "the record is forgotten":
        peer.forget()
    else:
        memory.recall("Budget")
        memory.remember("Budget 60")
    assert unsaved(memory) == core.unsaved() == []


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_consolidation_is_no_forget_but_a_forget_of_its_result_is(core, forgotten):
    memory, peer = (coherent(open_memory(plan=merge_or_supersede), core=core) for _ in range(2))
    memory.remember("Trip: Oslo")

    def meanwhile():
        peer.remember("Trip: Oslo Rome")
        record = peer.remember("Trip: Oslo Rome Riga")
        if forgotten:
            peer.forget(record_ids=[record.id])

    memory.recall("Trip")
    elsewhere(meanwhile)
    memory.remember_many(["Trip: Oslo too"])
    memory.drain_writes()
    assert stored() == ([] if forgotten else ["Trip: Oslo Rome Riga Oslo too"])
    assert unsaved(memory) == core.unsaved() == []


def test_a_delegates_automatic_save_is_no_news_to_its_manager(wrap):
    memory = open_memory()
    memory.remember("Budget 100")
    ask = call("delegate_work_to_coworker", task="Budget work.", context="None.", coworker="ana")
    manager = Model(ask, memory.drain_writes, "Fact: Budget 80")
    fields = {"process": Process.hierarchical, "manager_llm": manager.llm, "memory": memory}
    ana = agent("ana", Model("Fact: Budget 90"))
    wrap(Crew(agents=[ana], tasks=[task(None)], **fields)).kickoff()
    assert stored() == ["Budget 80"]


@pytest.mark.parametrize(
    ("facts", "refused"),
    [
        (["Status: open", "Status: drafted", "Status: sent"], False),
        (["Budget 100", "Budget 90", "Budget 90"], False),
        (["Budget 100", "Budget 90", "Budget 70"], True),
    ],
)
def test_a_flow_may_follow_its_own_crew_but_not_move_the_same_number(core, facts, refused):
    memory = open_memory()
    memory.remember(facts[0])

    class Work(Flow):
        @start()
        def run_crew(self):
            self.recall(facts[0])
            crew(agent("ana", Model(f"Fact: {facts[1]}")), memory=memory).kickoff()

        @listen(run_crew)
        def conclude(self):
            try:
                self.remember(facts[2])
            except StaleView:
                return "refused"

    assert (coherent(Work(memory=memory), core=core).kickoff() == "refused") == refused
    assert stored() == [facts[1 if refused else 2]]


def test_a_listing_counts_only_for_the_request_that_made_it(memory, peer):
    def list_then_save():
        memory.list_records()
        peer.remember("Budget 50")
        memory.remember("Budget 70")

    elsewhere(memory.list_records)
    peer.remember("Budget 90")
    elsewhere(lambda: memory.remember("Budget 80"))
    assert stored() == ["Budget 80"]
    with pytest.raises(StaleView):
        elsewhere(list_then_save)


def offered(result):
    lead, value, *_ = result.strip().splitlines()
    assert lead.startswith(
        f'{REFUSED} to keep both changes, call save_to_memory again with this as "c'
    )
    return json.loads(value)


@pytest.mark.parametrize("plan", [replace, supersede])
@pytest.mark.parametrize(
    ("base", "theirs", "fact", "repair"),
    [
        ("Trip: Oslo", "Trip: Oslo, Rome", "Trip: Oslo, Bern", "Trip: Oslo, Rome, Bern"),
        ("Trip: Oslo", "Trip: Oslo and Rome", "Trip in May", "Trip: Oslo and Rome\nTrip in May"),
        (
            "Trip\ncost 5\n\ncar",
            "Trip\ncost 6\n\ncar",
            "Trip\ncost 5\n\nbus",
            "Trip\ncost 6\n\nbus",
        ),
    ],
)
def test_a_model_is_given_a_text_that_passes_in_one_call(core, plan, base, theirs, fact, repair):
    memory, model = stale_save(core, plan, base, theirs, save(fact), save(fact), save(repair))
    assert offered(model.heard(1)) == offered(model.heard(2)) == [repair]
    assert "Saved to memory" in model.heard(3)
    assert (stored(), unsaved(memory), core.unsaved()) == ([repair], [], [])


def test_two_payments_get_no_merged_text_and_need_a_search(core):
    steps = (save("Budget 70"), save("Budget 60"), search("Budget"), save("Budget 60"))
    _, model = stale_save(core, replace, "Budget 100", "Budget 90", *steps)
    assert "Search memory" in model.heard(1)
    assert model.heard(1).endswith("> Budget 90")
    assert (model.refusals, stored(), core.unsaved()) == (2, ["Budget 60"], [])


def test_a_model_is_not_refused_when_the_planner_keeps_both(core):
    _, model = stale_save(core, merge, "Trip: Oslo", "Trip: Oslo Rome", save("Trip: Bern"))
    assert (model.refusals, stored()) == (0, ["Trip: Oslo Rome Bern"])


TRIP = ("Trip: Oslo", "Trip: Oslo, Rome")


def test_a_model_that_searches_and_resends_is_given_the_text_once_more(core):
    stale = save("Trip: Oslo, Bern")
    _, model = stale_save(core, replace, *TRIP, stale, search("Trip"), stale, stale)
    assert offered(model.heard(3)) == ["Trip: Oslo, Rome, Bern"]
    assert "Saved to memory" in model.heard(4)
    assert "overrode" in [event.kind for event in core.trace()]


def test_a_model_that_drops_its_own_change_is_told_and_it_is_listed(core, caplog):
    steps = (save("Trip: Oslo, Bern"), save("Trip: Oslo, Rome, soon"))
    _, model = stale_save(core, replace, *TRIP, *steps)
    assert "still not saved: compared with that change, this write drops" in model.heard(2)
    assert [refusal.value["content"] for refusal in core.unsaved()] == ["Trip: Oslo, Bern"]
    assert caplog.text.count("Unsaved: a change by 'ana'") == 1


def test_a_refused_fact_that_arrives_as_a_new_record_is_not_unsaved(core):
    plans = iter([replace, lambda *_: ConsolidationPlan()])
    steps = (save("Trip: Oslo, Bern"), save("Trip includes Bern"))
    _, model = stale_save(core, lambda *asked: next(plans)(*asked), *TRIP, *steps)
    assert (model.refusals, core.unsaved()) == (1, [])
    assert stored() == ["Trip includes Bern", "Trip: Oslo, Rome"]


def test_an_agent_that_only_saves_is_not_refused_for_ever(core, peer):
    memory = coherent(open_memory(), core=core)

    @tool
    def note(text: str) -> str:
        """Save a note."""
        return memory.remember(text).content

    again = call("note", text="Mood: calm")
    model = Model(call("note", text="Mood: glad"), lambda: peer.remember("Mood: sad"), again, again)
    coherent(crew(agent("ana", model, tools=[note])), core=core).kickoff()
    assert (model.refusals, stored()) == (1, ["Budget 100", "Mood: calm"])


def test_a_stale_save_does_not_delete_a_record_that_a_peer_has_tagged(core, peer):
    memory = coherent(open_memory(plan=supersede), core=core)
    (match,) = memory.recall("Budget")
    peer.update(match.record.id, categories=["audited"])
    memory.remember("Budget is Kim's")
    found = {record.content: record.categories for record in records()}
    assert found == {"Budget 100": ["audited"], "Budget is Kim's": []}
