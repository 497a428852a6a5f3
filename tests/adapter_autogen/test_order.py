"""A memory whose methods never yield keeps its atomicity and order. One that yields still works."""

import asyncio
import threading

import pytest
from autogen_core.model_context import UnboundedChatCompletionContext

from ccs_adapters.autogen import coherent, memory_tools
from tests.adapter_autogen.support import (
    Own,
    Slow,
    after,
    agent,
    call,
    canvas,
    editor,
    fact,
    held,
    keeper,
    listed,
    prompts,
    results,
    run,
    tools_over,
    update,
)

FACTS = ["has a dog", "likes tea", "lives in Oslo"]


@pytest.fixture(params=["list", "own"])
def memory(request):
    return listed(*FACTS) if request.param == "list" else Own(list(map(fact, FACTS)))


@pytest.mark.parametrize("make", [listed, canvas, Own])
def test_no_other_task_runs_during_a_call(wrap, make):
    async def calls(memory):
        ran = []
        asyncio.get_running_loop().call_soon(ran.append, "another task")
        await memory.add(fact("x"))
        await memory.query("x")
        await memory.update_context(UnboundedChatCompletionContext())
        await memory.clear()
        return list(ran)

    assert run(calls(wrap(make()))) == []


@pytest.mark.parametrize("make", [listed, Own, Slow])
@pytest.mark.parametrize("session", [None, "saved"])
def test_adds_in_one_round_keep_their_order(core, make, session):
    memory, steps = make(), [f"step {n}" for n in range(8)]
    ana = keeper("ana", memory, [call("remember", text=step) for step in steps])
    run(coherent(ana, core=core, session=session).run(task="go"))
    assert [entry.content for entry in run(memory.query("")).results] == steps


def test_files_and_appends_in_one_round_keep_their_order(core):
    memory, names = canvas(), list("hgfedcba")
    files = [update("x", name) for name in names]
    appends = [call("memory_append", key="log", content=name) for name in names]
    ana = editor("ana", memory, files + appends, tools=memory_tools())
    run(coherent(ana, core=core).run(task="go"))
    assert list(memory.canvas.list_files()) == core.history("log")[-1].value.split() == names


@pytest.mark.parametrize(
    ("calls", "left"),
    [
        ([call("forget", word="tea"), call("forget", word="Oslo")], ["has a dog"]),
        ([call("remember", text="new"), call("forget", word="s")], ["new"]),
        ([call("remember", text="new"), call("forget", word="new")], FACTS),
        ([call("forget", word="tea"), call("wipe")], []),
    ],
)
def test_edits_in_one_round_all_hold(wrap, core, memory, calls, left):
    run(wrap(keeper("ana", memory, calls)).run(task="go"))
    assert (held(memory), core.refused()) == (left, [])


def test_edits_by_two_agents_at_once_both_hold(wrap, core, memory):
    together = threading.Barrier(2, timeout=30)
    agents = [
        wrap(keeper(word, memory, after(together.wait, call("forget", word=word))))
        for word in ("tea", "Oslo")
    ]

    async def both():
        await asyncio.gather(*(each.run(task="go") for each in agents))

    run(both())
    assert (held(memory), core.refused()) == (["has a dog"], [])


def test_a_tool_that_looks_and_then_drops_an_unseen_entry(wrap, wrapped, memory):
    async def replace_all(text: str) -> str:
        """Replace the facts, and say how many there were."""
        before = len((await memory.query("")).results)
        await memory.clear()
        await memory.add(fact(text))
        return f"Replaced {before}."

    step = after(lambda: memory.add(fact("a peer's")), call("replace_all", text="mine"))
    ana = keeper("ana", memory, step, tools=[replace_all])
    run(wrap(ana).run(task="go"))
    assert held(memory) == (["a peer's", "mine"] if wrapped else ["mine"])
    assert ("> a peer's" in results(ana)[0]) is wrapped


@pytest.mark.parametrize(("again", "saved"), [("still likes tea", True), ("has a dog", False)])
def test_after_a_peers_edit_only_what_it_removed_is_refused(core, memory, again, saved):
    step = after(lambda: tools_over(memory)[2]("dog"), call("remember", text=again))
    ana = keeper("ana", memory, step)
    run(coherent(ana, core=core).run(task="go"))
    assert (again in held(memory), prompts(ana)[1].refused) == (saved, not saved)


def test_a_memory_that_yields_runs_in_its_callers_task_and_can_be_cancelled(wrap):
    class Stuck(Slow):
        async def add(self, content, cancellation_token=None):
            if content.content == "stuck":
                entered.set_result(asyncio.current_task())
                await asyncio.Event().wait()
            return await super().add(content)

    async def cancel_one(memory):
        nonlocal entered
        entered = asyncio.get_running_loop().create_future()
        stuck, waiting = (asyncio.create_task(memory.add(fact(t))) for t in ("stuck", "next"))
        assert await entered is stuck
        stuck.cancel()
        assert await waiting == 1
        assert stuck.cancelled()

    entered, memory = None, wrap(Stuck())
    run(cancel_one(memory))
    assert held(memory) == ["next"]


def test_an_add_that_yields_lets_nothing_between_a_query_and_a_clear(wrap, core):
    memory = Slow([fact("old")])
    calls = [call("forget", word="old"), call("remember", text="new")]
    ana = keeper("ana", memory, call("remember", text="old too"), calls)
    run(wrap(ana).run(task="go"))
    assert (held(memory), core.refused()) == (["new"], [])


def test_an_agent_without_a_snapshot_may_edit(core):
    memory = listed(*FACTS)
    ana = agent("ana", call("forget", word="tea"), tools=tools_over(memory))
    coherent(memory, core=core)
    run(coherent(ana, core=core).run(task="go"))
    assert held(memory) == ["has a dog", "lives in Oslo"]
