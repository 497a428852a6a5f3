"""CrewAI's real OpenAI and Anthropic clients, against a local server that checks message order."""

import pytest
from crewai import LLM, Crew
from crewai.events import crewai_event_bus
from crewai.state.checkpoint_config import CheckpointConfig
from crewai.state.runtime import RuntimeState
from crewai.utilities.agent_utils import is_tool_call_list

from ccs_adapters.crewai import coherent, memory_tools
from ccs_core import CoherenceAdapterCore
from tests.adapter_crewai.support import NOTICE, REFUSED, agent, crew, task
from tests.support.wire import Call, Reply, WireServer

READ = Call("memory_read", {"key": "plan"})

APIS = ["completions", "anthropic"]
if is_tool_call_list([{"id": "1", "name": "read", "arguments": "{}"}]):
    APIS.append("responses")  # Older releases take that API's tool calls for a final answer.


def client(api, wire, **fields):
    if api == "anthropic":
        return LLM(model="anthropic/claude-sonnet-4-5", base_url=wire.anthropic_url, **fields)
    return LLM(model="openai/gpt-4o", base_url=wire.openai_url, api=api, **fields)


@pytest.mark.parametrize("strategy", ["lazy", "eager"])
@pytest.mark.parametrize("api", APIS)
def test_a_notice_and_a_refusal_are_valid_messages(tmp_path, api, strategy):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/ledger.db", strategy=strategy)
    core.agent("seed").write("plan", "A\n")
    replies = iter(
        [
            Reply(calls=[READ]),
            Reply(calls=[Call("memory_write", {"key": "plan", "content": "C"}), READ]),
            Reply(calls=[Call("memory_list", {"prefix": ""})]),
            Reply("Done."),
        ]
    )

    def script(request):
        if len(wire.requests) in (2, 3):
            core.agent("bob").append("plan", "B\n")
        return next(replies)

    with WireServer(script) as wire:
        llm = client(api, wire, api_key="unused")
        vars(llm)["get_input_tokens_count"] = lambda *_, **__: 0  # The server counts no tokens.
        ana = agent("ana", llm, tools=memory_tools())
        assert coherent(crew(ana), core=core).kickoff().raw == "Done."
    assert REFUSED in wire.requests[2].text
    assert NOTICE in str(wire.requests[3].messages[-1])


@pytest.mark.parametrize("api", APIS)
def test_a_pin_and_a_notice_stay_where_they_were_sent(core, api):
    core.agent("seed").write("plan", "A\n")
    core.agent("seed").write("rule", "Never deploy on a Friday.")
    core.pin("rule", always=True)
    listing = [Reply(calls=[Call("memory_list", {"prefix": prefix})]) for prefix in "pr"]
    replies = iter([Reply(calls=[READ]), *listing, Reply("Done.")])

    def script(request):
        if len(wire.requests) == 2:
            core.agent("bob").append("plan", "B\n")
        return next(replies)

    with WireServer(script) as wire:
        llm = client(api, wire, api_key="unused")
        vars(llm)["get_input_tokens_count"] = lambda *_, **__: 0
        assert (
            coherent(crew(agent("ana", llm, tools=memory_tools())), core=core).kickoff().raw
            == "Done."
        )
    assert [request.text.count("on a Friday") for request in wire.requests] == [1, 1, 1, 1]
    assert [request.text.count('"plan" changed') for request in wire.requests] == [0, 0, 1, 1]


def test_a_crew_restored_from_a_checkpoint_is_guarded(core, monkeypatch):
    saved = []

    def reply(request):
        # Saved while the crew waits: an automatic checkpoint races with its events, and can fail.
        if not saved and team.tasks[0].output:
            crewai_event_bus.flush()
            saved.append(RuntimeState([team]).checkpoint("saved"))
        return "Done."

    with WireServer(reply) as wire:
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_BASE_URL", wire.openai_url)
        ana = agent("ana", client("completions", wire))
        tasks = [task(ana, "First."), task(ana, "Second.")]
        team = Crew(agents=[ana], tasks=tasks)
        coherent(team, core=core).kickoff()
        crewai_event_bus.flush()
        before = [event.kind for event in core.trace()].count("model-call")
        wire.requests.clear()
        team.kickoff(from_checkpoint=CheckpointConfig(restore_from=saved[0], on_events=[]))
        crewai_event_bus.flush()
    assert wire.requests
    assert [event.kind for event in core.trace()].count("model-call") == before + len(wire.requests)
