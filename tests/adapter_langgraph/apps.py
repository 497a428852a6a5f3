"""Seeded apps: a few requests of ordinary kinds on one store, with peers and a forced schedule.

Each request adds a line of its own to a list, or replaces the user's city. So the right end state
is known in advance: every line once, and the city that was saved last.
"""

import asyncio
import random
import threading
from contextlib import suppress

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, interrupt

from ccs_core import Conflict
from tests.adapter_langgraph import support
from tests.adapter_langgraph.support import ASK, NS, PATIENCE, call, lines, script, thread
from tests.adapter_langgraph.world import builder, tool_loop

KEYS = ("a", "b", "c")
GO = {"turn": 1}


def save(key, new):
    get_store().put(NS, key, {"lines": new})


@tool
def read(key: str) -> str:
    """Read a list, by way of a search."""
    found = [hit for hit in get_store().search(NS) if hit.key == key]
    return " ".join(found[0].value["lines"])


@tool
def write(key: str, new: list[str]) -> str:
    """Replace a list."""
    return save(key, new) or "saved"


class Schedule:
    """Lets named parties take their steps in one given order."""

    def __init__(self, order):
        self._order, self._changed = list(order), threading.Condition()

    def step(self, name, action):
        with self._changed:
            assert self._changed.wait_for(lambda: self._order[0] == name, PATIENCE)
            try:
                return action()
            finally:
                self._order.pop(0)
                self._changed.notify_all()


class App:
    def __init__(self, seed, wrap):
        """The seed alone decides each choice, so that plain and wrapped runs make the same."""
        self.random, self.wrap = random.Random(seed), wrap
        self.store, self.saver, self.cache = InMemoryStore(), InMemorySaver(), InMemoryCache()
        self.right = {key: ["start"] for key in KEYS}
        self._count = 0
        for key in KEYS:
            self.store.put(NS, key, {"lines": ["start"]})
        if self.random.random() < 0.2:
            self.store.put(NS, "記" * 400, {"lock": threading.Lock()})

    def run(self):
        """The keys that end wrong."""
        kinds = [self.nodes, self.branches, self.agent, self.by_hand, self.resumed, self.cached]
        for kind in self.random.choices([*kinds, self.city], [1] * 6 + [4], k=6):
            with suppress(Conflict):
                kind(self.random.choice(KEYS))
        ended = {key: sorted(lines(self.store, key)) for key in self.right}
        return {key for key, right in self.right.items() if ended[key] != sorted(right)}

    def line(self, key):
        self._count += 1
        self.right[key].append(line := "line" + "x" * self._count)
        return line

    def peer(self):
        """Perhaps an edit by code that goes around the guard, to be made once."""
        key = self.random.choice(KEYS)
        waiting = [self.line(key)] if self.random.random() < 0.4 else []
        return lambda: support.peer_adds(self.store, waiting.pop(), key) if waiting else None

    def invoke(self, graph, *arguments):
        if self.random.random() < 0.5:
            return graph.invoke(*arguments)
        return asyncio.run(graph.ainvoke(*arguments))

    def compile(self, graph, **options):
        return self.wrap(graph.compile(store=self.store, **options))

    def nodes(self, key, *, policy=None):
        line, peer = self.line(key), self.peer()
        graph = builder(
            "> meanwhile > save",
            meanwhile=lambda state: peer(),
            save=lambda state: save(key, [*state["copy"], line]),
        )
        graph.add_node(key, lambda _: {"copy": lines(get_store(), key)}, cache_policy=policy)
        graph.add_edge(START, key).add_edge(key, "meanwhile")
        self.invoke(self.compile(graph, cache=self.cache), GO)

    def cached(self, key):
        self.nodes(key, policy=CachePolicy())

    def branches(self, key):
        keys = {"one": key, "two": self.random.choice(KEYS)}
        schedule = Schedule(self.random.sample([*keys] * 2, 4))

        def branch(name, line):
            def node(state):
                old = schedule.step(name, lambda: lines(get_store(), keys[name]))
                schedule.step(name, lambda: save(keys[name], [*old, line]))

            return node

        nodes = {name: branch(name, self.line(its)) for name, its in keys.items()}
        self.compile(builder(*nodes, **nodes)).invoke(GO)

    def _model(self, key):
        line, peer = self.line(key), self.peer()

        def writing(prompt):
            peer()
            return call("write", key=key, new=[*prompt[-1].text.split("\n")[0].split(), line])

        habit = self.random.choice([[], [support.repairing], [call("read", key=key), "done"]])
        return script(call("read", key=key), writing, *habit)

    def agent(self, key):
        options = {"store": self.store, "checkpointer": self.saver}
        agent = self.wrap(create_agent(self._model(key), [read, write], **options))
        self.invoke(agent, ASK, thread(self.random.choice("12")))

    def by_hand(self, key):
        def tools(state):
            [asked] = state["messages"][-1].tool_calls
            result = {"read": read, "write": write}[asked["name"]].invoke(asked["args"])
            return {"messages": [ToolMessage(result, tool_call_id=asked["id"])]}

        self.invoke(self.compile(tool_loop(self._model(key), tools)), ASK)

    def resumed(self, key):
        line, peer, chat = self.line(key), self.peer(), thread(f"flow {self._count}")

        @entrypoint(self.saver, store=self.store)
        def flow(_):
            new = task(lambda old: [*old, line], name="add")(lines(get_store(), key)).result()
            interrupt("save?")
            save(key, new)

        self.wrap(flow).invoke(GO, chat)
        peer()
        flow.invoke(Command(resume=True), chat)

    def city(self, _):
        self.right["city"] = [self.random.choice(["Paris", "Rome", "Oslo", "Bonn"])]
        model = script(call("write", key="city", new=self.right["city"]))
        agent = self.wrap(create_agent(model, [write], store=self.store, checkpointer=self.saver))
        self.invoke(agent, ASK, thread(self.random.choice("12")))
