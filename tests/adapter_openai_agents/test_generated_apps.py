"""Seeded apps whose tasks share a chat and a key. Wherever plain ends right, wrapped does too.

`CCS_SEEDS=500` runs more of them.
"""

import asyncio
import os
import random
import re
from contextlib import ExitStack, closing

from agents import SQLiteSession, function_tool

from ccs_adapters.openai_agents import coherent, items
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from ccs_core import CoherenceAdapterCore
from tests.adapter_openai_agents.support import ListSession, call, maybe, run, said, speaker

SEEDS = int(os.environ.get("CCS_SEEDS", "40"))
ROLES = ["chat"] * 4 + ["trim"] * 3 + ["edit", "edit", "note", "forget"]


def facts(value):
    return set(re.findall(r"fact-\w+", str(value)))


class Schedule:
    """Lets one task run at a time, from one `pause` to its next, in a seeded order."""

    def __init__(self, seed):
        self._random, self._waiting, self._stopped = random.Random(seed), {}, asyncio.Event()

    async def pause(self, name):
        self._waiting[name] = asyncio.Event()
        self._stopped.set()
        await self._waiting[name].wait()

    async def play(self, tasks):
        async with asyncio.TaskGroup() as group:
            for task in tasks:
                group.create_task(task).add_done_callback(lambda _: self._stopped.set())
                await self._next_stop()
            while self._waiting:
                self._waiting.pop(self._random.choice(sorted(self._waiting))).set()
                await self._next_stop()

    async def _next_stop(self):
        await self._stopped.wait()
        self._stopped.clear()


class App:
    def __init__(self, seed, core, wrapped, stack):
        self.seed, self.core, self.wrapped, self.stack = seed, core, wrapped, stack
        self.schedule, self.shared = Schedule(seed), []
        self.wanted, self.forgotten, self.forgets, self.lines = set(), set(), 0, set()

    def plain(self):
        if self.seed % 2:
            return ListSession(self.shared)
        path = f"{self.seed}-{self.wrapped}.db"
        return self.stack.enter_context(closing(SQLiteSession("chat", path)))

    def session(self, wrapped=True):
        name = {"name": f"chats {self.seed}"} if self.seed % 2 else {}
        wrap = wrapped and self.wrapped
        return coherent(self.plain(), core=self.core, **name) if wrap else self.plain()

    async def chat(self, name, pause, choose):
        turns = [f"fact-{name}_{n}" for n in range(choose.randrange(3))]
        steps = [step for fact in turns for step in (pause, call("say", text=fact))]
        say = function_tool(lambda text: text, name_override="say", strict_mode=False)
        agent = speaker(*steps, pause, f"fact-{name}_answer", tools=[say])
        agent, forgets = (
            maybe(choose.random() < 0.7 and self.wrapped, agent, self.core),
            self.forgets,
        )
        await run(agent, "Go.", session=self.session(), streamed=choose.random() < 0.3)
        if forgets == self.forgets:  # A forget is meant to hold back a run that is under way.
            self.wanted |= {*turns, f"fact-{name}_answer"}

    async def trim(self, name, pause, choose):
        session = self.session(wrapped=choose.random() < 0.7)
        how = choose.choice(["filter", "summary", "pops"])
        found = await session.get_items()
        if how == "pops":
            found = [await session.pop_item() for _ in found][::-1]
        else:
            if choose.random() < 0.3:
                await pause()
            await session.clear_session()
        if choose.random() < 0.7:
            await pause()
        kept = [item for item in found if item != said("chatter")]
        await session.add_items([said(str(sorted(facts(kept))))] if how == "summary" else kept)

    async def note(self, name, pause, choose):
        await self.session(wrapped=choose.random() < 0.7).add_items([said(f"fact-{name}")])
        self.wanted.add(f"fact-{name}")

    async def forget(self, name, pause, choose):
        self.forgotten |= self.wanted | facts(await self.plain().get_items())
        self.wanted, self.forgets = set(), self.forgets + 1
        await self.session().clear_session()

    async def edit(self, name, pause, choose):
        def view():
            return self.core.current() if self.wrapped else self.core.agent("anyone")

        @function_tool
        def read() -> str:
            return f"Plan: {view().read('plan').value}"

        @function_tool
        def write(text: str) -> str:
            return view().write("plan", text) and "Saved."

        async def respond(prompt):
            await pause()
            result = prompt[-1].text.split("\n[memory]")[0]
            if result.startswith("Plan: "):
                return [call("write", text="\n".join([*sorted(facts(result)), f"fact-{name}"]))]
            return "Done." if result == "Saved." else [call("read")]

        agent = speaker(name=name, tools=[read, write])
        agent.model = ScriptedSdkModel(respond)
        await run(maybe(self.wrapped, agent, self.core))
        self.lines.add(f"fact-{name}")

    async def play(self):
        """Returns what is wrong at the end."""

        async def task(role, name):
            await self.schedule.pause(name)
            choose = random.Random(f"{self.seed} {name}")
            await getattr(self, role)(name, lambda: self.schedule.pause(name), choose)

        await self.plain().add_items([said("chatter"), said("fact-old")])
        self.wanted.add("fact-old")
        choose = random.Random(self.seed)
        roles = ["chat", *choose.choices(ROLES, k=choose.randint(1, 4))]
        await self.schedule.play([task(role, f"{role}{n}") for n, role in enumerate(roles)])

        stored = await self.session().get_items()
        calls = [items.field(item, "call_id") for item in stored if items.is_call(item)]
        wrong = {
            "lost": self.wanted - facts(stored),
            "back": self.forgotten & facts(stored),
            "unpaired": calls != list(filter(None, map(items.answers, stored))),
            "repeated": len(set(calls)) < len(calls),
            "lost lines": self.lines - facts(self.core.agent("judge").read("plan").value),
        }
        return {what: found for what, found in wrong.items() if found}


def outcome(seed, wrapped):
    with CoherenceAdapterCore("memory://") as core, ExitStack() as stack:
        return asyncio.run(App(seed, core, wrapped, stack).play())


def test_wherever_plain_ends_right_wrapped_does_too():
    right = [seed for seed in range(SEEDS) if not outcome(seed, wrapped=False)]
    assert len(right) > SEEDS / 2
    worse = {seed: wrong for seed in right if (wrong := outcome(seed, wrapped=True))}
    assert not worse, str(worse)
