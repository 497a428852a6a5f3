"""However an agent is nested or run, its stale write is refused and it recovers."""

import asyncio
import json
import sys
import threading
from pathlib import Path

import pytest
from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    MessageFilterAgent,
    MessageFilterConfig,
    PerSourceFilter,
    SocietyOfMindAgent,
)
from autogen_agentchat.base import Response
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import (
    MagenticOneGroupChat,
    RoundRobinGroupChat,
    SelectorGroupChat,
    Swarm,
)
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.tools import StaticWorkbench
from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams

from ccs_adapters.autogen import coherent, memory_tools
from ccs_core import StaleView
from ccs_core.views.current import acting
from tests.adapter_autogen.support import (
    adding,
    after,
    agent,
    call,
    canvas,
    client,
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


def once(*participants):
    return RoundRobinGroupChat(list(participants), max_turns=len(participants))


def magentic_one(ana):
    def progress(done):
        answers = {
            "is_request_satisfied": done,
            "is_progress_being_made": True,
            "is_in_loop": False,
            "instruction_or_question": "go",
            "next_speaker": "ana",
        }
        return json.dumps({name: {"answer": a, "reason": ""} for name, a in answers.items()})

    return MagenticOneGroupChat([ana], client("facts", "plan", progress(False), progress(True)))


class Delegating(BaseChatAgent):
    produced_message_types = (TextMessage,)

    def __init__(self, helper):
        super().__init__("custom", "Has its helpers work.")
        self.helpers = {"first": helper}

    async def on_messages(self, messages, cancellation_token):
        await self.helpers["first"].on_messages(messages, cancellation_token)
        return Response(chat_message=TextMessage(content="Done.", source=self.name))

    async def on_reset(self, cancellation_token):
        pass


SHAPES = {
    "alone": lambda ana: ana,
    "round-robin": lambda ana: once(agent("bob"), ana),
    "selector": lambda ana: SelectorGroupChat([agent("bob"), ana], client("ana"), max_turns=1),
    "swarm": lambda ana: Swarm(
        [agent("bob", call("transfer_to_ana"), handoffs=["ana"]), ana], max_turns=2
    ),
    "magentic-one": magentic_one,
    "graph": lambda ana: side_by_side(agent("bob"), ana),
    "nested-team": lambda ana: once(once(ana)),
    "society-of-mind": lambda ana: SocietyOfMindAgent("society", once(ana), client()),
    "message-filter": lambda ana: MessageFilterAgent(
        "filter", ana, MessageFilterConfig(per_source=[PerSourceFilter(source="user")])
    ),
    "agent-tool": lambda ana: agent("boss", call("ana", task="go"), tools=[AgentTool(ana)]),
    "team-tool": lambda ana: agent(
        "boss", call("crew", task="go"), tools=[TeamTool(once(ana), "crew", "A team.")]
    ),
    "custom-agent": lambda ana: once(Delegating(ana)),
}


def racing(**options):
    memory = canvas(plan="seed\n")
    first = after(lambda: memory.canvas.add_or_update_file("plan", "seed\npeer\n"), adding("ana"))
    options.setdefault("max_tool_iterations", 1)
    return memory, editor("ana", memory, first, adding("ana"), **options)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_shape(wrap, wrapped, shape):
    memory, ana = racing()
    run(wrap(shape(ana)).run(task="go"))
    assert plan(memory) == ("seed\npeer\nana\n" if wrapped else "seed\nana\n")


def test_wrapping_only_the_memory_guards_its_agents(wrap, wrapped):
    memory, ana = racing()
    wrap(memory)
    events = [message.type for message in run(once(ana).run(task="go")).messages]
    assert plan(memory) == ("seed\npeer\nana\n" if wrapped else "seed\nana\n")
    assert events.count("MemoryQueryEvent") == 1
    assert [prompt.text.count("=== CANVAS") for prompt in prompts(ana)] == [1] * (1 + wrapped)


def test_streaming_with_each_item_awaited_in_its_own_task(core):
    memory, ana = racing(model_client_stream=True, reflect_on_tool_use=True)

    async def consume():
        stream, kinds = coherent(ana, core=core).run_stream(task="go"), []
        while item := await asyncio.ensure_future(anext(stream, None)):
            kinds.append(type(item).__name__)
        return kinds

    assert run(consume())[-3:] == ["ModelClientStreamingChunkEvent", "TextMessage", "TaskResult"]
    assert plan(memory) == "seed\npeer\nana\n"


def test_an_agent_tools_inner_events_still_stream(wrap):
    boss = agent("boss", call("ana", task="go"), tools=[AgentTool(agent("ana", call("think")))])
    messages = run(wrap(boss).run(task="go")).messages
    assert [m.type for m in messages if m.source == "ana"] == [
        "ToolCallRequestEvent",
        "ToolCallExecutionEvent",
        "TextMessage",
    ]


def test_two_runs_of_one_agent_at_once_do_not_vouch_for_each_other(core):
    memory, thinking, go_on = canvas(plan="seed\n"), asyncio.Event(), asyncio.Event()
    ana = editor(
        "ana", memory, update("seed\nsecond\n"), update("seed\nfirst\n"), max_tool_iterations=1
    )
    create = ana._model_client.create

    async def slow_at_first(messages, **options):
        if not thinking.is_set():
            thinking.set()
            await go_on.wait()
        return await create(messages, **options)

    async def both():
        first = asyncio.create_task(ana.run(task="first"))
        await thinking.wait()
        await ana.run(task="second")
        go_on.set()
        await first

    ana._model_client.create = slow_at_first
    coherent(ana, core=core)
    run(both())
    assert plan(memory) == "seed\nsecond\n"
    assert [refusal.value for refusal in core.refused()] == ["seed\nfirst\n"]


def test_a_subclass_keeps_its_overrides(core):
    class Counting(AssistantAgent):
        turns = 0

        async def on_messages_stream(self, messages, cancellation_token):
            self.turns += 1
            async for item in super().on_messages_stream(messages, cancellation_token):
                yield item

    ana = Counting("ana", client(call("memory_write", key="k", content="v")), tools=memory_tools())
    run(coherent(ana, core=core).run(task="go"))
    assert (ana.turns, core.history("k")[0].writer) == (1, "ana")


class Custom(BaseChatAgent):
    produced_message_types = (TextMessage,)

    def __init__(self, memory, work):
        super().__init__("custom", "Has a loop of its own.")
        self.memory, self.context, self.work = memory, UnboundedChatCompletionContext(), work

    async def on_messages(self, messages, cancellation_token):
        await self.memory.update_context(self.context)
        await self.work()
        return Response(chat_message=TextMessage(content="Done.", source=self.name))

    async def on_reset(self, cancellation_token):
        pass


def test_a_custom_agents_stale_write_raises_in_its_own_code(core):
    memory = canvas(plan="seed\n")

    async def work():
        peer = threading.Thread(target=memory.canvas.add_or_update_file, args=("plan", "peer\n"))
        peer.start()
        peer.join()
        with pytest.raises(StaleView):
            memory.canvas.add_or_update_file("plan", "stale\n")
        memory.canvas.add_or_update_file("plan", plan(memory).upper())

    run(coherent(once(Custom(memory, work)), core=core).run(task="go"))
    assert plan(memory) == "PEER\n"


def test_a_custom_agent_holds_one_snapshot_and_lends_its_view_to_nobody(core):
    memory = listed("port=1")
    custom = coherent(Custom(memory, lambda: core.current().aappend("log", "x")), core=core)

    async def two_turns():
        for _ in range(2):
            async for _ in custom.run_stream(task="go"):
                assert acting.get() is None
            await memory.clear()
            await memory.add(fact("port=2"))
        return await custom.context.get_messages()

    (snapshot,) = run(two_turns())
    assert "port=2" in snapshot.content
    assert [version.writer for version in core.history("log")] == ["custom"] * 2


def test_mcp_tools_are_gated_and_their_refusals_get_a_retry(core):
    core.agent("setup").write("plan", "old")
    steps = (
        call("memory_read", key="plan"),
        "Read.",
        after(lambda: core.agent("bob").write("plan", "new"), call("deploy", plan="old")),
        call("memory_read", key="plan"),
        call("deploy", plan="refuse me"),
        call("deploy", plan="new"),
    )

    async def deploy():
        script = str(Path(__file__).with_name("mcp_server.py"))
        server = StdioServerParams(command=sys.executable, args=[script], read_timeout_seconds=50)
        async with McpWorkbench(server) as mcp:
            benches = [mcp, StaticWorkbench(memory_tools())]
            ana = agent("ana", *steps, workbench=benches, max_tool_iterations=2)
            await coherent(ana, core=core, effects={"deploy": ["plan"]}).run(task="read")
            await ana.run(task="deploy")
        return results(ana)

    _, gated, _, refused, deployed = run(deploy())
    assert gated.startswith("Not run:")
    assert "Not saved" in refused
    assert deployed == "Deployed new."
