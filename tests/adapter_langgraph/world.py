"""The parts that graph shapes are made of: ordinary nodes and tools over one stored list."""

import itertools
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from tests.adapter_langgraph.support import KEY, NS, add, elsewhere, lines, peer_adds, script


def newest(old, new):
    return new


class State(TypedDict, total=False):
    copy: Annotated[list, newest]
    copy_b: Annotated[list, newest]
    turn: Annotated[int, newest]


def put(new):
    get_store().put(NS, KEY, {"lines": new})


def write(state, slot="copy"):
    put(new := [*state[slot], "mine"])
    return {slot: new}


NODES = {
    "read": lambda state: {"copy": lines(get_store())},
    "read_b": lambda state: {"copy_b": lines(get_store())},
    "search": lambda state: {"copy": get_store().search(NS)[0].value["lines"]},
    "glance": lambda state: lines(get_store()) and None,
    "write": write,
    "write_b": lambda state: write(state, "copy_b"),
    "update": lambda state: add(get_store(), "mine"),
    "reset": lambda state: put(["reset"]),
    "delete": lambda state: get_store().delete(NS, KEY),
    "think": lambda state: None,
    "pause": lambda state: interrupt("go on?") and None,
    # A rival is a part of the same graph whose line must survive. A peer is somebody else.
    "rival": lambda state: add(get_store(), "peer"),
    "peer": lambda state: peer_adds(get_store()),
    "peer_deletes": lambda state: elsewhere(get_store().delete, NS, KEY),
}


def steps(*names):
    """One node that does what the named nodes do, in order."""

    def node(state):
        state = dict(state)
        for name in names:
            state |= (NODES[name] if isinstance(name, str) else name)(state) or {}
        return {slot: state[slot] for slot in ("copy", "copy_b") if slot in state}

    return node


def builder(*paths, **nodes):
    """Paths are written "read > think > write"; one that begins with ">" doesn't begin at START.

    A digit on a name makes another node of the same kind, and "a+b > c" waits for both.
    """
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for path in paths:
        first, *rest = [name.strip() for name in path.split(">")]
        for name in itertools.chain.from_iterable(n.split("+") for n in [first, *rest] if n):
            if name not in graph.nodes:
                graph.add_node(name, NODES[name.rstrip("0123456789")])
        for start, end in itertools.pairwise([START, first, *rest] if first else rest):
            graph.add_edge(start.split("+") if "+" in start else start, end)
    return graph


@tool
def read_plan() -> str:
    """Read the plan."""
    return "\n".join(lines(get_store())) or "(empty)"


@tool
def write_plan(new: list[str]) -> str:
    """Replace the plan."""
    put(new)
    return "saved"


@tool
def peek_and_write(new: list[str]) -> str:
    """Replace the plan, and say how long it was."""
    before = lines(get_store())
    put(new)
    return f"saved over {len(before)} lines"


@tool
def add_line(line: str) -> str:
    """Add a line to the plan."""
    add(get_store(), line)
    return "added"


TOOLS = [read_plan, write_plan, peek_and_write, add_line]


def tool_loop(model, tools):
    """The agent loop that people write by hand: one task runs all the calls of a turn."""
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tools if callable(tools) else ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph


class World:
    """A store, and what is done to each top-level graph before it runs."""

    def __init__(self, store, wrap=lambda graph: graph):
        self.store = store
        self.wrap = wrap

    def compile(self, graph, **options):
        return self.wrap(graph.compile(store=self.store, **options))

    def graph(self, *paths, checkpointer=None, **nodes):
        return self.compile(builder(*paths, **nodes), checkpointer=checkpointer)

    def run(self, *paths, **nodes):
        return self.graph(*paths, **nodes).invoke({"turn": 1})

    def agent(self, *turns, tools=(), **options):
        agent = create_agent(script(*turns), [*TOOLS, *tools], store=self.store, **options)
        return self.wrap(agent)

    def peer(self):
        peer_adds(self.store)
