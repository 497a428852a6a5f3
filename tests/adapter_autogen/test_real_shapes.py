"""Apps in the shapes of public ones, each serving two requests at once. The code is our own."""

import asyncio
import json
from pathlib import Path

from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import CancellationToken

from ccs_adapters import autogen as adapter
from tests.adapter_autogen.support import after, agent, call, chroma, fact, held, listed, run
from tests.support.shapes import App, Shape, each


def both(serve, *requests):
    async def main():
        await asyncio.gather(*map(serve, requests))

    run(main())


def fastapi_sample(app):
    """AutoGen's FastAPI sample: each request builds an agent, and loads and saves one file."""
    file = Path("agent_state.json")

    async def chat(text):
        reply = "Hi." if text == "hello" else after(app.overlap.meet, "Noted.")
        assistant = app.wrap(agent("assistant", reply))
        if file.exists():
            await assistant.load_state(json.loads(file.read_text()))
        await assistant.on_messages([TextMessage(content=text, source="user")], CancellationToken())
        file.write_text(json.dumps(await assistant.save_state()))

    run(chat("hello"))
    both(chat, "I am vegan", "I moved to Rome")
    return "vegan" in file.read_text() and "Rome" in file.read_text()


def workshop(app):
    """microsoft/OpenAIWorkshop: a dict of team states by session id, from the first message on."""
    states = {}

    async def chat(text):
        member = agent("assistant", after(app.overlap.meet, "Noted."))
        team = app.wrap(RoundRobinGroupChat([member], max_turns=1), session="s1")
        if "s1" in states:
            await team.load_state(states["s1"])
        await team.run(task=text)
        states["s1"] = await team.save_state()

    both(chat, "I am vegan", "I moved to Rome")
    return "vegan" in str(states) and "Rome" in str(states)


def review_agents(app):
    """usize/cloud-native-agents: teams share one ChromaDB memory, which the app adds to."""
    memory = chroma(Path("reviews").absolute())

    async def review(issue):
        researcher = agent("researcher", after(app.overlap.meet, "Looks fine."), memory=[memory])
        team = RoundRobinGroupChat([researcher, agent("reasoner")], max_turns=2)
        await app.wrap(team).run(task=issue)
        await memory.add(fact(f"Reviewed {issue}"))

    both(review, "issue 1", "issue 2")
    return held(memory) == ["Reviewed issue 1", "Reviewed issue 2"]


def plan_manager(app):
    """popingalex/mas-sop: the tools are bound methods of one manager, which holds the plans."""

    class Plans:
        def __init__(self):
            self.plans = {"p1": "- draft\n"}

        def get_plan(self, plan_id: str) -> str:
            """Show a plan."""
            return self.plans[plan_id]

        def update_plan(self, plan_id: str, text: str) -> str:
            """Replace a plan."""
            self.plans[plan_id] = text
            return "Updated."

    def work(name):
        update = call("update_plan", plan_id="p1", text=f"- draft\n- {name}\n")
        steps = call("get_plan", plan_id="p1"), after(app.overlap.meet, update)
        worker = agent(name, *steps, tools=[plans.get_plan, plans.update_plan])
        app.fix(app.wrap(worker, on_stale_write="merge"), agent=worker, self=plans)
        return worker.run(task="Add your step.")

    plans = Plans()
    both(work, "review", "publish")
    return len(plans.plans["p1"].splitlines()) == 3


def weather_with_preferences(app):
    """The memory guide's example, served: one list of preferences, and a tool with no state."""
    preferences = listed("Use metric units")

    async def get_weather(city: str) -> str:
        """Get the weather."""
        return f"It is 20 degrees in {city}."

    async def chat(city):
        asks = after(app.overlap.meet, call("get_weather", city=city))
        assistant = agent("assistant", asks, tools=[get_weather], memory=[preferences])
        await app.wrap(assistant).run(task="How is the weather?")
        await preferences.add(fact(f"Asked about {city}"))

    both(chat, "Oslo", "Rome")
    return len(preferences.content) == 3


@each(
    [
        Shape(fastapi_sample, plain_keeps=False, named="save_state", has_a_line=False),
        Shape(workshop, plain_keeps=False),
        Shape(review_agents, plain_keeps=True),
        Shape(plan_manager, plain_keeps=False, named="self.plans"),
        Shape(weather_with_preferences, plain_keeps=True),
    ]
)
def test_shape(shape, mode, core, overlap, warned):
    App(mode, adapter, core, overlap).judge(shape, warned)
