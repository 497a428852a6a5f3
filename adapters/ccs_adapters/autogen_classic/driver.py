"""The conformance driver. Each role is an assistant in a chat with its executor."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from typing import ClassVar

from autogen import ConversableAgent, __version__, register_function

from ccs_adapters.autogen_classic import coherent
from ccs_adapters.autogen_classic.scripted import LLM_CONFIG, quietly, use_script
from ccs_core.conformance import Call, Driver, Memory, NotApplicable, Role, on_a_thread


class ClassicDriver(Driver):
    packages = tuple(  # It has gone by all of these.
        name
        for name in ("autogen", "ag2", "pyautogen", "autogen-agentchat")
        if any(found.version == __version__ for found in distributions(name=name))
    )
    environment: ClassVar[Mapping[str, str]] = {"ANONYMIZED_TELEMETRY": "False"}

    def run(self, roles: Sequence[Role]) -> None:
        def chat(role: Role) -> None:
            with quietly():
                asyncio.run(self._chat(role))

        with ThreadPoolExecutor(len(roles)) as pool:
            list(pool.map(chat, roles))

    async def _chat(self, role: Role) -> None:
        """An async chat, since only there do the calls of one turn overlap."""
        assistant = ConversableAgent(
            role.name, "Keep the notes.", llm_config=LLM_CONFIG, human_input_mode="NEVER"
        )
        executor = ConversableAgent(
            "executor",
            llm_config=False,
            human_input_mode="NEVER",
            is_termination_msg=lambda message: not message.get("tool_calls"),
        )

        async def ask_helper() -> str:
            """Ask a helper."""
            await self._chat(role.helper or role)
            return "Done."

        for tool in [*map(on_a_thread, role.tools), *([ask_helper] if role.helper else [])]:
            description = tool.__doc__ or ""
            register_function(tool, caller=assistant, executor=executor, description=description)
        use_script(assistant, role.model.respond)
        if window := role.window:
            assistant.register_hook("process_all_messages_before_reply", lambda m: m[-window:])
        if self.options is not None:
            coherent(assistant, **self.options)
        saved = self.folder / f"{role.conversation}.json"
        if role.conversation and saved.exists():
            assistant.chat_messages[executor] += json.loads(saved.read_text(encoding="utf-8"))
        await executor.a_initiate_chat(assistant, message="Go.", clear_history=False, silent=True)
        if role.conversation:
            saved.write_text(json.dumps(assistant.chat_messages[executor]), encoding="utf-8")

    def delegate(self, helper: Role) -> Call:
        return Call("ask_helper", {})

    def memory(self) -> Memory:
        raise NotApplicable("memos are only added to, and context variables stay in one process")
