"""Around each command of one memory tool."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from anthropic.tools import ToolError

from ccs_adapters.anthropic import seams
from ccs_adapters.anthropic.conversations import Conversations
from ccs_core.calls import Guard, ToolCall
from ccs_core.kit import StockTool, Uncopied, acting, offload, stock

_MEMORIES = "/memories"


def stock_tool(folder: Path, *, replaces: bool) -> StockTool:
    """`folder` is the one that the model knows as /memories."""

    def locate(given: object) -> Path | None:
        if isinstance(given, str) and given.startswith(_MEMORIES):
            return stock.inside(folder, given.removeprefix(_MEMORIES))
        return None

    uses = partial(stock.editor_uses, locate, replaces=replaces)
    return StockTool(uses, stock.rooted(folder.parent))


class GuardedTool(Uncopied):
    """Stands in for both `call` and `execute`, since apps use either and override either."""

    def __init__(self, guard: Guard, name: str, tool: StockTool) -> None:
        self.guard, self.name, self.stock = guard, name, tool
        self._conversations = Conversations(guard, name)

    def run(self, original: Callable[[Any], Any], command: Any) -> Any:
        if self._is_running():
            return original(command)
        agent = self._conversations.enter(caller := seams.caller())
        leave = partial(self._conversations.leave, caller, agent)
        try:
            with agent.tool_call("memory", None, _arguments(command), stock=self.stock) as call:
                if not call.refusal:
                    call.result = original(command)
        except ToolError:
            leave(is_heard=False)
            raise
        return _answer(call, leave(is_heard=True, answer=call.result))

    async def arun(self, original: Callable[[Any], Awaitable[Any]], command: Any) -> Any:
        if self._is_running():
            return await original(command)
        agent = await offload(self._conversations.enter, caller := seams.caller())
        leave = partial(self._conversations.leave, caller, agent)
        call = agent.tool_call("memory", None, _arguments(command), stock=self.stock)
        try:
            async with call:
                if not call.refusal:
                    call.result = await original(command)
        except ToolError:
            await offload(leave, is_heard=False)
            raise
        return _answer(call, await offload(leave, is_heard=True, answer=call.result))

    def _is_running(self) -> bool:
        return isinstance(call := acting.get(), ToolCall) and call.stock is self.stock


def _arguments(command: object) -> Mapping[str, Any]:
    return command if isinstance(command, Mapping) else getattr(command, "__dict__", {})


def _answer(call: ToolCall, notice: str | None) -> Any:
    """The conversation may be kept on the server, so our words go inside the result."""
    words = "\n".join(filter(None, [call.refusal, call.take_remarks(), notice]))
    if call.refusal:
        raise ToolError(words)
    result: Any = call.result
    if not words:
        return result
    return f"{result}\n{words}" if isinstance(result, str) else [*result, _text(words)]


def _text(words: str) -> dict[str, str]:
    return {"type": "text", "text": words}
