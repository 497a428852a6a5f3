import asyncio
import functools
import inspect

from google.adk.agents import LlmAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.memory import InMemoryMemoryService
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import ToolContext
from google.genai import types
from sqlalchemy import NullPool

from ccs_adapters.google_adk import coherent
from ccs_adapters.google_adk.scripted import ScriptedLlm
from ccs_core.conformance import Call
from tests.support.steps import Steps

WHO = {"app_name": "shop", "user_id": "kim"}


def read(key: str, tool_context: ToolContext) -> str:
    return str(tool_context.state.get(key, "(nothing)"))


def write(key: str, text: str, tool_context: ToolContext) -> str:
    tool_context.state[key] = text
    return "Saved."


def add(key: str, fact: str, tool_context: ToolContext) -> str:
    return write(key, f"{tool_context.state.get(key, '')}\n{fact}".strip(), tool_context)


def think() -> str:
    return "Go on."


def call(tool, **arguments):
    return Call(tool, arguments)


def agent(model, name="ana", tools=(), **settings):
    llm = ScriptedLlm(respond=model.arespond)
    return LlmAgent(name=name, model=llm, tools=[read, write, add, think, *tools], **settings)


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        return asyncio.run(test(*args, **kwargs))

    run.__signature__ = inspect.signature(test)
    del run.__wrapped__
    return run


class Site:
    """The services of one deployment. Without a core, its runners are plain."""

    def __init__(self, storage, core, **options):
        self.core, self.options = core, options
        self.artifacts, self.memory = InMemoryArtifactService(), InMemoryMemoryService()
        if storage == "in memory":
            self.sessions = InMemorySessionService()
        elif storage == "sqlite":
            self.sessions = SqliteSessionService("sessions.db")
        else:
            self.sessions = DatabaseSessionService(storage, poolclass=NullPool)

    def runner(self, root):
        services = {"artifact_service": self.artifacts, "memory_service": self.memory}
        kind = "agent" if hasattr(root, "sub_agents") else "node"
        runner = Runner(app_name="shop", session_service=self.sessions, **{kind: root}, **services)
        return coherent(runner, core=self.core, **self.options) if self.core else runner

    async def session(self, state=None):
        self.loop = asyncio.get_running_loop()
        return (await self.sessions.create_session(**WHO, state=state)).id

    def events(self, root, session, text="Go.", **options):
        message = types.UserContent(text)
        return self.runner(root).run_async(
            user_id="kim", session_id=session, new_message=message, **options
        )

    async def run(self, root, session=None, **options):
        return [e async for e in self.events(root, session or await self.session(), **options)]

    def meanwhile(self, root, session=None):
        """A step of a script: another run, from start to end, while the model thinks."""
        return lambda: asyncio.run_coroutine_threadsafe(self.run(root, session), self.loop).result()

    async def get(self, session=None):
        return await self.sessions.get_session(**WHO, session_id=session or await self.session())

    async def state(self, session=None):
        return (await self.get(session)).state


def bob_writes(site, key, text="milk\neggs"):
    return site.meanwhile(agent(Steps(call("write", key=key, text=text)), "bob"))
