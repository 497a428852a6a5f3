"""The stock file tools of frameworks and servers: what a call does, and to which file.

An adapter turns a tool that it knows into a `StockTool`. Those that turn up under several
frameworks are here. They are told by their class's name, so that none has to be imported.
"""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal[
    "read",
    "list",
    "write",
    "create",
    "edit",
    "append",
    "insert",
    "delete",
    "move",
    "rename",
    "copy",
]
"""`create` and `rename` are a `write` and a `move` that the tool turns down over a file."""

Arguments: TypeAlias = Mapping[str, Any]
Locate: TypeAlias = Callable[[object], Path | None]
"""From the model's spelling of a path to the file. None if that is no path, or not on a disk."""


class FileUse(NamedTuple):
    kind: Kind
    path: Path | None
    """For a move or a copy, where the file ends up."""
    text: object = None
    """What is written, appended or inserted."""
    line: object = None
    """An insert comes after this many lines."""
    source: Path | None = None


class StockTool(NamedTuple):
    uses: Callable[[Arguments], Iterable[FileUse]]
    folders: Mapping[str, Path] = {}
    """Those that it works in, each under the path by which the model knows it."""
    reads: bool = True
    writes: bool = True
    is_sure: bool = True
    """False if its folder is our guess, so that what the user has declared comes first."""


def is_a(thing: object, package: str, *classes: str) -> bool:
    kind: type = type(thing)
    return _derives_from(kind, package, classes)


@lru_cache(maxsize=256)
def _derives_from(kind: type, package: str, classes: tuple[str, ...]) -> bool:
    return any(k.__name__ in classes and k.__module__.startswith(package) for k in kind.__mro__)


def under(folder: object, given: object) -> Path | None:
    """A path that is absolute, or else starts from the folder. No folder is the working one."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        return None
    return Path(os.path.abspath(Path(str(folder or "."), given)))


def inside(folder: object, given: object) -> Path | None:
    """A path for which the folder is "/"."""
    if not isinstance(given, str):
        return None
    return under(folder, posixpath.normpath(f"/{given.lstrip('/')}").lstrip("/"))


def rooted(folder: object) -> dict[str, Path]:
    return {"/": Path(os.path.abspath(str(folder)))} if folder else {}


def is_true(flag: object) -> bool:
    """As a framework will take a model's word for it."""
    return str(flag).lower() in ("true", "t", "yes", "y", "on", "1")


def by_path(kind: Kind, folder: object) -> StockTool:
    """A tool that does one thing to the file at `path`, with the `content` if it takes one."""

    def uses(given: Arguments) -> Iterator[FileUse]:
        yield FileUse(kind, under(folder, given.get("path")), given.get("content"))

    return StockTool(uses, rooted(folder), reads=kind == "read", writes=kind != "read")


def by_suffix(name: str, kinds: Mapping[str, Kind], folder: object) -> StockTool | None:
    """`by_path`, for one of these tools under whatever prefix its toolset has given it."""
    kind = next((kind for tool, kind in kinds.items() if name.endswith(tool)), None)
    return kind and by_path(kind, folder)


def editor_uses(locate: Locate, given: Arguments, *, replaces: bool) -> Iterator[FileUse]:
    """The commands of Anthropic's memory tool and text editor.

    `replaces` says whether this implementation lets `create` and `rename` go over a file.
    """
    path = locate(given.get("path"))
    match given.get("command"):
        case "view":
            yield FileUse("list" if path and path.is_dir() else "read", path)
        case "create":
            yield FileUse("write" if replaces else "create", path, given.get("file_text"))
        case "str_replace":
            yield FileUse("edit", path)
        case "insert":
            text = given.get("insert_text", given.get("new_str"))
            yield FileUse("insert", path, text, given.get("insert_line"))
        case "delete":
            yield FileUse("delete", path)
        case "rename":
            source, target = locate(given.get("old_path")) or path, locate(given.get("new_path"))
            yield FileUse("move" if replaces else "rename", target, source=source)


def langchain_toolkit(tool: Any) -> StockTool | None:
    """The tools of `FileManagementToolkit`."""
    if not is_a(tool, "langchain", "BaseFileToolMixin"):
        return None
    locate, is_the = partial(under, tool.root_dir), partial(is_a, tool, "langchain")

    def uses(given: Arguments) -> Iterator[FileUse]:
        path = locate(given.get("file_path"))
        if is_the("ReadFileTool"):
            yield FileUse("read", path)
        elif is_the("WriteFileTool"):
            kind: Kind = "append" if is_true(given.get("append")) else "write"
            yield FileUse(kind, path, given.get("text"))
        elif is_the("DeleteFileTool"):
            yield FileUse("delete", path if path and not path.is_dir() else None)
        elif is_the("MoveFileTool", "CopyFileTool"):
            source, path = locate(given.get("source_path")), locate(given.get("destination_path"))
            if source and path and path.is_dir():
                path /= source.name
            yield FileUse("move" if is_the("MoveFileTool") else "copy", path, source=source)

    reads = is_the("ReadFileTool", "ListDirectoryTool", "FileSearchTool")
    return StockTool(uses, rooted(tool.root_dir), reads, writes=not reads)


_SERVERS_READERS = ("read_file", "read_text_file", "read_multiple_files")
_SERVERS_WRITERS = ("write_file", "edit_file", "move_file")
_SERVERS_OTHERS = (
    *("create_directory", "directory_tree", "get_file_info", "list_allowed_directories"),
    *("list_directory", "list_directory_with_sizes", "read_media_file", "search_files"),
)


def filesystem_server(name: object, command: Sequence[object] = ()) -> StockTool | None:
    """A tool of the MCP filesystem server, by its name there. `command` is what starts that."""
    others = _SERVERS_OTHERS if is_filesystem_server(command) else ()
    if name not in (*_SERVERS_READERS, *_SERVERS_WRITERS, *others):
        return None
    folders = (under(None, os.path.expanduser(str(word))) for word in command[1:] if word)
    first = next((folder for folder in folders if folder and os.path.isdir(folder)), None)

    def locate(given: object) -> Path | None:
        if not isinstance(given, str) or (path := under(first, os.path.expanduser(given))) is None:
            return None
        return path if first or os.path.isabs(os.path.expanduser(given)) else Path(given)

    def uses(given: Arguments) -> Iterator[FileUse]:
        path, paths = locate(given.get("path")), given.get("paths")
        if name in _SERVERS_READERS:
            several = map(locate, paths) if isinstance(paths, list) else ()
            yield from (FileUse("read", one) for one in (path, *several))
        elif name == "write_file":
            yield FileUse("write", path, given.get("content"))
        elif name == "edit_file":
            yield FileUse("edit", path)
        elif name == "move_file":
            source = locate(given.get("source"))
            yield FileUse("move", locate(given.get("destination")), source=source)

    return StockTool(uses, rooted(first), writes=name in _SERVERS_WRITERS, is_sure=False)


def is_filesystem_server(command: Sequence[object]) -> bool:
    """Whether the command starts the official server on this machine's own files."""
    words = [os.path.basename(str(word)) for word in command]
    return any("server-filesystem" in str(word) for word in command) and not (
        {"docker", "podman", "ssh"}.intersection(words)
    )


def command_in(holder: object, depth: int = 4) -> list[object]:
    """The command and the arguments of an MCP server, from a client or from its settings."""
    fields = holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})
    if isinstance(fields.get("command"), str) and isinstance(fields.get("args"), list | tuple):
        return [fields["command"], *fields["args"]]
    cells = getattr(holder, "__closure__", None) or ()
    parts = [*fields.values(), *(cell.cell_contents for cell in cells if "empty" not in repr(cell))]
    found = (command_in(part, depth - 1) for part in parts[:32] if depth)
    return next(filter(None, found), [])
