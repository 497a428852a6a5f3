"""Tools that the user can't change, declared to read or write the file named in an argument."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path, PurePath
from typing import Any, Literal, TypeAlias

from ccs_core.concurrency import Uncopied, if_cancelled
from ccs_core.files.managed import ManagedFiles, MissingFile
from ccs_core.files.paths import AnyPath, spelled
from ccs_core.ledger.locks import Hold
from ccs_core.ledger.model import Head
from ccs_core.log import log
from ccs_core.protocol.errors import Conflict, InvalidInput, LedgerError, LimitExceeded
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import NOT_RUN, quote
from ccs_core.stores.in_place import check_write, merge_write, record_write
from ccs_core.views.engine import Engine
from ccs_core.views.view import View, observe, writer_of
from ccs_core.views.writer import Writer

Arguments: TypeAlias = str | PurePath | Sequence[str | PurePath]
"""The name of the argument that holds a path or a list of paths; a `Path` for a fixed file."""

_Use: TypeAlias = Literal["read", "edit", "write"]
_CONTENT_NAMES = ("content", "contents", "text", "file_text", "data")


class FileTools(Uncopied):
    """What `CoherentVolume.tools` returns."""

    def __init__(
        self,
        files: ManagedFiles,
        reads: Mapping[str, Arguments],
        writes: Mapping[str, Arguments],
        edits: Mapping[str, Arguments],
        relative_to: AnyPath | None,
    ) -> None:
        self.files = files
        self._base = None if relative_to is None else Path(spelled(relative_to)).absolute()
        self.uses: dict[str, list[tuple[_Use, str | PurePath]]] = {}
        """For each tool, with the strictest use last."""
        declared: dict[_Use, Any] = {"read": reads, "edit": edits, "write": writes}
        for use, tools in declared.items():
            for tool, argument in _pairs(use, tools):
                self.uses.setdefault(tool, []).append((use, argument))

    def keys(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, _Use]:
        """The managed files of one call. Raises `InvalidInput` if a write's can't be told."""
        keys = {}
        for use, argument in self.uses[tool]:
            if isinstance(argument, PurePath):
                keys[self.files.key(argument)] = use
                continue
            given = arguments.get(argument)
            paths: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
            if all(isinstance(path, str) for path in paths):
                keys |= {key: use for path in paths if (key := self._key(path))}
            elif use == "read":
                log.warning("%r was called with no path in %r: no read is noted.", tool, argument)
            else:
                raise InvalidInput(f"give the file's path in the argument {quote(argument)}.")
        return keys

    def _key(self, given: str) -> str | None:
        path = Path(os.path.expanduser(spelled(given or ".")))
        if self._base is not None:
            path = self._base / path
        elif self.files.root.find(path.absolute()) is not None:
            path = path.absolute()
        return self.files.key_if_managed(path)


def _pairs(use: str, tools: object) -> Iterator[tuple[str, str | PurePath]]:
    wrong = InvalidInput(f'{use}s= maps tool names to argument names, as in {{"save": "path"}}.')
    if not isinstance(tools, Mapping):
        raise wrong
    for tool, arguments in tools.items():
        for argument in arguments if isinstance(arguments, list | tuple) else [arguments]:
            if not isinstance(tool, str) or not isinstance(argument, str | PurePath):
                raise wrong
            yield tool, argument


def checked_files(files: FileTools | Sequence[FileTools] | None) -> tuple[FileTools, ...]:
    """In one order for everyone, so that no two calls wait for each other's files."""
    given = files if isinstance(files, list | tuple) else [] if files is None else [files]
    declared = [tools for tools in given if isinstance(tools, FileTools)]
    if len(declared) < len(given):
        raise InvalidInput('files= takes volume.tools(reads={"load": "path"}, writes={...}).')
    return tuple(sorted(declared, key=lambda tools: tools.files.folder.name))


class HeldFiles:
    """The declared files of one tool call, locked from `begin` until `finish`."""

    def __init__(self, declared: Sequence[FileTools], tool: str) -> None:
        self._declared = declared
        self._tool = tool
        self._holds: list[Hold] = []
        self._written: list[tuple[View, str, _Use | Literal["merge"]]] = []
        self.missing: set[str] = set()
        """The files that the tool was to read, and that don't exist."""

    def begin(self, view_on: Callable[[Engine], View], arguments: Mapping[str, Any]) -> None:
        """Raises `Conflict`, and holds nothing, if the tool must not run."""
        if_cancelled(self._release)
        try:
            copy_context().run(self._begin, view_on, arguments)
        except BaseException as error:
            self._release()
            if not isinstance(error, InvalidInput | OSError):
                raise
            if not all(tools.files.engine.policy.observe_only for tools in self._declared):
                raise Conflict(f"{NOT_RUN} {error}") from error

    def _begin(self, view_on: Callable[[Engine], View], arguments: Mapping[str, Any]) -> None:
        for tools in self._declared:
            engine, uses = tools.files.engine, tools.keys(self._tool, arguments)
            if not uses:
                continue
            self._holds.append(hold := engine.ledger.locks.take(uses))
            hold.share()
            view = view_on(engine)
            for key, head in engine.keyspace.heads(uses).items():
                if head.unfinished:
                    label = quote(tools.files.name(key))
                    raise InvalidInput(f"an interrupted write of {label} can't be finished yet.")
                if uses[key] == "read":
                    observe(view, head)
                    if not head.payload.exists:
                        self.missing.add(key)
                    continue
                named = {name for _, name in tools.uses[self._tool]}
                op, content = _proposal(uses[key], arguments, named)
                writer = writer_of(view)
                change = writer.change(key, op, content, force=uses[key] == "edit")
                merges = check_write(writer, head, change)
                self._written.append((view, key, "merge" if merges else uses[key]))

    def share(self) -> None:
        """Let the tool's own code use a volume on the files that are held for it."""
        for hold in self._holds:
            hold.share()

    def finish(self, *, failed: bool) -> None:
        """Record what the tool wrote, and let go."""
        try:
            for view, key, use in self._written:
                writer = writer_of(view)
                try:
                    head = writer.engine.ledger.head(key)
                    found = writer.engine.keyspace.load(key)
                    if use == "merge" and found != head.payload:
                        copy_context().run(self._merge, writer, head, found)
                    else:
                        record_write(writer, head, found, whole=use == "write" and not failed)
                except (LedgerError, LimitExceeded, OSError) as error:
                    log.error("%r's write of %r is not recorded yet: %s", self._tool, key, error)
        finally:
            self._release()

    def _merge(self, writer: Writer, head: Head, found: Payload) -> None:
        self.share()
        with suppress(Conflict):  # The tool wrote more than it was given. Its call has been told.
            merge_write(writer, head, found)

    def _release(self) -> None:
        self._written = []
        while self._holds:
            self._holds.pop().release()


def missing_files(error: BaseException | None) -> set[str]:
    """The files whose absence the model hears of from a tool that fails with `error`."""
    keys = set()
    for _ in range(8):
        if isinstance(error, MissingFile):
            keys.add(error.key)
        error = error and (error.__cause__ or error.__context__)
    return keys


def _proposal(use: _Use, arguments: Mapping[str, Any], paths: set[Any]) -> tuple[str, str | bytes]:
    """What to keep of a call if it is refused: its content or, if that is unclear, all of it."""
    texts = {k: v for k, v in arguments.items() if k not in paths and isinstance(v, str)}
    names = [name for name in _CONTENT_NAMES if name in texts] or list(texts)
    if use == "write" and len(names) == 1:
        return "write", texts[names[0]].encode(errors="backslashreplace")
    return "call", json.dumps(dict(arguments), default=str)
