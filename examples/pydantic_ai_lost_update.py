"""Two Pydantic AI agents add a step to one plan at the same time.

python -m examples.pydantic_ai_lost_update
"""

import asyncio
import os

from pydantic_ai import Agent

from ccs_adapters.pydantic_ai import coherent
from ccs_adapters.pydantic_ai.scripted import scripted_model
from ccs_core import CoherenceAdapterCore, guard_store
from examples.adding import STEPS, adds_its_step, compare


async def edit_together(guarded):
    notes, core = {"plan": "fix the bug"}, CoherenceAdapterCore("memory://")
    both_have_read = asyncio.Barrier(len(STEPS))

    def read_plan() -> str:
        """Read the plan."""
        return notes["plan"]

    def write_plan(text: str) -> str:
        """Replace the whole plan."""
        notes["plan"] = text
        return "Saved."

    async def work(name):
        async def respond(prompt):
            if sum(message.role == "tool" for message in prompt) == 1:
                await both_have_read.wait()  # Makes the race happen every time.
            return adds_its_step(name)(prompt)

        agent = Agent(scripted_model(respond), name=name, tools=[read_plan, write_plan])
        if guarded:
            store = guard_store(notes, core=core)
            plan = store.key("plan")
            tools = store.tools(reads={"read_plan": plan}, writes={"write_plan": plan})
            agent = coherent(agent, core=core, stores=tools)  # The one line.
        await agent.run("Add your step to the plan.")

    await asyncio.gather(*map(work, STEPS))
    return notes["plan"]


if __name__ == "__main__":
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    compare("Pydantic AI", "coherent(agent)", lambda guarded: asyncio.run(edit_together(guarded)))
