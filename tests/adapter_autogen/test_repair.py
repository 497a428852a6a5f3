"""A refusal ends with both changes in memory, or else with one of them named as unsaved."""

import pytest
from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat

from ccs_adapters.autogen import coherent, memory_tools
from ccs_core import StaleView
from tests.adapter_autogen.support import (
    after,
    agent,
    call,
    canvas,
    editor,
    plan,
    prompts,
    results,
    run,
    update,
)
from tests.core.models import offered

SEED, PEERS, MINE = "one\ntwo\n", "zero\none\ntwo\n", "one\ntwo\nthree\n"
BOTH = "zero\none\ntwo\nthree\n"


class Race:
    """An agent that has seen `SEED`, and writes `MINE` after a peer's `PEERS`, by one surface."""

    def __init__(self, core, surface):
        def save(text: str) -> str:
            """Save the plan."""
            core.current().write("plan", text)
            return "Saved."

        self.memory, self.tools = canvas(plan=SEED), [save, *memory_tools()]
        core.agent("bob").write("plan", SEED)
        self.reads = [call("memory_read", key="plan")]
        self.peer = lambda: core.agent("bob").write("plan", PEERS)
        self.stored = lambda: core.history("plan")[-1].value
        self.write = lambda text: call("memory_write", key="plan", content=text)
        if surface == "own tool":
            self.write = lambda text: call("save", text=text)
        elif surface == "canvas":
            self.peer = lambda: self.memory.canvas.add_or_update_file("plan", PEERS)
            self.reads, self.write, self.stored = [], update, lambda: plan(self.memory)

    def agent(self, *then):
        steps = *self.reads, after(self.peer, self.write(MINE)), *then
        return editor("ana", self.memory, *steps, tools=self.tools)


@pytest.fixture(params=["canvas", "ready-made", "own tool"])
def race(request, core):
    return Race(core, request.param)


def test_the_repair_passes_in_one_call(core, race, caplog):
    ana = race.agent(race.write(BOTH))
    run(coherent(ana, core=core).run(task="go"))
    assert offered(results(ana)[-2]) == BOTH
    assert (race.stored(), core.unsaved()) == (BOTH, [])
    assert "Unsaved" not in caplog.text


def test_a_resent_value_is_refused_with_the_repair_again(core, race):
    ana = race.agent(race.write(MINE), race.write(BOTH))
    run(coherent(ana, core=core).run(task="go"))
    assert offered(results(ana)[-2]) == BOTH
    assert race.stored() == BOTH


def fail(prompt):
    raise OSError("the model is down")


@pytest.mark.parametrize("ending", ["Done.", fail], ids=["gives up", "fails"])
def test_an_unsaved_change_is_listed_and_logged_once(core, race, caplog, ending):
    ana = coherent(race.agent(ending), core=core)
    if ending is fail:
        with pytest.raises(OSError, match="down"):
            run(ana.run(task="go"))
    else:
        run(ana.run(task="go"))
    assert caplog.text.count("Unsaved") == 1
    run(ana.run(task="again"))
    assert caplog.text.count("Unsaved") == 1
    assert [refusal.value for refusal in core.unsaved()] == [MINE]


@pytest.mark.parametrize("target", ["team", "agent", "memory"])
def test_a_merge_takes_no_model_call_and_the_model_is_told(core, race, target):
    ana = race.agent()
    team = RoundRobinGroupChat([ana], max_turns=1)
    coherent(
        {"team": team, "agent": ana}.get(target, race.memory), core=core, on_stale_write="merge"
    )
    run(team.run(task="go"))
    assert (race.stored(), core.refused()) == (BOTH, [])
    assert "merged with theirs" in results(ana)[-1]
    assert len(prompts(ana)) == len(race.reads) + 2


def test_a_canvas_merges_for_an_agent_that_was_wrapped_first(core):
    race = Race(core, "canvas")
    ana = coherent(race.agent(), core=core)
    coherent(race.memory, core=core, on_stale_write="merge")
    run(ana.run(task="go"))
    assert race.stored() == BOTH


@pytest.mark.parametrize("choice", ["raise", "merge"])
def test_an_agent_class_of_the_users_own(core, caplog, choice):
    class Editor(BaseChatAgent):
        produced_message_types = (TextMessage,)

        async def on_messages(self, messages, cancellation_token):
            core.current().read("plan")
            race.peer()
            try:
                said = core.current().write("plan", MINE).value
            except StaleView as refusal:
                said = refusal.merged
            return Response(chat_message=TextMessage(content=said, source=self.name))

        async def on_reset(self, cancellation_token):
            pass

    race = Race(core, "own tool")
    ana = coherent(Editor("ana", "Edits."), core=core, on_stale_write=choice)
    assert run(ana.run(task="go")).messages[-1].content == BOTH
    assert (race.stored(), caplog.text.count("Unsaved")) == (
        (BOTH, 0) if choice == "merge" else (PEERS, 1)
    )


def test_a_save_only_tool_is_not_bound_by_its_own_earlier_run(core):
    memory = canvas()
    steps = update("likes tea"), "Saved.", update("likes cocoa")
    ana = coherent(agent("ana", *steps, tools=[memory.get_update_file_tool()]), core=core)
    run(ana.run(task="first"))
    memory.canvas.add_or_update_file("plan", "likes coffee")
    run(ana.run(task="second"))
    assert (plan(memory), core.refused()) == ("likes cocoa", [])
