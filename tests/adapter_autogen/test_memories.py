"""Memories of entries: the list, ChromaDB on disk, and a class of the user's own."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from autogen_core import Image
from autogen_core.memory import ListMemory, MemoryContent, MemoryQueryResult, UpdateContextResult
from autogen_core.model_context import TokenLimitedChatCompletionContext
from autogen_core.models import UserMessage
from autogen_ext.models.replay import ReplayChatCompletionClient
from PIL import Image as Pillow

from ccs_adapters.autogen import coherent, memory_tools
from ccs_core import CoherenceAdapterCore, InvalidInput
from tests.adapter_autogen.support import (
    Own,
    adding,
    after,
    agent,
    call,
    canvas,
    chroma,
    fact,
    held,
    keeper,
    listed,
    plan,
    prompts,
    results,
    run,
    side_by_side,
    update,
)
from tests.support.processes import quick_path

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["list", "chroma", "own"])
def memory(request, tmp_path):
    made = {"list": ListMemory, "chroma": lambda: chroma(tmp_path / "db"), "own": Own}[
        request.param
    ]()
    run(made.add(fact("Alice lives in Oslo")))
    return made


def test_a_clear_that_missed_an_add(wrap, wrapped, memory):
    ana = keeper("ana", memory, after(lambda: memory.add(fact("new")), call("wipe")))
    run(wrap(ana).run(task="go"))
    assert held(memory) == (["Alice lives in Oslo", "new"] if wrapped else [])
    assert prompts(ana)[1].refused is wrapped


def test_an_add_that_brings_back_a_cleared_fact(wrap, wrapped, memory):
    again = "Note: alice lives in OSLO."
    ana = keeper("ana", memory, after(lambda: memory.clear(), call("remember", text=again)))
    run(wrap(ana).run(task="go"))
    assert held(memory) == ([] if wrapped else [again])
    assert ("Oslo" in prompts(ana)[1].text) is not wrapped


def test_a_slow_summary_after_a_clear(wrap, wrapped, memory):
    async def tidy() -> str:
        """Replace the memory with a summary."""
        facts = [entry.content for entry in (await memory.query("Alice")).results]
        peer = threading.Thread(target=run, args=[peer_clears()])
        peer.start()
        await asyncio.to_thread(peer.join)
        await memory.clear()
        await memory.add(fact(f"Summary: {facts}"))
        return "Tidied."

    async def peer_clears():
        await memory.clear()

    run(wrap(keeper("ana", memory, call("tidy"), tools=[tidy])).run(task="go"))
    assert ("Oslo" in str(held(memory))) is not wrapped


def test_a_new_fact_is_added_after_an_unseen_clear(core, memory):
    ana = keeper(
        "ana", memory, after(lambda: memory.clear(), call("remember", text="Bob likes tea"))
    )
    run(coherent(ana, core=core).run(task="go"))
    assert held(memory) == ["Bob likes tea"]


def test_a_cleared_fact_can_be_stated_anew(core, memory):
    anew = call("remember", text="Alice lives in Oslo")
    ana = keeper(
        "ana", memory, after(lambda: memory.clear(), call("think")), anew, call("wipe"), anew
    )
    run(coherent(ana, core=core).run(task="go"))
    assert (held(memory), core.refused()) == (["Alice lives in Oslo"], [])


def test_parallel_adds_are_all_kept(core, memory):
    together, names = threading.Barrier(3, timeout=30), ["ana", "bob", "cy"]
    agents = [keeper(n, memory, after(together.wait, call("remember", text=n))) for n in names]
    run(coherent(side_by_side(*agents), core=core).run(task="go"))
    assert (held(memory), core.refused()) == (["Alice lives in Oslo", *names], [])


def test_an_effect_waits_for_a_current_snapshot(core, memory):
    sent = []

    def send() -> str:
        """Send a letter."""
        sent.append(len(prompts(ana)))
        return "Sent."

    steps = after(lambda: memory.add(fact("Alice has moved")), call("send")), call("send")
    ana = agent("ana", *steps, memory=[memory], tools=[send], max_tool_iterations=1)
    reply = run(coherent(ana, core=core, effects={"send": None}).run(task="go")).messages[-1]
    assert results(ana)[0].startswith("Not run:")
    assert "Alice has moved" in prompts(ana)[1].text
    assert (sent, reply.content) == ([2], "Sent.")


def test_a_direct_change_to_the_list_is_seen(core):
    memory = listed("one")
    ana = keeper("ana", memory, after(lambda: memory.content.append(fact("two")), call("wipe")))
    run(coherent(ana, core=core).run(task="go"))
    assert '"external"' in results(ana)[0]
    assert held(memory) == ["one", "two"]


def test_the_list_keeps_the_very_objects_and_can_be_restored(core):
    entries = [
        MemoryContent(content=b"\0\xff", mime_type="application/octet-stream"),
        MemoryContent(content=Image(Pillow.new("RGB", (2, 2))), mime_type="image/*"),
        MemoryContent(content={"n": float("nan")}, mime_type="x/y", metadata={"at": object()}),
    ]
    memory = coherent(ListMemory(), core=core)
    for entry in entries:
        run(memory.add(entry))
    assert list(map(id, memory.content)) == list(map(id, entries))
    run(memory.clear())
    key = core.trace()[-1].key
    core.agent("operator").write(key, core.history(key)[-2].value)
    assert memory.content[0].content == b"\0\xff"
    assert memory.content[1].content.to_base64() == entries[1].content.to_base64()


def test_a_clear_can_purge():
    core = CoherenceAdapterCore("memory://", purge_on_forget=True)
    memory = coherent(Own(), core=core)
    run(memory.add(fact("the secret")))
    key = core.trace()[-1].key
    assert "the secret" in str(core.history(key))
    run(memory.clear())
    assert "the secret" not in str(core.history(key))


def test_a_second_clear_still_reaches_the_memory(core):
    memory = coherent(Own(), core=core)
    run(memory.clear())
    memory.entries.append(fact("put there directly"))
    run(memory.clear())
    assert memory.entries == []


def test_a_name_joins_two_objects_on_one_storage(core):
    storage = [fact("one")]
    mine, theirs = (coherent(Own(storage), core=core, name="crm") for _ in range(2))
    ana = keeper("ana", mine, after(lambda: theirs.add(fact("two")), call("wipe")))
    run(ana.run(task="go"))
    assert held(mine) == ["one", "two"]


def test_keys_that_a_memory_puts_in_the_prompt_count_as_read(core):
    class Briefing(Own):
        async def query(self, query, cancellation_token=None, **kwargs):
            return MemoryQueryResult(results=[fact((await core.current().aread("plan")).value)])

    core.agent("setup").write("plan", "old")
    write = call("memory_write", key="plan", content="mine")
    step = after(lambda: core.agent("bob").write("plan", "new"), write)
    ana = agent("ana", step, memory=[Briefing()], tools=memory_tools())
    run(coherent(ana, core=core).run(task="go"))
    assert prompts(ana)[1].refused
    shown = [re.findall("Known: .*", prompt.text) for prompt in prompts(ana)]
    assert shown == [["Known: old"], ["Known: new"]]


def test_a_canvas_inside_another_memory(core):
    class Both(Own):
        def __init__(self):
            self.parts = [listed("a fact"), canvas()]

        async def update_context(self, model_context):
            return [await part.update_context(model_context) for part in self.parts][-1]

    files = (memory := Both()).parts[1]
    first = after(lambda: files.canvas.add_or_update_file("plan", "peer\n"), update("ana\n"))
    ana = agent("ana", first, adding("ana"), memory=[memory], tools=[files.get_update_file_tool()])
    run(coherent(ana, core=core).run(task="go"))
    assert plan(files) == "peer\nana\n"


def test_a_failed_refresh_shows_no_old_snapshot_and_the_turn_goes_on(core):
    class Flaky(Own):
        down = False

        async def update_context(self, model_context):
            if self.down:
                self.down = False
                raise OSError("down")
            return await super().update_context(model_context)

    async def clear_and_fail():
        await memory.clear()
        memory.down = True

    memory = Flaky([fact("old")])
    ana = keeper("ana", memory, after(clear_and_fail, call("think")), call("think"))
    run(coherent(ana, core=core).run(task="go"))
    shown = [re.findall("Known: .*", prompt.text) for prompt in prompts(ana)]
    assert shown == [["Known: old"], [], ["Known: "]]
    assert "can't be shown" in prompts(ana)[1].text


def test_a_memory_that_rewrites_the_context_still_can(wrap):
    class Summarising(Own):
        async def update_context(self, model_context):
            await model_context.clear()
            await model_context.add_message(UserMessage(content="a summary", source="user"))
            return UpdateContextResult(memories=MemoryQueryResult(results=[]))

    ana = wrap(agent("ana", memory=[Summarising()]))
    for _ in range(2):
        run(ana.run(task="go"))
    assert [[m.text for m in p.messages[1:]] for p in prompts(ana)] == [["a summary"]] * 2


def test_a_snapshot_over_the_token_limit_does_not_push_out_the_task(wrap):
    context = TokenLimitedChatCompletionContext(ReplayChatCompletionClient([]), token_limit=5)
    ana = agent("ana", memory=[listed("word " * 20)], model_context=context)
    run(wrap(ana).run(task="go"))
    assert [message.text for message in prompts(ana)[0].messages[1:]] == ["go"]


def test_chroma_is_searched_once_a_turn_unless_it_changes(core, tmp_path):
    embedded = []
    memory = chroma(tmp_path / "db", embedded.extend)
    ana = keeper("ana", memory, call("think"), call("remember", text="tea"), call("think"))
    run(coherent(ana, core=core).run(task="drinks"))
    assert embedded == ["drinks", "tea", "drinks"]
    assert [e.detail["found"] for e in core.trace() if e.kind == "search"] == [0, 1]


def test_a_failed_chroma_save_is_kept(core, tmp_path):
    failures = [OSError("the embedder is down")]

    def fail(texts):
        if texts == ["tea"] and failures:
            raise failures.pop()

    memory = chroma(tmp_path / "db", fail)
    ana = keeper("ana", memory, call("remember", text="tea"), call("wipe"))
    run(coherent(ana, core=core).run(task="go"))
    assert "the embedder is down" in results(ana)[0]
    assert results(ana)[1] == "Cleared."
    (kept,) = core.refused()
    core.restore(kept.key, refused=kept.id)
    assert held(memory) == ["tea"]


def test_chroma_refuses_a_second_ledger(core, tmp_path):
    coherent(chroma(tmp_path / "db"), core=core)
    with pytest.raises(InvalidInput, match="guarded by the ledger"):
        coherent(chroma(tmp_path / "db"), core=CoherenceAdapterCore(f"sqlite:///{tmp_path}/2.db"))


def in_another_process(code, path):
    """It names no ledger and has its own folder, so it has only the marker to go by."""
    start = f"""
import os, signal, sys
from ccs_adapters.autogen import coherent
from tests.adapter_autogen.support import *
def die(*args, **kwargs): os.kill(os.getpid(), signal.SIGKILL)
memory = chroma(sys.argv[1])
memory._ensure_initialized()
collection = type(memory._collection)
{code}"""
    (elsewhere := path.with_name("elsewhere")).mkdir()
    root = Path(__file__).parents[2]
    env = {**os.environ, "PYTHONPATH": quick_path(root, root / "adapters")}
    command = [sys.executable, "-c", start, str(path)]
    return subprocess.run(command, env=env, cwd=elsewhere, timeout=120).returncode


def test_an_add_in_another_process_stops_a_clear(core, tmp_path):
    def peer():
        in_another_process("run(coherent(memory).add(fact('new')))", tmp_path / "db")

    memory = chroma(tmp_path / "db")
    ana = keeper("ana", memory, after(peer, call("wipe")))
    run(coherent(ana, core=core).run(task="go"))
    assert prompts(ana)[1].refused
    assert memory._collection.get()["documents"] == ["new"]


@pytest.mark.parametrize(
    ("trap", "action", "expected"),
    [
        ("collection.add = die", "add(fact('new'))", ["new", "old"]),
        (
            "add = collection.add; collection.add = lambda *a, **k: die(add(*a, **k))",
            "add(fact('new'))",
            ["new", "old"],
        ),
        ("collection.delete = die", "clear()", []),
    ],
    ids=["before-add", "after-add", "before-clear"],
)
def test_a_killed_chroma_write_is_finished_once(core, tmp_path, trap, action, expected):
    path = tmp_path / "db"
    coherent(chroma(path), core=core)
    code = f"run(coherent(memory).add(fact('old')))\n{trap}\nrun(memory.{action})"
    assert in_another_process(code, path) == -signal.SIGKILL
    with CoherenceAdapterCore(core.url) as restarted:
        assert held(coherent(chroma(path), core=restarted)) == expected
