"""The core's ready-made memory tools as LangChain tools."""

from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from ccs_adapters.langgraph.conversation import Call
from ccs_adapters.langgraph.runs import Here
from ccs_core import calls
from ccs_core.concurrency import offload
from ccs_core.core import CoherenceAdapterCore
from ccs_core.views.current import acting


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[BaseTool]:
    """Read, write, append, edit, forget and list, on the shared keys that start with `prefix`."""
    return [_as_tool(tool) for tool in calls.memory_tools(core, prefix=prefix)]


def _as_tool(tool: calls.MemoryTool) -> BaseTool:
    def run(**arguments: Any) -> str:
        current = acting.get()
        call = current.innermost() if isinstance(current, Here) else None
        if not isinstance(call, Call):
            return tool.run(**arguments)
        with call.current():  # The read tool asks the call what its model's prompt holds.
            return tool.run(**arguments)

    async def arun(**arguments: Any) -> str:
        return await offload(run, **arguments)

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.arguments,
        func=run,
        coroutine=arun,
    )
