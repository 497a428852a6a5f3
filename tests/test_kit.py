"""What the guide to writing an adapter says."""

from pathlib import Path

from ccs_core import guard_store, kit
from ccs_core.conformance import Call
from examples.own_framework import Agent, coherent


def test_each_name_of_the_kit_is_documented():
    guide = (Path(__file__).parents[1] / "docs/adapters.md").read_text()
    assert [name for name in kit.__all__ if f"`{name}" not in guide] == []


def test_the_examples_view_outlasts_a_run(core):
    notes = {"plan": "milk\n"}

    def read(key):
        return notes[key]

    def write(key, text):
        notes[key] = text
        return "Saved."

    calls = [Call("read", {"key": "plan"})], [Call("write", {"key": "plan", "text": "milk\ntea\n"})]
    replies = iter([calls[0], "Read it.", calls[1], "Done."])
    tools = guard_store(notes, core=core).tools(reads={"read": "key"}, writes={"write": "key"})
    agent = coherent(Agent("ana", lambda _: next(replies), [read, write]), core=core, stores=tools)
    agent.run("Read the plan.")
    notes["plan"] += "eggs\n"
    agent.run("Add tea.")
    assert notes["plan"] == "milk\neggs\n"
    assert agent.messages[-1].text.startswith("Not saved:")
