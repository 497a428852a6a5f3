"""The stock file tools that a CrewAI agent can have."""

from collections.abc import Iterator, Mapping
from typing import Any

from ccs_adapters.crewai import seams
from ccs_core.kit import FileUse, StockTool, stock


def stock_tool(tool: Any) -> StockTool | None:
    """For a tool, its structured twin or its bound `run`."""
    tool = seams.tool_behind(tool)
    if name := seams.name_on_server(tool):
        return stock.filesystem_server(name, stock.command_in(seams.client_factory_of(tool)))
    base = getattr(tool, "base_dir", None)

    def reads(given: Mapping[str, Any]) -> Iterator[FileUse]:
        path, (default, label) = given.get("file_path"), seams.default_file_of(tool)
        yield FileUse("read", stock.under(base, path if path and path != label else default))

    def writes(given: Mapping[str, Any]) -> Iterator[FileUse]:
        folder = stock.under(base, given.get("directory") or ".")
        path = stock.under(folder, given.get("filename"))
        replaces = stock.is_true(given.get("overwrite"))
        yield FileUse("write" if replaces else "create", path, given.get("content"))

    if stock.is_a(tool, "crewai_tools", "FileReadTool"):
        return StockTool(reads, stock.rooted(base), writes=False)
    if stock.is_a(tool, "crewai_tools", "FileWriterTool"):
        return StockTool(writes, stock.rooted(base), reads=False)
    return None
