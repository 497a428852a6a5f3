"""An application that is never wrapped. As a script, it runs without importing our packages."""

import json
import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from crewai import Agent, Crew, Flow, Memory, Task
from crewai.flow.flow import listen, start
from crewai.tools import tool

# By path, since importing its package would import the adapter.
SCRIPTED = Path(__file__).parents[2] / "adapters/ccs_adapters/crewai/scripted.py"


def load_scripted():
    spec = spec_from_file_location("scripted", SCRIPTED)
    sys.modules["scripted"] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def play(scripted, folder, native, before_each_reply=lambda: None):
    """A flow runs a crew. Returns all that its models were sent, and all that came of it."""
    prompts, planned, lookups = [], [], []
    memory = Memory(
        storage=folder,
        llm=scripted.Librarian(recording(scripted.replace_same_topic, planned)),
        embedder=scripted.embed,
    )

    @tool
    def price(item: str) -> str:
        """Look up a price."""
        lookups.append(item)
        return f"{item} costs {len(lookups)}"

    @tool
    def correct() -> str:
        """Change the budget behind the agent's back."""
        (match,) = memory.slice(["/"]).recall("Budget", limit=1)
        return memory.update(match.record.id, content="Budget 90").content

    def agent(role, *steps, **fields):
        steps = iter(steps)

        def reply(messages):
            before_each_reply()
            prompts.append([[m["role"], str(m["content"])] for m in messages])
            step = next(steps)
            return step if isinstance(step, str) else [step]

        llm = scripted.ScriptedLLM(reply, native=native)
        return Agent(role=role, goal="Help.", backstory="Careful.", llm=llm, **fields)

    tea, search = ("price", {"item": "tea"}), ("search_memory", {"queries": ["Budget"]})
    ask = {"task": "Price the tea.", "context": "None.", "coworker": "helper"}
    helper = agent("helper", tea, "Tea is cheap.", tools=[price])
    boss = agent(
        "boss",
        *(search, tea, ("correct", {}), search, ("delegate_work_to_coworker", ask)),
        *(("save_to_memory", {"contents": ["Budget 70"]}), "Fact: Parcel was sent"),
        tools=[price, correct],
        allow_delegation=True,
    )
    task = Task(description="Budget work.", expected_output="A word.", agent=boss)
    crew = Crew(agents=[boss, helper], tasks=[task], memory=memory, cache=True)

    class Work(Flow):
        @start()
        def prepare(self):
            self.remember(f"Budget 100 {'and so on ' * 30}")

        @listen(prepare)
        def work(self):
            return crew.kickoff().raw

    result = Work(memory=memory, suppress_flow_events=True).kickoff()
    memory.drain_writes()
    records = sorted(memory.list_records(), key=lambda record: record.content)
    outcome = {
        "prompts": prompts,
        "planned": planned,
        "result": result,
        "lookups": lookups,
        "stored": [r.model_dump(exclude={"id", "created_at", "last_accessed"}) for r in records],
        "files": sorted(path.name for path in Path(folder).iterdir()),
        "classes": [repr(type(it)) for it in (memory._storage, crew._cache_handler._cache)],
    }
    return json.loads(re.sub(r"score=\d\.\d+", "score", json.dumps(outcome)))


def recording(plan, prompts):
    def recorded(new, shown):
        prompts.append([new, *shown.values()])
        return plan(new, shown)

    return recorded


if __name__ == "__main__":
    scripted = load_scripted()
    outcomes = {str(native): play(scripted, f"alone-{native}", native) for native in (True, False)}
    assert not [name for name in sys.modules if name.startswith("ccs_")]
    Path("alone.json").write_text(json.dumps(outcomes))
