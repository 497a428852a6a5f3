"""A snapshot stays where it was sent, until something in it is forgotten or replaced."""

import copy
import itertools

import pytest
from autogen_core.memory import MemoryQueryResult, UpdateContextResult
from autogen_core.model_context import ChatCompletionContext, UnboundedChatCompletionContext
from autogen_core.models import SystemMessage

from ccs_adapters.autogen import coherent, memory_tools
from tests.adapter_autogen.support import (
    Own,
    after,
    agent,
    call,
    fact,
    listed,
    prompts,
    run,
    snapshots,
)


class Searched(Own):
    async def update_context(self, model_context):
        word = (await model_context.get_messages())[-1].content
        found = [entry for entry in self.entries if word in entry.content]
        await model_context.add_message(SystemMessage(content=str([e.content for e in found])))
        return UpdateContextResult(memories=MemoryQueryResult(results=found))


class Copying(ChatCompletionContext):
    """Like a context in a database: it never hands out the same object twice."""

    def __init__(self):
        super().__init__()
        self.rows = []

    async def add_message(self, message):
        self.rows.append(copy.deepcopy(message))

    async def get_messages(self):
        return copy.deepcopy(self.rows)


def only_grew(sent):
    return all(new[: len(old)] == old for old, new in itertools.pairwise(sent))


@pytest.mark.parametrize("context", [UnboundedChatCompletionContext, Copying])
@pytest.mark.parametrize("make", [listed, Own, Searched])
def test_what_is_added_goes_at_the_end(core, make, context):
    memory = make()
    run(memory.add(fact("go one")))

    async def peer():
        core.agent("bob").write("plan", "new")
        await memory.add(fact("go two"))

    steps = call("memory_read", key="plan"), after(peer, call("think"))
    ana = agent("ana", *steps, memory=[memory], tools=memory_tools(), model_context=context())
    for turn in range(3):
        run(coherent(ana, core=core).run(task="go"))
        assert "go two" in prompts(ana)[-1].text
        run(memory.add(fact(f"go turn {turn}")))
    assert only_grew([prompt.messages for prompt in prompts(ana)])
    assert all(words in prompts(ana)[-1].text for words in ('"plan" changed', "go turn 1"))


def test_earlier_searches_stay_until_a_clear(core):
    memory = Searched([fact("tea is green"), fact("dogs bark")])
    ana = coherent(agent("ana", memory=[memory]), core=core)
    for task in ("tea", "dogs", "tea"):
        run(ana.run(task=task))
    assert snapshots(prompts(ana)[-1]) == ["['tea is green']", "['dogs bark']"]
    run(memory.clear())
    run(ana.run(task="tea"))
    assert snapshots(prompts(ana)[-1]) == ["[]"]


def test_a_memory_that_changes_unseen_is_shown_anew(core):
    memory = Own([fact("old")])
    ana = coherent(agent("ana", memory=[memory]), core=core)
    run(ana.run(task="go"))
    memory.entries[:] = [fact("new")]
    run(ana.run(task="go"))
    assert snapshots(prompts(ana)[-1]) == ["Known: new"]


def test_a_context_of_the_apps_own_only_grows_until_a_clear(core):
    async def shown():
        await memory.update_context(context)
        return [message.content for message in await context.get_messages()]

    memory, context = coherent(listed("one"), core=core), UnboundedChatCompletionContext()
    (first,) = run(shown())
    assert run(shown()) == [first]
    run(memory.add(fact("two")))
    assert run(shown()) == [first, "Added to the memory shown above:\n2. two"]
    run(memory.clear())
    assert run(shown()) == []
