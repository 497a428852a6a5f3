"""Runs the conformance suite on real `AssistantAgent`s, teams and memories."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, TypeVar

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow
from autogen_agentchat.tools import AgentTool
from autogen_core import FunctionCall
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.model_context import BufferedChatCompletionContext
from autogen_core.models import (
    AssistantMessage,
    CreateResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    ModelInfo,
    RequestUsage,
    SystemMessage,
)
from autogen_ext.memory.canvas import TextCanvas, TextCanvasMemory
from autogen_ext.models.replay import ReplayChatCompletionClient

from ccs_adapters.autogen import coherent
from ccs_core.conformance import (
    Call,
    Driver,
    Memory,
    Message,
    Prompt,
    Role,
    ScriptedModel,
    TextMemory,
)
from ccs_core.kit import new_id

T = TypeVar("T", AssistantAgent, GraphFlow, TextCanvasMemory, ListMemory)

_ONE_PROCESS = "the canvas lives in one process"


class ScriptedClient(ReplayChatCompletionClient):
    """A `ScriptedModel` as an AutoGen model client."""

    def __init__(self, model: ScriptedModel) -> None:
        info = ModelInfo(
            vision=False,
            function_calling=True,
            json_output=False,
            family="unknown",
            structured_output=False,
            multiple_system_messages=True,
        )
        super().__init__([], info)
        self.model = model

    async def create(self, messages: Sequence[LLMMessage], **_: Any) -> CreateResult:
        reply = await self.model.arespond(m for message in messages for m in _neutral(message))
        usage = RequestUsage(prompt_tokens=0, completion_tokens=0)
        if isinstance(reply, str):
            return CreateResult(finish_reason="stop", content=reply, usage=usage, cached=False)
        calls = [FunctionCall(new_id(), json.dumps(call.arguments), call.tool) for call in reply]
        return CreateResult(
            finish_reason="function_calls", content=calls, usage=usage, cached=False
        )

    async def create_stream(
        self, messages: Sequence[LLMMessage], **_: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        result = await self.create(messages)
        if isinstance(result.content, str):
            yield result.content
        yield result


def _neutral(message: LLMMessage) -> Iterator[Message]:
    if isinstance(message, FunctionExecutionResultMessage):
        yield from (Message("tool", result.content) for result in message.content)
    elif isinstance(message, AssistantMessage):
        text = message.content
        if not isinstance(text, str):
            text = "\n".join(f"{call.name} {call.arguments}" for call in text)
        yield Message("assistant", text)
    else:
        yield Message(
            "system" if isinstance(message, SystemMessage) else "user", str(message.content)
        )


class _Storage(TextCanvas):
    """AutoGen's canvas, with a hook under any wrapper."""

    hook: Callable[[], None] | None = None

    def add_or_update_file(self, filename: str, new_content: Any) -> None:
        hook, self.hook = self.hook, None
        if hook:
            hook()
        super().add_or_update_file(filename, new_content)


class _Canvas(TextMemory):
    def __init__(self, wrap: Callable[[TextCanvasMemory], TextCanvasMemory]) -> None:
        self._storage = _Storage()
        self.memory = wrap(TextCanvasMemory(self._storage))
        super().__init__()

    def get(self, key: str) -> str | None:
        return self.memory.canvas.get_latest_content(key) or None

    def put(self, key: str, text: str) -> None:
        self.memory.canvas.add_or_update_file(key, text)

    seed = put

    def tools(self) -> list[Any]:
        return [self.memory.get_update_file_tool(), *super().tools()]

    def read(self, key: str) -> list[Call]:
        return []

    def shown(self, prompt: Prompt, key: str) -> str:
        heading = f"File: {key} (rev"
        snapshots = [message.text for message in prompt.messages if heading in message.text]
        return "".join(snapshots[-1:]).partition(heading)[2].partition("\nFile: ")[0]

    def write(self, key: str, text: str) -> Call:
        return Call("update_file", {"filename": key, "new_content": text})

    def forget(self, key: str) -> None:
        asyncio.run(self.memory.clear())

    def stored(self, key: str) -> str | None:
        return TextCanvas.get_latest_content(self.memory.canvas, key) or None

    def edit_outside(self, key: str, text: str) -> None:
        TextCanvas.add_or_update_file(self._storage, key, text)

    def before_next_save(self, hook: Callable[[], None]) -> None:
        self._storage.hook = hook


class _List(Memory):
    """For the scenario that only adds, which the canvas can't."""

    def __init__(self, wrap: Callable[[ListMemory], ListMemory]) -> None:
        self.memory = wrap(ListMemory())

    def tools(self) -> list[Any]:
        return [self.remember]

    async def remember(self, fact: str) -> str:
        """Add a fact to the memory."""
        await self.memory.add(MemoryContent(content=fact, mime_type="text/plain"))
        return "Saved."

    def read(self, key: str) -> list[Call]:
        return []

    def append(self, key: str, line: str) -> Call:
        return Call("remember", {"fact": line})

    def write(self, key: str, text: str) -> Call:
        return self.append(key, text)

    def seed(self, key: str, text: str) -> None:
        asyncio.run(self.remember(text))

    def forget(self, key: str) -> None:
        asyncio.run(self.memory.clear())

    def stored(self, key: str) -> str | None:
        return "\n".join(str(entry.content) for entry in self.memory.content) or None


class AutoGenDriver(Driver):
    packages = ("autogen-agentchat", "autogen-ext")
    memory_exceptions: ClassVar[Mapping[str, str]] = {
        "other-process": _ONE_PROCESS,
        "resumed-run": _ONE_PROCESS,
        "crash-mid-write": _ONE_PROCESS,
        "append-then-overwrite": "the canvas has no append, and a list no overwrite",
    }
    _memory: _Canvas | _List | None = None

    def memory(self) -> Memory:
        self._memory = _List(self._wrap) if self.scenario == "appends" else _Canvas(self._wrap)
        return self._memory

    def delegate(self, helper: Role) -> Call:
        return Call(helper.name, {"task": "Do your part."})

    def run(self, roles: Sequence[Role]) -> None:
        asyncio.run(self._run(roles))

    async def _run(self, roles: Sequence[Role]) -> None:
        # Tools wait for each other, and the default pool may be too small for that.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        agents = [self._agent(role) for role in roles]
        runner: AssistantAgent | GraphFlow
        if len(agents) == 1:
            runner = self._wrap(agents[0])
        else:
            graph = DiGraphBuilder()
            for agent in agents:
                graph.add_node(agent)
            runner = self._wrap(GraphFlow([*agents], graph.build()))
        saved = {
            agent: self.folder / f"{role.conversation}-{role.name}.json"
            for role, agent in zip(roles, agents, strict=True)
            if role.conversation
        }
        for agent, path in saved.items():
            if path.exists():
                await agent.load_state(json.loads(path.read_text("utf-8")))
        await runner.run(task="Do your part.")
        for agent, path in saved.items():
            path.write_text(json.dumps(await agent.save_state()), "utf-8")

    def _agent(self, role: Role) -> AssistantAgent:
        memory = self._memory if role.memory else None
        tools = [*role.tools, *(memory.tools() if memory else ())]
        if role.helper:
            tools.append(AgentTool(self._agent(role.helper), return_value_as_last_message=True))
        return AssistantAgent(
            role.name,
            ScriptedClient(role.model),
            tools=tools,
            memory=[memory.memory] if memory else None,
            model_context=BufferedChatCompletionContext(role.window) if role.window else None,
            max_tool_iterations=20,
        )

    def _wrap(self, thing: T) -> T:
        return thing if self.options is None else coherent(thing, **self.options)
