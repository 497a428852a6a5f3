"""One agent's files under `files="memory/**"`: its stock tools' calls, and those in its prompt."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ccs_core.calls.compaction import OPENING_MESSAGES
from ccs_core.calls.loaded_files import Instructions, Loaded
from ccs_core.calls.turns import Turns
from ccs_core.core import CoherenceAdapterCore
from ccs_core.files.managed import ManagedFiles
from ccs_core.files.places import Place, Places
from ccs_core.files.stock import FileUse, StockTool
from ccs_core.files.stock_call import Listings, StockCall, Unread
from ccs_core.ledger.trace import event
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import after_read
from ccs_core.views.change import Tool
from ccs_core.views.engine import Engine

_REMEMBERED = 64


class MemoryFiles:
    def __init__(self, places: Places, core: CoherenceAdapterCore) -> None:
        self._places, self._core = places, core
        self._listings: Listings = {}
        self.may_delete_unread = True
        """Whether the model may delete a file by its name alone."""
        self.opened: set[ManagedFiles] = set()
        self._searched: set[str] | None = None
        """The instructions of the last prompt, which files have been looked for in."""

    def for_call(self, call: Tool, tool: StockTool) -> list[StockCall]:
        places = self._places.of(tool)
        spelled = list(tool.uses(call.arguments))
        uses = [_settled(use, places) for use in spelled]
        paths = [path for use in uses for path in (use.path, use.source) if path]
        places = [*places, *filter(None, (one.behind_link(p) for one in places for p in paths))]
        by_root: dict[Path, list[Place]] = {}
        for path in paths:
            holding = [place for place in places if _holds(place, path)]
            # Two readings of a pattern may cover one file. Of a folder they may cover two parts.
            for place in holding if path.is_dir() else holding[:1]:
                by_root.setdefault(place.volume_root, []).append(place)
        if not any(os.path.exists(place.start) for place in places):
            for path in (use.path for use in spelled if use.kind == "write" and use.path):
                if not path.is_absolute() or (path.is_file() and not by_root):
                    warn_once(
                        f"{call.name!r} writes files unguarded, and nothing matches "
                        f"files={self._places.patterns}. Is the pattern right?"
                    )
        unread = Unread(self._listings, self.may_delete_unread)
        return [
            StockCall(self._open(its), uses, partial(_is_in, root, places), unread)
            for root, its in by_root.items()
        ]

    def meet(self, tools: Iterable[StockTool]) -> None:
        """Coverage does this too, for the tools that it finds."""
        for tool in tools:
            self._places.of(tool)

    def inherit(self, other: "MemoryFiles") -> None:
        self._listings |= other._listings
        self.opened |= other.opened

    def _open(self, places: Sequence[Place]) -> ManagedFiles:
        self.opened.add(files := self._places.volume(places, self._core))
        return files

    def begin_turn(
        self,
        turns_on: Callable[[Engine], Turns],
        author: Author,
        prompt: Sequence[str],
        fresh: Iterable[str],
    ) -> None:
        """Count the files in the instructions as read, and record outside edits for the notice."""
        instructions = set(fresh)
        texts = instructions - (self._searched or set())
        if self._searched is None and len(set(prompt) - instructions) <= OPENING_MESSAGES:
            texts.update(prompt)  # A task may quote a file too.
        self._searched = instructions
        for files, found in self._loaded(texts, hash(frozenset(instructions))) if texts else ():
            self._count(turns_on(files.engine), author, found)
        for files in list(self.opened):
            files.catch_up(turns_on(files.engine).starting_point())

    def _loaded(self, texts: set[str], identity: int) -> Iterator[tuple[ManagedFiles, Loaded]]:
        """A server's instructions stay as they are, also when a file has nothing of them left.

        So the files that were found are remembered, under the instructions' `identity`.
        """
        places, prompt, recent = self._places.met(), Instructions(texts), self._places.loaded_into
        paths = prompt.files_among({path for place in places for path in place.some_files()})
        loaded = []
        for path in sorted({*recent.pop(identity, ()), *paths}):
            with suppress(OSError, InvalidInput, StopIteration):
                files = self._open([next(place for place in places if place.covers(path))])
                if found := prompt.version_of(files, path):
                    loaded.append(path)
                    yield files, found
        if loaded:
            recent[identity] = loaded
        if len(recent) > _REMEMBERED:
            recent.popitem(last=False)

    @staticmethod
    def _count(turns: Turns, author: Author, found: Loaded) -> None:
        turns.begin()
        key, version, sight = found
        seen = turns.starting_point().get(key)
        if seen is None or seen.version < version:
            turns.show({key: after_read(seen, version, sight)})
            turns.engine.ledger.trace.add(event("read", author, key, version))


def _holds(place: Place, path: Path) -> bool:
    if path.is_dir():
        return place.may_hold(path) and os.path.exists(place.start)
    if not place.covers(path):
        return False
    if ignored := place.is_ignored(path):
        warn_once(f"{path} is not guarded, since git ignores it. Name it in files= to guard it.")
    return not ignored


def _is_in(root: Path, places: Sequence[Place], path: Path) -> bool:
    return next((place.volume_root for place in places if _holds(place, path)), None) == root


def _settled(use: FileUse, places: Sequence[Place]) -> FileUse:
    """A relative path, of a server whose folder we don't know, is tried from around the memory."""

    def tries(path: Path) -> Iterator[Path]:
        yield path.absolute()
        yield from (folder / path for one in places for folder in (one.start, one.start.parent))

    def settle(path: Path | None) -> Path | None:
        if path is None or path.is_absolute():
            return path
        return Path(os.path.abspath(next(filter(os.path.exists, tries(path)), path)))

    return use._replace(path=settle(use.path), source=settle(use.source))
