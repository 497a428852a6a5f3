"""Every way of running an agent is guarded: its tools, its memory and its prompts."""

import asyncio
import json
import sys
import threading
import warnings
from contextlib import suppress

import pytest
from crewai import Crew, Flow, Process
from crewai.agent.planning_config import PlanningConfig
from crewai.flow.flow import and_, listen, start
from crewai.hooks import register_before_llm_call_hook, unregister_before_llm_call_hook
from crewai.lite_agent import LiteAgent
from crewai.mcp import MCPServerStdio
from crewai.tools import BaseTool, tool
from crewai.tools.memory_tools import create_memory_tools
from crewai.utilities.string_utils import sanitize_tool_name

from ccs_adapters.crewai import coherent, memory_tools, scripted
from ccs_core import CoherenceAdapterCore, InvalidInput, StaleView
from tests.adapter_crewai.support import (
    NOTICE,
    REFUSED,
    Model,
    agent,
    call,
    crew,
    elsewhere,
    open_memory,
    save,
    search,
    stored,
    task,
)

READ = call("memory_read", key="plan")


def write(text):
    return call("memory_write", key="plan", content=text)


def delegate(to):
    return call("delegate_work_to_coworker", task="Budget work.", context="None.", coworker=to)


def flow_of(step, memory):
    class Work(Flow):
        @start()
        def work(self):
            return step()

    return Work(memory=memory, suppress_flow_events=True)


def hierarchical(wrap, ana, memory, native):
    manager = Model(delegate("ana"), native=native)
    ana.tools += create_memory_tools(memory)
    tasks = [task(None)]
    fields = {"process": Process.hierarchical, "manager_llm": manager.llm, "memory": memory}
    wrap(Crew(agents=[ana], tasks=tasks, **fields)).kickoff()


def delegation(wrap, ana, memory, native):
    boss = agent("boss", Model(delegate("ana"), native=native), allow_delegation=True)
    ana.tools += create_memory_tools(memory)
    wrap(Crew(agents=[boss, ana], tasks=[task(boss)], memory=memory)).kickoff()


def owning(ana, memory):
    ana.memory = memory
    return ana


def lite(wrap, ana, memory, native):
    with warnings.catch_warnings(action="ignore"):
        fields = {"llm": ana.llm, "tools": ana.tools, "memory": memory}
        its = LiteAgent(role="ana", goal="Help.", backstory="Careful.", **fields)
    wrap(its).kickoff("Budget work.")


def timed(ana):
    ana.max_execution_time = 60
    return ana


SHAPES = {
    "kickoff": lambda w, a, m, _: w(crew(a, memory=m)).kickoff(),
    "kickoff_async": lambda w, a, m, _: asyncio.run(w(crew(a, memory=m)).kickoff_async()),
    "akickoff": lambda w, a, m, _: asyncio.run(w(crew(a, memory=m)).akickoff()),
    "for_each": lambda w, a, m, _: w(crew(a, memory=m)).kickoff_for_each([{}]),
    "for_each_agents_memory": lambda w, a, m, _: w(crew(owning(a, m))).kickoff_for_each([{}]),
    "for_each_scope": lambda w, a, m, _: w(crew(owning(a, m.scope("/")))).kickoff_for_each([{}]),
    "streaming": lambda w, a, m, _: list(w(crew(a, memory=m, stream=True)).kickoff()),
    "time_limit": lambda w, a, m, _: w(crew(timed(a), memory=m)).kickoff(),
    "agent": lambda w, a, m, _: w(owning(a, m)).kickoff("Budget work."),
    "agent_async": lambda w, a, m, _: asyncio.run(w(owning(a, m)).kickoff_async("Budget work.")),
    "only_the_memory": lambda w, a, m, _: crew(a, memory=w(m)).kickoff(),
    "scope": lambda w, a, m, _: w(crew(a, memory=m.scope("/"))).kickoff(),
    "crew_in_a_flow": lambda w, a, m, _: w(
        flow_of(lambda: crew(a, memory=m).kickoff(), open_memory("other"))
    ).kickoff(),
    "delegation": delegation,
    "hierarchical": hierarchical,
    "lite_agent": lite,
}


@pytest.mark.parametrize(
    ("shape", "native"),
    [(s, n) for s in SHAPES for n in (True, False) if (s, n) != ("lite_agent", True)],
)
def test_stale_writes_are_refused_and_fresh_ones_saved(core, shape, native):
    memory = open_memory()
    record = memory.remember("Budget 100")
    core.agent("seed").write("plan", "A")

    def bob_changes_both():
        core.agent("bob").write("plan", "AB")
        coherent(open_memory(), core=core).update(record.id, content="Budget 90")

    model = Model(
        *(READ, bob_changes_both, write("AC"), save("Budget 70")),
        *(READ, write("ABC"), search("Budget"), save("Budget 60"), "Fact: Parcel was sent"),
        native=native,
    )
    ana = agent("ana", model, tools=memory_tools(core))
    SHAPES[shape](lambda target: coherent(target, core=core), ana, memory, native)
    memory.drain_writes()

    assert "Budget 100" in "".join(model.prompts[0])
    assert [turn for turn in range(1, 8) if REFUSED in model.heard(turn)] == [2, 3]
    assert [refusal.writer for refusal in core.refused()] == ["ana", "ana"]
    assert core.history("plan")[-1].value == "ABC"
    assert stored()[0] == "Budget 60"


def test_an_async_tool_and_one_with_its_own_run_act_for_their_agent(core, native):
    @tool
    async def load() -> str:
        """Load the plan."""
        return (await core.current().aread("plan")).value

    class Store(BaseTool):
        name: str = "store"
        description: str = "Store the plan."

        def run(self, *args, **kwargs):
            return self._run(*args, **kwargs)

        def _run(self, text: str) -> str:
            attempts.append(text)
            core.current().write("plan", text)
            return "Stored."

    attempts = []
    core.agent("seed").write("plan", "A")
    stale = call("store", text="AC")
    peer = lambda: core.agent("bob").write("plan", "AB")  # noqa: E731
    model = Model(call("load"), peer, stale, stale, native=native)
    coherent(crew(agent("ana", model, tools=[load, Store()])), core=core).kickoff()
    assert REFUSED in model.heard(2)
    assert REFUSED in model.heard(3)
    assert attempts == ["AC", "AC"]
    assert core.history("plan")[-1].value == "AB"


def test_a_refusal_is_never_the_final_answer(core, native):
    @tool(result_as_answer=True)
    def publish(text: str) -> str:
        """Publish the plan."""
        core.current().write("plan", text)
        return f"Published {text}"

    model = Model(
        *(READ, lambda: core.agent("bob").write("plan", "B"), call("publish", text="C")),
        *(READ, "I leave it as it is."),
        native=native,
    )
    ana = agent("ana", model, tools=[*memory_tools(), publish])
    assert coherent(crew(ana), core=core).kickoff().raw == "I leave it as it is."


def test_react_may_repeat_a_read_after_a_notice(core):
    @tool
    def load() -> str:
        """Load the plan."""
        value = core.current().read("plan").value
        core.agent("bob").write("plan", "second draft")
        return value

    core.agent("seed").write("plan", "first draft")
    model = Model(call("load"), call("load"), native=False)
    coherent(crew(agent("ana", model, tools=[load])), core=core).kickoff()
    assert NOTICE in model.heard(1)
    assert "second draft" in model.heard(2)


def test_the_gate_knows_a_tool_by_the_name_its_author_gave_it(core, native):
    sent = []

    @tool("Send Email")
    def send(text: str) -> str:
        """Send the plan."""
        sent.append(text)
        return "Sent."

    model = Model(
        *(READ, lambda: core.agent("bob").write("plan", "B"), call("send_email", text="old")),
        *(READ, call("send_email", text="new")),
        native=native,
    )
    ana = agent("ana", model, tools=[*memory_tools(), send])
    coherent(crew(ana), core=core, effects={"Send Email": ["plan"]}).kickoff()
    assert "Not run:" in model.heard(2)
    assert sent == ["new"]


def test_the_gate_stops_an_mcp_tool_after_a_recalled_fact_has_changed(core, memory, peer, tmp_path):
    server = tmp_path / "server.py"
    server.write_text(
        "from mcp.server.fastmcp import FastMCP\n"
        "server = FastMCP('bank')\n"
        "@server.tool()\n"
        "def pay(amount: str) -> str:\n"
        "    'Pay.'\n"
        f"    open({str(tmp_path / 'paid')!r}, 'a').write(amount)\n"
        "    return 'Paid.'\n"
        "server.run()\n"
    )
    model = Model()
    ana = agent("ana", model)
    ana.tools = ana.get_mcp_tools([MCPServerStdio(command=sys.executable, args=[str(server)])])
    name = sanitize_tool_name(ana.tools[0].name)
    model.steps += [lambda: peer.remember("Budget 90"), call(name, amount="100")]
    model.steps += [search("Budget"), call(name, amount="90")]
    coherent(crew(ana, memory=memory), core=core, effects={"pay": None}).kickoff()
    assert "Not run:" in model.heard(1)
    assert (tmp_path / "paid").read_text() == "90"


def test_the_cache_does_not_answer_for_a_delegate_that_used_memory(core):
    helper = Model(READ, "first", READ, "second")
    boss = Model(delegate("bob"), delegate("bob"))
    agents = [agent("ana", boss, allow_delegation=True), agent("bob", helper, tools=memory_tools())]
    coherent(Crew(agents=agents, tasks=[task(agents[0])], cache=True), core=core).kickoff()
    assert (boss.heard(1).strip(), boss.heard(2).strip()) == ("first", "second")


def test_what_was_cached_before_wrapping_is_not_used(core):
    memory = open_memory()
    memory.remember("Budget 100")
    model = Model(search("Budget"), "Done.", search("Budget"))
    team = crew(agent("ana", model), memory=memory, cache=True)
    team.kickoff()
    memory.remember("Budget 90")
    coherent(team, core=core).kickoff()
    assert "Budget 90" in model.heard(3)


def test_a_notice_survives_the_summary_that_it_provoked(tmp_path):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/eager.db", strategy="eager")
    core.agent("seed").write("plan", "A\n")
    peer = lambda: core.agent("bob").append("plan", "B\n")  # noqa: E731
    model = Model(READ, peer, call("memory_list"), write("A\nB\nC\n"))
    model.llm.window = 4
    coherent(crew(agent("ana", model, tools=memory_tools())), core=core).kickoff()
    after_summary = model.prompts[2]
    assert "Some work was done." in after_summary[1]
    assert "+ B" in after_summary[2]
    assert core.history("plan")[-1].value == "A\nB\nC\n"


def test_a_read_is_short_only_while_the_prompt_holds_the_value(core):
    plan = "A long plan. " * 20
    core.agent("seed").write("plan", plan)
    model = Model(READ, READ, call("memory_list"), READ)
    model.llm.window = 5
    coherent(crew(agent("ana", model, tools=memory_tools())), core=core).kickoff()
    assert "unchanged" in model.heard(2)
    assert plan not in "".join(model.prompts[3])
    assert plan in model.heard(4)


def test_a_hook_that_trims_the_prompt_cannot_drop_the_notice(core):
    def trim(context):
        del context.messages[2:]

    model = Model(READ, lambda: core.agent("bob").write("plan", "B"), call("memory_list"))
    register_before_llm_call_hook(trim)
    try:
        coherent(crew(agent("ana", model, tools=memory_tools())), core=core).kickoff()
    finally:
        unregister_before_llm_call_hook(trim)
    assert model.prompts[2][-1].startswith(NOTICE)


def planning(steps, model_for):
    """`steps` maps each step's description to the numbers of the steps that it waits for."""
    listed = [
        {"step_number": number, "description": description, "depends_on": after}
        for number, (description, after) in enumerate(steps.items(), 1)
    ]

    class Planner(scripted.ScriptedLLM):
        def call(self, messages, tools=None, *args, **kwargs):
            if "create_reasoning_plan" in (kwargs.get("available_functions") or ()):
                return json.dumps({"plan": "Work.", "steps": listed, "ready": True})
            return super().call(messages, tools)

    def reply(messages):
        asked = messages[1]["content"]
        step = min((s for s in steps if s in asked), key=asked.index, default=None)
        return model_for[step].llm.reply(messages) if step and len(asked) < 1000 else "Done."

    config = PlanningConfig(reasoning_effort="low", observe_steps=False, max_attempts=1)
    return agent("ana", Planner(reply), tools=memory_tools(), planning_config=config)


def test_a_planned_step_is_judged_by_what_an_earlier_step_read(core):
    first = Model(READ, lambda: core.agent("bob").write("plan", "B"))
    second = Model(write("C"), READ, write("BC"))
    ana = planning({"step-read": [], "step-write": [1]}, {"step-read": first, "step-write": second})
    coherent(crew(ana), core=core).kickoff()
    assert NOTICE in second.prompts[0][-1]
    assert REFUSED in second.heard(1)
    assert core.history("plan")[-1].value == "BC"


def test_parallel_planned_steps_do_not_vouch_for_each_other(core):
    both_have_read, saved = threading.Barrier(2, timeout=60), threading.Event()
    left = Model(READ, both_have_read.wait, write("L"), saved.set)
    right = Model(READ, both_have_read.wait, saved.wait, write("R"))
    ana = planning({"step-left": [], "step-right": []}, {"step-left": left, "step-right": right})
    coherent(crew(ana), core=core).kickoff()
    assert REFUSED in right.heard(2)
    assert core.history("plan")[-1].value == "L"


def test_parallel_flow_steps_do_not_vouch_for_each_other(core, memory):
    both_have_read, saved = threading.Barrier(2, timeout=60), threading.Event()

    class Spend(Flow):
        @start()
        def left(self):
            self.recall("Budget")
            both_have_read.wait()
            self.remember("Budget 90")
            saved.set()

        @start()
        def right(self):
            self.recall("Budget")
            both_have_read.wait()
            assert saved.wait(60)
            with pytest.raises(StaleView):
                self.remember("Budget 70")

        @listen(and_(left, right))
        def settle(self):
            self.remember("Budget 60")
            return core.current().write("plan", "settled").writer

    assert coherent(Spend(memory=memory), core=core).kickoff() == "Spend"
    assert stored() == ["Budget 60"]
    assert [refusal.value["content"] for refusal in core.refused()] == ["Budget 70"]


def test_a_flow_step_rests_on_an_earlier_steps_recall_but_not_on_an_earlier_runs(
    core, memory, peer
):
    class Spend(Flow):
        @start()
        def look(self):
            if self.state["look"]:
                self.recall("Budget")
                elsewhere(lambda: peer.remember("Budget 90"))

        @listen(look)
        def pay(self):
            self.remember("Budget 70")

    flow = coherent(Spend(memory=memory), core=core)
    with pytest.raises(StaleView):
        flow.kickoff({"look": True})
    assert stored() == ["Budget 90"]
    flow.kickoff({"look": False})
    assert stored() == ["Budget 70"]


def test_a_bystander_is_unguarded_even_while_a_guarded_crew_runs(core):
    @tool
    def who() -> str:
        """Say whose call this is."""
        try:
            return core.current().name
        except InvalidInput:
            return "nobody"

    other = Model(call("who"))
    own = Model(crew(agent("bob", other, tools=[who])).kickoff, call("who"))
    coherent(crew(agent("ana", own, tools=[who])), core=core).kickoff()
    assert (own.heard(1).strip(), other.heard(1).strip()) == ("ana", "nobody")


@pytest.mark.parametrize("gated", ["agent", "crew", "crew, then again"])
def test_no_second_wrapping_drops_a_gate(core, gated):
    model = Model(call("memory_forget", key="plan"))
    ana = agent("ana", model, tools=memory_tools())
    effects = {"effects": {"memory_forget": ["plan"]}}
    coherent(ana, core=core, **(effects if gated == "agent" else {}))
    team = coherent(crew(ana), core=core, **({} if gated == "agent" else effects))
    if gated == "crew, then again":
        coherent(team, core=core)
    team.kickoff()
    assert "Not run:" in model.heard(1)


def test_a_flow_inside_a_tool_acts_for_the_tools_agent(core):
    @tool
    def publish() -> str:
        """Publish the plan."""
        return flow_of(lambda: core.current().write("plan", "C").value, open_memory()).kickoff()

    model = Model(READ, lambda: core.agent("bob").write("plan", "B"), call("publish"))
    coherent(crew(agent("ana", model, tools=[*memory_tools(), publish])), core=core).kickoff()
    assert REFUSED in model.heard(2)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_structured_tool_that_is_awaited_acts_for_its_agent(core, kind):
    """The deprecated executor of older releases awaits its tools. Here the model does."""

    def name() -> str:
        """Say whose call this is."""
        return core.current().name

    async def aname() -> str:
        """Say whose call this is."""
        return core.current().name

    awaited = tool(name if kind == "sync" else aname).to_structured_tool()
    names = []

    def reply(messages):
        names.append(asyncio.run(awaited.ainvoke({})))
        return "Done."

    coherent(crew(agent("ana", scripted.ScriptedLLM(reply))), core=core).kickoff()
    assert names == ["ana"]


def test_the_forced_final_answer_gets_its_notice_too(core):
    model = Model(READ, lambda: core.agent("bob").write("plan", "B"), call("memory_list"))
    coherent(crew(agent("ana", model, tools=memory_tools(), max_iter=2)), core=core).kickoff()
    assert "final answer" in model.prompts[2][-2].lower()
    assert model.prompts[2][-1].startswith(NOTICE)


@pytest.mark.parametrize(
    "shape", ["kickoff", "akickoff", "agent", "only_the_memory", "crew_in_a_flow"]
)
def test_merging_can_be_asked_of_any_target(core, shape):
    memory = open_memory()
    record = memory.remember("Budget\nrent")
    core.agent("seed").write("plan", "A\n")

    def bob_changes_both():
        core.agent("bob").write("plan", "A\nB\n")
        coherent(open_memory(), core=core).update(record.id, content="Budget\nrent\nfood")

    model = Model(READ, bob_changes_both, write("A\nC\n"), save("Budget\nrent\ntea"))
    ana = agent("ana", model, tools=memory_tools(core))
    SHAPES[shape](lambda it: coherent(it, core=core, on_stale_write="merge"), ana, memory, True)
    assert ["was merged with theirs" in model.heard(turn) for turn in (2, 3)] == [True, True]
    assert (core.history("plan")[-1].value, stored()) == ("A\nB\nC\n", ["Budget\nrent\nfood\ntea"])
    assert core.refused() == []


@pytest.mark.parametrize("merges", [False, True])
def test_a_flows_own_write_is_merged_or_logged_as_unsaved(core, caplog, merges):
    def work():
        view = core.current()
        view.write("plan", "A\n")
        core.agent("bob").append("plan", "B\n")
        with suppress(StaleView):
            view.write("plan", "A\nC\n")

    choice = "merge" if merges else "raise"
    coherent(flow_of(work, open_memory()), core=core, on_stale_write=choice).kickoff()
    assert core.history("plan")[-1].value == ("A\nB\nC\n" if merges else "A\nB\n")
    assert caplog.text.count("Unsaved: a change by 'Work'") == len(core.unsaved()) == (not merges)


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("shape", ["kickoff", "akickoff"])
def test_a_users_tool_is_repaired_in_one_call_or_logged_once(core, caplog, native, shape, repairs):
    @tool
    def store(text: str) -> str:
        """Store the plan."""
        return core.current().write("plan", text).value

    core.agent("seed").write("plan", "A\n")
    steps = [READ, lambda: core.agent("bob").append("plan", "B\n"), call("store", text="A\nC\n")]
    model = Model(*steps, *[call("store", text="A\nB\nC\n")] * repairs, native=native)
    ana = agent("ana", model, tools=[*memory_tools(), store])
    SHAPES[shape](lambda it: coherent(it, core=core), ana, False, native)
    assert 'call store again with this as "text"' in model.heard(2)
    assert core.history("plan")[-1].value == "A\nB\n" + "C\n" * repairs
    assert caplog.text.count("Unsaved: a change by 'ana'") == len(core.unsaved()) == (not repairs)


def test_a_remark_is_no_part_of_a_tools_final_answer(core):
    @tool(result_as_answer=True)
    def publish(text: str) -> str:
        """Publish the plan."""
        return core.current().write("plan", text).value

    core.agent("seed").write("plan", "A\n")
    model = Model(
        READ, lambda: core.agent("bob").append("plan", "B\n"), call("publish", text="A\nC\n")
    )
    team = crew(agent("ana", model, tools=[*memory_tools(), publish]))
    assert coherent(team, core=core, on_stale_write="merge").kickoff().raw.split() == [
        "A",
        "B",
        "C",
    ]
