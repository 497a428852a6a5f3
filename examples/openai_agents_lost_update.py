"""Two OpenAI agents add a step to one plan at the same time.

python -m examples.openai_agents_lost_update [--model gpt-4.1]
"""

import argparse
import asyncio
import json
import logging

from agents import Agent, Runner, function_tool, set_tracing_disabled

from ccs_adapters.openai_agents import coherent
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from ccs_core import CoherenceAdapterCore
from ccs_core.conformance import Call

STEPS = {"ana": "write the tests", "bob": "update the docs"}


async def edit_together(model: str | None, *, guarded: bool) -> str:
    core = CoherenceAdapterCore("memory://")
    core.agent("setup").write("plan", "fix the bug")
    readers, both_have_read = set(), asyncio.Event()

    def memory():
        # Unguarded, each call gets a view that has seen nothing: a plain key-value store.
        return core.current() if guarded else core.agent("anyone")

    async def work(name: str, step: str) -> None:
        @function_tool
        async def read_plan() -> str:
            """Read the plan."""
            plan = (await memory().aread("plan")).value
            readers.add(name)
            if len(readers) == len(STEPS):
                both_have_read.set()
            await asyncio.wait_for(both_have_read.wait(), 60)  # Makes the race happen every time.
            return plan

        @function_tool
        def write_plan(text: str) -> str:
            """Replace the whole plan."""
            memory().write("plan", text)
            return "Saved."

        agent = Agent(name=name, model=model or scripted(step), tools=[read_plan, write_plan])
        if guarded:
            agent = coherent(agent, core=core)  # The one line.
        result = await Runner.run(agent, f"Read the plan, then add this line to it: {step}")
        for item in result.to_input_list():
            if str(item.get("output")).startswith("Not saved"):
                print(f"{name} was told: {item['output']}")

    await asyncio.gather(*(work(name, step) for name, step in STEPS.items()))
    return core.agent("judge").read("plan").value


def scripted(step: str) -> ScriptedSdkModel:
    """Reads, writes back with its step added, and sends the repair if that is refused."""

    async def respond(prompt):
        results = [message.text for message in prompt if message.role == "tool"]
        if not results:
            return [Call("read_plan", {})]
        if results[-1].startswith("Not saved"):
            return [Call("write_plan", {"text": json.loads(results[-1].splitlines()[1])})]
        if results[-1].startswith("Saved."):
            return "Done."
        plan = results[-1].partition("\n[memory]")[0]  # A notice may follow it.
        return [Call("write_plan", {"text": f"{plan}\n{step}"})]

    return ScriptedSdkModel(respond)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real model's name; needs OPENAI_API_KEY")
    model = parser.parse_args().model
    set_tracing_disabled(True)
    logging.getLogger("ccs").setLevel(logging.ERROR)

    async def compare() -> list[int]:
        kept = []
        for title, guarded in (("Plain OpenAI Agents SDK", False), ("With coherent(agent)", True)):
            print(f"== {title}")
            plan = await edit_together(model, guarded=guarded)
            kept.append(sum(step in plan.lower() for step in STEPS.values()))
            print(f"The plan keeps {kept[-1]} of the 2 new steps: {plan.splitlines()}")
        return kept

    if asyncio.run(compare()) != [1, 2]:
        raise SystemExit("Expected the plain run to lose a step, and the guarded run to keep both.")


if __name__ == "__main__":
    main()
