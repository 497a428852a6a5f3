"""The one place that knows how the MCP SDK's 1.x and 2.x differ."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ccs_core import MissingDependency

try:
    from mcp import types
except ImportError as error:
    raise MissingDependency.for_extra("mcp", error) from error


def new_server(name: str, instructions: str) -> Any:
    try:
        if find_spec("mcp.server.mcpserver"):
            server = import_module("mcp.server.mcpserver").MCPServer
        else:
            server = import_module("mcp.server.fastmcp").FastMCP
    except (ImportError, AttributeError) as error:
        raise MissingDependency(
            f"This MCP SDK has no server class that we know ({error}). "
            "The supported range is mcp>=1.30,<3."
        ) from error
    return server(name, instructions=instructions, log_level="WARNING")


# Fields are given by their names on the wire, which both versions accept.
def result(texts: list[str], *, failed: bool) -> types.CallToolResult:
    content = [{"type": "text", "text": text} for text in texts]
    return types.CallToolResult.model_validate({"content": content, "isError": failed})


def hints(*, read_only: bool) -> types.ToolAnnotations:
    return types.ToolAnnotations.model_validate({"readOnlyHint": read_only, "openWorldHint": False})
