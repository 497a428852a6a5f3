"""The stock file tools of the Agents SDK: apply-patch, and an MCP filesystem server's."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from agents import FunctionTool, apply_diff

from ccs_adapters.openai_agents import seams
from ccs_core.kit import FileUse, StockTool, stock

_TEXT = "the new file's text"
"""What a repair calls it. The model gives it as a diff."""


def served_tool(tool: FunctionTool) -> StockTool | None:
    server, name = seams.served_by(tool)
    return stock.filesystem_server(name, stock.command_in(server))


def patch_tool(editor: object) -> StockTool:
    """The app writes the editor, so its folder is a guess: the one that it holds, if any."""
    fields = getattr(editor, "__dict__", {})
    folders = {
        name: value
        for name, value in fields.items()
        if isinstance(value, str | os.PathLike) and os.path.isdir(value)
    }
    likely = (folder for name, folder in folders.items() if "root" in name or "work" in name)
    root = next(likely, None) or next(iter(folders.values()), None)

    def uses(given: Mapping[str, Any]) -> Iterator[FileUse]:
        path = stock.under(root, given.get("path"))
        if given.get("type") == "create_file":
            yield FileUse("write", path, given.get(_TEXT))
        elif given.get("type") == "delete_file":
            yield FileUse("delete", path)
        elif given.get("move_to"):
            yield FileUse("move", stock.under(root, given["move_to"]), source=path)
        else:  # A patch names the lines around it, and fails if they have changed.
            yield FileUse("edit", path)

    return StockTool(uses, stock.rooted(root), is_sure=False)


def arguments_of(operation: Any) -> dict[str, Any]:
    names = (name for name in ("type", "path", "move_to") if getattr(operation, name, None))
    fields = {name: getattr(operation, name) for name in names}
    if operation.type == "create_file":
        with suppress(ValueError):
            return fields | {_TEXT: apply_diff("", operation.diff or "", mode="create")}
    return fields
