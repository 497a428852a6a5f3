"""Running one function for the agent whose model asked for it."""

from collections.abc import Awaitable, Callable
from typing import Any

from ccs_adapters.autogen_classic.speakers import Speaker
from ccs_adapters.autogen_classic.variables import Variables
from ccs_core import CoherenceError
from ccs_core.kit import Asked, StockTool, offload, stock

Outcome = tuple[bool, dict[str, Any]]
"""Whether the function returned, and the message with its result."""

_RAISED = CoherenceError("The tool raised an error, which AutoGen has put into words.")


class Execution:
    def __init__(self, executor: Any, speaker: Speaker, asked: Asked) -> None:
        self._speaker, self._asked = speaker, asked
        known = stock_tool(executor, asked.tool) if speaker.view.has_files else None
        self._call = speaker.tool_call(asked, run=executor, stock=known)
        self._variables = Variables(executor, self._call, speaker.guard)

    def run(self, execute: Callable[[], Outcome]) -> Outcome:
        outcome = None
        try:
            if not self._call.begin().refusal:
                with self._call.current(), self._variables.watched():
                    outcome = execute()
        finally:
            answer = self._finish(outcome)
        return answer

    async def arun(self, execute: Callable[[], Awaitable[Outcome]]) -> Outcome:
        outcome = None
        try:
            if not (await self._call.abegin()).refusal:
                with self._call.current(), self._variables.watched():
                    outcome = await execute()
        finally:
            answer = await offload(self._finish, outcome)
        return answer

    def _finish(self, outcome: Outcome | None) -> Outcome:
        returned, message = outcome or (False, {"name": self._asked.tool, "role": "function"})
        try:
            if returned:
                message["content"] = self._variables.save(message["content"])
                self._call.result = getattr(message["content"], "message", message["content"])
        finally:
            refusal = self._speaker.finish(self._asked, self._call, None if returned else _RAISED)
        return (False, message | {"content": refusal}) if refusal else (returned, message)


def stock_tool(agent: Any, name: str) -> StockTool | None:
    """AutoGen has no file tools of its own. Apps bring an MCP server's, which we know by name."""
    return stock.filesystem_server(name) if is_served(agent.function_map.get(name)) else None


def is_served(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("autogen.mcp")
