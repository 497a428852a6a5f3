"""Two LangGraph agents edit one stored plan at once. One edit is lost, until the graph is wrapped.

python -m examples.langgraph_lost_update                         # offline, with a scripted model
python -m examples.langgraph_lost_update --model openai:gpt-4.1  # needs langchain-openai and a key
"""

import argparse
import sys
import threading

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import coherent
from ccs_adapters.langgraph.driver import ScriptedChat
from ccs_core import CoherenceAdapterCore
from ccs_core.conformance import Call, ScriptedModel

STEPS = {"ana": "- run the tests", "bob": "- write the changelog"}


def read_plan() -> str:
    """Read the team's plan."""
    return get_store().get(("team",), "plan").value["text"]


def write_plan(text: str) -> str:
    """Replace the team's plan."""
    get_store().put(("team",), "plan", {"text": text})
    return "Saved."


def edit_plan(models, *, wrapped: bool) -> tuple[bool, bool]:
    """Returns whether both steps were kept, and whether an agent was refused."""
    store = InMemoryStore()
    store.put(("team",), "plan", {"text": "- tag the release"})
    builder = StateGraph(MessagesState)
    for name, step in STEPS.items():
        task = f"Read the plan, and write it back with the line {step!r} added. Keep the rest."
        agent = create_agent(models[name], [read_plan, write_plan], system_prompt=task, name=name)
        builder.add_node(name, agent).add_edge(START, name)
    graph = builder.compile(store=store)

    if wrapped:
        graph = coherent(graph, core=CoherenceAdapterCore("memory://"))  # The one added line.

    refused, speaker = False, None
    for message in graph.invoke({"messages": [("user", "Update the plan.")]})["messages"]:
        if not isinstance(message, ToolMessage):
            speaker = message.name
        elif message.name == "write_plan":
            print(f"  {speaker} was told:", message.text.replace("\n", "\n    "))
            refused |= message.status == "error"
    plan = store.get(("team",), "plan").value["text"]
    print("  the plan:", *plan.splitlines(), sep="\n    ")
    return all(step in plan for step in STEPS.values()), refused


def scripted_models():
    """Both read the plan before either writes. One that is refused reads again."""
    both_have_read = threading.Barrier(2, timeout=60)

    def script(step):
        [plan] = (yield [Call("read_plan", {})]).results
        both_have_read.wait()
        while (yield [Call("write_plan", {"text": f"{plan}\n{step}"})]).refused:
            [plan] = (yield [Call("read_plan", {})]).results

    return {name: ScriptedChat(script=ScriptedModel(script(step))) for name, step in STEPS.items()}


def main(model: str | None) -> int:
    def models():
        return dict.fromkeys(STEPS, model) if model else scripted_models()

    print("Plain LangGraph:")
    kept_plain, _ = edit_plan(models(), wrapped=False)
    print("With coherent(graph):")
    kept, refused = edit_plan(models(), wrapped=True)
    if kept_plain or not (kept and refused):
        print("That is not what should have happened.")
        return 1
    print("Plain LangGraph lost an edit. The wrapped graph kept both.")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Lose an update, then keep it.")
    parser.add_argument("--model", help="a model as init_chat_model names it")
    sys.exit(main(parser.parse_args().model))
