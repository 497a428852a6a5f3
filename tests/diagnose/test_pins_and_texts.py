"""Pins, the text that is kept from prompts, and what a model call costs."""

import asyncio
import threading

import pytest

from ccs_core import CoherenceAdapterCore, InvalidInput, Retention
from ccs_core.calls import Guard
from ccs_core.protocol.facts import tokens_in
from tests.core.conftest import core, open_core, url  # noqa: F401
from tests.diagnose.support import Chat, kinds, the_finding

# ruff: noqa: F811

RULE = "Never deploy on Friday."
SECRET = "The passcode is zebra7741."


@pytest.mark.parametrize("lasting", [True, False])
def test_a_dropped_pin_is_in_every_prompt_once(core, lasting):
    core.pin("rule", RULE)
    chat = Chat(core, lasting=lasting)
    assert chat.ask(f"Remember: {RULE}") is None
    for turn in range(6):
        notice = chat.ask(f"go on {'.' * turn}", keep=min(2, len(chat.messages)))
        assert "\n".join([*chat.messages, (not lasting and notice) or ""]).count(RULE) == 1
    assert kinds(core) == []


def test_a_pin_goes_only_to_conversations_that_had_it_unless_always(core):
    core.pin("alice/diet", "Alice is allergic to nuts.")
    core.pin("rule", RULE, always=True, agents=["ops"])
    chat = Chat(core)
    assert (chat.ask("Hello."), chat.ask("Go on.", keep=1)) == (None, None)
    notice = Chat(core, "ops").ask("Hello.")
    assert RULE in notice
    assert "Alice" not in notice
    assert core.pins() == ["alice/diet", "rule"]


def test_the_current_value_comes_back_and_a_forgotten_one_never(core):
    core.pin("limit", "The limit is 100.")
    chat, bob = Chat(core, lasting=False), core.agent("bob")
    chat.read("limit")
    chat.ask()
    bob.write("limit", "The limit is 250.")
    assert chat.ask("Go on.", keep=1).endswith("The limit is 250.")
    chat.write("limit", "The limit is 300.")
    assert chat.messages[-1] == "Saved."
    assert chat.ask().endswith("The limit is 300.")
    bob.forget("limit", force=True)
    assert "The limit" not in chat.ask()
    bob.write("limit", "The limit is 5.")
    core.unpin("limit")
    assert "The limit" not in chat.ask()


def test_a_session_keeps_its_pins_from_run_to_run(core):
    core.pin("rule", RULE)
    Chat(core, session="t-1").ask(RULE)
    assert RULE in Chat(core, session="t-1").ask("A summary.")
    assert Chat(core, session="t-2").ask("A summary.") is None


def test_pins_keep_to_their_budget_and_one_left_out_is_reported(core):
    core.pin("long", "word " * 200, always=True)
    core.pin("rule", RULE, always=True)
    notice = Chat(core, pin_tokens=40).ask("Hello.")
    assert RULE in notice
    assert '"long"' in notice
    assert tokens_in(notice) <= 40
    assert the_finding(core, "compaction-drop").key == "long"


def test_pins_that_stay_in_the_chat_share_one_budget(core):
    for name in "abc":
        core.pin(name, f"Rule {name}: " + "word " * 10, always=True)
    chat = Chat(core, pin_tokens=60)
    notices = [chat.ask(f"Turn {turn}.") for turn in range(4)]
    assert 0 < notices[0].count("still holds") < 3
    assert notices[1:] == [None] * 3


@pytest.mark.parametrize("values", [("One.\nTwo.", "One."), ("?", "!")])
def test_a_pin_that_stays_in_the_chat_is_sent_once_for_each_value(core, values):
    chat = Chat(core)
    for value in values:
        core.pin("rule", value, always=True)
        assert chat.ask("Go on.").endswith(f"holds:\n{value}")
        assert chat.ask("And on.") is None


def drop(chat, text=SECRET):
    chat.ask(text)
    chat.ask("Go on.", keep=1)


def kept(core):
    return [text.before for text in core.engine.ledger.texts.all()]


def test_only_what_a_compaction_touched_is_kept_and_never_in_the_trace(core):
    Chat(core).ask("Nothing is dropped from this chat.")
    drop(Chat(core))
    assert kept(core) == [[SECRET]]
    assert "zebra" not in repr(core.trace())


def test_no_text_is_kept_when_it_is_switched_off(open_core):
    private = Chat(core := open_core())
    private.agent.private = True
    drop(private)
    drop(Chat(off := open_core(keep_text=False)))
    off.compacted(SECRET, "")
    assert kept(core) == kept(off) == []
    core.trace()
    assert off.doctor().counts["compactions"] == 3


def test_a_purge_erases_kept_text_and_none_comes_back(open_core, tmp_path):
    core, peer = open_core(), open_core()
    core.agent("bob").write("secret", SECRET)
    drop(Chat(core))
    assert kept(core)
    drop(Chat(peer))  # Still in the peer's buffer.
    under_way = Chat(core)
    under_way.ask(SECRET)
    core.agent("bob").forget("secret", purge=True)
    under_way.ask("Go on.", keep=1)
    drop(Chat(core, session="resumed"))
    assert kept(peer) == kept(core) == []
    assert not any(b"zebra" in path.read_bytes() for path in tmp_path.glob("ledger.db*"))
    threading.Event().wait(0.02)  # The database's clock ticks in milliseconds.
    drop(Chat(core), "The port is 80.")
    assert kept(core) == [["The port is 80."]]


def test_kept_text_has_a_retention(open_core):
    core = open_core(retention=Retention(text_bytes=200))
    for number in range(20):
        core.compacted(f"The port is {number}.", "Nothing.")
    assert 1 < len(kept(core)) < 10
    assert kept(core)[-1] == ["The port is 19."]
    threading.Event().wait(0.02)
    open_core(retention=Retention(days=1e-9)).engine.ledger.sweeper.sweep()
    assert kept(core) == []


def test_calls_that_touch_no_memory_ask_the_ledger_nothing(monkeypatch):
    for module in ("ledger.trace", "ledger.texts", "views.pins"):
        monkeypatch.setattr(f"ccs_core.{module}._MAX_AGE", float("inf"))
    core = CoherenceAdapterCore("memory://")
    database, on_loop = core.engine.ledger.database, []
    read, loop_thread = database.read, threading.current_thread()

    def counted(work):
        on_loop.append(threading.current_thread() is loop_thread)
        return read(work)

    async def run(agent, turns):
        for turn in turns:
            await agent.abefore_model_call([f"step {turn}", f"step {turn + 1}"])
            async with agent.tool_call("think"):
                pass

    monkeypatch.setattr(database, "read", counted)
    asyncio.run(run(agent := Guard(core=core).agent("ana"), range(3)))
    assert on_loop == [False, False]  # The pins: at the first call, and the first compaction.
    monkeypatch.setattr(database, "write", None)
    asyncio.run(run(agent, range(3, 50)))
    asyncio.run(run(Guard(core=core).agent("bob"), range(1)))
    assert len(on_loop) == 2
    monkeypatch.undo()


def test_wrapping_again_keeps_every_option(core):
    first = Guard(core=core, effects={"a": None}, health="raise", session="s")
    assert first.combined(Guard(core=core, effects={"a": None})) is first
    both = first.combined(Guard(effects={"b": ["k"]}, pin_tokens=9))
    assert (both.core, both.session, set(both.effects)) == (core, "s", {"a", "b"})
    assert (both.options["health"], both.options["pin_tokens"]) == ("raise", 9)
    for bad in ({"health": "loud"}, {"pin_tokens": 0}):
        with pytest.raises(InvalidInput, match=next(iter(bad))):
            Guard(core=core, **bad)
