"""Seeded apps, run plain and wrapped. Whatever plain CrewAI keeps, the wrapped app keeps too.

Every writer adds a word of its own to a topic, and the planner drops nothing. Writers that run
side by side all recall first, and then finish in a seeded order. More seeds: CCS_SEEDS=500.
"""

import asyncio
import os
import random
import re
import threading

import pytest
from crewai import Crew, Flow, Process
from crewai.flow.flow import listen, start

from ccs_adapters.crewai import coherent, scripted, unsaved
from tests.adapter_crewai.support import (
    DictStorage,
    Model,
    agent,
    call,
    crew,
    elsewhere,
    merge,
    merge_or_supersede,
    open_memory,
    save,
    search,
    task,
)

TOPICS = ["Trip", "Budget"]


class App:
    def __init__(self, seed, wrap):
        self.dice, self.wrap, self.words = random.Random(seed), wrap, []
        self.storage, self.said = DictStorage(), {}
        plan = self.dice.choice([merge, merge_or_supersede])
        self.memory = open_memory(storage=self.storage, plan=plan)
        for topic in TOPICS:
            self.memory.remember(f"{topic} notes")
        wrap(self.memory)

    def fact(self):
        number = len(self.words)
        self.words.append(self.dice.choice([f"word{number}", f"{number + 100}"]))
        topic = self.dice.choice(TOPICS)
        restated = self.said.setdefault(topic, ["notes"])
        restated.append(self.words[-1])
        return " ".join([topic, *(restated if self.dice.random() < 0.4 else restated[-1:])])

    def steps(self):
        """A model that never repairs anything."""
        tools = self.dice.choice([0, 0, 1, 2])
        return [*([save(*(self.fact() for _ in range(tools)))] if tools else []), self.answer()]

    def answer(self):
        return f"Fact: {self.fact()}"

    def overlapping(self, count):
        """Models that have all recalled before any saves. Each waits for the one before it."""
        recalled = threading.Barrier(count, timeout=60)
        done = [threading.Event() for _ in range(count + 1)]
        done[0].set()
        models = []
        for place in self.dice.sample(range(count), count):
            *tools, answer = self.steps()
            look = [search(*TOPICS)] * self.dice.randrange(2)
            turn = lambda place=place: done[place].wait(60)  # noqa: E731
            models.append(Model(*look, recalled.wait, turn, *tools, done[place + 1].set, answer))
        return models

    def tasks_in_turn(self):
        agents = [agent(name, Model(*self.steps())) for name in ("ana", "bob")]
        self.wrap(crew(*agents, memory=self.memory)).kickoff()

    def manager(self):
        ask = call("delegate_work_to_coworker", task="Work.", context="None.", coworker="ana")
        boss = Model(ask, self.memory.drain_writes, self.answer())
        fields = {"process": Process.hierarchical, "manager_llm": boss.llm, "memory": self.memory}
        ana = agent("ana", Model(self.answer()))
        self.wrap(Crew(agents=[ana], tasks=[task(None)], **fields)).kickoff()

    def flow(app):
        class Work(Flow):
            @start()
            def run_crew(self):
                self.recall("Trip", depth="shallow")
                app.tasks_in_turn()

            @listen(run_crew)
            def conclude(self):
                self.remember(app.fact())
                self.remember([app.fact()])

        app.wrap(Work(memory=app.memory, suppress_flow_events=True)).kickoff()

    def requests(self):
        look = self.dice.choice([self.memory.list_records, lambda: self.memory.recall("Trip")])
        for request in (look, self.tasks_in_turn, lambda: self.memory.remember(self.fact())):
            elsewhere(request)

    def parallel_tasks(self):
        models = self.overlapping(self.dice.randint(2, 3))
        agents = [agent(f"worker {n}", model) for n, model in enumerate(models)]
        tasks = [task(member, async_execution=True) for member in agents]
        closer = agent("closer", Model(self.answer()))
        fields = {"agents": [*agents, closer], "tasks": [*tasks, task(closer)]}
        self.wrap(Crew(memory=self.memory, **fields)).kickoff()

    def fan_out(self):
        how = self.dice.choice(["kickoff_for_each", "kickoff_for_each_async"])
        in_turn = how == "kickoff_for_each"
        models = [Model(*self.steps()) for _ in range(3)] if in_turn else self.overlapping(3)

        def reply(messages):
            return models[int(re.search(r"Input (\d)", str(messages))[1])].llm.reply(messages)

        ana = agent("ana", scripted.ScriptedLLM(reply))
        team = self.wrap(Crew(agents=[ana], tasks=[task(ana, "Input {n}")], memory=self.memory))
        result = getattr(team, how)([{"n": n} for n in range(3)])
        if not in_turn:
            asyncio.run(result)

    def run(self, first):
        for shape in (first, self.dice.choice(SHAPES)):
            shape(self)
            self.memory.drain_writes()
        return set(self.words) & set(" ".join(self.storage.contents()).split())


SHAPES = [App.manager, App.flow, App.requests, App.parallel_tasks, App.fan_out]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CCS_SEEDS", len(SHAPES)))))
def test_the_wrapped_app_keeps_all_that_the_plain_one_does(core, seed):
    first = SHAPES[seed % len(SHAPES)]
    kept_by_plain = App(seed, lambda target: target).run(first)
    app = App(seed, lambda target: coherent(target, core=core))
    assert kept_by_plain
    assert kept_by_plain <= app.run(first) == set(app.words)
    assert (core.refused(), unsaved(app.memory)) == ([], [])
