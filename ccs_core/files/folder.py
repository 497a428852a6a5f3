"""A folder of plain files as a source."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ccs_core.files import disk, text
from ccs_core.files.paths import Root
from ccs_core.ledger import FOLDER
from ccs_core.ledger.model import Moved
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput, LimitExceeded
from ccs_core.protocol.records import Version
from ccs_core.protocol.unkept import Unread
from ccs_core.protocol.values import ABSENT, Limits, Payload, encode, past_limit
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import MISSING, Source

_SEARCHED = 5000
_CLOCK_TICK = 0.02
"""A file's times come from a coarser clock than the ledger's."""


class _Loaded(threading.local):
    def __init__(self) -> None:
        self.hashes: dict[str, int] = {}
        self.last: bytes | None = None


class Folder(Source):
    advice = "Read the file again, apply your change to what it holds now, then write."
    on_blind_write = "raise"
    holds_files = True

    def __init__(self, name: str, root: Root, limits: Limits) -> None:
        super().__init__(name)
        self.move_to(root)
        self._limits = limits
        self._loaded = _Loaded()

    def move_to(self, root: Root) -> None:
        self.root = root
        self.address = {"kind": "files", "path": str(root.path)}

    def key(self, item: str) -> str:
        """Never shortened: a path past the limit is refused."""
        return self.prefix + item

    def load(self, item: str) -> Any:
        raw = self._loaded.last = self._raw(item)
        self._loaded.hashes[item] = hash(raw)
        return MISSING if raw is None else text.content_of(raw)

    def encode(self, item: str, value: Any, limits: Limits) -> Payload:
        """Content past the limit is refused, and so is replacing it, since no copy is kept."""
        if self._stamp(item)[0] > limits.value_bytes:
            raise past_limit(limits, "value_bytes", f"The size of {quote(Path(item).name)}")
        return encode(self.normalise(item, value), limits)

    def payload(self, item: str, limits: Limits) -> Payload:
        try:
            content = self.load(item)
            return ABSENT if content is MISSING else encode(content, limits)
        except LimitExceeded as why:
            self._loaded.hashes[item] = self._hash(item)
            return Unread.of(self._stamp(item), why)

    def apply(self, item: str, value: Any, given: Any, *, again: bool) -> None:
        """`given` is the caller's content: its bytes reach the disk exactly, with its line ends."""
        if value is MISSING:
            self.remove(item)
        elif not again:
            self.store(item, value, given)
        elif self.bytes_for(item, value, given) != self._raw(item):
            self.tidy(item)  # This makes no version, so a kill in it goes unnoticed.
            self.store(item, value, given)

    def store(self, item: str, value: Any, given: object = None) -> None:
        path, loaded = self._path(item), self._loaded.hashes.pop(item, None)
        old, too_large = self._loaded.last, False
        try:
            if loaded != hash(old):
                old = disk.read_file(path, self._limits)
        except LimitExceeded:  # Only a restore gets this far, since `encode` refuses.
            old, too_large = None, True

        def last_check() -> None:
            self._check_untouched(item, loaded)
            if too_large:
                log.warning(
                    "%r had outgrown the ledger. It is kept as %s.", item, disk.set_aside(path)
                )

        disk.replace_file(path, text.rendered(text.normalised(item, value), old, given), last_check)

    def aside(self, item: str) -> Path:
        return disk.aside_path(self._path(item))

    def tidy(self, item: str) -> None:
        with suppress(OSError, InvalidInput):
            disk.remove_drafts(self._path(item))

    def remove(self, item: str) -> None:
        loaded = self._loaded.hashes.pop(item, None)
        disk.remove_file(self._path(item), lambda: self._check_untouched(item, loaded))

    def items(self, prefix: str) -> list[str]:
        start = prefix.rpartition("/")[0]
        found = self.root.walk(start, prefix=prefix) if not start or self.root.file(start) else ()
        return [name for name in found if name.startswith(prefix) and self.root.file(name)]

    def copies_of(self, item: str, last: Version) -> Iterator[str]:
        """Its own folder is searched first. A rename sets a file's `st_ctime`."""
        size, since = len(last.payload.data), (last.at or 0) - _CLOCK_TICK
        near = self.root.walk(item.rpartition("/")[0], 1)
        for name in islice(chain(near, self.root.walk()), _SEARCHED) if size else ():
            with suppress(OSError, InvalidInput):
                status = os.stat(self.root.path / name)
                is_likely = status.st_ctime >= since and size / 2 <= status.st_size <= 8 * size
                raw = self._raw(name) if is_likely else None
                if raw and encode(text.content_of(raw), self._limits) == last.payload:
                    yield name

    def normalise(self, item: str, value: Any) -> Any:
        return text.normalised(item, value)

    def bytes_for(self, item: str, content: str | bytes, given: object = None) -> bytes:
        """`content` in the form that the file has now."""
        return text.rendered(content, self._raw(item), given)

    def _raw(self, item: str) -> bytes | None:
        path = self.root.file(item)
        return disk.read_file(path, self._limits) if path else None

    def _path(self, item: str) -> Path:
        path = self.root.file(item)
        if path is None:
            raise InvalidInput(f"{quote(item)} is not the real path of a file under the root.")
        return path

    def _check_untouched(self, item: str, loaded: int | None) -> None:
        """Editors take no lock, and one may have saved while the ledger was committing."""
        if loaded not in (None, self._hash(item)):
            raise Moved

    def _hash(self, item: str) -> int:
        try:
            return hash(self._raw(item))
        except LimitExceeded:
            return hash(self._stamp(item))

    def _stamp(self, item: str) -> tuple[int, int]:
        """A file too large to read goes by its size and the time of its last change."""
        try:
            status = os.stat(f"{self.root.path}/{item}")
        except (OSError, ValueError):
            return 0, 0
        return status.st_size, status.st_mtime_ns


def reopen(name: str, address: Mapping[str, str]) -> Folder:
    """For the `ccs` commands. A folder that has moved must not look as if it had been emptied."""
    root = Root(address["path"])
    if not (root.path / FOLDER).is_dir():
        raise InvalidInput(f"the volume is no longer at {root.path}")
    return Folder(name, root, Limits())
