import asyncio
import signal

import pytest
from agents import SessionSettings, SQLiteSession
from agents.extensions.memory import EncryptedSession

from ccs_adapters.openai_agents import coherent
from tests.adapter_openai_agents.summaries import compacting
from tests.adapter_openai_agents.support import (
    VERSION,
    in_another_process,
    maybe,
    on_a_loop,
    plain_and_wrapped,
    run,
    said,
    speaker,
    texts,
)

FORCE = {"force": True}


class Subclassed(SQLiteSession):
    """The SDK's own check is for exactly `SQLiteSession`."""


@pytest.fixture(params=["sqlite", "subclass", "postgres", "encrypted"])
def open_storage(request, open_sqlite, open_postgres):
    return {
        "sqlite": open_sqlite,
        "subclass": lambda: open_sqlite(Subclassed),
        "postgres": open_postgres,
        "encrypted": lambda: EncryptedSession("chat", open_sqlite(), "a test's key"),
    }[request.param]


@plain_and_wrapped
@on_a_loop
async def test_compaction_loses_an_append(core, open_storage, wrapped):
    peer = maybe(wrapped, open_storage(), core)
    await peer.add_items([said("old")])
    session = compacting(open_storage(), meanwhile=lambda: peer.add_items([said("new")]))

    await maybe(wrapped, session, core).run_compaction(FORCE)

    assert await texts(peer) == ["summary of old", *["new"] * wrapped]


@plain_and_wrapped
@on_a_loop
async def test_compaction_undoes_a_clear(core, open_storage, wrapped):
    peer = maybe(wrapped, open_storage(), core)
    await peer.add_items([said("secret")])
    session = compacting(open_storage(), meanwhile=peer.clear_session)

    await maybe(wrapped, session, core).run_compaction(FORCE)

    assert await texts(peer) == ([] if wrapped else ["summary of secret"])
    assert [refusal.op for refusal in core.refused()] == ["replace"] * wrapped


@pytest.mark.parametrize("peer_wrapped", [False, True])
@pytest.mark.parametrize("change", ["append", "pop", "clear"])
@on_a_loop
async def test_automatic_compaction_respects_a_change(core, open_storage, change, peer_wrapped):
    peer = maybe(peer_wrapped, open_storage(), core)
    meanwhile = {
        "append": lambda: peer.add_items([said("new")]),
        "pop": peer.pop_item,
        "clear": peer.clear_session,
    }[change]
    requests = []
    session = compacting(open_storage(), meanwhile=meanwhile, automatic=True, requests=requests)

    await run(speaker("answer"), "question", session=coherent(session, core=core))

    assert len(requests) == 1
    assert (
        await texts(peer)
        in {
            "append": (["summary of the last response", "new"], ["question", "answer", "new"]),
            "pop": (["question"],),
            "clear": ([],),
        }[change]
    )


@plain_and_wrapped
@on_a_loop
async def test_an_undisturbed_automatic_compaction_is_as_it_was(core, open_storage, wrapped):
    requests = []
    session = maybe(wrapped, compacting(open_storage(), automatic=True, requests=requests), core)
    for _ in range(2):
        await run(speaker("answer"), "question", session=session)
        assert await texts(open_storage()) == ["summary of the last response"]
    assert ["previous_response_id" in request for request in requests] == [True, True]
    assert "external" not in [event.agent for event in core.trace()]


@plain_and_wrapped
@on_a_loop
async def test_a_summary_of_the_last_response_loses_what_came_after(core, open_storage, wrapped):
    session = maybe(wrapped, compacting(open_storage()), core)
    await run(speaker("answer"), "question", session=session)
    await maybe(wrapped, open_storage(), core).add_items([said("later")])

    await session.run_compaction(FORCE)

    covered = "question|answer|later" if wrapped else "the last response"
    assert await texts(session) == [f"summary of {covered}"]


@on_a_loop
async def test_a_turn_that_the_response_never_saw_survives(core, open_storage):
    peer = coherent(open_storage(), core=core)
    session = coherent(compacting(open_storage(), automatic=True), core=core)

    await run(speaker(lambda: peer.add_items([said("meanwhile")]), "answer"), session=session)

    assert "meanwhile" in "".join(await texts(peer))


@plain_and_wrapped
@on_a_loop
async def test_a_later_compaction_brings_back_a_cleared_history(core, open_sqlite, wrapped):
    session = maybe(wrapped, compacting(open_sqlite()), core)
    await run(speaker("answer"), "secret", session=session)
    await maybe(wrapped, open_sqlite(), core).clear_session()

    await session.run_compaction(FORCE)

    assert await texts(session) == ([] if wrapped else ["summary of the last response"])


@plain_and_wrapped
@on_a_loop
async def test_compaction_deletes_what_a_limit_hid_from_it(core, open_sqlite, wrapped):
    storage = open_sqlite(session_settings=SessionSettings(limit=2))
    await storage.add_items([said("rule"), said("a"), said("b")])

    await maybe(wrapped, compacting(storage), core).run_compaction(FORCE)

    assert await texts(storage) == [*["rule"] * wrapped, "summary of a|b"]


@plain_and_wrapped
@on_a_loop
async def test_a_crash_in_mid_compaction_loses_everything(core, open_sqlite, wrapped):
    session = maybe(wrapped, open_sqlite(), core)
    await session.add_items([said("a"), said("b")])

    in_another_process("die_while_compacting", wrapped, status=-signal.SIGKILL)

    assert await texts(open_sqlite()) == []
    assert await texts(session) == ["summary of a|b"] * wrapped


@pytest.mark.parametrize(("failures", "left"), [(1, ["a", "b"]), (2, ["summary of a|b"])])
@on_a_loop
async def test_a_store_that_fails_in_mid_compaction_loses_nothing(
    core, open_sqlite, failures, left
):
    errors = [OSError("the disk is full")] * failures

    class Failing(SQLiteSession):
        async def add_items(self, items):
            if errors:
                raise errors.pop()
            await super().add_items(items)

    await open_sqlite().add_items([said("a"), said("b")])
    session = coherent(compacting(open_sqlite(Failing)), core=core)

    with pytest.raises(OSError, match="disk is full"):
        await session.run_compaction(FORCE)

    assert await texts(session) == left


@on_a_loop
async def test_encryption_outside_compaction_is_guarded_too(core, open_sqlite):
    peer = coherent(EncryptedSession("chat", open_sqlite(), "key"), core=core)
    await peer.add_items([said("old")])
    layer = compacting(open_sqlite(), meanwhile=lambda: peer.add_items([said("new")]))

    await coherent(EncryptedSession("chat", layer, "key"), core=core).run_compaction(FORCE)

    summary, new = await texts(peer)
    assert new == "new"
    # Older SDKs hand the summariser ciphertext in this order of layers, wrapped or not.
    assert summary == "summary of old" or VERSION < (0, 28)


@pytest.mark.parametrize("objects", [1, 12])
@on_a_loop
async def test_runs_that_all_compact_at_once_keep_each_turn_once(core, open_sqlite, objects):
    sessions = [compacting(open_sqlite(Subclassed), automatic=True) for _ in range(objects)]
    for session in sessions:
        session.compaction_mode = "input"
    together = asyncio.Barrier(12)

    async def take_turn(n):
        session = coherent(sessions[n % objects], core=core)
        await run(speaker(together.wait, f"<answer {n}>"), f"<question {n}>", session=session)
        await session.run_compaction(FORCE)

    await asyncio.gather(*map(take_turn, range(12)))

    left = "".join(await texts(open_sqlite()))
    assert "summary of" in left
    assert {left.count(f"<{kind} {n}>") for kind in ("question", "answer") for n in range(12)} == {
        1
    }
