import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_ext.memory.canvas import TextCanvasMemory

from ccs_adapters.autogen import coherent, memory_tools
from ccs_core import CoherenceAdapterCore, InvalidInput, MissingDependency
from tests.adapter_autogen.support import agent, call, canvas, editor, listed, run, update
from tests.support.processes import quick_path, until_collected
from tests.support.wire import Call, Reply, WireServer

WRITE = call("memory_write", key="k", content="v")


def test_wrapping_twice_is_harmless(core):
    memory = canvas()
    ana = editor("ana", memory, update("x"))
    team = RoundRobinGroupChat([ana], max_turns=1)
    for thing in (memory, ana, team, team, memory):
        assert coherent(thing, core=core) is thing
    run(team.run(task="go"))
    assert memory.canvas.list_files() == {"plan": 1}
    assert [event.kind for event in core.trace()].count("model-call") == 2


def test_the_default_core_needs_no_setup():
    run(coherent(agent("ana", WRITE, tools=memory_tools())).run(task="go"))
    assert CoherenceAdapterCore().history("k")[0].value == "v"


def test_an_agent_added_later_is_guarded(core):
    boss = coherent(agent("boss", call("ana", task="go")), core=core)
    boss._tools.append(AgentTool(agent("ana", WRITE, tools=memory_tools())))
    run(boss.run(task="go"))
    assert core.history("k")[0].writer == "ana"


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (list, {}, "team, agent or memory, not a list"),
        (listed, {"name": "x"}, "takes no name"),
        (lambda: agent("ana"), {"name": "x"}, "is for a memory"),
        (lambda: agent("ana"), {"sesion": "x"}, "Unknown option"),
        (lambda: agent("ana", handoffs=["bob"]), {"effects": {"transfer_to_bob": None}}, "handoff"),
        (lambda: coherent(agent("ana")), {}, "already wrapped"),
    ],
)
def test_bad_input_is_named(core, make, options, words):
    with pytest.raises(InvalidInput, match=words):
        coherent(make(), core=core, **options)


def test_a_missing_seam_stops_the_wrapping(core, monkeypatch):
    memory = listed()
    ana = agent("ana", memory=[memory])
    monkeypatch.delattr(AssistantAgent, "_call_llm")
    with pytest.raises(MissingDependency, match=r"_call_llm.*>=0\.7\.5,<0\.8"):
        coherent(ana, core=core)
    assert "add" not in vars(memory)


@pytest.mark.parametrize("make", [listed, canvas])
def test_a_second_ledger_is_refused_before_anything_is_patched(core, make):
    memory, other = make(), CoherenceAdapterCore("memory://")
    coherent(agent("ana", memory=[memory]), core=core)
    bob = agent("bob", memory=[memory])
    for target in (memory, bob):
        with pytest.raises(InvalidInput, match="guarded by the ledger"):
            coherent(target, core=other)
    assert "save_state" not in vars(bob)


def test_a_canvas_in_two_memories_has_one_ledger(core):
    second = TextCanvasMemory(coherent(canvas(), core=core).canvas)
    with pytest.raises(InvalidInput, match="guarded by the ledger"):
        coherent(second, core=CoherenceAdapterCore("memory://"))


@pytest.mark.parametrize("options", [{"on_stale_wirte": "merge"}, {"on_stale_write": "marge"}])
@pytest.mark.parametrize(
    "make", [listed, canvas, lambda: agent("ana"), lambda: RoundRobinGroupChat([agent("ana")])]
)
def test_a_mistyped_option_changes_nothing(core, make, options):
    before = set(vars(target := make()))
    with pytest.raises(InvalidInput, match="on_stale_w"):
        coherent(target, core=core, **options)
    assert set(vars(target)) == before


def test_nothing_keeps_a_wrapped_agent_alive(core):
    ana = coherent(editor("ana", canvas(), update("x")), core=core)
    run(ana.run(task="go"))
    gone = weakref.ref(ana)
    del ana
    until_collected(gone)


def python(*arguments, **env):
    root = Path(__file__).parents[2]
    env = {**os.environ, "PYTHONPATH": quick_path(root, root / "adapters"), **env}
    return subprocess.run(
        [sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=120
    )


def test_a_missing_extra_says_how_to_install_it():
    done = python(
        "-c", "import sys; sys.modules['autogen_core'] = None; import ccs_adapters.autogen"
    )
    assert 'pip install ".[autogen]"' in done.stderr


def test_the_example():
    done = python("-m", "examples.autogen_lost_update")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "was told: Not saved: to keep both changes" in done.stdout


def test_the_example_with_a_real_client():
    both_have_read = threading.Barrier(2, timeout=60)

    def model(request):
        if all(message["role"] != "tool" for message in request.messages):
            both_have_read.wait()
        shown = request.text.rpartition("=== CANVAS FILES")[2]
        lines = [line for line in shown.splitlines() if line[:2] == "- "]
        content = "\n".join([*lines, request.messages[0]["content"].split("'")[1]])
        return Reply(calls=[Call("update_file", {"filename": "plan.md", "new_content": content})])

    with WireServer(model, replaceable=lambda role, text: "=== CANVAS FILES" in text) as wire:
        arguments = "-m", "examples.autogen_lost_update", "--model", "gpt-4.1"
        done = python(*arguments, OPENAI_BASE_URL=wire.openai_url, OPENAI_API_KEY="unused")
    assert done.returncode == 0, done.stdout + done.stderr
