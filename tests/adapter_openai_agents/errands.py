"""What the tests have a second process do."""

import asyncio
import os
import pickle
import signal
import sys
from pathlib import Path

from agents import Agent, OpenAIResponsesModel, Runner, RunState, SQLiteSession, function_tool
from openai import AsyncOpenAI

from ccs_adapters.openai_agents import coherent, memory_tools
from ccs_core import CoherenceAdapterCore
from tests.adapter_openai_agents.summaries import compacting
from tests.adapter_openai_agents.support import READ, Script, said, speaker


def publisher(*steps, core=None, **details):
    @function_tool(needs_approval=True)
    def publish(text: str) -> str:
        if core:
            core.current().write("plan", text)
        return "Published."

    agent = speaker(*steps, tools=[*memory_tools(), publish], **details)
    return coherent(agent, core=core) if core else agent


def wired(core, model):
    publish = function_tool(lambda: "Published.", name_override="publish", needs_approval=True)
    return coherent(Agent(name="ana", model=model, tools=[*memory_tools(), publish]), core=core)


async def resume_on_the_wire(url, server):
    async with AsyncOpenAI(base_url=server, api_key="unused", max_retries=0) as client:
        agent = wired(CoherenceAdapterCore(url), OpenAIResponsesModel("t", client))
        state = await approved(agent, Path("state.json").read_text())
        await Runner.run(agent, state, session=coherent(SQLiteSession("chat", "chat.db")))


async def run_pickled():
    agent, session = pickle.loads(Path("pickled").read_bytes())
    agent.model, agent.tools = Script(READ), memory_tools()
    await Runner.run(agent, "From afar.", session=session)


async def trim_by_summary():
    session = coherent(SQLiteSession("chat", "chat.db"))
    count = len(await session.get_items())
    await session.clear_session()
    await session.add_items([said(f"summary of {count}")])


async def approved(agent, text):
    state = await RunState.from_string(agent, text)
    for interruption in state.get_interruptions():
        state.approve(interruption)
    return state


async def resume_agent(url):
    agent = publisher(core=CoherenceAdapterCore(url))
    await Runner.run(agent, await approved(agent, Path("state.json").read_text()))
    print(agent.model.results[-1])


async def resume_session():
    agent, session = publisher("The code is 1234."), coherent(SQLiteSession("chat", "chat.db"))
    state = await approved(agent, Path("state.json").read_text())
    print((await Runner.run(agent, state, session=session)).final_output)


async def die_while_compacting(wrapped):
    class Dying(SQLiteSession):
        async def add_items(self, items):
            os.kill(os.getpid(), signal.SIGKILL)

    session = compacting(Dying("chat", "chat.db"))
    await (coherent(session) if wrapped == "True" else session).run_compaction({"force": True})


async def append(folder, name):
    path = Path("chat.db").resolve()
    os.chdir(folder)
    session = coherent(SQLiteSession("chat", path))
    await asyncio.gather(*(session.add_items([said(f"{name}{n}")]) for n in range(20)))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
