"""One call of a stock tool, on the files of one volume."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ccs_core.files import disk, inserts, text
from ccs_core.files.managed import ManagedFiles
from ccs_core.files.stock import FileUse
from ccs_core.ledger.model import Head, Write
from ccs_core.protocol.errors import StaleView
from ccs_core.protocol.seen import EVERYTHING, Seen, Sight
from ccs_core.protocol.values import ABSENT
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.stores.declared import After, DeclaredTools, Use
from ccs_core.stores.in_place import check_write, finish_write, record_write
from ccs_core.views.change import Change, Tool
from ccs_core.views.observations import Fork
from ccs_core.views.sights import sight_after
from ccs_core.views.writer import Writer

Listings: TypeAlias = dict[Path, dict[str, tuple[int, int]]]
"""The folders that an agent has listed, with the size and the time that each file had then."""


class Unread(NamedTuple):
    """For files that a model has never read. One counts as a file of which nothing was shown."""

    listings: Listings
    may_delete: bool


class StockCall(DeclaredTools):
    def __init__(
        self,
        files: ManagedFiles,
        uses: Sequence[FileUse],
        covers: Callable[[Path], bool] = lambda path: True,
        unread: Unread | None = None,
    ) -> None:
        """Without `unread`, a file that was never read goes by the volume's `on_blind_write`."""
        super().__init__(files.engine, files.folder.prefix)
        self._files, self._unread = files, unread
        self._steps: dict[str, FileUse] = {}
        for use in uses:
            if use.kind == "list" and use.path and unread:
                listings = unread.listings
                listings.pop(use.path, None)  # The latest is last.
                listings[use.path] = {n: _stamp(use.path / n) for n in self._files_in(use.path)}
        for use in chain.from_iterable(map(self._file_by_file, uses)):
            if use.path and covers(use.path) and (key := files.key_if_managed(use.path)):
                self._steps[key] = use

    def _file_by_file(self, use: FileUse) -> Iterator[FileUse]:
        if use.source and use.path:
            inner = self._files_in(use.source) if use.source.is_dir() else [""]
            for name in inner:
                if use.kind != "copy":
                    yield FileUse("edit", use.source / name)
                yield use._replace(path=use.path / name, source=use.source / name)
        elif use.kind == "delete" and use.path and use.path.is_dir():
            yield from (use._replace(path=use.path / name) for name in self._files_in(use.path))
        elif use.kind != "list":
            yield use

    def _files_in(self, folder: Path) -> list[str]:
        """The managed ones, from the folder. That may be above the volume's root."""
        root, real = self._files.root.path, Path(os.path.realpath(folder))
        start = real.relative_to(root).as_posix() if real.is_relative_to(root) else "."
        names = self._files.patterns.spellings("" if start == "." else f"{start}/")
        paths, inside = (f"{root.as_posix()}/{name}" for name in names), f"{real.as_posix()}/"
        return sorted(path.removeprefix(inside) for path in paths if path.startswith(inside))

    def keys(self, call: Tool) -> dict[str, Use]:
        return {key: "read" if use.kind == "read" else "edit" for key, use in self._steps.items()}

    def before(self, call: Tool, _use: Use, writer: Writer, head: Head) -> After | None:
        use, kind = self._steps[head.key], self._steps[head.key].kind
        if kind == "read":
            return None
        if kind == "append" and isinstance(use.text, str):
            self._files.check_append(head.current, use.text)
        if kind == "insert" and (after := inserts.check(call, use, writer, head)):
            return after
        if kind != "delete" and (deletes := _refused_deletes(writer, head)):
            writer.engine.open_refusals.settle(writer.author, deletes)
            if kind == "create" and head.payload.exists:
                return self._rewrite(use, writer, head)
        is_turned_down = kind in ("create", "rename") and head.payload.exists
        if kind in ("edit", "append", "insert") or is_turned_down:
            arguments = json.dumps(dict(call.arguments), default=str)
            check_write(writer, head, writer.change(head.key, "call", arguments, force=True))
            return partial(finish_write, writer, head.key, whole=not head.payload.exists)
        merges = self._check_replacing(use, writer, head)
        if use.source:
            return partial(_moved, writer, head.key, self._knowledge_of(writer, use.source))
        return partial(finish_write, writer, head.key, whole=True, merges=merges)

    def _rewrite(self, use: FileUse, writer: Writer, head: Head) -> After:
        """Some tools replace a file by `delete` and `create`, of which we have refused the first.

        So the second is judged as a write, to give its repair. If it passes we make way for it.
        """
        merges, path = self._check_replacing(use, writer, head), self._files.path(head.key)
        raw = path.read_bytes()
        path.unlink()

        def finish(failed: bool) -> None:
            if not path.exists():
                disk.replace_file(path, raw)
            finish_write(writer, head.key, failed, whole=True, merges=merges)

        return finish

    def _check_replacing(self, use: FileUse, writer: Writer, head: Head) -> Change | None:
        """Returns the change if it has to be merged."""
        content = use.text
        if use.source:
            with suppress(OSError):
                content = text.content_of(use.source.read_bytes())
        if use.kind == "delete":
            change = writer.change(head.key, "forget")
        elif isinstance(content, str):
            change = writer.change(head.key, "write", content.encode(errors="backslashreplace"))
        else:  # The tool is going to turn the call down, unless the file is not text.
            change = writer.change(head.key, "call", "")
        if use.source:
            change.on_stale_write = "raise"
        seen, is_delete = change.caller_saw, use.kind == "delete"
        since = seen if head.payload.exists else None
        if (is_delete or not head.payload.exists) and _is_all_own(writer, head, since):
            change.force = True  # It asked in one turn to delete a file and to create it.
        elif seen is None and self._unread:
            if is_delete and self._unread.may_delete:
                self._check_listed(writer, head, use.path, self._unread.listings)
                change.force = True
            else:
                unread = Seen(head.version, sight=Sight(head.version, EVERYTHING))
                change = replace(change, caller_saw=unread, model_knows=unread)
        return change if check_write(writer, head, change) else None

    def _check_listed(
        self, writer: Writer, head: Head, path: Path | None, listings: Listings
    ) -> None:
        """A model may delete what it has never read, but not what a listing left it unaware of."""
        if path is None or not head.payload.exists or _is_all_own(writer, head, None):
            return
        for folder, stamps in reversed(listings.items()):
            if path.is_relative_to(folder):
                if stamps.get(path.relative_to(folder).as_posix()) != _stamp(path):
                    message = (
                        f"{REFUSED} {quote(self._files.name(head.key))} was written by "
                        f"{quote(head.writer)} after you listed its folder. Nothing was deleted. "
                        "Read it, and then decide again."
                    )
                    kept = Write(head, ABSENT, "forget", None)
                    writer.refuse_or_trace(head.conflict(StaleView, message), [kept])
                return

    def _knowledge_of(self, writer: Writer, source: Path) -> Seen:
        """What the model knows of a file that is about to be moved or copied."""
        key = self._files.key_if_managed(source)
        if key is None or (knew := writer.observations.model_knows(key)) is None:
            return Seen(0, sight=Sight(0, EVERYTHING))
        head = writer.engine.keyspace.head(key)
        return knew._replace(sight=sight_after(writer.engine, head, knew, ()))


def _moved(writer: Writer, key: str, knew: Seen, failed: bool) -> None:
    """The model knows of the file what it knew under the old name."""
    engine, fork = writer.engine, writer.observations
    before = engine.ledger.head(key)
    version = record_write(writer, before, engine.keyspace.load(key), whole=False).version
    if version != before.version and isinstance(fork, Fork):
        sight = knew.sight and Sight(version, knew.sight.hidden)
        fork.knows(key, Seen(version, looked=knew.looked, wrote=True, sight=sight))


def _refused_deletes(writer: Writer, head: Head) -> list[str]:
    """The ids of this agent's, of the file as it is now. Its next change takes their place."""
    refusals = writer.engine.ledger.refusals
    return refusals.ids(head.key, writer.author, head.version, op="forget")


def _is_all_own(writer: Writer, head: Head, seen: Seen | None) -> bool:
    """Whether the file has changed since, and only by this agent's own calls."""
    since = seen.version if seen else 0
    steps = writer.engine.ledger.versions.since(head.key, since)
    if seen is None:
        steps = steps[-1:]
    return bool(steps) and all(author == writer.author for _, author, _ in steps)


def _stamp(path: Path) -> tuple[int, int]:
    with suppress(OSError):
        return (status := path.stat()).st_size, status.st_mtime_ns
    return 0, 0
