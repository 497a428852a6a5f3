"""Tool calls: the ready-made memory tools, and the workbench that guards each call."""

from asyncio import Lock
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from autogen_core import CancellationToken
from autogen_core.tools import (
    BaseTool,
    StaticStreamWorkbench,
    TextResultContent,
    ToolResult,
    ToolSchema,
    Workbench,
)
from pydantic import BaseModel

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.canvas import Refused, refused_this_turn
from ccs_adapters.autogen.dumps import dump_tool
from ccs_adapters.autogen.edits import Edits, edits
from ccs_adapters.autogen.file_tools import stock_tool
from ccs_adapters.autogen.memories import end_edits
from ccs_core import CoherenceAdapterCore, calls
from ccs_core.calls import GuardedAgent, ToolCall
from ccs_core.kit import FirstComeFirstServed


@dataclass
class Calls:
    """What the tool calls of one turn share."""

    refusals: dict[str, Refused] = field(default_factory=dict)
    own_versions: dict[str, dict[int, str]] = field(default_factory=dict)
    starts: Lock = field(default_factory=Lock)
    """Plain AutoGen starts a round's tools in the model's order. A gate's I/O must not mix it."""
    ready_made: FirstComeFirstServed = field(default_factory=FirstComeFirstServed)


_calls: ContextVar[Calls | None] = ContextVar("ccs_autogen_calls", default=None)


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[BaseTool[Any, Any]]:
    """Tools to read, write, append to, edit, forget and list the keys that start with `prefix`.

    Without `core`, they use the one that their agent was wrapped with.
    """
    return [MemoryTool(tool, core, prefix) for tool in calls.memory_tools(core, prefix=prefix)]


class MemoryTool(BaseTool[BaseModel, Any]):
    def __init__(
        self, tool: calls.MemoryTool, core: CoherenceAdapterCore | None, prefix: calls.Prefix
    ) -> None:
        super().__init__(tool.arguments, str, tool.name, tool.description)
        self._tool = tool
        self._core = core
        self._prefix = prefix

    async def run(self, args: BaseModel, cancellation_token: CancellationToken) -> str:
        turn = _calls.get()
        async with turn.ready_made.lock() if turn else nullcontext():
            return await self._tool.arun(**dict(args))

    def dump_component(self) -> Any:
        return dump_tool(self.name, self._core, self._prefix)


class GuardedWorkbench(StaticStreamWorkbench):
    """Stands in for any workbench for one turn. Only this class gets its events streamed."""

    def __init__(
        self,
        workbench: Workbench,
        agent: GuardedAgent,
        shared: Calls,
        ended: Callable[[ToolCall, ToolResult], None],
    ) -> None:
        super().__init__([])
        self._workbench = workbench
        self._agent = agent
        self._shared = shared
        self._ended = ended

    async def list_tools(self) -> list[ToolSchema]:
        return await self._workbench.list_tools()

    async def call_tool_stream(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> AsyncGenerator[Any, None]:
        """AutoGen drains this in a task of its own, so the context that it sets is the call's."""
        stock = stock_tool(self._workbench, name) if self._agent.has_files else None
        call, result = self._agent.tool_call(name, call_id, arguments or {}, stock=stock), None
        errors: list[Exception] = []
        remarks: list[str] = []
        _calls.set(shared := self._shared)
        refused_this_turn.set(shared.refusals)
        edits.set(done := Edits(shared.own_versions))

        async def finish_edits() -> None:
            remarks.extend(await end_edits(done))

        try:
            async with AsyncExitStack() as stack:
                async with shared.starts:
                    await stack.enter_async_context(call)
                stack.push_async_callback(finish_edits)
                if not call.refusal:
                    workbench = seams.for_this_call(self._workbench, errors)
                    request: dict[str, Any] = {
                        "name": name,
                        "arguments": arguments,
                        "cancellation_token": cancellation_token,
                        "call_id": call_id,
                    }
                    if isinstance(workbench, StaticStreamWorkbench):
                        async for item in workbench.call_tool_stream(**request):
                            if isinstance(item, ToolResult):
                                result = item
                            else:
                                yield item
                    else:
                        result = await workbench.call_tool(**request)
                call.result = result and result.result
                if result and result.is_error:  # The call must end as the tool did.
                    raise _Failed from (errors[-1] if errors else None)
        except _Failed:
            pass
        except Exception as error:  # If a workbench raises, the agent waits for ever.
            result = _error(name, str(error))
        if call.refusal or result is None:
            result = _error(name, call.with_refusal(result and result.to_text()))
        self._ended(call, result)
        if remarks := [*filter(None, [call.take_remarks(), *remarks])]:
            parts = [*result.result, *(TextResultContent(content=words) for words in remarks)]
            result = result.model_copy(update={"result": parts})
        yield result


class _Failed(Exception):
    pass


def _error(name: str, text: str) -> ToolResult:
    return ToolResult(name=name, result=[TextResultContent(content=text)], is_error=True)
