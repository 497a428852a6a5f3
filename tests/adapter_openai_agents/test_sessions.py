import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from agents import RunContextWrapper, Runner, SessionSettings, SQLiteSession, function_tool
from agents.extensions.memory import AdvancedSQLiteSession, AsyncSQLiteSession, EncryptedSession
from agents.memory import OpenAIConversationsSession

from ccs_adapters.openai_agents import coherent, items, memory_tools
from ccs_core import CoherenceAdapterCore, InvalidInput, StaleView
from ccs_core.calls import GuardedAgent
from tests.adapter_openai_agents.summaries import compacting
from tests.adapter_openai_agents.support import (
    ERRANDS,
    READ,
    ListSession,
    call,
    on_a_loop,
    python,
    run,
    said,
    speaker,
    texts,
)


def changes(core):
    (key,) = {event.key for event in core.trace() if event.key}
    return [(record.writer, record.value["op"]) for record in core.history(key)]


@pytest.mark.parametrize("how", ["awaited", "streamed", "in a task"])
@on_a_loop
async def test_undoing_ones_own_turn_is_never_refused(core, open_session, how):
    session = coherent(open_session(), core=core)
    await session.add_items([said("earlier")])
    turn = run(speaker("answer"), "question", session=session, streamed=how == "streamed")
    await (asyncio.create_task(turn) if how == "in a task" else turn)

    popped = [await session.pop_item() for _ in range(4)]

    assert list(map(items.text_of, popped[:3])) == ["answer", "question", "earlier"]
    assert popped[3] is None


def test_nor_is_it_from_sync_code(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    with ThreadPoolExecutor(1) as thread:  # `run_sync` leaves its loop on the thread.
        thread.submit(Runner.run_sync, speaker("answer"), "question", session=session).result()
    assert items.text_of(asyncio.run(session.pop_item())) == "answer"


@on_a_loop
async def test_a_stale_caller_may_pop_its_own_items_and_no_others(core, open_sqlite):
    mine, theirs = (coherent(open_sqlite(), core=core) for _ in range(2))
    await mine.get_items()
    await theirs.add_items([said("same")])
    await mine.add_items([said("same")])

    await mine.pop_item()
    with pytest.raises(StaleView):
        await mine.pop_item()
    assert await texts(theirs) == ["same"]


@on_a_loop
async def test_one_tasks_read_does_not_vouch_for_anothers_pop(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    await session.add_items([said("a")])

    async def peer():
        await session.add_items([said("b")])
        await session.get_items()

    await asyncio.create_task(peer())
    with pytest.raises(StaleView):
        await session.pop_item()


@on_a_loop
async def test_a_pop_with_no_read_follows_on_blind_write(core, open_sqlite):
    await open_sqlite().add_items([said("a"), said("b")])
    assert await coherent(open_sqlite(), core=core).pop_item() == said("b")
    with CoherenceAdapterCore(core.url, on_blind_write="raise") as strict:
        session = coherent(open_sqlite(), core=strict)
        with pytest.raises(StaleView, match="has not been read"):
            await session.pop_item()


@on_a_loop
async def test_the_ledger_holds_changes_and_not_copies(core, open_sqlite):
    await open_sqlite().add_items([said("there before")])
    session = coherent(open_sqlite(), core=core)
    await session.add_items([said("a")])
    await open_sqlite().add_items([said("outside")])
    await session.get_items()
    await session.pop_item()
    await session.clear_session()

    assert changes(core) == [
        ("external", "adopt"),
        ("application", "append"),
        ("external", "append"),
        ("application", "pop"),
        ("application", "clear"),
    ]
    recorded = [record.value["items"] for record in core.history(core.trace()[0].key)]
    assert recorded == [[], [said("a")], [said("outside")], [said("outside")], []]


@on_a_loop
async def test_a_clear_around_the_wrapper_also_stops_a_run(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    await run(speaker(open_sqlite().clear_session, "answer"), session=session)
    assert await texts(session) == []


@on_a_loop
async def test_a_context_that_serves_two_runs_is_not_stale_in_the_second(core, open_sqlite):
    session, context = coherent(open_sqlite(), core=core), RunContextWrapper(None)
    await run(speaker(), session=session, context=context)
    await session.clear_session()
    await run(speaker("answer"), "question", session=session, context=context)
    assert await texts(session) == ["question", "answer"]


def ledger_bytes(core):
    core.trace()
    return b"".join(path.read_bytes() for path in Path().glob("ledger.db*"))


class Logged(ListSession):
    def __init__(self, inner):
        self.session_id, self.inner = "chat", inner
        for name in ("get_items", "add_items", "pop_item", "clear_session"):
            setattr(self, name, lambda *args, name=name: getattr(inner, name)(*args))


@pytest.mark.parametrize(
    "stack",
    [lambda s: s, compacting, Logged, None],
    ids=["encrypted", "compaction", "proxy", "control"],
)
@on_a_loop
async def test_an_encrypted_sessions_plaintext_never_reaches_the_ledger(core, open_sqlite, stack):
    def connect():
        session = stack(EncryptedSession("chat", open_sqlite(), "key")) if stack else open_sqlite()
        return coherent(session, core=core)

    session, peer = connect(), connect()
    await session.add_items([said("swordfish")])
    if stack is compacting:
        await session.run_compaction({"force": True})
    steps = [lambda: peer.add_items([said("swordfish 2")]), READ, peer.clear_session, "swordfish"]
    agent = coherent(speaker(*steps, tools=memory_tools()), core=core)
    await run(agent, "swordfish?", session=session)

    assert core.refused() or stack is Logged
    assert (b"swordfish" in ledger_bytes(core)) == (stack is None)


@on_a_loop
async def test_a_clear_can_purge_the_ledgers_copy(core, open_sqlite):
    with CoherenceAdapterCore(core.url, purge_on_forget=True) as purging:
        session = coherent(open_sqlite(), core=purging)
        await run(speaker(session.clear_session, "swordfish"), "swordfish?", session=session)
        assert [refusal.purged for refusal in purging.refused()] == [True]
        assert b"swordfish" not in ledger_bytes(purging)


@pytest.mark.parametrize("name", [None, "our-store"])
@on_a_loop
async def test_a_users_own_session_class_is_guarded(core, name):
    shared = []
    session, peer = (coherent(ListSession(shared), core=core, name=name) for _ in range(2))
    await run(speaker(peer.clear_session, "answer"), session=session)
    assert shared == []
    assert core.refused()
    assert ("external" in {event.agent for event in core.trace()}) == (name is None)


@on_a_loop
async def test_sessions_in_memory_that_share_an_id_share_nothing_else(core):
    first, second = (coherent(SQLiteSession("chat"), core=core) for _ in range(2))
    await second.add_items([said("other")])
    await run(speaker(second.clear_session, "answer"), "question", session=first)
    assert await texts(first) == ["question", "answer"]


@on_a_loop
async def test_a_session_that_takes_the_context_still_gets_it(core):
    contexts = []

    class Aware(ListSession):
        async def get_items(self, limit=None, *, wrapper=None):
            contexts.append(wrapper.context)
            return await super().get_items(limit)

        async def add_items(self, items, *, wrapper=None):
            contexts.append(wrapper.context)
            await super().add_items(items)

        async def pop_item(self, *, wrapper=None): ...
        async def clear_session(self, *, wrapper=None): ...

    await run(speaker(), session=coherent(Aware(), core=core), context="tenant")
    assert set(contexts) == {"tenant"}


@on_a_loop
async def test_async_sqlite_shares_its_history_with_the_sync_kind(core, open_sqlite):
    session = coherent(AsyncSQLiteSession("chat", "chat.db"), core=core)
    try:
        await run(speaker(coherent(open_sqlite()).clear_session, "answer"), session=session)
        assert await texts(session) == []
        assert changes(core) == [("runner", "append"), ("application", "clear")]
    finally:
        await session.close()


@on_a_loop
async def test_each_branch_is_a_history_of_its_own(core, open_sqlite):
    session = coherent(open_sqlite(AdvancedSQLiteSession, create_tables=True), core=core)
    for question in ("one", "two"):
        await run(speaker("ok"), question, session=session)
    await session.create_branch_from_turn(2, "other")
    await run(speaker("ok"), "three", session=session)

    assert await texts(session) == ["one", "ok", "three", "ok"]
    assert len(await session.get_items(branch_id="main")) == 4
    assert not core.refused()
    assert "external" not in {event.kind for event in core.trace()}


class Conversations:
    """The part of OpenAI's client that a server-side conversation uses. It gives items ids."""

    def __init__(self):
        self.stored, self.made = {}, 0
        self.items = SimpleNamespace(list=self._list, create=self._add, delete=self._remove)

    async def create(self, **_):
        self.made += 1
        self.stored[f"conv_{self.made}"] = []
        return SimpleNamespace(id=f"conv_{self.made}")

    async def delete(self, conversation_id):
        del self.stored[conversation_id]

    async def _list(self, conversation_id, order, **_):
        for item in self.stored[conversation_id][:: 1 if order == "asc" else -1]:
            yield SimpleNamespace(model_dump=lambda item=item, **_: item)

    async def _add(self, conversation_id, items):
        for item in items:
            self.made += 1
            self.stored[conversation_id].append({**item, "id": f"item_{self.made}"})

    async def _remove(self, conversation_id, item_id):
        self.stored[conversation_id] = [
            item for item in self.stored[conversation_id] if item["id"] != item_id
        ]


@on_a_loop
async def test_a_server_side_conversation_that_changes_its_items_is_guarded(core):
    client = SimpleNamespace(conversations=Conversations())
    session = coherent(OpenAIConversationsSession(openai_client=client), core=core)
    await run(speaker("answer"), "question", session=session)
    assert items.text_of(await session.pop_item()) == "answer"
    assert "external" not in {writer for writer, _ in changes(core)}

    await run(speaker(session.clear_session, "late"), session=session)
    assert await texts(session) == []


@on_a_loop
async def test_a_stores_own_limit_prunes_the_prompt_as_it_did(core, open_sqlite):
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "orphan"}
    prompts = []
    for wrap in (lambda session: session, lambda session: coherent(session, core=core)):
        storage, agent = open_sqlite(session_settings=SessionSettings(limit=2)), speaker()
        await storage.clear_session()
        await storage.add_items([said("q"), call, output, said("a", "assistant")])
        await run(agent, session=wrap(compacting(storage)))
        prompts.append(agent.model.prompts)
    assert prompts[0] == prompts[1]


@on_a_loop
async def test_a_cancelled_append_settles(core):
    begun, release = asyncio.Event(), asyncio.Event()

    class Slow(ListSession):
        async def add_items(self, items):
            begun.set()
            await release.wait()
            await super().add_items(items)

    session = coherent(Slow(), core=core)
    adding = asyncio.create_task(session.add_items([said("a")]))
    await begun.wait()
    adding.cancel()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await adding
    assert await texts(session) == ["a"]
    assert changes(core) == [("application", "append")]


def test_processes_in_other_folders_follow_the_marker(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    Path("elsewhere").mkdir()
    with ThreadPoolExecutor(2) as pool:
        for done in pool.map(lambda name: python("-m", ERRANDS, "append", "elsewhere", name), "ab"):
            assert done.returncode == 0, done.stderr

    assert sorted(asyncio.run(texts(session))) == sorted(f"{p}{n}" for p in "ab" for n in range(20))
    assert changes(core) == [("application", "append")] * 40
    assert not Path("elsewhere/.ccs").exists()


@on_a_loop
async def test_session_and_ledger_can_share_one_postgres_database(open_postgres, postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        session, peer = (coherent(open_postgres(), core=core) for _ in range(2))
        await run(speaker(peer.clear_session, "answer"), session=session)
        assert await texts(peer) == []
        assert changes(core) == [("runner", "append"), ("application", "clear")]


@on_a_loop
async def test_wrapping_twice_is_harmless_but_two_ledgers_are_not(core):
    session = SQLiteSession("chat")
    assert coherent(coherent(session, core=core)) is session
    await coherent(compacting(session)).add_items([said("a")])
    assert changes(core) == [("application", "append")]
    with pytest.raises(InvalidInput, match="Two ledgers would miss"):
        coherent(session, core=CoherenceAdapterCore("memory://"))


@on_a_loop
async def test_a_refused_turn_can_be_restored_and_the_key_forgotten(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    await run(speaker(session.clear_session, "answer"), "question", session=session)
    (refusal,) = core.refused()

    core.restore(refusal.key, 1)
    core.restore(refusal.key, refused=refusal.id)
    assert await texts(session) == await texts(session) == ["question", "answer"]

    await run(speaker(lambda: core.agent("operator").forget(refusal.key)), session=session)
    assert await texts(open_sqlite()) == []


@on_a_loop
async def test_a_core_that_only_observes_changes_nothing(core, open_sqlite):
    async def play(wrap):
        session, peer = wrap(open_sqlite()), wrap(open_sqlite())
        await session.add_items([said("secret")])
        agent = wrap(speaker(peer.clear_session, call("think"), tools=[think]))
        await run(agent, session=session)
        await peer.add_items([said("unseen")])
        popped = await session.pop_item()
        layer = compacting(open_sqlite(), meanwhile=lambda: peer.add_items([said("lost")]))
        await wrap(layer).run_compaction({"force": True})
        left = await texts(peer)
        await peer.clear_session()
        return agent.model.prompts, popped, left

    think = function_tool(lambda: "Go on.", name_override="think")
    with CoherenceAdapterCore(core.url, observe_only=True) as observer:
        assert await play(lambda plain: plain) == await play(lambda x: coherent(x, core=observer))
        assert [event.kind for event in observer.trace()].count("would-refuse") == 4
        assert not observer.refused()


@on_a_loop
async def test_the_core_is_shown_what_a_limit_hides_and_told_that_it_is_private(
    core, open_sqlite, monkeypatch
):
    shown, plain = [], GuardedAgent.abefore_model_call

    def spy(agent, prompt, **details):
        shown.append((agent.private, prompt, details["history"], details["fresh"]))
        return plain(agent, prompt, **details)

    monkeypatch.setattr(GuardedAgent, "abefore_model_call", spy)
    storage = open_sqlite(session_settings=SessionSettings(limit=1))
    session = coherent(EncryptedSession("chat", storage, "key"), core=core)
    await session.add_items([said("rule"), said("latest")])

    await run(coherent(speaker(instructions="Help."), core=core), session=session)

    prompt, history = ["Help.", "latest", "Go."], ["Help.", "rule", "latest", "Go."]
    assert shown == [(True, prompt, history, ["Help."])]
