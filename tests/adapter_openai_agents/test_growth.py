"""What a session leaves in the ledger: under a limit, and after a purge."""

from pathlib import Path

import pytest
from agents import SessionSettings

from ccs_adapters.openai_agents import coherent
from ccs_core import CoherenceAdapterCore, Retention
from ccs_core.calls import compaction_log
from ccs_core.diagnose.evidence import LedgerEvidence
from tests.adapter_openai_agents.support import ListSession, on_a_loop, run, said, speaker, texts

SECRET = "card 4111-SECRET"


def kept(core):
    return list(LedgerEvidence(core.engine.ledger).texts())


def files_with(text):
    return [file.name for file in Path(".ccs").iterdir() if text.encode() in file.read_bytes()]


@pytest.mark.parametrize("one_process", [True, False])
@on_a_loop
async def test_each_message_is_recorded_once_as_it_leaves_the_window(
    core, open_sqlite, one_process
):
    session = coherent(open_sqlite(session_settings=SessionSettings(limit=10)), core=core)
    await session.add_items([said(f"@old {n} " + "word " * 40) for n in range(100)])
    prompts = []
    for turn in range(40):
        agent = coherent(speaker(f"answer {turn} " + "word " * 40), core=core)
        await run(agent, f"question {turn} " + "word " * 40, session=session)
        prompts.append([message.text for message in agent.model.prompts[0].messages])
        if not one_process:
            compaction_log._recent.clear()
    everything = await texts(session)
    assert [message for text in kept(core) for message in text.before] == everything[:-12]
    assert [text.after for text in kept(core)] == prompts
    assert len(str(list(core.engine.ledger.texts.all()))) < 1.5 * len(str(everything))


@on_a_loop
async def test_a_session_that_is_long_from_the_start_is_recorded_once_too(core, open_sqlite):
    session = coherent(open_sqlite(session_settings=SessionSettings(limit=10)), core=core)
    await session.add_items([said(f"old {n}.") for n in range(3000)])
    for turn in range(4):
        await run(coherent(speaker(f"answer {turn}"), core=core), f"ask {turn}", session=session)
    assert [len(text.before) for text in kept(core)] == [1000, 2, 2, 2]


@on_a_loop
async def test_the_doctor_reports_a_rule_when_its_last_mention_is_hidden(core, open_sqlite):
    session = coherent(open_sqlite(session_settings=SessionSettings(limit=4)), core=core)
    rule, reported = "Never deploy on Fridays.", []
    for question in ("ok", rule, "ok", f"As I said. {rule}", "ok", "ok", "ok", "ok"):
        await run(coherent(speaker("ok"), core=core), question, session=session)
        reported.append(any(rule in finding.quotes for finding in core.doctor().findings))
    assert reported == [False] * 6 + [True] * 2


@on_a_loop
async def test_retention_applies_to_a_session_that_is_all_that_is_written():
    with CoherenceAdapterCore(retention=Retention(versions=5)) as core:
        session = coherent(ListSession(), core=core)
        for number in range(600):
            await session.add_items([said(str(number))])
        assert len(core.history(core.trace()[-1].key)) < 300


@on_a_loop
async def test_a_purging_core_erases_a_popped_item(open_session):
    with CoherenceAdapterCore(purge_on_forget=True) as core:
        session = coherent(open_session(), core=core)
        await session.add_items([said("first")])
        await session.add_items([said("second"), said(SECRET)])
        assert (await session.pop_item())["content"] == SECRET
        assert files_with(SECRET) == []
        await session.add_items([said("third")])
        assert await texts(session) == ["first", "second", "third"]
        (key,) = {event.key for event in core.trace() if event.kind == "write"}
        assert sum(record.purged for record in core.history(key)) == 1


@on_a_loop
async def test_a_popped_item_is_erased_although_its_store_gave_it_an_id():
    class Numbering(ListSession):
        async def add_items(self, items):
            self.items.extend({**item, "id": len(self.items)} for item in items)

    with CoherenceAdapterCore(purge_on_forget=True) as core:
        session = coherent(Numbering(), core=core)
        await session.add_items([said("first"), said(SECRET)])
        await session.add_items([said("last")])
        await session.pop_item()
        assert files_with(SECRET)
        await session.pop_item()
        assert files_with(SECRET) == []
