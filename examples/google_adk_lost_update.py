"""One user has two sessions open in Google ADK, and each adds a step to the plan in `user:` state.

python -m examples.google_adk_lost_update
"""

import asyncio
import os

from google.adk.agents import LlmAgent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import ToolContext
from google.genai import types

from ccs_adapters.google_adk import coherent
from ccs_adapters.google_adk.scripted import ScriptedLlm
from ccs_core import CoherenceAdapterCore
from examples.adding import STEPS, adds_its_step, compare


def read_plan(tool_context: ToolContext) -> str:
    """Read the plan."""
    return tool_context.state["user:plan"]


def write_plan(text: str, tool_context: ToolContext) -> str:
    """Replace the whole plan."""
    tool_context.state["user:plan"] = text
    return "Saved."


async def edit_together(guarded):
    sessions, who = InMemorySessionService(), {"app_name": "planner", "user_id": "kim"}
    core, both_have_read = CoherenceAdapterCore("memory://"), asyncio.Barrier(len(STEPS))
    await sessions.create_session(**who, state={"user:plan": "fix the bug"})

    async def work(name):
        async def respond(prompt):
            if sum(message.role == "tool" for message in prompt) == 1:
                await both_have_read.wait()  # Makes the race happen every time.
            return adds_its_step(name)(prompt)

        agent = LlmAgent(
            name=name, model=ScriptedLlm(respond=respond), tools=[read_plan, write_plan]
        )
        runner = Runner(app_name="planner", agent=agent, session_service=sessions)
        if guarded:
            runner = coherent(runner, core=core)  # The one line.
        session = await sessions.create_session(**who)
        message = types.UserContent("Add your step to the plan.")
        async for _ in runner.run_async(user_id="kim", session_id=session.id, new_message=message):
            pass

    await asyncio.gather(*map(work, STEPS))
    return (await sessions.get_user_state(**who))["plan"]


if __name__ == "__main__":
    os.environ["OTEL_SDK_DISABLED"] = "true"
    compare("Google ADK", "coherent(runner)", lambda guarded: asyncio.run(edit_together(guarded)))
