"""A history that is wiped, drained or made unreadable is named, and `ccs undo` brings it back."""

import sqlite3
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from agents import SQLiteSession
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession
from cryptography.fernet import InvalidToken

from ccs_adapters.openai_agents import coherent
from tests.adapter_openai_agents.support import on_a_loop, run, said, speaker, texts
from tests.diagnose.support import all_kinds, kinds, the_finding, undone

TURNS = ["I fly on Friday.", "Noted.", "I am vegan.", "Noted too.", "Book a table.", "Booked."]


class OtherBackEnd(SQLiteSession):
    """Newer SDKs check the key before a pop, but only with their own SQLite `pop_item`."""

    async def pop_item(self):
        return await super().pop_item()


@pytest.fixture
def plain():
    opened = []
    yield lambda kind=SQLiteSession: opened.append(kind("chat", "chats.db")) or opened[-1]
    for session in opened:
        session.close()


async def talk(session):
    for question, answer in zip(TURNS[::2], TURNS[1::2], strict=True):
        await run(speaker(answer), question, session=session)


async def mended(core, finding, session):
    """A turn that comes between the damage and its undoing stays, at the end."""
    await run(speaker("Hello."), "Hi.", session=session)
    undone(core, finding)
    assert await texts(session) == [*TURNS, "Hi.", "Hello."]
    assert kinds(core) == []


@pytest.mark.parametrize("guarded_from_the_start", [True, False])
@pytest.mark.parametrize("summary", [[], [said("", "assistant")]], ids=["nothing", "no text"])
@on_a_loop
async def test_an_empty_summary(core, plain, summary, guarded_from_the_start):
    async def compact(**_):
        return SimpleNamespace(output=summary, usage=None)

    await talk(coherent(plain(), core=core) if guarded_from_the_start else plain())
    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    session = OpenAIResponsesCompactionSession(
        "chat", plain(), client=client, compaction_mode="input"
    )
    await coherent(session, core=core).run_compaction({"force": True})
    await mended(core, the_finding(core, "compaction-drop"), coherent(plain(), core=core))


@on_a_loop
async def test_an_empty_summary_of_the_apps_own(core, plain):
    await talk(session := coherent(plain(), core=core))
    await session.get_items()
    await session.clear_session()
    await session.add_items([said("Summary of the conversation: ", "system")])
    await mended(core, the_finding(core, "compaction-drop"), session)


@pytest.mark.parametrize("summary", ["", "They chatted."])
@on_a_loop
async def test_a_summary_after_a_message_that_asks_for_it(core, plain, summary):
    await talk(session := coherent(plain(), core=core))
    assert core.why("I fly on Friday").verdict == "unknown"  # It is stored, and we see no prompt.
    await session.get_items()
    await session.clear_session()
    await session.add_items([said("Summarize the conversation."), said(summary, "assistant")])
    finding = the_finding(core, "compaction-drop")
    assert ("I fly on Friday." in finding.quotes, bool(finding.undo)) == (True, not summary)
    assert core.why("I fly on Friday").kind == "compaction-drop"


@pytest.mark.parametrize("guarded_from_the_start", [True, False])
@on_a_loop
async def test_one_pop_with_a_wrong_key_drains_it(core, plain, guarded_from_the_start):
    def encrypted(key):
        return EncryptedSession("chat", plain(OtherBackEnd), key)

    await talk(
        coherent(encrypted("old"), core=core) if guarded_from_the_start else encrypted("old")
    )
    assert await coherent(encrypted("new"), core=core).pop_item() is None
    await mended(core, the_finding(core, "history-lost"), coherent(encrypted("old"), core=core))


@on_a_loop
async def test_a_pop_with_a_wrong_key_ends_as_it_does_plain_and_is_named(core, plain):
    async def left_after_a_pop(wrap):
        await talk(wrap(EncryptedSession("chat", plain(), "old")))
        with suppress(InvalidToken):
            await wrap(EncryptedSession("chat", plain(), "new")).pop_item()
        return await texts(EncryptedSession("chat", plain(), "old"))

    left = await left_after_a_pop(lambda session: session)
    await plain().clear_session()
    assert await left_after_a_pop(lambda session: coherent(session, core=core)) == left
    assert (left, kinds(core)) in [(TURNS, ["failed-save"]), ([], ["history-lost"])]


@on_a_loop
async def test_a_wrong_key_makes_it_unreadable_and_an_expiry_does_not(core, plain):
    await talk(coherent(EncryptedSession("chat", plain(), "old"), core=core))
    expired = EncryptedSession("chat", plain(), "old", ttl=-5)
    await run(speaker("Hello."), "Hi.", session=coherent(expired, core=core))
    assert all_kinds(core) == []
    rotated = EncryptedSession("chat", plain(), "new")
    await run(speaker("Hello."), "Hi.", session=coherent(rotated, core=core))
    assert (
        "8 of its items were encrypted with another key"
        in the_finding(core, "history-lost").evidence[0]
    )


@pytest.mark.parametrize("rows", [2, 6])
@on_a_loop
async def test_rows_that_are_no_longer_json(core, plain, rows):
    await talk(session := coherent(plain(), core=core))
    with closing(sqlite3.connect("chats.db")) as database, database:
        database.execute("UPDATE agent_messages SET message_data = '{' WHERE id <= ?", [rows])
    assert await texts(session) == TURNS[rows:]
    await mended(core, the_finding(core, "history-lost"), session)


@pytest.mark.parametrize("how", ["clear", "rewind", "trim by pops", "trim by a clear", "outside"])
@on_a_loop
async def test_what_was_meant_is_no_finding(core, plain, how):
    await talk(session := coherent(plain(), core=core))
    stored = await session.get_items()
    for _ in range({"rewind": 2, "trim by pops": 6}.get(how, 0)):
        await session.pop_item()
    if how in ("clear", "trim by a clear", "outside"):
        await (plain() if how == "outside" else session).clear_session()
    if how.startswith("trim"):
        await session.add_items(stored[-2:])
    await run(speaker("Hello."), "Hi.", session=session)
    suspected = {"outside": ["history-lost"], "trim by a clear": ["compaction-drop"]}.get(how, [])
    assert (kinds(core), all_kinds(core)) == ([], suspected)
