"""A tool that works from the current entries is left alone. One that writes stale text is not."""

import pytest

from ccs_adapters.autogen import coherent
from tests.adapter_autogen.support import (
    Own,
    after,
    call,
    fact,
    held,
    keeper,
    listed,
    prompts,
    results,
    run,
)


def editing_tools(memory, how):
    async def store(texts):
        if how == "assign":
            memory.content = list(map(fact, texts))
            return "Saved."
        await memory.clear()
        for text in texts:
            await memory.add(fact(text))
        return "Saved."

    def now():
        return [entry.content for entry in memory.content]

    async def replace(old: str, new: str) -> str:
        return await store([text.replace(old, new) for text in now()])

    async def drop(word: str) -> str:
        return await store([text for text in now() if word not in text])

    async def keep_last(n: int) -> str:
        return await store(now()[-n:])

    async def count() -> str:
        return await store([f"visits {int(now()[0].split()[1]) + 1}"])

    async def rewrite(facts: list[str], prefix: str = "") -> str:
        now()
        return await store([prefix + text for text in facts])

    async def label(facts: list[str]) -> str:
        return await rewrite(facts, "Fact: ")

    async def compact(summary: str) -> str:
        return await store([*(text for text in now() if text.startswith("rule")), summary])

    async def reset() -> str:
        now()
        return await store(["Nothing is known"])

    return [replace, drop, keep_last, count, rewrite, label, compact, reset]


def race(wrap, how, before, peers, step):
    """The model sees `before`, a peer makes it `peers`, and the model takes its step."""
    memory = listed(*before)

    async def peer():
        if peers[: len(before)] != before:
            await memory.clear()
        for text in peers[len(memory.content) :]:
            await memory.add(fact(text))

    ana = keeper("ana", memory, after(peer, step), tools=editing_tools(memory, how))
    run(wrap(ana).run(task="go"))
    return [entry.content for entry in memory.content], results(ana)[0]


@pytest.fixture(params=["clear", "assign"])
def how(request):
    return request.param


@pytest.mark.parametrize(
    ("before", "peers", "step", "left"),
    [
        (
            ["likes tea and lives in Paris"],
            ["likes tea and lives in Oslo"],
            call("replace", old="tea", new="coffee"),
            ["likes coffee and lives in Oslo"],
        ),
        (
            ["likes tea", "in Paris"],
            ["likes tea", "in Paris", "works in Paris"],
            call("replace", old="Paris", new="Oslo"),
            ["likes tea", "in Oslo", "works in Oslo"],
        ),
        (["in Paris"], ["in Oslo"], call("replace", old="Oslo", new="Rome"), ["in Rome"]),
        (["a"], ["a", "x1", "x2"], call("keep_last", n=1), ["x2"]),
        (["visits 5"], ["visits 6"], call("count"), ["visits 7"]),
        (["tea", "a dog"], ["tea", "a dog", "green tea"], call("drop", word="tea"), ["a dog"]),
        (["tea"], ["tea", "green tea"], call("drop", word="tea"), []),
    ],
)
def test_a_result_made_from_the_current_entries_stands(wrap, core, how, before, peers, step, left):
    assert race(wrap, how, before, peers, step) == (left, "Saved.")
    assert core.refused() == []


@pytest.mark.parametrize(
    ("before", "step", "left"),
    [
        (["likes tea"], call("rewrite", facts=["likes tea", "a dog"]), ["likes tea", "a dog"]),
        (["likes tea"], call("rewrite", facts=[]), []),
        (["Fact: tea"], call("label", facts=["tea", "dog"]), ["Fact: tea", "Fact: dog"]),
        (["rule one", "likes tea"], call("compact", summary="tea"), ["rule one", "tea"]),
        (["likes tea"], call("reset"), ["Nothing is known"]),
    ],
)
def test_the_models_own_text_drops_no_unseen_entry(wrap, wrapped, how, before, step, left):
    peers = "likes tea at five"
    found, result = race(wrap, how, before, [*before, peers], step)
    assert found == ([*left, peers] if wrapped else left)
    assert (f"> {peers}" in result) is wrapped


def test_an_entry_that_the_tools_search_missed_is_put_back(core):
    class Nearest(Own):
        async def query(self, query, cancellation_token=None, **kwargs):
            found = await super().query(query)
            return found.model_copy(update={"results": found.results[: 2 if query == "x" else 9]})

    memory = Nearest([fact("x"), fact("has a dog")])
    step = after(lambda: memory.add(fact("a peer's")), call("forget", word="x"))
    run(coherent(keeper("ana", memory, step), core=core).run(task="go"))
    assert held(memory) == ["a peer's", "has a dog"]


@pytest.mark.parametrize("sync", [False, True])
def test_an_assignment_that_missed_an_add_is_refused(wrap, wrapped, core, sync):
    memory, assigned = listed("likes tea"), []

    def assign(facts: list[str]) -> str:
        assigned.append(list(map(fact, facts)))
        memory.content = assigned[-1]
        return "Saved."

    async def aassign(facts: list[str]) -> str:
        return assign(facts)

    tool = assign if sync else aassign
    stale = call(tool.__name__, facts=["likes tea", "mine"])
    again = call(tool.__name__, facts=["likes tea", "a peer's", "mine"])
    ana = keeper(
        "ana", memory, after(lambda: memory.add(fact("a peer's")), stale), again, tools=[tool]
    )
    run(wrap(ana).run(task="go"))
    assert [prompt.refused for prompt in prompts(ana)[1:]] == [wrapped, False]
    assert memory.content is assigned[-1]
    assert core.unsaved() == []


def test_an_assignment_brings_back_no_cleared_fact(core):
    step = call("rewrite", facts=["likes tea", "a dog"])
    found, result = race(lambda ana: coherent(ana, core=core), "assign", ["likes tea"], [], step)
    assert (found, "Do not bring it back" in result) == ([], True)


def test_adding_in_place_is_never_stale(wrap, core):
    memory = listed("one")

    async def extend(text: str) -> str:
        memory.content += [fact(text)]
        return "Saved."

    step = after(lambda: memory.add(fact("a peer's")), call("extend", text="two"))
    run(wrap(keeper("ana", memory, step, tools=[extend])).run(task="go"))
    assert (held(memory), core.refused()) == (["a peer's", "one", "two"], [])


def test_an_add_brings_back_nothing_that_a_peer_took_out(core, how):
    memory = listed("likes tea", "has a dog")
    bob = keeper("bob", memory, call("drop", word="tea"), tools=editing_tools(memory, how))
    step = after(
        lambda: coherent(bob, core=core).run(task="go"), call("remember", text="likes tea")
    )
    ana = keeper("ana", memory, step)
    run(coherent(ana, core=core).run(task="go"))
    assert (held(memory), prompts(ana)[1].refused) == (["has a dog"], True)
