"""With no conflict, a wrapped object does what the plain one does."""

import difflib
import re
from functools import partial

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.model_context import BufferedChatCompletionContext, UnboundedChatCompletionContext
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs_adapters.autogen import coherent
from ccs_core import CoherenceAdapterCore
from tests.adapter_autogen.support import (
    bare,
    call,
    canvas,
    client,
    listed,
    prompts,
    run,
    think,
    tools_over,
    update,
)

names = st.sampled_from(["plan", "a/b", "", "é%_"])
texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c \n", "✓\n"]), max_size=6).map("".join)


def outcome(action):
    try:
        return action()
    except Exception as error:
        return type(error), str(error)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.just("put"), names, texts | st.binary(max_size=3) | st.none())
        | st.tuples(st.just("patch"), names, st.tuples(texts, st.integers(0, 3)))
        | st.tuples(st.just("clear"), names, st.none()),
        max_size=12,
    )
)
def test_a_canvas(steps):
    def play(memory):
        seen = []
        for op, name, value in steps:
            files = memory.canvas
            if op == "put":
                seen.append(outcome(partial(files.add_or_update_file, name, value)))
            elif op == "patch":
                old, new = files.get_latest_content(name), value[0]
                lines = difflib.unified_diff(
                    old.splitlines(True), new.splitlines(True), "a", "b", n=value[1]
                )
                seen.append(outcome(partial(files.apply_patch, name, "".join(lines))))
            else:
                run(memory.clear())
            files = memory.canvas
            seen += [files.get_all_contents_for_context(), files.get_revision_diffs(name)]
        return seen

    with CoherenceAdapterCore("memory://") as core:
        assert play(coherent(canvas(), core=core)) == play(canvas())


entries = st.builds(
    MemoryContent,
    content=st.text(max_size=5) | st.binary(max_size=3) | st.dictionaries(names, st.floats()),
    mime_type=st.sampled_from(["text/plain", "application/json"]),
    metadata=st.none() | st.dictionaries(names, st.dates() | st.integers() | st.tuples(names)),
)


@settings(max_examples=40)
@given(st.lists(st.none() | entries, max_size=8))
def test_a_list(steps):
    async def play(memory):
        seen = []
        for entry in steps:
            await (memory.clear() if entry is None else memory.add(entry))
            context = UnboundedChatCompletionContext()
            await memory.update_context(context)
            seen += [await context.get_messages(), list(map(id, (await memory.query()).results))]
        return seen

    with CoherenceAdapterCore("memory://") as core:
        assert run(play(coherent(ListMemory(), core=core))) == run(play(ListMemory()))


def fail() -> str:
    """Go wrong."""
    raise KeyError("oops")


harmless = st.sampled_from([call("think"), call("fail"), call("unknown"), call("think", x=1)])
changes = (
    st.builds(update, texts, names)
    | st.builds(lambda text: call("remember", text=text), texts)
    | st.just(call("wipe"))
)
options = st.fixed_dictionaries(
    {
        "max_tool_iterations": st.integers(1, 3),
        "model_client_stream": st.booleans(),
    }
)


def scripts(calls):
    return st.lists(st.just("A reply.") | calls, max_size=6)


def run_team(wrap, steps, options, *, with_memory=True, buffer=None):
    files, facts = canvas(plan="seed\n"), listed("a fact")
    agents = [
        AssistantAgent(
            name,
            client(*script),
            tools=[think, fail, files.get_update_file_tool(), *tools_over(facts)],
            memory=[files, facts] if with_memory else None,
            model_context=buffer and BufferedChatCompletionContext(buffer),
            **options,
        )
        for name, script in zip(("ana", "bob"), steps, strict=True)
    ]
    result = run(wrap(RoundRobinGroupChat(agents, max_turns=4)).run(task="go"))
    events = [(m.type, m.source, re.sub(r"id='\w+'", "", str(m.content))) for m in result.messages]
    stored = files.canvas.get_all_contents_for_context(), facts.content
    return events, stored, [prompt for each in agents for prompt in prompts(each)]


def both_ways(*args, **kwargs):
    with CoherenceAdapterCore("memory://") as core:
        wrapped = run_team(partial(coherent, core=core), *args, **kwargs)
    return wrapped, run_team(lambda team: team, *args, **kwargs)


@settings(max_examples=30)
@given(st.tuples(*[scripts(changes | st.lists(harmless, min_size=1, max_size=3))] * 2), options)
def test_a_team_that_takes_turns(steps, options):
    (*wrapped, wrapped_prompts), (*plain, plain_prompts) = both_ways(steps, options)
    assert wrapped == plain
    for mine, theirs in zip(wrapped_prompts, plain_prompts, strict=True):
        chat = [m._replace(text=bare(m.text)) for m in mine.messages if m.role != "system"]
        assert chat == [m for m in theirs.messages if m.role != "system"]
        assert mine.text.count("=== CANVAS FILES") == 1
        assert mine.text.count("Relevant memory content") <= 1


@settings(max_examples=20)
@given(
    st.tuples(scripts(harmless | changes), scripts(harmless)).flatmap(st.permutations),
    options,
    st.none() | st.integers(1, 4),
)
def test_prompts_without_injected_memory(steps, options, buffer):
    """With one writer. A second would have the first told of its change."""
    wrapped, plain = both_ways(steps, options, with_memory=False, buffer=buffer)
    assert wrapped == plain
