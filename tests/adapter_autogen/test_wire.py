"""What we add to a prompt gets through AutoGen's real clients and a strict mock of each API."""

import json

import pytest
from anthropic.resources import AsyncMessages
from autogen_agentchat.agents import AssistantAgent
from autogen_core.model_context import HeadAndTailChatCompletionContext
from autogen_ext.models.anthropic import AnthropicChatCompletionClient
from autogen_ext.models.openai import OpenAIChatCompletionClient

from ccs_adapters.autogen import coherent, memory_tools
from tests.adapter_autogen.support import canvas, fact, listed, plan, run, tools_over
from tests.support.wire import Call, Reply, WireServer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INFO = {
    "vision": False,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}
CLIENTS = {
    "openai": lambda wire: OpenAIChatCompletionClient(
        model="gpt-4.1", base_url=wire.openai_url, api_key="unused"
    ),
    "openai-compatible": lambda wire: OpenAIChatCompletionClient(
        model="local", base_url=wire.openai_url, api_key="unused", model_info=INFO
    ),
    "anthropic": lambda wire: AnthropicChatCompletionClient(
        model="claude-sonnet-4-20250514", base_url=wire.anthropic_url, api_key="unused"
    ),
}


@pytest.fixture(autouse=True)
def _anthropic_takes_a_temperature(monkeypatch):
    """AutoGen always passes one, and the newer Anthropic SDKs have no such parameter."""
    create = AsyncMessages.create
    monkeypatch.setattr(AsyncMessages, "create", lambda *a, temperature, **k: create(*a, **k))


@pytest.mark.parametrize("truncated", [False, True], ids=["whole", "truncated"])
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("make_client", CLIENTS.values(), ids=CLIENTS)
def test_snapshots_notices_and_refusals(core, make_client, stream, truncated):
    memory = canvas(plan="seed\n")

    def update(text):
        return Call("update_file", {"filename": "plan", "new_content": text})

    replies = [
        Reply(calls=[Call("memory_read", {"key": "rule"}), Call("memory_list")]),
        Reply(calls=[Call("memory_list"), update("seed\nana\n")]),
        Reply(calls=[update("seed\npeer\nana\n")]),
        Reply("Done."),
        Reply("Hello again."),
    ]

    def model(request):
        if len(replies) in (4, 1):
            core.agent("bob").append("rule", "x")
        if len(replies) == 4:
            memory.canvas.add_or_update_file("plan", "seed\npeer\n")
        return replies.pop(0)

    async def two_turns(wire):
        model_client = make_client(wire)
        ana = AssistantAgent(
            "ana",
            model_client,
            memory=[memory],
            tools=[memory.get_update_file_tool(), *memory_tools()],
            model_context=HeadAndTailChatCompletionContext(1, 4) if truncated else None,
            model_client_stream=stream,
            max_tool_iterations=3,
        )
        await coherent(ana, core=core).run(task="go")
        await ana.run(task="again")
        await model_client.close()

    def replaceable(role, text):
        """The replaced canvas, the refusal that carried it for a time, and what the app cuts."""
        return truncated or text.startswith(("=== CANVAS FILES", "Not saved:"))

    with WireServer(model, replaceable=replaceable, user_after_result=truncated) as wire:
        run(two_turns(wire))
    assert plan(memory) == "seed\npeer\nana\n"
    assert [request.text.count("=== CANVAS FILES") for request in wire.requests] == [1] * 5
    assert "Not saved:" in wire.requests[2].text
    assert '[memory] "rule" changed' in wire.requests[2].text


@pytest.mark.parametrize("make_client", CLIENTS.values(), ids=CLIENTS)
def test_a_conversation_only_grows_across_turns_and_a_restart(core, make_client):
    facts, files = listed("likes tea"), canvas(plan="seed\n")
    bob = core.agent("bob")
    replies = [
        Reply(calls=[Call("memory_read", {"key": "rule"})]),
        Reply(calls=[Call("remember", {"text": "has a dog"})]),
        Reply(calls=[Call("memory_list")]),
        *map(Reply, ["One.", "Two.", "Three."]),
    ]

    def model(request):
        if len(replies) == 5:
            bob.write("rule", "new")
            files.canvas.add_or_update_file("notes", "a new file\n")
        if len(replies) == 4:
            bob.write("law", "never deploy on Friday")
            core.pin("law", always=True)
        return replies.pop(0)

    async def turns(wire):
        model_client = make_client(wire)

        def start():
            tools = [*tools_over(facts), *memory_tools()]
            options = {"memory": [facts, files], "tools": tools, "max_tool_iterations": 5}
            return coherent(AssistantAgent("ana", model_client, **options), core=core)

        result = await (ana := start()).run(task="go")
        assert not any(ours in str(result.messages) for ours in ("[memory]", "Added to"))
        await facts.add(fact("is vegan"))
        await ana.run(task="go")
        state = json.dumps(await ana.save_state())
        await (ana := start()).load_state(json.loads(state))
        await ana.run(task="go")
        await model_client.close()

    with WireServer(model) as wire:
        run(turns(wire))
    told = ["likes tea", "2. has a dog", "is vegan", "a new file", '"rule" changed', "on Friday"]
    assert [wire.requests[-1].text.count(words) for words in told] == [1] * len(told)


@pytest.mark.parametrize("name", ["openai-compatible", "anthropic"])
def test_plain_autogen_cannot_send_these_clients_a_snapshot(name):
    with WireServer([]) as wire, pytest.raises(ValueError, match="system messages"):
        run(AssistantAgent("ana", CLIENTS[name](wire), memory=[canvas()]).run(task="go"))
