"""The conformance driver. The framework's own memory is the `user:` state of one user."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ClassVar

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.events import Event
from google.adk.plugins.context_filter_plugin import ContextFilterPlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

from ccs_adapters.google_adk import coherent
from ccs_adapters.google_adk.scripted import ScriptedLlm
from ccs_core.conformance import Call, Driver, Memory, NotApplicable, Role, TextMemory, on_a_thread
from ccs_core.kit import new_id

_WHO: Any = {"app_name": "notes", "user_id": "user"}
_NO_DELETE = "a key of the state can't be deleted"
_context: ContextVar[Any] = ContextVar("ccs_adk_tool_context")


class GoogleADKDriver(Driver):
    packages = ("google-adk",)
    environment: ClassVar[Mapping[str, str]] = {"OTEL_SDK_DISABLED": "true"}
    memory_exceptions: ClassVar[Mapping[str, str]] = {
        "failed-save": "a failed save ends the run with its error, before any model hears of it",
    }
    before_save: Callable[[], None] | None = None
    _state: TextMemory | None = None

    def run(self, roles: Sequence[Role]) -> None:
        with ThreadPoolExecutor(len(roles)) as pool:
            list(pool.map(lambda role: asyncio.run(self._run(role)), roles))

    async def _run(self, role: Role) -> None:
        def keep_last(contents: list[types.Content]) -> list[types.Content]:
            return [contents[0], *contents[1:][-(role.window or 0) :]]

        plugins: list[Any] = [ContextFilterPlugin(custom_filter=keep_last)] if role.window else []
        app = App(name=_WHO["app_name"], root_agent=self._agent(role), plugins=plugins)
        in_memory = not (role.memory or role.conversation)
        service = InMemorySessionService() if in_memory else self.service()
        runner = Runner(app=app, session_service=service, auto_create_session=True)
        if self.options is not None:
            coherent(runner, **self.options)
        message, session = types.UserContent("Go."), role.conversation or new_id()
        async for _ in runner.run_async(user_id="user", session_id=session, new_message=message):
            pass

    def _agent(self, role: Role) -> LlmAgent:
        own = self._state.tools() if role.memory and self._state else []
        tools: list[Any] = [on_a_thread(tool) for tool in (*role.tools, *own)]
        return LlmAgent(
            name=role.name,
            model=ScriptedLlm(respond=role.model.arespond),
            instruction="Keep the notes.",
            tools=[*tools, *([AgentTool(self._agent(role.helper))] if role.helper else [])],
            before_tool_callback=_note_context,
        )

    def delegate(self, helper: Role) -> Call:
        return Call(helper.name, {"request": "Go."})

    def memory(self) -> Memory:
        self._state = _UserState(self)
        return self._state

    def service(self) -> SqliteSessionService:
        driver = self

        class Service(SqliteSessionService):
            async def append_event(self, session: Any, event: Event) -> Event:
                if event.actions.state_delta and driver.before_save:
                    hook, driver.before_save = driver.before_save, None
                    hook()
                return await super().append_event(session, event)

        return Service(str(self.folder / "sessions.db"))


def _note_context(tool: object, args: object, tool_context: object) -> None:
    _context.set(tool_context)


class _UserState(TextMemory):
    def __init__(self, driver: GoogleADKDriver) -> None:
        super().__init__()
        self._driver = driver

    def get(self, key: str) -> str | None:
        return _context.get().state.get(f"user:{key}")  # type: ignore[no-any-return]

    def put(self, key: str, text: str) -> None:
        _context.get().state[f"user:{key}"] = text

    def seed(self, key: str, text: str) -> None:
        asyncio.run(self._driver.service().create_session(**_WHO, state={f"user:{key}": text}))

    edit_outside = seed

    def forget(self, key: str) -> None:
        raise NotApplicable(_NO_DELETE)

    def stored(self, key: str) -> str | None:
        return asyncio.run(self._driver.service().get_user_state(**_WHO)).get(key)

    def before_next_save(self, hook: Callable[[], None]) -> None:
        self._driver.before_save = hook
