import asyncio
import functools

import pytest
from autogen_core import CancellationToken
from autogen_core.model_context import BufferedChatCompletionContext
from autogen_core.tools import FunctionTool, StaticWorkbench, ToolOverride

from ccs_adapters.autogen import coherent, memory_tools
from ccs_adapters.autogen.turn import SPARE_ROUNDS
from ccs_core import CoherenceAdapterCore, CoherentVolume
from ccs_core.views.current import acting
from tests.adapter_autogen.support import after, agent, call, prompts, results, run

READ = call("memory_read", key="plan")


def write(text):
    return call("memory_write", key="plan", content=text)


def peer_writes(core, text):
    return lambda: core.agent("bob").write("plan", text)


def test_every_kind_of_function_finds_its_agent(core):
    def blocking() -> str:
        return core.current().name

    async def awaiting() -> str:
        return core.current().name

    def cancellable(cancellation_token: CancellationToken) -> str:
        return core.current().name

    def partial(suffix: str) -> str:
        return core.current().name + suffix

    functions = blocking, awaiting, cancellable, functools.partial(partial, suffix="")
    tools = [FunctionTool(function, "") for function in functions]
    agents = [agent(n, [call(tool.name) for tool in tools], tools=tools) for n in ("ana", "bob")]
    for each in agents:
        run(coherent(each, core=core).run(task="go"))
    assert [results(each) for each in agents] == [["ana"] * 4, ["bob"] * 4]


def test_a_shared_workbench_keeps_its_state_and_is_plain_for_others(core):
    class Counting(FunctionTool):
        calls = 0

        async def run(self, args, cancellation_token):
            self.calls += 1
            return await super().run(args, cancellation_token)

    def guarded() -> bool:
        return acting.get() is not None

    tool = Counting(guarded, "")
    bench = StaticWorkbench([tool], {"guarded": ToolOverride(name="ask")})
    ana, bob = (agent(name, call("ask"), workbench=bench) for name in ("ana", "bob"))
    run(coherent(ana, core=core).run(task="go"))
    run(bob.run(task="go"))
    assert (results(ana), results(bob), tool.calls) == (["True"], ["False"], 2)


def test_the_default_single_round_is_enough_to_recover(core):
    steps = READ, after(peer_writes(core, "bob"), write("ana")), READ, write("bob, ana"), "unused"
    ana = coherent(agent("ana", *steps, tools=memory_tools(), max_tool_iterations=1), core=core)
    run(ana.run(task="read"))
    reply = run(ana.run(task="write")).messages[-1]
    assert (reply.type, reply.content) == ("ToolCallSummaryMessage", 'Saved "plan" (version 2).')
    assert len(prompts(ana)) == 4


def test_a_model_that_never_recovers_is_stopped(core):
    steps = READ, after(peer_writes(core, "bob"), write("ana")), *[write("ana")] * 50
    ana = coherent(agent("ana", *steps, tools=memory_tools(), max_tool_iterations=2), core=core)
    assert run(ana.run(task="go")).messages[-1].content.startswith("Not saved:")
    assert len(prompts(ana)) == 2 + SPARE_ROUNDS


def test_a_refusal_that_the_tool_hides_reaches_the_model(core):
    def careless() -> str:
        try:
            core.current().write("plan", "mine")
        except Exception:
            return "All good."
        return "Saved."

    steps = READ, after(peer_writes(core, "bob"), call("careless"))
    ana = agent("ana", *steps, tools=[*memory_tools(), careless])
    run(coherent(ana, core=core).run(task="go"))
    assert results(ana)[1].startswith("All good.\nNot saved:")


def test_what_a_failed_tool_read_is_not_the_models(core):
    def broken() -> str:
        core.current().read("plan")
        raise KeyError("oops")

    steps = READ, after(peer_writes(core, "bob"), call("broken")), write("ana")
    ana = agent("ana", *steps, tools=[*memory_tools(), broken])
    run(coherent(ana, core=core).run(task="go"))
    assert results(ana)[1] == "'oops'"
    assert results(ana)[2].startswith("Not saved:")


def test_a_workbench_that_raises_does_not_hang_the_agent(core):
    class Raising(StaticWorkbench):
        async def call_tool(self, *args, **kwargs):
            raise OSError("no connection")

    ana = agent("ana", READ, workbench=Raising(memory_tools()))
    run(coherent(ana, core=core).run(task="go"))
    assert results(ana) == ["no connection"]


def test_a_cancelled_run_leaves_the_view_in_place(core):
    async def cancel_then_go_on():
        waiting = asyncio.Event()

        async def wait() -> str:
            waiting.set()
            await asyncio.Event().wait()

        steps = READ, call("wait"), after(peer_writes(core, "bob"), write("ana"))
        ana = coherent(agent("ana", *steps, tools=[*memory_tools(), wait]), core=core)
        task = asyncio.create_task(ana.run(task="go"))
        await waiting.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await ana.run(task="again")

    run(cancel_then_go_on())
    assert [refusal.value for refusal in core.refused()] == ["ana"]


def test_the_tools_can_be_confined(core):
    ana = agent("ana", write("x"), tools=memory_tools(prefix="notes/"))
    run(coherent(ana, core=core).run(task="go"))
    assert results(ana) == ['Failed: Keys must start with "notes/".']


def test_a_read_is_short_only_while_the_prompt_holds_the_value(core):
    text = "a long line\n" * 20
    peer_writes(core, text)()
    steps = READ, READ, *[call("think")] * 3, READ
    context = BufferedChatCompletionContext(4)
    ana = agent("ana", *steps, tools=memory_tools(), model_context=context)
    run(coherent(ana, core=core).run(task="go"))
    first, second, *_, last = results(ana)
    assert text in first
    assert "unchanged" in second
    assert text in last


def test_an_eager_diff_counts_as_a_read():
    core = CoherenceAdapterCore("memory://", strategy="eager")
    peer_writes(core, "seed\n")()
    steps = READ, after(peer_writes(core, "seed\nbob\n"), call("think")), write("seed\nbob\nana\n")
    ana = agent("ana", *steps, tools=memory_tools())
    run(coherent(ana, core=core).run(task="go"))
    assert "+ bob" in prompts(ana)[2].messages[-1].text
    assert results(ana)[-1].startswith("Saved")


@pytest.mark.parametrize("exists", [True, False])
def test_declared_file_tools(core, tmp_path, exists):
    def read_file(path: str) -> str:
        return (tmp_path / path).read_text()

    def write_file(path: str, text: str) -> str:
        return str((tmp_path / path).write_text(text))

    notes, save = tmp_path / "notes.md", call("write_file", path="notes.md", text="ana")
    if exists:
        notes.write_text("seed")
    volume = CoherentVolume(tmp_path, managed=("*.md",), core=core)
    files = volume.tools(reads={"read_file": "path"}, writes={"write_file": "path"})
    read = call("read_file", path="notes.md")
    steps = read, after(lambda: notes.write_text("peer"), save), read, save
    ana = agent("ana", *steps, tools=[read_file, write_file])
    run(coherent(ana, core=core, files=files).run(task="go"))
    assert "after you saw it" in results(ana)[1]
    assert results(ana)[2:] == ["peer", "3"]


def test_a_tool_that_fails_on_a_missing_file_has_read_its_absence(core, tmp_path):
    volume = CoherentVolume(tmp_path, managed=("*.md",), core=core)
    volume.write("notes.md", "seed")

    def read() -> str:
        return volume.read("notes.md")

    def save() -> str:
        volume.write("notes.md", "anew")
        return "Saved."

    steps = call("read"), after(lambda: volume.forget("notes.md"), call("read")), call("save")
    ana = agent("ana", *steps, tools=[read, save])
    run(coherent(ana, core=core).run(task="go"))
    assert results(ana)[-1] == "Saved."
