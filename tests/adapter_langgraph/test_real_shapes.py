"""Apps in the shapes of public ones, each serving two requests at once. The code is our own."""

import asyncio
import operator
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from ccs_adapters import langgraph as adapter
from tests.adapter_langgraph.support import ASK, after, call, repairing, script, thread
from tests.support.processes import in_threads
from tests.support.shapes import App, Shape, each


class State(TypedDict, total=False):
    fact: str
    known: dict
    log: Annotated[list, operator.add]


def chain(*nodes, **options):
    return StateGraph(State, **options).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def memory_agent(app):
    """langchain-ai/memory-agent: a host supplies the store, and each new memory has a new id."""

    @dataclass
    class Context:
        user: str

    async def recall(state, runtime):
        found = await runtime.store.asearch(("memories", runtime.context.user))
        await app.overlap.ameet()
        return {"known": {item.key: item.value for item in found}}

    async def upsert(state, runtime):
        await runtime.store.aput(("memories", runtime.context.user), uuid.uuid4().hex, dict(state))

    async def serve():
        runs = (graph.ainvoke({"fact": fact}, context=Context("u1")) for fact in ("tea", "dog"))
        await asyncio.gather(*runs)

    graph = app.wrap(chain(recall, upsert, context_schema=Context).compile())
    graph.store = store = InMemoryStore()
    asyncio.run(serve())
    return len(store.search(("memories",))) == 2


def task_maistro(app):
    """langchain-academy's task_maistro: a node searches, asks an extractor, and puts."""

    def update_profile(state, config, store):
        namespace = ("profile", config["configurable"]["user"])
        (profile,) = store.search(namespace)
        app.overlap.meet()
        store.put(namespace, profile.key, {"likes": [*profile.value["likes"], state["fact"]]})

    def sends(fact):
        return lambda: graph.invoke({"fact": fact}, {"thread_id": fact, "user": "u1"})

    store = InMemoryStore()
    store.put(("profile", "u1"), "p", {"likes": []})
    graph = chain(update_profile).compile(store=store, checkpointer=InMemorySaver())
    graph = app.wrap(graph, retries=2)
    in_threads(sends("tea"), sends("dogs"))
    return sorted(store.get(("profile", "u1"), "p").value["likes"]) == ["dogs", "tea"]


def email_assistant(app):
    """agents-from-scratch: feedback on an interrupt, in a subgraph, rewrites shared preferences."""

    def preferences(store):
        if (found := store.get(("email",), "preferences")) is None:
            store.put(("email",), "preferences", {"text": "Be brief.\n"})
        return found.value["text"] if found else "Be brief.\n"

    def draft(state, store):
        return {"log": [preferences(store)]}

    def review(state, store):
        feedback, current = interrupt("Send it?"), preferences(store)
        app.overlap.meet()
        store.put(("email",), "preferences", {"text": f"{current}{feedback}\n"})

    def answers(name):
        return lambda: graph.invoke(Command(resume=f"Sign as {name}."), thread(name))

    store, builder = InMemoryStore(), StateGraph(State)
    builder.add_node("respond", chain(draft, review).compile()).add_edge(START, "respond")
    graph = builder.compile(store=store, checkpointer=InMemorySaver())
    graph = app.wrap(graph, on_stale_write="merge")
    for name in ("Ana", "Bob"):
        graph.invoke({}, thread(name))
    in_threads(answers("Ana"), answers("Bob"))
    return preferences(store).count("Sign as") == 2


def agent_service(app):
    """agent-service-toolkit: compiled bare, and given its checkpointer as the server starts."""

    @tool
    def calculator(expression: str) -> str:
        """Calculate."""
        return str(sum(map(int, expression.split("+"))))

    async def handle(text):
        await agent.aget_state(thread())
        async for _ in agent.astream({"messages": [text]}, thread(), stream_mode=["updates"]):
            pass

    async def serve():
        async with AsyncSqliteSaver.from_conn_string("threads.db") as saver:
            agent.checkpointer, agent.store = saver, InMemoryStore()
            await asyncio.gather(handle("I am vegan"), handle("I moved to Rome"))
            return (await agent.aget_state(thread())).values["messages"]

    model = script(*[after(app.overlap.meet, "Noted.")] * 2)
    agent = app.wrap(create_agent(model, [calculator]))
    return len(asyncio.run(serve())) == 4


def content_builder(app):
    """deepagents' content builder: an AGENTS.md on disk, which each run reads and rewrites."""

    def run(rule):
        write = call("write_file", file_path="/AGENTS.md", content=f"- be kind\n- {rule}\n")
        turns = call("read_file", file_path="/AGENTS.md"), after(app.overlap.meet, write), repairing
        backend = FilesystemBackend(root_dir=".", virtual_mode=True)
        agent = app.wrap(create_deep_agent(script(*turns), backend=backend))
        app.fix(agent, graph=agent)
        return lambda: agent.invoke(ASK)

    Path("AGENTS.md").write_text("- be kind\n")
    in_threads(run("be exact"), run("be short"))  # Of one length: plain writes can interleave.
    return len(Path("AGENTS.md").read_text().splitlines()) == 3


@each(
    [
        Shape(memory_agent, plain_keeps=True),
        Shape(task_maistro, plain_keeps=False),
        Shape(email_assistant, plain_keeps=False),
        Shape(agent_service, plain_keeps=False),
        Shape(content_builder, plain_keeps=False, named="the files in"),
    ]
)
def test_shape(shape, mode, core, overlap, warned):
    App(mode, adapter, core, overlap).judge(shape, warned)
