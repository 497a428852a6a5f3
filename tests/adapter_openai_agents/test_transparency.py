"""What passes on a plain agent or session passes on a wrapped one."""

import asyncio
import copy
import pickle
from pathlib import Path

import pytest
from agents import Agent, SQLiteSession

from ccs_adapters.openai_agents import coherent, memory_tools
from ccs_core import CoherenceAdapterCore, InvalidInput
from tests.adapter_openai_agents.summaries import compacting
from tests.adapter_openai_agents.support import (
    READ,
    ListSession,
    Script,
    in_another_process,
    maybe,
    on_a_loop,
    peer_writes,
    plain_and_wrapped,
    run,
    said,
    speaker,
    stored,
    texts,
    write,
)


class Chats:
    """A session with attributes, arguments and results of its own. It never yields."""

    def __init__(self, session_id="chat"):
        self.session_id, self.chats, self.owner = session_id, {}, [self]

    @property
    def items(self):
        return self.chats.setdefault(self.session_id, [])

    async def get_items(self, limit=None):
        return self.items[-limit:] if limit else list(self.items)

    async def add_items(self, items, tag=None):
        if tag == "bad":
            raise KeyError(tag)
        self.items.extend(items)
        return len(self.items), tag

    async def pop_item(self, default=None):
        return self.items.pop() if self.items else default

    async def clear_session(self, *, reason=None):
        self.items.clear()
        return reason


def unpickled(thing):
    return pickle.loads(pickle.dumps(thing))


@plain_and_wrapped
@on_a_loop
async def test_arguments_results_and_errors_are_the_sessions_own(core, wrapped):
    session = maybe(wrapped, Chats(), core)
    assert await session.add_items((said("a"),), tag="t") == (1, "t")
    with pytest.raises(KeyError, match="bad"):
        await session.add_items([said("b")], "bad")
    assert await session.clear_session(reason="asked") == "asked"
    assert await session.pop_item("none") == "none"


@plain_and_wrapped
@on_a_loop
async def test_a_session_with_slots_passes_for_itself(core, wrapped):
    class Managed(ListSession):
        __slots__ = ()

        async def __aenter__(self):
            return self

        async def __aexit__(self, *_):
            self.items.append("closed")

        def __len__(self):
            return len(self.items)

    plain = Managed()
    async with (session := maybe(wrapped, plain, core)) as entered:
        entered.session_id = "renamed"
        await entered.add_items([said("a")])
    assert (entered is session, isinstance(session, Managed)) == (True, True)
    assert (plain.session_id, len(session)) == ("renamed", 2)


@plain_and_wrapped
@on_a_loop
async def test_calls_keep_their_order_and_a_trim_that_never_yields_is_atomic(core, wrapped):
    session = maybe(wrapped, Chats(), core)

    async def trim():
        found = await session.get_items()
        await session.clear_session()
        await session.add_items(found[1:])

    adds = [session.add_items([said(str(n))]) for n in range(12)]
    await asyncio.gather(*adds[:6], trim(), *adds[6:])
    assert await texts(session) == [str(n) for n in range(1, 12)]


@on_a_loop
async def test_a_task_that_polls_lets_others_in(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)

    async def poll():
        for _ in range(2000):
            if found := await session.get_items():
                return found
        return None

    assert (await asyncio.gather(poll(), session.add_items([said("a")])))[0] == [said("a")]


@pytest.mark.parametrize("kind", [Chats, ListSession])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, unpickled])
@on_a_loop
async def test_a_copy_of_a_session_is_guarded_and_shares_what_it_would(core, kind, duplicate):
    session = coherent(kind(), core=core)
    await session.add_items([said("a")])
    twin = duplicate(session)
    await twin.add_items([said("b")])
    assert await texts(twin) == ["a", "b"]
    assert await texts(session) == (["a", "b"] if duplicate is copy.copy else ["a"])
    assert "external" not in {event.kind for event in core.trace() if event.version > 1}

    await run(speaker(twin.clear_session, "late"), session=twin)
    assert await texts(twin) == []


@on_a_loop
async def test_a_copy_can_be_pointed_at_another_chat(core, open_sqlite):
    session = coherent(open_sqlite(), core=core)
    twin = copy.copy(session)
    twin.session_id = "another"
    await twin.add_items([said("other")])
    await run(speaker(twin.clear_session, "answer"), session=session)
    assert (await texts(session), await texts(twin)) == (["Go.", "answer"], [])


@on_a_loop
async def test_a_copy_of_an_outer_layer_is_guarded(core, open_sqlite):
    peer = coherent(open_sqlite(), core=core)
    await peer.add_items([said("old")])
    layer = compacting(open_sqlite(), meanwhile=lambda: peer.add_items([said("new")]))
    await copy.copy(coherent(layer, core=core)).run_compaction({"force": True})
    assert await texts(peer) == ["summary of old", "new"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, unpickled])
@on_a_loop
async def test_a_copy_of_an_agent_is_guarded(core, duplicate):
    agent = Agent(name="ana", handoffs=[Agent(name="bob")])
    agent.handoffs[0].handoffs.append(agent)
    twin = duplicate(coherent(agent, core=core))
    assert twin.handoffs[0].handoffs[0] is twin
    twin.model, twin.tools = Script(READ, peer_writes(core), write("ana's")), memory_tools()
    await run(twin)
    assert stored(core) == "bob's plan"


def test_another_process_opens_the_ledger_of_a_pickle(core):
    both = coherent(Agent(name="ana"), core=core), coherent(ListSession(), core=core)
    Path("pickled").write_bytes(pickle.dumps(both))
    in_another_process("run_pickled")
    assert {"model-call", "read", "write"} <= {event.kind for event in core.trace()}


@pytest.mark.parametrize("shared", ["slots", "name", "file", "layer"])
def test_a_second_ledger_is_an_error(open_sqlite, shared):
    slots, inner = ListSession(), SQLiteSession("chat")
    make = {"slots": lambda: slots, "name": Chats, "file": open_sqlite}.get(
        shared, lambda: compacting(inner)
    )
    name = {"name": f"store of {shared}"} if shared == "name" else {}
    with CoherenceAdapterCore("memory://") as one, CoherenceAdapterCore("memory://") as two:
        first = coherent(make(), core=one, **name)
        with pytest.raises(InvalidInput, match="Two ledgers would miss"):
            coherent(make(), core=two, **name)
        assert coherent(first, core=one) is first


def test_a_session_that_was_let_go_is_no_rival():
    for core in [CoherenceAdapterCore("memory://") for _ in range(2)]:
        assert asyncio.run(coherent(Chats(), core=core, name="a store").get_items()) == []


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


UNFIT = {
    "large": lambda: "x" * 17 * 2**20,
    "deep": lambda: nested(5000),
    "object": lambda: {(1, 2): b"bytes", "set": {1}},
}


@pytest.mark.parametrize("what", UNFIT)
@on_a_loop
async def test_an_item_that_no_ledger_could_hold_passes(core, caplog, what):
    plain, item = Chats(), {**said("see"), "extra": UNFIT[what]()}
    await plain.add_items([said("a"), item])
    session = coherent(plain, core=core)
    await session.get_items()
    plain.items.append(item)
    await session.add_items([item])
    assert await session.get_items() == [said("a"), item, item, item]
    assert await session.pop_item() is item
    await session.clear_session()

    assert plain.items == []
    assert caplog.text.count("only their hashes") == 1
    assert not core.refused()


@on_a_loop
async def test_a_large_turn_is_stored_and_is_kept_whole_if_it_is_held_back(core):
    session, large = coherent(SQLiteSession("chat"), core=core), UNFIT["large"]()
    await run(speaker("answer"), large, session=session)
    assert await texts(session) == [large, "answer"]
    await run(speaker(session.clear_session, large), session=session)
    assert core.refused()[0].value[0]["content"][0]["text"] == large


@pytest.mark.parametrize("ending", ["x" * 2000, "\0", "\ud800"], ids=["long", "NUL", "surrogate"])
@on_a_loop
async def test_any_session_id_is_guarded(core, ending):
    one, two = (coherent(Chats(f"{ending}{n}"), core=core, name="chats") for n in range(2))
    await two.add_items([said("other")])
    await run(speaker(two.clear_session, "answer"), session=one)
    assert await texts(one) == ["Go.", "answer"]
    await run(speaker(one.clear_session, "late"), session=one)
    assert await texts(one) == []
