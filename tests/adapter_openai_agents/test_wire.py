"""The SDK's real OpenAI clients, against a server that rejects a malformed conversation."""

import asyncio
from pathlib import Path

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    SQLiteSession,
    ToolOutputText,
    function_tool,
)
from agents.memory import OpenAIResponsesCompactionSession
from openai import AsyncOpenAI

from ccs_adapters.openai_agents import coherent, memory_tools
from ccs_core import CoherenceAdapterCore
from tests.adapter_openai_agents.errands import approved, wired
from tests.adapter_openai_agents.support import (
    in_another_process,
    on_a_loop,
    run,
    said,
    stored,
    whole_and_streamed,
)
from tests.support.wire import Call, Reply, WireServer

READ = Call("memory_read", {"key": "plan"})
LIST = Call("memory_list", {"prefix": ""})
WRITE = Call("memory_write", {"key": "plan", "content": "ana's plan"})
PUBLISH = Call("publish", {})
RULE = "Answer in German."
both_apis = pytest.mark.parametrize("api", [OpenAIResponsesModel, OpenAIChatCompletionsModel])


def playing(*steps, **options):
    """A function among the steps is a peer, who acts while the model thinks."""
    remaining = list(steps)

    def reply(request):
        while callable(remaining[0]):
            remaining.pop(0)()
        step = remaining.pop(0)
        return step if isinstance(step, str) else Reply(calls=step)

    return WireServer(reply, **options)


def connect(wire):
    return AsyncOpenAI(base_url=wire.openai_url, api_key="unused", max_retries=0)


def keeper(core, model):
    return coherent(Agent(name="ana", model=model, tools=memory_tools()), core=core)


@both_apis
@whole_and_streamed
@on_a_loop
async def test_notices_refusals_news_and_a_clear_are_valid(core, open_sqlite, api, streamed):
    session, peer = (coherent(open_sqlite(), core=core) for _ in range(2))
    steps = [
        [LIST],
        "An earlier answer.",
        [READ, LIST],
        lambda: core.agent("bob").write("plan", "bob's plan"),
        lambda: asyncio.run(peer.add_items([said("Move it to Friday.")])),
        [LIST, LIST],
        [WRITE, LIST],
        lambda: asyncio.run(peer.clear_session()),
        [LIST],
        "Done.",
    ]

    def cleared_history(role, text):
        """Until the clear, nothing may change. After it, only the run's own items are left."""
        return len(wire.requests) == 7

    with playing(*steps, replaceable=cleared_history) as wire:
        async with connect(wire) as client:
            agent = keeper(core, api("gpt-test", client))
            for _ in range(2):
                await run(agent, session=session, streamed=streamed)

    noticed, refused, cleared = (request.text for request in wire.requests[-3:])
    assert '[memory] "plan" changed' in noticed
    assert "Friday" in noticed
    assert "Friday" in refused
    assert "Not saved:" in refused
    assert "An earlier answer." in refused
    assert "history was cleared" in cleared
    assert "An earlier answer." not in cleared
    assert "Friday" not in cleared


@whole_and_streamed
@pytest.mark.parametrize(
    "kept", [{"conversation_id": "conv_1"}, {"auto_previous_response_id": True}]
)
@on_a_loop
async def test_a_conversation_kept_by_the_server_is_told_once(core, streamed, kept):
    steps = [[READ], lambda: core.agent("bob").write("plan", "bob's"), [LIST], [WRITE], "Done."]
    with playing(*steps) as wire:
        async with connect(wire) as client:
            agent = keeper(core, OpenAIResponsesModel("gpt-test", client))
            await run(agent, streamed=streamed, **kept)

    assert ["[memory]" in request.text for request in wire.requests] == [False, False, True, False]
    assert stored(core) == "bob's"


@on_a_loop
async def test_a_compacted_history_with_a_late_append_is_valid(core):
    peer = coherent(SQLiteSession("chat", "chat.db"), core=core)
    steps = [[READ], "Read.", lambda: asyncio.run(peer.add_items([said("late")])), "gist", "Done."]
    with playing(*steps) as wire:
        async with connect(wire) as client:
            storage = SQLiteSession("chat", "chat.db")
            session = OpenAIResponsesCompactionSession("chat", storage, client=client)
            agent = keeper(core, OpenAIResponsesModel("gpt-test", client))
            await run(agent, session=coherent(session, core=core))
            await session.run_compaction({"force": True})
            await run(agent, "Next.", session=session)

    summary, *rest = wire.requests[-1].messages
    assert summary["encrypted_content"] == "gist"
    assert [message["content"] for message in rest] == ["late", "Next."]


def peer_writes(core):
    return lambda: core.agent("bob").write("plan", "bob's plan")


@both_apis
@whole_and_streamed
@pytest.mark.parametrize("carrier", ["session", "plain session", "input list", "state", "json"])
@on_a_loop
async def test_a_pin_and_a_notice_stay_put_in_later_runs(core, open_sqlite, api, streamed, carrier):
    core.pin("tone", RULE, always=True)
    pauses = carrier in ("state", "json")
    steps = [
        [READ],
        peer_writes(core),
        [LIST, LIST],
        [PUBLISH] if pauses else "One.",
        [LIST],
        "Two.",
    ]
    session = open_sqlite() if "session" in carrier else None
    details = {"session": coherent(session, core=core) if carrier == "session" else session}
    with playing(*steps) as wire:
        async with connect(wire) as client:
            agent = wired(core, api("gpt-test", client))
            first = await run(agent, streamed=streamed, **details)
            later = "Next." if session else [*first.to_input_list(), said("Next.")]
            if carrier == "json":
                later = await approved(agent, first.to_state().to_string())
            elif carrier == "state":
                (later := first.to_state()).approve(first.interruptions[0])
            second = await run(agent, later, streamed=streamed, **details)

    assert [request.text.count(RULE) for request in wire.requests] == [1] * 5
    assert [request.text.count("re-read") for request in wire.requests] == [0, 0, 1, 1, 1]
    assert "[memory]" not in str(second.to_input_list())
    assert second.final_output == "Two."
    assert not (await core.adoctor()).findings


@on_a_loop
async def test_they_and_a_peers_turn_stay_put_in_another_process(core, open_sqlite):
    core.pin("tone", RULE, always=True)
    session, peer = (coherent(open_sqlite(), core=core) for _ in range(2))
    steps = [[READ], peer_writes(core), lambda: asyncio.run(peer.add_items([said("Friday.")]))]
    with playing(*steps, [LIST], [PUBLISH], "Done.") as wire:
        async with connect(wire) as client:
            paused = await run(wired(core, OpenAIResponsesModel("t", client)), session=session)
        Path("state.json").write_text(paused.to_state().to_string())
        in_another_process("resume_on_the_wire", core.url, wire.openai_url)

    assert [wire.requests[-1].text.count(text) for text in (RULE, "re-read", "Friday")] == [1] * 3


@both_apis
@on_a_loop
async def test_a_notice_goes_inside_a_result_that_is_a_list(core, api):
    @function_tool
    def parts() -> list[ToolOutputText]:
        core.current().read("plan")
        core.agent("bob").write("plan", "bob's plan")
        return [ToolOutputText(text="one"), ToolOutputText(text="two")]

    with playing([Call("parts")], [LIST], "Done.") as wire:
        async with connect(wire) as client:
            tools = [*memory_tools(), parts]
            await run(coherent(Agent("ana", model=api("t", client), tools=tools), core=core))

    result = wire.requests[1].messages[-1]
    texts = [part["text"][:8] for part in result.get("output") or result["content"]]
    assert texts == ["one", "two", "[memory]"]


@whole_and_streamed
@pytest.mark.parametrize("kept", ["conversation", "auto", "from the second run", "resumed"])
@on_a_loop
async def test_a_conversation_kept_by_the_server_gets_each_value_of_a_pin_once(
    core, streamed, kept
):
    core.pin("tone", RULE, always=True)
    core.agent("setup").write("plan", "Deploy on Monday, because Friday is a holiday.\n" * 9)
    ends = [PUBLISH] if kept == "resumed" else "One."
    with playing([READ], ends, [READ], [READ], "Two.", "Three.") as wire:
        async with connect(wire) as client:
            agent, result = wired(core, OpenAIResponsesModel("gpt-test", client)), None
            for turn in range(3):
                question, details = (
                    "Go.",
                    {"previous_response_id": result and result.last_response_id},
                )
                if kept == "conversation":
                    details = {"conversation_id": "conv_1"}
                elif kept == "resumed" and turn == 1:
                    question, details = await approved(agent, result.to_state().to_string()), {}
                elif kept != "from the second run":
                    details["auto_previous_response_id"] = True
                if turn == 2:
                    core.agent("bob").write("tone", "Answer in French.")
                result = await run(agent, question, streamed=streamed, **details)

    later = wire.requests[2:]
    assert RULE in wire.requests[0].text
    assert ["[memory]" in request.text for request in later] == [False] * 3 + [True]
    assert "French" in later[-1].text
    assert (RULE in wire.requests[1].text) == (kept == "from the second run")
    assert "compaction" not in {event.kind for event in core.trace()}


@on_a_loop
async def test_it_is_told_once_that_a_pin_was_forgotten(core):
    core.pin("tone", RULE, always=True)
    with playing(
        "One.", lambda: core.agent("bob").forget("tone"), "Two.", "Three.", "Four."
    ) as wire:
        async with connect(wire) as client:
            agent = keeper(core, OpenAIResponsesModel("gpt-test", client))
            for _ in range(4):
                await run(agent, conversation_id="conv_1")
    assert ["forgotten" in request.text for request in wire.requests] == [False, False, True, False]


@pytest.mark.parametrize("quoted_in", ["pin", "diff"])
@pytest.mark.parametrize("purge", [False, True])
@on_a_loop
async def test_a_forgotten_value_is_taken_out_and_a_purge_erases_our_copy(core, quoted_in, purge):
    secret = "The passcode is zebra7741."
    if quoted_in == "pin":
        core.pin("plan", "first", always=True)
    steps = [[READ], lambda: core.agent("bob").write("plan", secret), [LIST], "One.", "Two."]
    ours = {"replaceable": lambda role, text: role == "tool" or "[memory]" in text}
    with CoherenceAdapterCore(core.url, strategy="eager") as eager, playing(*steps, **ours) as wire:
        async with connect(wire) as client:
            agent = keeper(eager, OpenAIResponsesModel("gpt-test", client))
            first = await run(agent)
            assert "zebra" in str(list(core.engine.ledger.texts.all()))
            core.agent("bob").forget("plan", purge=purge, force=True)
            await run(agent, [*first.to_input_list(), said("Next.")])

    assert ["zebra" in request.text for request in wire.requests] == [False, False, True, False]
    assert "still holds:\\nfirst" not in wire.requests[2].text
    assert any(b"zebra" in path.read_bytes() for path in Path().glob("ledger.db*")) != purge
