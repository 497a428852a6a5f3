"""The volume's memory tools, served to one connection."""

from contextlib import suppress
from inspect import Signature, signature
from typing import Any

from ccs_adapters.mcp import seams
from ccs_core import CoherenceError, CoherentVolume, Conflict, LedgerError
from ccs_core.calls import Guard, MemoryTool, ToolCall
from ccs_core.calls.file_news import file_news
from ccs_core.calls.volume_tools import ReadAsBytes, volume_tools
from ccs_core.concurrency import offload
from ccs_core.files.volume import files_of
from ccs_core.forks import mutex

_INSTRUCTIONS = (
    "Memory files that other agents and people edit too. Paths start from the memory's folder. "
    "Read a file before you replace it. If a write is refused, do what the refusal says, so "
    "that your change and the other one are both kept."
)
_WRITERS = {"memory_write", "memory_append", "memory_edit", "memory_forget"}


def build_server(volume: CoherentVolume, name: str, session: str | None = None) -> Any:
    """A server with one view, for one connection. On stdio, each connection is a process."""
    connection = _Connection(volume, name, session)
    server = seams.new_server("ccs-memory", _INSTRUCTIONS)
    for tool in volume_tools(volume):
        server.add_tool(
            connection.handler(tool),
            name=tool.name,
            description=tool.description,
            annotations=seams.hints(read_only=tool.name not in _WRITERS),
            structured_output=False,
        )
    return server


class _Connection:
    """A server can't see its model's turns, so it counts each answer as the start of a new one."""

    def __init__(self, volume: CoherentVolume, name: str, session: str | None) -> None:
        self._files = files_of(volume)
        self._agent = Guard(core=volume.core, session=session).agent(name)
        self._agent.turns_on(self._files.engine).begin()
        self._mutex = mutex()

    def handler(self, tool: MemoryTool) -> Any:
        async def handle(**arguments: Any) -> Any:
            return await self._call(tool, arguments)

        handle.__name__ = tool.name
        parameters = list(signature(tool.run).parameters.values())
        handle.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return handle

    async def _call(self, tool: MemoryTool, arguments: dict[str, Any]) -> Any:
        call = self._agent.tool_call(tool.name, None, arguments)
        # Copy the view now, so that a parallel read that ends later doesn't allow this write.
        call.view_on(self._files.engine)
        failure: Exception | None = None
        try:
            with call.current():
                answer = call.result = await tool.arun(**arguments)
        except (CoherenceError, OSError) as error:
            failure = error
            answer = str(error) if isinstance(error, Conflict) else f"Failed: {error}"
            if isinstance(error, ReadAsBytes):
                call.result = answer
        except BaseException as error:
            await call.afinish(error)
            raise
        notice = await offload(self._finish, call, failure)
        return seams.result([answer, notice] if notice else [answer], failed=failure is not None)

    def _finish(self, call: ToolCall, failure: Exception | None) -> str | None:
        with self._mutex, suppress(LedgerError):  # The call's own outcome must still get through.
            call.finish(None if isinstance(failure, ReadAsBytes) else failure)
            self._agent.tracker.handed_over(str(call.result))
            return file_news(self._agent, [self._files])
        return None
