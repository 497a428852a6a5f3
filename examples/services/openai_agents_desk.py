"""A support desk: a session for each user, and notes in a dict that the instructions show.

python -m examples.services.openai_agents_desk
"""

import asyncio
import json
import logging
import tempfile
from contextlib import chdir, closing

from agents import (
    Agent,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)

from ccs_adapters.openai_agents import coherent, coverage
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from ccs_core import guard_store
from ccs_core.conformance import Call
from examples.services.traffic import MESSAGES, USERS, check

notes = {user: f"Notes on {user}:\n" for user in USERS}


def instructions(context, agent):
    return notes[context.context["user"]]


@function_tool
def save_notes(context: RunContextWrapper, text: str) -> str:
    """Replace the notes on this user."""
    notes[context.context["user"]] = text
    return "Saved."


async def respond(prompt):
    """Adds the user's message to the notes, and sends the repair if that is refused."""
    last = [message for message in prompt if not message.text.startswith("[memory]")][-1]
    if last.role == "user":
        return [Call("save_notes", {"text": f"{prompt[0].text}{last.text}\n"})]
    if last.text.startswith("Not saved"):
        return [Call("save_notes", {"text": json.loads(last.text.splitlines()[1])})]
    return "Noted."


def main():
    tools = guard_store(notes).tools(writes={"save_notes": lambda run: run.context["user"]})
    agent = Agent(
        "desk", instructions=instructions, model=ScriptedSdkModel(respond), tools=[save_notes]
    )
    agent = coherent(agent, stores=tools)  # The one line.

    async def handle(user, text):
        with closing(coherent(SQLiteSession(user, "chats.db"))) as session:
            await Runner.run(agent, text, session=session, context={"user": user})

    async def serve():
        await asyncio.gather(*(handle(user, text) for user, text in MESSAGES))

    asyncio.run(serve())
    print(coverage(agent))
    check(notes.get)


if __name__ == "__main__":
    set_tracing_disabled(True)
    logging.getLogger("ccs").setLevel(logging.ERROR)  # Each refusal is logged, and then repaired.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        main()
