"""Apps in the shapes of public ones, each serving two requests at once. The code is our own."""

import json
from contextvars import ContextVar
from pathlib import Path

from crewai import Crew, Flow
from crewai.flow.flow import listen, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.tools import BaseTool, tool
from pydantic import BaseModel

from ccs_adapters import crewai as adapter
from tests.adapter_crewai.support import Model, agent, call, crew, open_memory, stored, task
from tests.support.processes import in_threads
from tests.support.shapes import App, Shape, each


def crew_scaffold(app):
    """`crewai create crew --classic`: no memory, and each run's last task writes report.md."""

    def run(topic):
        researcher = agent("researcher", Model("Ten findings."))
        analyst = agent("analyst", Model(app.overlap.meet, f"A report on {topic}."))
        tasks = [task(researcher), task(analyst, output_file="report.md")]
        team = app.wrap(Crew(agents=[researcher, analyst], tasks=tasks))
        return lambda: team.kickoff(inputs={"topic": topic})

    in_threads(run("bees"), run("ants"))
    return len({Path("report.md").read_text(), *(lost.value for lost in app.core.unsaved())}) == 2


def flow_scaffold(app):
    """`crewai create flow`: a step builds a crew, and the last one writes the post to a file."""

    class Content(Flow):
        @start()
        def write(self):
            writer = agent("writer", Model(app.overlap.meet, f"On {self.state['topic']}."))
            self.state["post"] = crew(writer).kickoff().raw

        @listen(write)
        def save(self):
            with open("post.md", "w") as file:
                file.write(self.state["post"])

    flows = {topic: app.wrap(Content(memory=open_memory())) for topic in ("bees", "ants")}
    in_threads(*(lambda t=topic: flows[t].kickoff(inputs={"topic": t}) for topic in flows))
    return all(topic in Path("post.md").read_text() for topic in flows)


def account_assistant(app):
    """crewai-in-action: a `@persist` flow for each message, whose tools note its events."""
    events, saved = ContextVar("events"), SQLiteFlowPersistence("flows.db")

    class Thread(BaseModel):
        id: str = ""
        message: str = ""
        messages: list[str] = []

    @tool
    def stage_task(title: str) -> str:
        """Stage a follow-up."""
        events.get().append(title)
        return "Staged."

    @persist(saved)
    class Assistant(Flow[Thread]):
        @start()
        def append(self):
            self.state.messages.append(self.state.message)

        @listen(append)
        def answer(self):
            events.set([])
            model = Model(app.overlap.meet, call("stage_task", title="Call back"), "Staged.")
            self.state.messages += [agent("helper", model, tools=[stage_task]).kickoff("Go.").raw]

    def says(text):
        flow = app.wrap(Assistant(memory=open_memory()))
        return lambda: flow.kickoff(inputs={"id": "t1", "message": text})

    in_threads(says("Renew Acme"), says("Email Bo"))
    return len(saved.load_state("t1")["messages"]) == 4


def stock_picker(app):
    """ed-donner's stock picker: each run's crew has its own `Memory`, on one storage."""

    @tool
    def push(message: str) -> str:
        """Send a notification."""
        print(message)
        return "Sent."

    def run(pick):
        model = Model(call("push", message=pick), app.overlap.meet, f"Fact: {pick} was picked")
        memory = open_memory()
        team = app.wrap(crew(agent("picker", model, tools=[push]), memory=memory))
        return lambda: (team.kickoff(), memory.drain_writes())

    open_memory().remember("Sector is technology")
    in_threads(run("Acme"), run("Globex"))
    return len(stored()) == 3


def json_memory_tools(app):
    """A common pair of custom tools, which keep facts in one JSON file."""

    class StoreFact(BaseTool):
        name: str = "store_fact"
        description: str = "Store a fact."
        path: str = "agent_memory.json"

        def _run(self, fact: str) -> str:
            facts = json.loads(Path(self.path).read_text())
            if not app.fixed:  # Declared, the second call waits for the first.
                app.overlap.meet()
            with open(self.path, "w") as file:
                json.dump([*facts, fact], file)
            return "Stored."

    def run(fact):
        team = app.wrap(
            crew(agent("ana", Model(call("store_fact", fact=fact)), tools=[StoreFact()]))
        )
        app.fix(team, crew=team)
        return team.kickoff

    Path("agent_memory.json").write_text("[]")
    in_threads(run("tea"), run("dog"))
    return all(fact in Path("agent_memory.json").read_text() for fact in ("tea", "dog"))


@each(
    [
        Shape(crew_scaffold, plain_keeps=False, sets_aside=1),
        Shape(flow_scaffold, plain_keeps=False, named="post.md", has_a_line=False),
        Shape(account_assistant, plain_keeps=False),
        Shape(stock_picker, plain_keeps=True),
        Shape(json_memory_tools, plain_keeps=False, named="agent_memory.json"),
    ]
)
def test_shape(shape, mode, core, overlap, warned):
    App(mode, adapter, core, overlap).judge(shape, warned)
