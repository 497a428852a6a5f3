"""The conformance driver."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from ccs_adapters.pydantic_ai import coherent
from ccs_adapters.pydantic_ai.scripted import scripted_model
from ccs_core.conformance import Call, Driver, Memory, NotApplicable, Role


class PydanticAIDriver(Driver):
    packages = ("pydantic-ai-slim",)
    environment: ClassVar[Mapping[str, str]] = {
        "PYDANTIC_AI_NO_VERSION_CHECK": "1",
        "PYDANTIC_AI_NO_BANNER": "1",
    }

    def run(self, roles: Sequence[Role]) -> None:
        with ThreadPoolExecutor(len(roles)) as pool:
            list(pool.map(lambda role: asyncio.run(self._run(role)), roles))

    async def _run(self, role: Role) -> str:
        async def ask_helper() -> str:
            """Ask a helper."""
            return await self._run(role.helper or role)

        def keep_last(history: list[ModelMessage]) -> list[ModelMessage]:
            return [history[0], *history[1:][-(role.window or 0) :]]

        agent: Agent[Any, str] = Agent(
            scripted_model(role.model.arespond),
            name=role.name,
            instructions="Keep the notes.",
            tools=[*role.tools, *([ask_helper] if role.helper else [])],
            capabilities=[ProcessHistory(keep_last)] if role.window else [],
        )
        if self.options is not None:
            coherent(agent, **self.options)
        saved, history = self.folder / f"{role.conversation}.json", None
        if role.conversation and saved.exists():
            history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
        result = await agent.run("Go.", message_history=history)
        if role.conversation:
            saved.write_bytes(result.all_messages_json())
        return result.output

    def delegate(self, helper: Role) -> Call:
        return Call("ask_helper", {})

    def memory(self) -> Memory:
        raise NotApplicable("its memory is in another package, and no tool of that replaces a text")
