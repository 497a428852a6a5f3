"""The stock file tools of LangChain and of deepagents."""

import inspect
import posixpath
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.parts import function_of
from ccs_core.kit import FileUse, StockTool, stock

_DEEP_AGENTS: dict[str, stock.Kind] = {
    "ls": "list",
    "read_file": "read",
    "write_file": "write",
    "edit_file": "edit",
    "delete": "delete",
}
_MCP_CLIENTS = ("langchain.mcp.", "langchain_mcp_adapters.")


def stock_tool(tool: BaseTool) -> StockTool | None:
    function = function_of(tool)
    if not inspect.isfunction(function):
        return stock.langchain_toolkit(tool)
    if is_served(function):
        return stock.filesystem_server(seams.name_on_server(function), stock.command_in(function))
    owner = seams.owner_of(function)
    if stock.is_a(owner, "langchain_anthropic", "_FilesystemClaudeFileToolMiddleware"):
        uses = partial(stock.editor_uses, partial(stock.inside, owner.root_path), replaces=True)
        return StockTool(uses, stock.rooted(owner.root_path))
    if stock.is_a(owner, "deepagents", "FilesystemMiddleware") and tool.name in _DEEP_AGENTS:
        return _deep_agents_tool(_DEEP_AGENTS[tool.name], owner.backend)
    return None


def is_served(function: object) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith(_MCP_CLIENTS)


def backends_in(backend: Any, route: str = "/") -> Iterator[tuple[str, Any]]:
    """Where a deep agent keeps its files, each under the path that leads there."""
    if not stock.is_a(backend, "deepagents", "CompositeBackend"):
        yield route, backend
        return
    for inner, one in {"/": backend.default, **backend.routes}.items():
        yield from backends_in(one, posixpath.join(route, inner.strip("/")).rstrip("/") or "/")


def is_on_disk(backend: object) -> bool:
    return stock.is_a(backend, "deepagents", "FilesystemBackend")


def _deep_agents_tool(kind: stock.Kind, backend: Any) -> StockTool | None:
    backends = dict(backends_in(backend))
    folders = {route: Path(one.cwd) for route, one in backends.items() if is_on_disk(one)}

    def locate(given: object) -> Path | None:
        """The tools make each path absolute, and the longest route that it starts with has it."""
        if not isinstance(given, str) or ".." in given.replace("\\", "/").split("/"):
            return None
        path = posixpath.normpath("/" + given.replace("\\", "/").lstrip("/"))
        route = max((r for r in backends if f"{path}/".startswith(r.rstrip("/") + "/")), key=len)
        if route not in folders:
            return None
        resolve = stock.inside if backends[route].virtual_mode else stock.under
        return resolve(folders[route], "/" + path.removeprefix(route).lstrip("/"))

    def uses(given: Mapping[str, Any]) -> Iterator[FileUse]:
        path = locate(given.get("path" if kind == "list" else "file_path"))
        yield FileUse(kind, path, given.get("content"))

    return StockTool(uses, folders, writes=kind not in ("list", "read")) if folders else None
