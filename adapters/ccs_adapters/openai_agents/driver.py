"""The conformance driver. The framework's own memory is one session that all the roles share."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, cast

from agents import Agent, RunConfig, Runner, SQLiteSession, Tool, function_tool
from agents.memory import OpenAIResponsesCompactionSession
from agents.run_config import CallModelData, ModelInputData

from ccs_adapters.openai_agents import coherent, items
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from ccs_core.conformance import Call, Driver, Memory, Prompt, Role

_ONLY_ADDS = "a session only grows: no turn replaces a value"


class OpenAIAgentsDriver(Driver):
    packages = ("openai-agents",)
    environment: ClassVar[Mapping[str, str]] = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    memory_exceptions: ClassVar[Mapping[str, str]] = {
        "same-increment": _ONLY_ADDS,
        "same-content": _ONLY_ADDS,
        "merge": _ONLY_ADDS,
        "separate-keys": "a session has no keys",
        "handed-off": "an agent that runs as a tool is not given its caller's session",
    }
    before_save: Callable[[], None] | None = None

    def run(self, roles: Sequence[Role]) -> None:
        async def run_all() -> None:
            # Sync tools run in the default pool, and may wait there for one another.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
            await asyncio.gather(*map(self._run, roles))

        asyncio.run(run_all())

    async def _run(self, role: Role) -> None:
        agent = self._agent(role)
        if self.options is not None:
            agent = coherent(agent, **self.options)
        with ExitStack() as stack:
            name = "shared" if role.memory else role.conversation
            session = self.wrapped(stack.enter_context(self.storage(name))) if name else None
            trim = partial(_keep_last, role.window) if role.window else None
            config = RunConfig(tracing_disabled=True, call_model_input_filter=trim)
            await Runner.run(agent, "Go.", session=session, max_turns=20, run_config=config)

    def _agent(self, role: Role) -> Agent[Any]:
        functions = [*role.tools, say] if role.memory else role.tools
        tools: list[Tool] = [function_tool(function) for function in functions]
        if role.helper:
            tools.append(self._agent(role.helper).as_tool(role.helper.name, "Ask a helper."))
        model = ScriptedSdkModel(role.model.arespond)
        return Agent(name=role.name, instructions="Keep the notes.", model=model, tools=tools)

    def delegate(self, helper: Role) -> Call:
        return Call(helper.name, {"input": "Go."})

    def memory(self) -> Memory:
        return _SessionMemory(self)

    def storage(self, session_id: str = "shared") -> "closing[SQLiteSession]":
        driver = self

        class Storage(SQLiteSession):
            async def add_items(self, items: list[Any]) -> None:
                hook, driver.before_save = driver.before_save, None
                if hook:
                    hook()
                await super().add_items(items)

        return closing(Storage(session_id, self.folder / "sessions.db"))

    def wrapped(self, session: Any) -> Any:
        return session if self.options is None else coherent(session, core=self.options["core"])


def _keep_last(count: int, data: CallModelData[Any]) -> ModelInputData:
    """The SDK's way to truncate within a run. A result goes when its call does."""
    kept = data.model_data.input[-count:]
    calls = {items.field(item, "call_id") for item in kept if items.is_call(item)}
    kept = [item for item in kept if items.field(item, "call_id") in {None, *calls}]
    return ModelInputData(kept, data.model_data.instructions)


def say(text: str) -> str:
    """Put something on record in this chat."""
    return text


class _SessionMemory(Memory):
    """All keys are the one chat. A model reads it in its prompt, and writes by what it says."""

    def __init__(self, driver: OpenAIAgentsDriver) -> None:
        self._driver = driver

    def read(self, key: str) -> list[Call]:
        return []

    def shown(self, prompt: Prompt, key: str) -> str:
        return prompt.text

    def write(self, key: str, text: str) -> Call:
        return Call("say", {"text": text})

    def append(self, key: str, line: str) -> Call:
        return self.write(key, line)

    def seed(self, key: str, text: str) -> None:
        self._use(lambda session: self._driver.wrapped(session).add_items([_note(text)]))

    def forget(self, key: str) -> None:
        self._use(lambda session: self._driver.wrapped(session).clear_session())

    def stored(self, key: str) -> str | None:
        return _text(self._use(lambda session: session.get_items())) or None

    def consolidate(self, key: str, rewrite: Callable[[str], str]) -> None:
        async def compact(*, input: list[Any], **_: object) -> object:
            summary = await asyncio.to_thread(rewrite, _text(input))
            return SimpleNamespace(output=[_note(summary)], usage=None)

        def compacting(session: SQLiteSession) -> Any:
            client = cast(Any, SimpleNamespace(responses=SimpleNamespace(compact=compact)))
            layer = OpenAIResponsesCompactionSession("shared", session, client=client)
            return self._driver.wrapped(layer).run_compaction({"force": True})

        self._use(compacting)

    def edit_outside(self, key: str, text: str) -> None:
        self._use(lambda session: session.add_items([_note(text)]))

    def before_next_save(self, hook: Callable[[], None]) -> None:
        self._driver.before_save = hook

    def _use(self, step: Callable[[SQLiteSession], Any]) -> Any:
        with self._driver.storage() as session:
            return asyncio.run(step(session))


def _note(text: str) -> Any:
    return {"role": "user", "content": text}


def _text(stored: list[Any]) -> str:
    return "\n".join(map(items.text_of, stored))
