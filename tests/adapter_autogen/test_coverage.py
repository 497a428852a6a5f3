"""What the line says that it covers, and the routed agents and closures that it reaches."""

import asyncio
from dataclasses import dataclass

import pytest
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import (
    DefaultTopicId,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    default_subscription,
    message_handler,
)

from ccs_adapters.autogen import coherent, coverage, memory_tools
from ccs_core import Unguarded
from tests.adapter_autogen.support import (
    after,
    agent,
    call,
    canvas,
    editor,
    fact,
    listed,
    plan,
    results,
    run,
)


def test_a_guarded_team_is_listed_and_hears_nothing(core, warned):
    team = RoundRobinGroupChat(
        [editor("ana", canvas()), agent("bob", memory=[listed()])], max_turns=2
    )
    assert {entry.fix for entry in coverage(team)} == {None, "team = coherent(team)"}
    run(coherent(team, core=core, on_unguarded="raise").run(task="Go."))
    assert {entry.what: entry.status for entry in coverage(team)} == {
        "the TextCanvasMemory": "guarded",
        "the ListMemory": "guarded",
        'the tool "think"': "no state",
        'the tool "update_file"': "guarded",
        'the tool "apply_patch"': "guarded",
    }
    assert warned() == []


def test_guarding_nothing_is_said_once_and_can_raise(core, warned):
    for _ in range(2):
        coherent(agent("ana"), core=core)
    assert [warning.partition(":")[0] for warning in warned()] == [
        'coherent guards nothing in the agent "ana"'
    ]
    with pytest.raises(Unguarded):
        coherent(agent("ana"), core=core, on_unguarded="raise")


def test_a_memory_that_only_a_tool_holds_is_guarded(core):
    memory = canvas(plan="old\n")

    def load() -> str:
        """Load."""
        return plan(memory)

    def save(text: str) -> str:
        """Save."""
        memory.canvas.add_or_update_file("plan", text)
        return "Saved."

    steps = call("load"), after(lambda: save("old\npeer\n"), call("save", text="old\nmine\n"))
    ana = agent("ana", *steps, tools=[load, save])
    run(coherent(ana, core=core, on_unguarded="raise", on_stale_write="merge").run(task="Go."))
    assert plan(memory) == "old\npeer\nmine\n"


def test_an_agent_that_a_tool_runs_is_guarded(core):
    write = after(
        lambda: core.agent("bob").write("k", "b"), call("memory_write", key="k", content="m")
    )
    inner = agent("inner", call("memory_read", key="k"), write, tools=memory_tools())

    async def delegate() -> str:
        """Ask the helper."""
        return (await inner.run(task="Go.")).messages[-1].to_text()

    run(coherent(agent("ana", call("delegate"), tools=[delegate]), core=core).run(task="Go."))
    assert results(inner)[1].startswith("Not saved")
    assert [refusal.writer for refusal in core.refused()] == ["inner"]


@dataclass
class Step:
    name: str


def broadcast(handle, *steps):
    """Two routed agents each handle each step. A step is over before the next begins."""

    @default_subscription
    class Worker(RoutedAgent):
        @message_handler
        async def on_step(self, message: Step, ctx: MessageContext) -> None:
            await handle(self, message.name)

    async def main():
        runtime = SingleThreadedAgentRuntime()
        for name in ("ana", "bob"):
            await Worker.register(runtime, name, lambda: Worker("A worker."))
        for step in steps:
            runtime.start()
            await runtime.publish_message(Step(step), DefaultTopicId())
            await runtime.stop_when_idle()

    run(main())


@pytest.mark.parametrize("steps", [["read write"], ["read", "write"]], ids=["one", "two messages"])
def test_routed_agents_lose_an_edit_unless_guarded(wrap, wrapped, steps):
    memory, both = wrap(canvas(plan="old\n")), asyncio.Barrier(2)

    async def handle(worker, step):
        if "read" in step:
            worker.plan = plan(memory)
            await both.wait()
        if "write" in step:
            memory.canvas.add_or_update_file("plan", f"{worker.plan}{worker.id.type}\n")

    broadcast(handle, *steps)
    assert len(plan(memory).split()) == (3 if wrapped else 2)


def test_routed_agents_that_only_write_are_never_refused(core):
    memory = coherent(canvas(), core=core)

    async def handle(worker, step):
        memory.canvas.add_or_update_file("plan", f"{worker.id.type} {step}")

    broadcast(handle, "began", "went on", "ended")
    assert plan(memory).endswith("ended")
    assert core.refused() == []


def test_a_routed_agents_clear_that_missed_an_entry_is_refused_and_named(core):
    memory, read = coherent(listed("old"), core=core), asyncio.Barrier(2)

    async def handle(worker, step):
        await memory.query("")
        await read.wait()
        if worker.id.type == "ana":
            await memory.add(fact("new"))
        await read.wait()
        if worker.id.type == "bob":
            await memory.clear()

    broadcast(handle, "go")
    assert [entry.content for entry in memory.content] == ["old", "new"]
    assert [refusal.writer for refusal in core.refused()] == ["bob/default"]
