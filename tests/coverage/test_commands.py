"""`ccs coverage`, `ccs run` and `ccs status`, as processes, on scripts that know nothing of us."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CCS = [str(Path(sys.executable).with_name("ccs"))]
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}


def ccs(*arguments, status=0, **options):
    done = subprocess.run(
        [*CCS, *arguments], capture_output=True, text=True, env=os.environ | ENVIRONMENT, **options
    )
    assert done.returncode == status, done.stderr
    return done


def script(text, name="app.py"):
    Path(name).write_text(text)
    return name


AGENTS = """
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.store.memory import InMemoryStore
from ccs_adapters.langgraph import coherent, memory_tools
from tests.adapter_langgraph.support import ASK, call, script
import subprocess

print("starting")
notes = {}

@tool
def save(topic: str, text: str):
    "Save."
    notes[topic] = text

@tool
def shell(command: str):
    "Run."
    subprocess.run(command)

def build(*tools, name="bot", **options):
    model = script(call("memory_write", key="plan", content="go"))
    return coherent(create_agent(model, [*tools, *memory_tools()], name=name), **options)

unsure, plain = build(shell, name="unsure"), create_agent(script(), memory_tools())
leaky = build(save, name="leaky", on_unguarded="raise" if __name__ == "app" else "ignore")
if __name__ == "__main__":
    build().invoke(ASK)
"""


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["app:build"], 0, 'guarded    the tool "memory_read"'),
        (["app.py:unsure"], 0, "it calls subprocess.run"),
        (["app:unsure", "--strict"], 1, "it calls subprocess.run"),
        (["app:plain"], 1, "fix: graph = coherent(graph)"),
    ],
)
def test_coverage_prints_it_and_serves_ci(arguments, status, says):
    script(AGENTS)
    assert says in ccs("coverage", *arguments, status=status).stdout


def test_coverage_takes_the_classes_that_crewais_scaffolds_make():
    script("""
from crewai import Agent, Crew, Task
from crewai.flow import Flow, persist, start
from crewai.project import CrewBase, crew
from ccs_adapters.crewai import coherent, scripted

@CrewBase
class Research:
    @crew
    def crew(self):
        ana = Agent(role="Ana", goal="Go.", backstory="New.", llm=scripted.ScriptedLLM(str))
        task = Task(description="Go.", expected_output="Text.", agent=ana, output_file="out.md")
        return coherent(Crew(agents=[ana], tasks=[task]))

@persist()
class Chat(Flow):
    @start()
    def reply(self): ...
""")
    said = ccs("coverage", "app:Research", "app:Chat", status=1).stdout
    assert "guarded    the output file out.md" in said
    assert "UNGUARDED  the state that @persist saves" in said


def test_coverage_as_json_keeps_the_apps_prints_and_errors_out():
    script(AGENTS)
    found = json.loads(ccs("coverage", "app:leaky", "--json", status=1).stdout)
    first = found["targets"][0]["entries"][0]
    assert (found["ok"], first["what"], first["guarded"]) == (False, "the dict notes", False)


@pytest.mark.parametrize(
    ("target", "says"),
    [
        ("nowhere:crew", "No module named 'nowhere'"),
        ("app:crew", "no attribute 'crew'"),
        ("app", "module:object"),
        ("app:number", "is of the type int, which no adapter takes"),
        ("app:needs_one", "missing 1 required"),
    ],
)
def test_coverage_names_what_it_cannot_load(target, says):
    script("number = 3\nneeds_one = lambda one: 1")
    assert says in ccs("coverage", target, status=2).stderr


def test_status_shows_that_the_line_is_live():
    subprocess.run([sys.executable, script(AGENTS)], env=os.environ | ENVIRONMENT, check=True)
    found = json.loads(ccs("status", "--json").stdout)
    assert {one["target"]: one["ok"] for one in found["coverage"]} == {
        'the graph "bot"': True,
        'the graph "unsure"': True,
        'the graph "leaky"': False,
    }
    (run,) = found["runs"]
    assert (run["agents"], run["model_calls"], run["tool_calls"], run["writes"]) == (
        ["bot"],
        2,
        1,
        1,
    )
    assert found["views"] == []
    assert "the dict notes" in ccs("status").stdout


def test_run_passes_on_arguments_input_and_the_exit_status():
    Path("src").mkdir()
    script("name = 'beside'", "src/helper.py")
    script(
        "import sys, helper\nprint(sys.argv, __name__, helper.name, input())\nsys.exit(7)",
        "src/app.py",
    )
    done = ccs("run", "src/app.py", "--help", "-m", "--", "a b", status=7, input="typed\n")
    assert done.stdout == "['src/app.py', '--help', '-m', '--', 'a b'] __main__ beside typed\n"
    assert "No crew, team, agent or graph ran" in done.stderr
    assert not Path(".ccs").exists()


def test_run_takes_a_module_and_shows_an_error_as_python_would():
    script("raise EOFError('no more')")
    plain = subprocess.run([sys.executable, "app.py"], capture_output=True, text=True, check=False)
    done = ccs("run", "-m", "app", status=1)
    assert done.stderr.startswith(plain.stderr)
    assert "There is no script" in ccs("run", "missing.py", status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("handled", [False, True])
def test_run_passes_on_a_signal_and_still_reports(number, handled):
    handler = f"signal.signal({int(number)}, lambda *_: sys.exit(5))" if handled else ""
    waits = "print('up', flush=True)\nwhile True: time.sleep(0.01)"
    script(f"import signal, sys, time\n{handler}\n{waits}")
    with subprocess.Popen(
        [*CCS, "run", "app.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert b"ccs run" in process.communicate()[1]
    assert process.returncode == (5 if handled else -number)


LOSES = {
    "langgraph": """
from concurrent.futures import ThreadPoolExecutor
import threading
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

both = threading.Barrier(2, timeout=60)
builder = StateGraph(MessagesState).add_node("n", lambda state: both.wait() and None or None)
graph, thread = builder.add_edge(START, "n").compile(InMemorySaver()), {"thread_id": "t"}
list(ThreadPoolExecutor(2).map(lambda text: graph.invoke({"messages": [text]}, thread), "ab"))
print(len(graph.get_state({"configurable": thread}).values["messages"]))
""",
    "autogen": """
import threading
from tests.adapter_autogen.support import adding, after, canvas, editor, plan, run, side_by_side

memory, both = canvas(plan="old\\n"), threading.Barrier(2, timeout=60)
editors = [editor(name, memory, after(both.wait, adding(name))) for name in ("ana", "bob")]
team = side_by_side(*editors)
run(team.run(task="Go."))
print(len(plan(memory).split()) - 1)
""",
    "openai_agents": """
import asyncio
from agents import Runner, SQLiteSession
from tests.adapter_openai_agents.support import speaker

async def main():
    session = SQLiteSession("chat", "chat.db")
    await Runner.run(speaker(session.clear_session, "My card is 4111."), "Hi.", session=session)
    print(len(await session.get_items()))

asyncio.run(main())
""",
    "crewai": """
from pathlib import Path
from crewai import Crew
from tests.adapter_crewai.support import Model, agent, task

ana = agent("ana", Model(lambda: Path("report.md").write_text("Theirs."), "Mine."))
Crew(agents=[ana], tasks=[task(ana, output_file="report.md")]).kickoff()
print(len(Path("report.md").read_text().split()))
""",
}


@pytest.mark.parametrize("adapter", LOSES)
def test_run_changes_nothing_and_says_what_was_lost(adapter):
    done = ccs("run", script(LOSES[adapter]))
    assert done.stdout.splitlines()[-1] == "1"
    report = done.stderr.partition("--- ccs run")[2]
    assert report.count("Coverage of the") == 1, report
    assert "  guarded  " in report
    assert "lost-update (" in report or "stale-write (" in report
    assert f"from ccs_adapters.{adapter} import coherent" in report


def test_run_only_observes_a_script_that_has_the_guard():
    done = ccs(
        "run",
        script(
            "from ccs_core import CoherenceAdapterCore\n"
            "with CoherenceAdapterCore() as core:\n"
            "    ana = core.agent('ana'); ana.read('k'); core.agent('bob').write('k', 'b')\n"
            "    print(ana.write('k', 'a').value)"
        ),
    )
    assert done.stdout == "a\n"
    assert "lost-update (" in done.stderr


def test_run_holds_a_second_thread_back_until_the_line_is_all_there():
    """The second run begins when the graph's nodes are guarded, and its turns are not yet."""
    halfway = """
import sys, time
from ccs_adapters.langgraph import wrap

take_turns, second = wrap.take_turns, threading.Thread(target=lambda: run("b"))

def is_held():
    frame = sys._current_frames()[second.ident]
    return both.n_waiting or frame.f_code.co_name == "_wrap"

def let_the_second_begin(graph):
    second.start()
    while not is_held():
        time.sleep(0.01)
    take_turns(graph)

wrap.take_turns, run = let_the_second_begin, lambda text: graph.invoke({"messages": [text]}, thread)
run("a")
second.join()
"""
    done = ccs("run", script(LOSES["langgraph"].partition("list(Thread")[0] + halfway))
    assert "lost-update (" in done.stderr or "stale-write (" in done.stderr
