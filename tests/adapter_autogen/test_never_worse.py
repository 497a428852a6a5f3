"""Generated apps, run plain and wrapped: wherever plain ends right, wrapped must too.

Agents run at once on one list of facts and one canvas. A seeded schedule decides whose model
answers next, and lets it finish its tool calls, so each agent acts on a prompt that peers have
since made stale. The models never try again. Set `CCS_SEEDS` to run more apps.
"""

import asyncio
import os
import random

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_core.model_context import BufferedChatCompletionContext

from ccs_adapters.autogen import coherent
from ccs_adapters.autogen.driver import ScriptedClient
from ccs_core import CoherenceAdapterCore, Limits
from ccs_core.conformance import ScriptedModel
from tests.adapter_autogen.support import (
    Own,
    Slow,
    call,
    canvas,
    fact,
    listed,
    run,
    tools_over,
    update,
)


class App:
    def __init__(self, seed):
        pick = random.Random(seed)
        self.make = pick.choice([listed, listed, Own, Slow])
        self.facts = [f"old{n}x" for n in range(pick.randint(0, 4))]
        self.names = ["ana", "bob", "cy"][: pick.randint(1, 3)]
        self.target = pick.choice(["agents", "memories"])
        self.options = pick.choice([{}, {}, {"session": "s"}, {"on_stale_write": "merge"}])
        self.limits = pick.choice([Limits(), Limits(), Limits(key_bytes=90, value_bytes=40)])
        self.window = pick.choice([None, None, 3])
        self.schedule = []
        # What memory must hold at the end, if each call does its job in the schedule's order.
        self.right_facts, self.right_files = list(self.facts), {"log": ""}
        for turn in range(pick.randint(1, 6)):
            name = pick.choice(self.names)
            mine = {text for text in self.right_facts if text.startswith(("old", name))}
            calls = [self._call(pick, f"{name}{turn}{n}x", mine) for n in range(pick.randint(1, 4))]
            self.schedule.append((name, calls))

    def _call(self, pick, text, known):
        kind = pick.choice(["remember", "remember", "forget", "create", "log"])
        if kind == "forget" and (there := sorted(known.intersection(self.right_facts))):
            self.right_facts.remove(word := pick.choice(there))
            return call("forget", word=word)
        if kind == "create":
            self.right_files[name := text * pick.choice([1, 20])] = text
            return update(text, name)
        if kind == "log":
            self.right_files["log"] += f"{text}\n"
            return call("log", line=text)
        self.right_facts.append(text)
        return call("remember", text=text)

    async def ending(self, core):
        memory, files = self.make(), canvas(log="")
        for text in self.facts:
            await memory.add(fact(text))
        asking, answers = ({name: asyncio.Queue() for name in self.names} for _ in range(2))

        async def log(line: str) -> str:
            """Add a line to the log."""
            text = files.canvas.get_latest_content("log")
            files.canvas.add_or_update_file("log", f"{text}{line}\n")
            return "Logged."

        class Scheduled(ScriptedClient):
            async def create(self, messages, **options):
                asking[self.name].put_nowait(None)
                await answers[self.name].get()
                return await super().create(messages, **options)

        def agent(name):
            client = Scheduled(ScriptedModel(calls for by, calls in self.schedule if by == name))
            client.name = name
            return AssistantAgent(
                name,
                client,
                tools=[*tools_over(memory), files.get_update_file_tool(), log],
                memory=[memory, files],
                model_context=self.window and BufferedChatCompletionContext(self.window),
                max_tool_iterations=10,
            )

        agents = list(map(agent, self.names))
        for target in (agents if self.target == "agents" else [memory, files]) if core else ():
            coherent(target, core=core, **self.options)
        async with asyncio.TaskGroup() as runs:
            for each in agents:
                runs.create_task(each.run(task="go"))
                await asking[each.name].get()
            for name, _ in self.schedule:
                answers[name].put_nowait(None)
                await asking[name].get()
            for answer in answers.values():
                answer.put_nowait(None)
        stored = [
            (name, files.canvas.get_latest_content(name)) for name in files.canvas.list_files()
        ]
        return [entry.content for entry in (await memory.query("")).results], stored


@pytest.mark.parametrize("seed", range(int(os.environ.get("CCS_SEEDS", "40"))))
def test_wrapped_ends_right_wherever_plain_does(seed):
    app = App(seed)
    right = app.right_facts, list(app.right_files.items())
    if run(app.ending(None)) != right:
        assert app.make is Slow  # Only a memory that yields lets one edit into another.
        return
    with CoherenceAdapterCore("memory://", limits=app.limits) as core:
        assert run(app.ending(core)) == right
        assert core.doctor().findings == []
