"""The stock file tools that an agent can have: the harness's `FileSystem`, and an MCP server's."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai import RunContext, ToolDefinition

from ccs_core.kit import StockTool, stock

FILE_TOOLS: Mapping[str, Any] = {"read_file": "read", "write_file": "write", "edit_file": "edit"}


def is_file_system(capability: object) -> bool:
    return stock.is_a(capability, "pydantic_ai_harness", "FileSystem")


def is_served(toolset: object) -> bool:
    return type(toolset).__module__ == "pydantic_ai.mcp"


def is_local(workspace: Any) -> bool:
    return bool(workspace.ref and workspace.ref.provider == "local")


async def stock_tool(ctx: RunContext[Any], tool: ToolDefinition) -> StockTool | None:
    owner: Any = ctx.capabilities.get(tool.capability_id or "")
    if is_file_system(owner := getattr(owner, "wrapped", owner)) and is_local(ctx.workspace):
        folder = await ctx.workspace.resolve(str(owner.working_dir or "."))
        return stock.by_suffix(tool.name, FILE_TOOLS, folder)
    found: Any = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(tool.name)
    while hasattr(found, "source_tool"):  # Under each combined toolset.
        found = found.source_tool
    toolset: Any = getattr(found, "toolset", None)
    while hasattr(toolset, "wrapped"):
        toolset = toolset.wrapped
    if not is_served(toolset):
        return None
    command, names = stock.command_in(toolset), (tool.name, tool.name.partition("_")[2])
    return next(filter(None, (stock.filesystem_server(name, command) for name in names)), None)
