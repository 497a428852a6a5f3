"""The declared tools of a volume. A stale one is stopped before it runs."""

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, TypeAlias

from ccs_core.files.managed import ManagedFiles, MissingFile
from ccs_core.files.paths import AnyPath, spelled
from ccs_core.files.stock import StockTool
from ccs_core.files.stock_call import StockCall
from ccs_core.ledger.model import Head
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import quote
from ccs_core.stores.declared import After, DeclaredTools, Use
from ccs_core.stores.in_place import check_write, finish_write
from ccs_core.views.change import Tool
from ccs_core.views.writer import Writer

Arguments: TypeAlias = str | PurePath | Sequence[str | PurePath]
"""The name of the argument that holds a path or a list of paths; a `Path` for a fixed file."""

_CONTENT_NAMES = ("content", "contents", "text", "file_text", "data")


class FileTools(DeclaredTools):
    """What `CoherentVolume.tools` returns."""

    def __init__(
        self,
        files: ManagedFiles,
        reads: Mapping[str, Arguments],
        writes: Mapping[str, Arguments],
        edits: Mapping[str, Arguments],
        relative_to: AnyPath | None,
        virtual_root: str | None,
    ) -> None:
        super().__init__(files.engine, files.folder.prefix, read=reads, edit=edits, write=writes)
        self.files = files
        self._base = None if relative_to is None else Path(spelled(relative_to)).absolute()
        if virtual_root is not None and (relative_to or not isinstance(virtual_root, str)):
            raise InvalidInput('virtual_root= takes a path such as "/", in place of relative_to=.')
        self._virtual_root = virtual_root and PurePosixPath("/", virtual_root)

    def can_name_an_item(self, declared: object) -> bool:
        return isinstance(declared, str | PurePath)

    def for_call(self, call: Tool) -> DeclaredTools:
        """A stock tool's paths are resolved as it does that itself, however it was declared."""
        stock: StockTool | None = getattr(call, "stock", None)
        if stock and stock.is_sure:
            return StockCall(self.files, list(stock.uses(call.arguments)))
        return self

    def keys(self, call: Tool) -> dict[str, Use]:
        keys = {}
        for use, argument in self.uses[call.name]:
            if isinstance(argument, PurePath):
                keys[self.files.key(argument)] = use
                continue
            given = call.arguments.get(argument)
            paths: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
            if all(isinstance(path, str) for path in paths):
                keys |= {key: use for path in paths if (key := self._key(path))}
            elif use == "read":
                log.warning("%r was given no path in %r: no read is noted.", call.name, argument)
            else:
                raise InvalidInput(f"give the file's path in the argument {quote(argument)}.")
        return keys

    def _key(self, given: str) -> str | None:
        if root := self._virtual_root:
            virtual = PurePosixPath(posixpath.normpath(f"/{given.lstrip('/')}"))
            inside = virtual.is_relative_to(root)
            return self.files.key_if_managed(Path(virtual.relative_to(root))) if inside else None
        path = Path(os.path.expanduser(spelled(given or ".")))
        if self._base is not None:
            path = self._base / path
        elif self.files.root.find(path.absolute()) is not None:
            path = path.absolute()
        return self.files.key_if_managed(path)

    def before(self, call: Tool, use: Use, writer: Writer, head: Head) -> After | None:
        if use == "read":
            return None
        op, content = _proposal(use, call.arguments, {name for _, name in self.uses[call.name]})
        change = writer.change(head.key, op, content, force=use == "edit")
        merges = change if check_write(writer, head, change) else None
        return partial(finish_write, writer, head.key, whole=use == "write", merges=merges)


def missing_files(error: BaseException | None) -> set[str]:
    """The files whose absence the model hears of from a tool that fails with `error`."""
    keys = set()
    for _ in range(8):
        if isinstance(error, MissingFile):
            keys.add(error.key)
        error = error and (error.__cause__ or error.__context__)
    return keys


def _proposal(use: Use, arguments: Mapping[str, Any], paths: set[Any]) -> tuple[str, str | bytes]:
    """What to keep of a call if it is refused: its content or, if that is unclear, all of it."""
    texts = {k: v for k, v in arguments.items() if k not in paths and isinstance(v, str)}
    names = [name for name in _CONTENT_NAMES if name in texts] or list(texts)
    if use == "write" and len(names) == 1:
        return "write", texts[names[0]].encode(errors="backslashreplace")
    return "call", json.dumps(dict(arguments), default=str)
