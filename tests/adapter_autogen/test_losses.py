"""Each loss happens on plain AutoGen, and is prevented or reported when wrapped."""

import json
import threading

import pytest
from autogen_core.model_context import (
    BufferedChatCompletionContext,
    HeadAndTailChatCompletionContext,
    TokenLimitedChatCompletionContext,
)
from autogen_core.models import UserMessage
from autogen_ext.models.replay import ReplayChatCompletionClient

from tests.adapter_autogen.support import (
    adding,
    after,
    agent,
    call,
    canvas,
    editor,
    fact,
    listed,
    plan,
    prompts,
    results,
    run,
    side_by_side,
    update,
)


def test_parallel_canvas_updates(wrap, wrapped):
    memory, both_have_read = canvas(plan="seed\n"), threading.Barrier(2, timeout=30)
    agents = [
        editor(n, memory, after(both_have_read.wait, adding(n)), adding(n), max_tool_iterations=1)
        for n in ("ana", "bob")
    ]
    replies = run(wrap(side_by_side(*agents)).run(task="go")).messages
    summaries = [m.content for m in replies if m.type == "ToolCallSummaryMessage"]
    assert summaries == ['{"status": "OK"}'] * 2
    assert len(plan(memory).splitlines()) == (3 if wrapped else 2)


def test_stale_patch(wrap, wrapped):
    memory = canvas(plan="host=a\nport=1\n")
    patch = "--- plan\n+++ plan\n@@ -2,1 +2,1 @@\n-port=1\n+port=2\n"

    def peer():
        memory.canvas.add_or_update_file("plan", "user=root\nhost=a\nport=1\n")

    ana = editor("ana", memory, after(peer, call("apply_patch", filename="plan", patch_text=patch)))
    run(wrap(ana).run(task="go"))
    assert "PATCH APPLIED" in results(ana)[0]
    assert plan(memory) == (
        "user=root\nhost=a\nport=2\n" if wrapped else "user=root\nport=2\nport=1\n"
    )


def test_tools_after_canvas_clear(wrap, wrapped):
    memory = canvas(plan="old\n")
    ana = wrap(editor("ana", memory, update("new\n")))
    run(memory.clear())
    run(ana.run(task="go"))
    assert results(ana) == ['{"status": "OK"}']
    assert plan(memory) == ("new\n" if wrapped else "")


def test_old_and_new_fact_in_one_prompt(wrap, wrapped):
    memory = listed("port=1")
    ana = wrap(agent("ana", memory=[memory]))
    run(ana.run(task="first"))
    run(memory.clear())
    run(memory.add(fact("port=2")))
    run(ana.run(task="second"))
    assert "port=2" in prompts(ana)[-1].text
    assert ("port=1" in prompts(ana)[-1].text) is not wrapped


@pytest.mark.parametrize("saved_wrapped", [False, True])
def test_load_state_after_clear(wrap, wrapped, saved_wrapped):
    memory = listed("the secret")
    first = agent("ana", memory=[memory])
    run((wrap(first) if saved_wrapped else first).run(task="first"))
    state = json.dumps(run(first.save_state()))
    assert ("the secret" in state) is not (wrapped and saved_wrapped)
    run(memory.clear())
    second = wrap(agent("ana", memory=[memory]))
    run(second.load_state(json.loads(state)))
    run(second.run(task="second"))
    assert "first" in prompts(second)[0].text
    assert ("the secret" in prompts(second)[0].text) is not wrapped


def test_later_tool_rounds(wrap, wrapped):
    memory = canvas(plan="old\n")
    change = after(lambda: memory.canvas.add_or_update_file("plan", "new\n"), call("think"))
    ana = editor("ana", memory, change)
    run(wrap(ana).run(task="go"))
    (snapshot,) = [m for m in prompts(ana)[1].messages if "=== CANVAS FILES" in m.text]
    assert ("new" if wrapped else "old") in snapshot.text
    assert (prompts(ana)[1].messages[-1] is snapshot) is wrapped


class FiveTokensEach(ReplayChatCompletionClient):
    def count_tokens(self, messages, **_):
        return 5 * len(messages)


def earlier_chat():
    return [UserMessage(content=f"hello {n}", source="user") for n in range(3)]


TRUNCATING = {
    "buffered": lambda: BufferedChatCompletionContext(4, earlier_chat()),
    "head-and-tail": lambda: HeadAndTailChatCompletionContext(1, 2, earlier_chat()),
    "token-limited": lambda: TokenLimitedChatCompletionContext(
        FiveTokensEach([]), token_limit=25, initial_messages=earlier_chat()
    ),
}


@pytest.mark.parametrize("context", TRUNCATING.values(), ids=TRUNCATING)
def test_truncation_drops_a_rule_in_memory(wrap, wrapped, context):
    memory = listed("never deploy on Friday")
    ana = agent("ana", *[call("think")] * 3, memory=[memory], model_context=context())
    run(wrap(ana).run(task="go"))
    assert ("never deploy on Friday" in prompts(ana)[-1].text) is wrapped


def test_a_snapshot_counts_against_the_token_limit(wrap):
    ana = agent("ana", memory=[listed("a fact")], model_context=TRUNCATING["token-limited"]())
    for _ in range(3):
        run(wrap(ana).run(task="go"))
    assert [len(prompt.messages[1:]) for prompt in prompts(ana)] == [5, 5, 5]


def test_mem0_hides_a_failed_search(wrap, wrapped, core, tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))
    from autogen_ext.memory.mem0 import Mem0Memory

    unused = {"api_key": "unused", "openai_base_url": "http://127.0.0.1:0"}
    memory = Mem0Memory(
        user_id="alice",
        is_cloud=False,
        config={
            "vector_store": {"provider": "chroma", "config": {"path": str(tmp_path / "db")}},
            "embedder": {"provider": "openai", "config": unused},
            "llm": {"provider": "openai", "config": unused},
            "history_db_path": str(tmp_path / "history.db"),
        },
    )

    def down(*_, **__):
        raise ConnectionError("the embedder is down")

    memory._client.embedding_model.embed = down  # With mem0ai 2, the search fails even sooner.
    ana = wrap(agent("ana", memory=[memory]))
    run(ana.run(task="What do you know?"))
    assert ('Searching "memory" failed' in prompts(ana)[0].text) is wrapped
    assert [e.agent for e in core.trace() if e.kind == "failed-read"] == ["ana"] * wrapped
