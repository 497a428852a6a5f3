"""Copies, errors and odd entries: what works on a plain memory or agent works on a wrapped one."""

import copy
import pickle

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.memory import ListMemory, MemoryContent
from autogen_ext.models.replay import ReplayChatCompletionClient

from ccs_adapters.autogen import coherent
from ccs_core import CoherenceAdapterCore, Limits
from tests.adapter_autogen.support import (
    Own,
    after,
    call,
    canvas,
    editor,
    fact,
    held,
    keeper,
    listed,
    plan,
    prompts,
    run,
    update,
)

COPIES = {"deep": copy.deepcopy, "pickled": lambda thing: pickle.loads(pickle.dumps(thing))}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("make", [listed, Own])
def test_a_copy_of_a_memory_is_its_own_and_guarded_or_says_not(core, caplog, make, how):
    memory = coherent(make(), core=core)
    run(memory.add(fact("one")))
    clone = COPIES[how](memory)
    run(clone.add(fact("two")))
    assert (held(memory), held(clone)) == (["one"], ["one", "two"])
    writes = [event for event in core.trace() if event.kind == "write"]
    assert (len(writes), "not guarded" in caplog.text) == (
        (2, False) if how == "deep" else (1, True)
    )


def test_a_pickle_loads_without_us(core):
    for memory in (listed("one"), canvas(plan="x")):
        assert b"ccs" not in pickle.dumps(coherent(memory, core=core))


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("in_team", [False, True])
def test_a_copy_of_an_agent_acts_on_its_own_memory(wrap, how, in_team):
    memory, model = canvas(plan="seed"), ReplayChatCompletionClient(["One.", "Two."])
    ana = AssistantAgent("ana", model, memory=[memory, listed("a fact")])
    original = wrap(RoundRobinGroupChat([ana], max_turns=1) if in_team else ana)
    clone = COPIES[how](original)
    (twin,) = clone._participants if in_team else [clone]
    twin._memory[0].canvas.add_or_update_file("plan", "the copy's")
    assert run(clone.run(task="go")).messages[-1].content == "One."
    assert "the copy's" in str(twin._model_client.create_calls)
    assert (plan(memory), model.create_calls) == ("seed", [])


def test_a_shallow_copy_writes_to_itself(wrap):
    memory = wrap(listed("one"))
    clone = copy.copy(memory)
    run(clone.clear())
    assert (held(memory), held(clone)) == (["one"], [])


def test_a_list_is_still_a_list_memory(wrap):
    contents = [fact("one")]
    memory = wrap(ListMemory("facts", contents))
    run(memory.add(content=fact("two"), cancellation_token=None))
    run(memory.add("not a MemoryContent"))
    assert isinstance(memory, ListMemory)
    assert (memory.name, type(memory).__name__, len(contents)) == ("facts", "ListMemory", 3)
    assert memory.content is contents
    memory.content = []
    assert held(memory) == []


def test_a_memorys_own_error_is_raised_as_it_is(wrap):
    class Full(Own):
        async def add(self, content, cancellation_token=None):
            raise error

    error = OverflowError("full")
    with pytest.raises(OverflowError) as raised:
        run(wrap(Full()).add(fact("x")))
    assert raised.value is error


@pytest.fixture
def strict():
    with CoherenceAdapterCore("memory://", limits=Limits(key_bytes=99, value_bytes=300)) as core:
        yield core


@pytest.mark.parametrize("make", [listed, Own])
def test_entries_past_a_limit_are_kept_and_guarded(strict, make):
    memory, old, new = make(), "old " * 100, "new " * 100
    run(memory.add(fact(old)))
    steps = call("remember", text="mine"), after(lambda: memory.add(fact(new)), call("wipe"))
    ana = keeper("ana", memory, *steps)
    run(coherent(ana, core=strict).run(task="go"))
    assert prompts(ana)[2].refused
    assert held(memory) == ["mine", new, old]
    run(memory.add(MemoryContent(content={"n": 10**5000}, mime_type="application/json")))
    run(memory.clear())
    assert held(memory) == []


def test_files_past_a_limit_are_kept_and_guarded(strict):
    name, big = "n" * 200, "line\n" * 100
    memory = canvas(**{name: big})
    patch = "--- a\n+++ a\n@@ -1,1 +1,1 @@\n-line\n+first\n"
    steps = (
        call("apply_patch", filename=name, patch_text=patch),
        after(lambda: memory.canvas.add_or_update_file(name, big + "peer\n"), update(big, name)),
    )
    ana = editor("ana", memory, *steps)
    run(coherent(ana, core=strict).run(task="go"))
    assert "first\nline\n" in prompts(ana)[1].text
    assert prompts(ana)[2].refused
    assert memory.canvas.get_latest_content(name) == big + "peer\n"
    run(memory.clear())
    assert memory.canvas.list_files() == {}
