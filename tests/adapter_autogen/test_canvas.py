import difflib
import threading

import pytest

from ccs_adapters.autogen import coherent
from ccs_core import CoherenceAdapterCore, InvalidInput
from tests.adapter_autogen.support import (
    adding,
    after,
    agent,
    call,
    canvas,
    editor,
    plan,
    prompts,
    results,
    run,
    side_by_side,
    tools_over,
    update,
)


def writes(memory, text, filename="plan"):
    return lambda: memory.canvas.add_or_update_file(filename, text)


def patching(old, new, context=3):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), "a", "b", n=context)
    return call("apply_patch", filename="plan", patch_text="".join(lines))


def test_a_refusal_shows_the_change_and_keeps_the_content(core):
    memory = canvas(plan="seed\n")
    ana = editor("ana", memory, after(writes(memory, "seed\npeer\n"), update("seed\nmine\n")))
    run(coherent(ana, core=core).run(task="go"))
    assert results(ana)[0].startswith("Not saved: to keep both changes, call update_file")
    assert '"plan" was changed by "application"' in results(ana)[0]
    assert "+ peer" in results(ana)[0]
    assert [(r.writer, r.value) for r in core.refused()] == [("ana", "seed\nmine\n")]


def test_refused_content_is_refused_for_the_rest_of_the_turn_only(core):
    memory, mine = canvas(plan="seed\n"), update("mine\n")
    ana = editor("ana", memory, after(writes(memory, "peer\n"), mine), mine, mine, "Stuck.", mine)
    run(coherent(ana, core=core).run(task="go"))
    assert (plan(memory), len(core.refused())) == ("peer\n", 3)
    run(ana.run(task="Overwrite it anyway."))
    assert plan(memory) == "mine\n"


def test_only_a_read_by_another_call_lets_refused_content_through(core):
    memory = canvas(plan="seed\n")

    def read() -> str:
        """Read the plan."""
        return plan(memory)

    def peek_and_write() -> str:
        """Look, then overwrite."""
        plan(memory)
        memory.canvas.add_or_update_file("plan", "mine\n")
        return "Saved."

    write = call("peek_and_write")
    steps = after(writes(memory, "peer\n"), write), write, call("read"), write
    ana = editor("ana", memory, *steps, tools=[read, peek_and_write])
    run(coherent(ana, core=core).run(task="go"))
    assert [result[:5] for result in results(ana)] == ["Not s", "Not s", "peer\n", "Saved"]


def test_an_agent_that_saw_a_change_may_undo_it(core):
    memory = canvas(plan="seed\n")
    ana = editor("ana", memory, after(writes(memory, "oops\n"), call("think")), update("seed\n"))
    run(coherent(ana, core=core).run(task="go"))
    assert (plan(memory), core.refused()) == ("seed\n", [])


def test_a_file_that_came_and_went_can_be_created(core):
    memory = canvas()

    async def come_and_go():
        writes(memory, "peer\n")()
        await memory.clear()

    run(coherent(editor("ana", memory, after(come_and_go, update("x"))), core=core).run(task="go"))
    assert plan(memory) == "x"


def test_six_agents_that_all_race_keep_every_line(core):
    memory, names = canvas(plan="seed\n"), [f"agent{n}" for n in range(6)]
    all_have_read = threading.Barrier(len(names), timeout=30)

    def until_saved(name):
        first = after(all_have_read.wait, adding(name))
        return editor(name, memory, first, *[adding(name)] * 5, max_tool_iterations=1)

    run(coherent(side_by_side(*map(until_saved, names)), core=core).run(task="go"))
    assert sorted(plan(memory).splitlines()) == [*names, "seed"]


def test_stale_updates_merge_when_asked():
    memory = canvas(plan="one\ntwo\n")
    ana = editor("ana", memory, after(writes(memory, "zero\none\ntwo\n"), adding("three")))
    run(
        coherent(ana, core=CoherenceAdapterCore("memory://", on_stale_write="merge")).run(task="go")
    )
    assert plan(memory) == "zero\none\ntwo\nthree\n"


@pytest.mark.parametrize(
    ("peers", "mine", "context", "problem"),
    [
        ("a\nB\nc\n", "a\nx\nc\n", 1, "does not have the lines"),
        ("b\nb\nc\n", "a\nx\nc\n", 0, "more than once"),
        ("z\na\nb\nc\n", "a\nb\nx\nc\n", 0, "no context lines"),
    ],
)
def test_a_stale_patch_with_no_one_place_is_refused(core, peers, mine, context, problem):
    memory, patch = canvas(plan="a\nb\nc\n"), patching("a\nb\nc\n", mine, context)
    ana = editor("ana", memory, after(writes(memory, peers), patch))
    run(coherent(ana, core=core).run(task="go"))
    assert problem in results(ana)[0]
    assert plan(memory) == peers
    assert [refusal.value for refusal in core.refused()] == [patch.arguments["patch_text"]]


def test_each_hunk_of_a_stale_patch_finds_its_place(core):
    memory = canvas(plan="a\nb\nc\nd\ne\n")
    patch = patching("a\nb\nc\nd\ne\n", "A\nA\nb\nc\nd\nE\n", context=0)
    ana = editor("ana", memory, after(writes(memory, "0\na\nb\n1\nc\nd\ne\n"), patch))
    run(coherent(ana, core=core).run(task="go"))
    assert plan(memory) == "0\nA\nA\nb\n1\nc\nd\nE\n"


def test_a_patch_does_not_bring_back_a_cleared_file(core):
    memory = canvas(plan="a\n")
    ana = editor("ana", memory, after(lambda: memory.clear(), patching("a\n", "a\nb\n")))
    run(coherent(ana, core=core).run(task="go"))
    assert "was forgotten" in results(ana)[0]
    assert memory.canvas.list_files() == {}


def test_a_patch_of_several_files_is_not_half_applied(core):
    memory = coherent(canvas(plan="a\n"), core=core)
    one = "--- {0}\n+++ {0}\n@@ -1 +1 @@\n-a\n+b\n"
    with pytest.raises(InvalidInput, match="one patch for each file"):
        memory.canvas.apply_patch("plan", one.format("plan") + one.format("other"))
    assert plan(memory) == "a\n"


@pytest.mark.parametrize("filename", ["plan", "new"])
def test_a_stale_clear_removes_nothing(core, filename):
    memory = canvas(plan="seed\n", other="x")
    wipe = after(writes(memory, "peer\n", filename), call("wipe"))
    ana = editor("ana", memory, wipe, tools=tools_over(memory))
    run(coherent(ana, core=core).run(task="go"))
    assert prompts(ana)[1].refused
    assert set(memory.canvas.list_files()) == {"plan", "other", filename}


def test_a_canvas_is_found_through_its_tools_alone(core):
    memory = canvas(plan="seed\n")

    def read() -> str:
        """Read the canvas."""
        return memory.canvas.get_all_contents_for_context()

    steps = call("read"), after(writes(memory, "peer\n"), update("mine\n"))
    ana = agent("ana", *steps, tools=[read, memory.get_update_file_tool()])
    run(coherent(ana, core=core).run(task="go"))
    assert plan(memory) == "peer\n"


def test_application_code_is_never_refused():
    memory = coherent(
        canvas(plan="a"), core=CoherenceAdapterCore("memory://", on_blind_write="raise")
    )
    writes(memory, "b")()
    assert plan(memory) == "b"
    run(memory.clear())
    assert memory.canvas.list_files() == {}


def test_the_canvas_methods_can_be_the_tools(core):
    memory = canvas(plan="seed\n")
    steps = (
        call("get_latest_content", filename="plan"),
        after(writes(memory, "peer\n"), update("mine\n")),
    )
    ana = agent(
        "ana", *steps, tools=[memory.canvas.get_latest_content, memory.get_update_file_tool()]
    )
    run(coherent(ana, core=core).run(task="go"))
    assert (results(ana)[0], plan(memory)) == ("seed\n", "peer\n")


def test_a_clear_can_purge():
    core = CoherenceAdapterCore("memory://", purge_on_forget=True)
    memory = coherent(canvas(plan="the secret"), core=core)
    run(memory.clear())
    assert [version.value for version in core.history(core.trace()[0].key)] == [None, None]
