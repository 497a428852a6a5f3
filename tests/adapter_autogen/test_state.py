"""Saving, loading, resetting and dumping."""

import json

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.memory import Memory
from autogen_ext.models.replay import ReplayChatCompletionClient

from ccs_adapters.autogen import coherent, memory_tools
from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput
from tests.adapter_autogen.support import (
    agent,
    call,
    client,
    fact,
    held,
    listed,
    prompts,
    results,
    run,
)

READ = call("memory_read", key="plan")
WRITE = call("memory_write", key="plan", content="ana")


def team_of(*steps, core, **options):
    ana = agent("ana", *steps, tools=memory_tools(), max_tool_iterations=1)
    return ana, coherent(RoundRobinGroupChat([ana], max_turns=1), core=core, **options)


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_a_loaded_team_has_its_views(ledger, request, tmp_path):
    url = request.getfixturevalue("postgres_url") if ledger == "postgres" else "sqlite:///l.db"
    with CoherenceAdapterCore(url) as core:
        _, team = team_of(READ, core=core)
        run(team.run(task="read"))
        state = json.dumps(run(team.save_state()))
        core.agent("bob").write("plan", "bob")
    with CoherenceAdapterCore(url) as core:
        ana, team = team_of(WRITE, core=core)
        run(team.load_state(json.loads(state)))
        run(team.run(task="write"))
    assert prompts(ana)[0].notices == 1
    assert results(ana)[-1].startswith("Not saved:")


def test_loading_an_older_state_takes_the_view_back_too(core):
    ana, _ = team_of(READ, READ, WRITE, core=core)
    run(ana.run(task="read"))
    older = run(ana.save_state())
    core.agent("bob").write("plan", "bob")
    run(ana.run(task="read again"))
    run(ana.load_state(older))
    run(ana.run(task="write"))
    assert core.history("plan")[-1].value == "bob"


def test_a_plain_agent_loads_a_wrapped_agents_state(core):
    ana, plain = coherent(agent("ana"), core=core), agent("ana")
    run(ana.run(task="hello"))
    run(plain.load_state(run(ana.save_state())))
    assert run(plain.model_context.get_messages()) == run(ana.model_context.get_messages())


@pytest.mark.parametrize("session", [None, "ticket-7"])
def test_a_reset_agent_has_seen_nothing(core, session):
    ana, team = team_of(READ, WRITE, core=core, session=session)

    async def read_reset_write():
        await team.run(task="read")
        core.agent("bob").write("plan", "bob")
        await team.reset()
        await team.run(task="write")

    run(read_reset_write())
    assert (prompts(ana)[-1].notices, core.history("plan")[-1].value) == (0, "ana")


def test_namesakes_in_one_session_have_their_own_views(core):
    def nested(first, second):
        inner = [
            RoundRobinGroupChat(
                [agent("ana", *steps, tools=memory_tools())], max_turns=1, name=f"team{n}"
            )
            for n, steps in enumerate((first, second))
        ]
        return coherent(RoundRobinGroupChat(inner, max_turns=2), core=core, session="s")

    run(nested([READ], []).run(task="go"))
    core.agent("bob").write("plan", "bob")
    run(nested([], [READ]).run(task="go"))
    run(nested([WRITE], []).run(task="go"))
    assert core.history("plan")[-1].value == "bob"


def dumpable(name, **options):
    return AssistantAgent(name, ReplayChatCompletionClient([], client().model_info), **options)


def reloaded(kind, thing):
    return kind.load_component(json.loads(thing.dump_component().model_dump_json()))


def test_dump_component_splits_a_shared_list(wrap, wrapped):
    memory = listed("one")
    team = RoundRobinGroupChat([dumpable(name, memory=[memory]) for name in ("ana", "bob")])
    ana, bob = reloaded(Team, wrap(team))._participants
    run(ana._memory[0].add(fact("two")))
    assert held(bob._memory[0]) == (["one", "two"] if wrapped else ["one"])
    assert held(memory) == ["one"]


def deploy() -> str:
    """Deploy."""
    return "Deployed."


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dumped_agent_loads_guarded_with_its_options(tmp_path):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/l.db", on_blind_write="raise")
    core.agent("bob").write("plan", "bob")
    ana = coherent(
        dumpable("ana", tools=[*memory_tools(), deploy], max_tool_iterations=5), core=core
    )
    loaded = reloaded(ChatAgent, coherent(ana, effects={"deploy": ["plan"]}))
    loaded._model_client = client(call("deploy"), WRITE, READ, call("deploy"))
    run(loaded.run(task="go"))
    assert [result[:8] for result in results(loaded)] == [
        "Not run:",
        "Not save",
        '"plan":\n',
        "Deployed",
    ]
    assert [refusal.value for refusal in core.refused()] == ["ana"]


def test_a_dumped_memory_still_guards_its_agents(core):
    memory = reloaded(Memory, coherent(listed("port=1"), core=core))
    ana = agent(
        "ana", call("memory_write", key="k", content="v"), memory=[memory], tools=memory_tools()
    )
    run(ana.run(task="go"))
    assert core.history("k")[0].writer == "ana"


def test_a_core_that_cannot_be_dumped_says_so():
    core = CoherenceAdapterCore("memory://", on_stale_write={"*": lambda *sides: None})
    with pytest.raises(InvalidInput, match="merge function"):
        coherent(dumpable("ana"), core=core).dump_component()


def test_file_tools_cannot_be_dumped_and_say_so(core, tmp_path):
    files = CoherentVolume(tmp_path, core=core).tools(reads={"deploy": "path"})
    with pytest.raises(InvalidInput, match="can't be put in a component config"):
        coherent(dumpable("ana"), core=core, files=files).dump_component()
