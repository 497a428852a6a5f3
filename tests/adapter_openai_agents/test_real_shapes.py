"""Apps in the shapes of public ones, each serving two requests at once. The code is our own."""

import asyncio
import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from agents import Agent, RunContextWrapper, Runner, function_tool

from ccs_adapters import openai_agents as adapter
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from tests.adapter_openai_agents.support import call, said
from tests.support.shapes import App, Shape, each


def model(app, *turns):
    """One for all requests. A turn is a function of the prompt's texts. It obeys a repair."""

    async def respond(prompt):
        results = [message.text for message in prompt if message.role == "tool"]
        if results and results[-1].startswith("Not saved"):
            asked = turns[-1]([message.text for message in prompt])
            field_ = results[-1].partition('"')[2].partition('"')[0]
            return [
                call(
                    asked.tool, **asked.arguments | {field_: json.loads(results[-1].split("\n")[1])}
                )
            ]
        if len(results) == len(turns) - 1:
            await app.overlap.ameet()
        return [turns[len(results)]([m.text for m in prompt])] if turns[len(results) :] else "Done."

    return ScriptedSdkModel(respond)


def both(serve, *requests):
    async def main():
        await asyncio.gather(*map(serve, requests))

    asyncio.run(main())


def airline_demo(app):
    """openai-cs-agents-demo: the server keeps each chat's context and `to_input_list()`."""

    @function_tool
    def update_seat(ctx: RunContextWrapper, seat: str) -> str:
        ctx.context.seat = seat
        return "Changed."

    async def serve(text):
        result = await Runner.run(agent, [*chat.items, said(text)], context=chat.context)
        chat.items = result.to_input_list()

    chat = SimpleNamespace(context=SimpleNamespace(), items=[said("Hi"), said("Hi!", "assistant")])
    seats = model(app, lambda texts: call("update_seat", seat="4A"))
    agent = app.wrap(Agent(name="seats", model=seats, tools=[update_seat]))
    both(serve, "A window, please", "I am vegan")
    return "window" in str(chat.items) and "vegan" in str(chat.items)


def cat_lounge(app):
    """ChatKit's cat lounge: counters change under the store's own lock, by way of the context."""

    class Cats:
        def __init__(self):
            self.lock, self.meals = asyncio.Lock(), 0

        async def feed(self):
            async with self.lock:
                self.meals += 1

    @function_tool
    async def feed_cat(ctx: RunContextWrapper) -> str:
        await ctx.context.cats.feed()
        return "Fed."

    feeds, cats = model(app, lambda texts: call("feed_cat")), Cats()
    agent = app.wrap(Agent(name="keeper", model=feeds, tools=[feed_cat]))
    both(lambda text: Runner.run(agent, text, context=SimpleNamespace(cats=cats)), "Feed", "Again")
    return cats.meals == 2


def customer_support(app):
    """ChatKit's customer support: tools close over a manager, and the profile is an input item."""

    @dataclass
    class Manager:
        notes: dict = field(default_factory=lambda: {"t1": "- aisle seat\n"})

        def set_note(self, thread, note):
            self.notes[thread] = note

    @function_tool
    def request_assistance(ctx: RunContextWrapper, note: str) -> str:
        manager.set_note(ctx.context["thread"], note)
        return "Noted."

    def serve(text):
        items = [said(manager.notes["t1"]), said(text)]
        return Runner.run(agent, items, context={"thread": "t1"})

    manager = Manager()
    notes = model(app, lambda texts: call("request_assistance", note=f"{texts[0]}- {texts[1]}\n"))
    agent = app.wrap(Agent(name="support", model=notes, tools=[request_assistance]))
    app.fix(agent, agent=agent, manager=manager)
    both(serve, "wheelchair", "vegan meal")
    return len(manager.notes["t1"].splitlines()) == 3


def file_session(app):
    """The SDK's file session example: each save reads one JSON file, and writes it whole."""

    class FileSession:
        session_id, path = "chat", Path("chat.json")

        async def get_items(self, limit=None):
            return json.loads(self.path.read_text())[-limit if limit else 0 :]

        async def add_items(self, items):
            old = await self.get_items()
            await asyncio.sleep(0)
            self.path.write_text(json.dumps([*old, *items]))

        async def pop_item(self):
            raise NotImplementedError

        async def clear_session(self):
            self.path.write_text("[]")

    async def respond(prompt):
        return "Noted."

    FileSession.path.write_text("[]")
    agent = app.wrap(Agent(name="assistant", model=ScriptedSdkModel(respond)))
    sessions = [app.wrap(FileSession(), name="chats") for _ in range(2)]
    both(lambda text: Runner.run(agent, text, session=sessions.pop()), "I am vegan", "I am in Rome")
    return len(json.loads(FileSession.path.read_text())) == 4


def portfolio(app):
    """The cookbook's portfolio team: tools run specialists, which share a folder of outputs."""
    outputs = Path("outputs")

    @function_tool
    def read_markdown(filename: str) -> str:
        return (outputs / filename).read_text()

    @function_tool
    def write_markdown(filename: str, content: str) -> str:
        (outputs / filename).write_text(content)
        return "Written."

    @function_tool
    async def run_specialists() -> str:
        await asyncio.gather(*(Runner.run(specialist, topic) for topic in ("macro", "quant")))
        return "Done."

    async def manage(prompt):
        return "Done." if prompt[-1].role == "tool" else [call("run_specialists")]

    outputs.mkdir()
    (outputs / "memo.md").write_text("# Memo\n")
    writes = model(
        app,
        lambda texts: call("read_markdown", filename="memo.md"),
        lambda texts: call("write_markdown", filename="memo.md", content=f"# Memo\n{texts[0]}\n"),
    )
    specialist = Agent(name="specialist", model=writes, tools=[read_markdown, write_markdown])
    agent = app.wrap(Agent(name="manager", model=ScriptedSdkModel(manage), tools=[run_specialists]))
    app.fix(agent, agent=agent)
    both(lambda text: Runner.run(agent, text), "Write the memo.")
    return len((outputs / "memo.md").read_text().splitlines()) == 3


@each(
    [
        Shape(airline_demo, plain_keeps=False, named="keeps as a list", has_a_line=False),
        Shape(cat_lounge, plain_keeps=True, named="feed_cat"),
        Shape(customer_support, plain_keeps=False, named="manager.notes"),
        Shape(file_session, plain_keeps=False),
        Shape(portfolio, plain_keeps=False, named="outputs/*"),
    ]
)
def test_shape(shape, mode, core, overlap, warned):
    App(mode, adapter, core, overlap).judge(shape, warned)
