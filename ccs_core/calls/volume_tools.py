"""The ready-made memory tools on a volume's files, and three more for looking into them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from inspect import signature
from itertools import islice
from typing import Any

from ccs_core.calls.memory_tools import BASIC_TOOLS, MemoryTool, Tools, listing, saved
from ccs_core.concurrency import offload
from ccs_core.files.ignored import IgnoredFiles
from ccs_core.files.private import GIT
from ccs_core.files.text import NotText
from ccs_core.files.volume import CoherentVolume, files_of
from ccs_core.protocol.diff import render
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.pages import page_of, pages_of
from ccs_core.protocol.records import Record, Version
from ccs_core.protocol.values import ABSENT
from ccs_core.protocol.wording import quote, renamed
from ccs_core.views.stale import renamed_to
from ccs_core.views.view import writer_of

_VERSIONS = 20


class ReadAsBytes(InvalidInput):
    """The file is not text. The message has all that can be shown of it, so it counts as read."""


def volume_tools(volume: CoherentVolume) -> list[MemoryTool]:
    """They take `path` where the others take `key`, and raise every error that they meet."""
    tools = _VolumeTools(volume)
    return [_tool(tools, name) for name in (*BASIC_TOOLS, "reacquire", "history", "status")]


def _tool(tools: "_VolumeTools", name: str) -> MemoryTool:
    method: Callable[..., str] = getattr(tools, name)
    words = str(method.__doc__ or getattr(Tools, name).__doc__).replace("key", "file")
    parameters = signature(method).parameters.values()

    def run(**arguments: Any) -> str:
        if "path" in arguments:
            arguments["key"] = arguments.pop("path")
        return method(**arguments)

    async def arun(**arguments: Any) -> str:
        return await offload(run, **arguments)

    for function in (run, arun):
        function.__name__, function.__doc__ = f"memory_{name}", words
        function.__signature__ = signature(method).replace(  # type: ignore[union-attr]
            parameters=[p.replace(name="path") if p.name == "key" else p for p in parameters]
        )
    return MemoryTool(f"memory_{name}", words, run, arun)


class _VolumeTools(Tools):
    def __init__(self, volume: CoherentVolume) -> None:
        super().__init__(volume.core, "")
        self._volume = volume
        self._files = files_of(volume)
        self._files.skips_ignored = True
        self._ignored = IgnoredFiles(self._files)

    def read(self, key: str, page: int = 1) -> str:
        """Read a file of the shared memory. A large one comes in pages."""
        return self._read(key, page, afresh=False)

    def write(self, key: str, content: str) -> str:
        with self._changing(key, whole=True):
            return _saved(self._volume.write(key, content))

    def append(self, key: str, content: str) -> str:
        with self._changing(key, whole=False):
            return _saved(self._volume.append_line(key, content))

    def edit(self, key: str, old: str, new: str) -> str:
        with self._changing(key, whole=False):
            return _saved(self._volume.edit(key, old, new))

    def forget(self, key: str) -> str:
        with self._changing(key, whole=True):
            return f"{quote(self._volume.forget(key).key)} is forgotten."

    def list(self, prefix: str = "") -> str:
        inside = prefix.removeprefix(self._files.root.path.as_posix()).lstrip("/")
        names = self._volume.list("" if inside == "." else inside)
        return listing([n for n in names if not self._files.patterns.is_ignored(n)]) or "No files."

    @contextmanager
    def _changing(self, path: str, *, whole: bool) -> Iterator[None]:
        key, managed = self._files.locate(path)
        if not managed and GIT in (name := self._files.name(key)).lower().split("/"):
            raise InvalidInput(f"{quote(name)} is git's own, and no memory. Use git to change it.")
        try:
            with nullcontext() if managed else self._ignored.changing(key, whole=whole):
                yield
        except NotText as error:
            way_out = "To change it here, read it, and then replace it with memory_write."
            raise InvalidInput(f"{error.cause} {way_out}") from error

    def reacquire(self, key: str) -> str:
        """Read a file afresh after a refusal, to redo your change on what it holds now."""
        return self._read(key, 1, afresh=True)

    def history(self, key: str, version: int = 0, page: int = 1) -> str:
        """List who changed a file and when, or show one old version of it."""
        engine, stored_as = self._files.engine, self._files.key(key)
        engine.keyspace.head(stored_as)  # Records an outside edit.
        if version:
            return self._old_version(key, version, page)
        newest = islice(engine.ledger.newest_first(stored_as), _VERSIONS)
        lines = list(map(_history_line, newest))[::-1]
        if earlier := len(engine.ledger.versions.since(stored_as, 0)) - len(lines):
            lines.insert(0, f"… {earlier:,} earlier versions.")
        if refused := len(self._volume.refused(key)):
            lines.append(f"Refused writes that are kept: {refused:,}.")
        return "\n".join(lines) or f"{quote(key)} has never existed."

    def status(self) -> str:
        """Show which of the files that you have read or written have changed since."""
        seen = writer_of(self._volume._view()).observations.all()
        self._files.catch_up(seen)
        now = {status.key: status for status in self._files.engine.ledger.statuses(seen)}
        lines = []
        for key, held in sorted(seen.items()):
            state, head = "current", now.get(key)
            if head is not None and head.version != held.version:
                verb = "changed" if head.exists else "forgotten"
                state = f"stale: {verb} by {quote(head.writer)}, now version {head.version}"
                if not head.exists and (name := renamed_to(self._files.engine, key)):
                    state = f"renamed to {quote(name)}"
            lines.append(f"{quote(self._files.name(key))}, version {held.version}: {state}")
        return "\n".join(lines) or "You have read no file yet."

    def _read(self, path: str, page: int, *, afresh: bool) -> str:
        view, head = self._volume._fetch(path, afresh=afresh)
        label, cause = self._files.name(head.key), None
        try:
            text = self._files.text_of(head.current)
        except NotText as error:
            text, cause = text_of(head.payload) or "", error.cause
        shown = page_of(label, text or "", page)
        if view is None:
            self._ignored.read(head, page, len(pages_of(text or "")))
        elif shown == text and not cause:
            return self._show(view, head, label)
        else:
            writer_of(view).observe(head)
            if text is None and (name := renamed_to(self._files.engine, head.key)):
                return f"{renamed(label, name)}."
        if cause:
            readable = f" Here it is, with those bytes as escapes:\n{shown}" if shown else ""
            raise ReadAsBytes(f"{cause} memory_write would replace it with UTF-8 text.{readable}")
        return f"{quote(label)} does not exist." if text is None else f"{quote(label)}:\n{shown}"

    def _old_version(self, path: str, version: int, page: int) -> str:
        key, ledger = self._files.key(path), self._files.engine.ledger
        found = ledger.version(key, version) if 0 < version < 2**63 else None
        label = f"{quote(self._files.name(key))}, version {version}"
        if found is None or not (found.payload.exists and found.payload.kept):
            raise InvalidInput(f"There is no content for {label}.")
        if ledger.tombstones(key, after=version):
            raise InvalidInput(f"{label} has been forgotten, and is not shown.")
        text = page_of(label, text_of(found.payload) or render(found.payload), page)
        return f"{label} (from the history; not a read):\n{text}"


def _saved(record: Record) -> str:
    return saved(record) if record.version else f"Saved {quote(record.key)}."


def _history_line(record: Version) -> str:
    at = datetime.fromtimestamp(record.at or 0, UTC)
    verb = "forgotten" if record.payload == ABSENT else "written"
    return f"Version {record.version}: {verb} by {quote(record.writer)} at {at:%Y-%m-%d %H:%M:%SZ}"
