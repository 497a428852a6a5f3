"""The managed files under one root: their keys, and their contents as text or bytes.

It is what a volume shares with the watcher, the declared tools and the adapters for files.
"""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ccs_core.core import CoherenceAdapterCore
from ccs_core.files import text
from ccs_core.files.disk import remove_file, replace_file
from ccs_core.files.folder import Folder
from ccs_core.files.paths import AnyPath, Root, folded
from ccs_core.files.patterns import Patterns
from ccs_core.ledger.model import Head
from ccs_core.ledger.urls import sqlite_path
from ccs_core.ledger.volume_marker import home_note, prepare_marker
from ccs_core.protocol.errors import InvalidInput, LimitExceeded
from ccs_core.protocol.records import Record, Version
from ccs_core.protocol.values import ABSENT, Limits, check_key, encode
from ccs_core.protocol.wording import quote
from ccs_core.sources import addresses
from ccs_core.sources.source import MISSING
from ccs_core.stores.marker import claim
from ccs_core.views.policy import Policy
from ccs_core.views.view import View, writer_of

_NO_LIMITS = Limits(value_bytes=10**14)
"""An unmanaged file never enters the ledger."""


class MissingFile(FileNotFoundError):
    """Raised for a read that found no file, so that its tool call can tell which key that was."""

    key = ""


class ManagedFiles:
    def __init__(
        self,
        root: AnyPath,
        patterns: str | Iterable[str],
        core: CoherenceAdapterCore | None = None,
        **policy: Any,
    ) -> None:
        """`policy` overrides the core's settings, for these files only."""
        path = Root(root).path
        marker, last_at = prepare_marker(path)
        self.core, name = claim(marker, "files", core, root=path, last_at=last_at)
        with suppress(OSError):  # A read-only folder stays as it is.
            if note := home_note(path):
                replace_file(note.with_name(".gitignore"), b"*\n")
                replace_file(note, os.fsencode(path))
        self.root = Root(path, sqlite_path(self.core.url))
        self.patterns = Patterns(self.root, patterns)
        settings = vars(self.core.engine.policy) | policy
        self.engine = replace(self.core.engine, policy=Policy(**settings))
        self.limits = self.engine.policy.limits
        self.folder = self.engine.attach(Folder(name, self.root, self.limits))
        moved = self.folder.root.path != path  # An earlier volume may know it from before a move.
        self.folder.move_to(self.root)
        if moved:
            addresses.record(self.engine.ledger, self.folder)
        self.skips_ignored = False
        """Whether a file that git ignores is unmanaged, unless a pattern names it."""
        self._unguarded = Folder(name, self.root, _NO_LIMITS)

    def locate(self, path: AnyPath) -> tuple[str, bool]:
        """The file's key, and whether it is managed."""
        name = self.root.name(path)
        key, file = self.folder.key(name), f"{self.root.path}/{name}"
        check_key(key, self.limits)
        mode = None
        with suppress(OSError):  # One look only: a peer may be creating or deleting it.
            if not stat.S_ISREG(mode := os.lstat(file).st_mode):
                what = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
                raise InvalidInput(f"{quote(name)} is {what}.")
        skipped = self.skips_ignored and self.patterns.is_ignored(name)
        managed = not skipped and self.patterns.cover(path, name)
        if managed and self.root.ignores_case:
            key = self._as_known(key, exists=mode is not None)
        return key, managed

    def _as_known(self, key: str, *, exists: bool) -> str:
        """The disk can't say how a deleted file was spelled, and its tombstone has to count."""
        ledger = self.engine.ledger
        if exists and ledger.head(key).version:
            return key
        alike = ledger.keys_in_any_case(self.folder.prefix, key)
        return next((one for one in alike if folded(one) == folded(key)), key)

    def key(self, path: AnyPath) -> str:
        key, managed = self.locate(path)
        if not managed:
            raise InvalidInput(f"{quote(self.name(key))} is not among the managed files.")
        return key

    def key_if_managed(self, path: AnyPath) -> str | None:
        """For a path that another program was given, which may lead anywhere."""
        name = self.root.find(path)
        if name is None or (self.root.path / name).is_dir() or not self.patterns.cover(path, name):
            return None
        return self.key(path)

    def name(self, key: str) -> str:
        return self.folder.item(key)

    def path(self, key: str) -> Path:
        return self.root.path / self.name(key)

    def names(self, prefix: str = "") -> list[str]:
        """The managed files that exist, in order."""
        stuck = self.engine.keyspace.finish(self.folder)
        names = self.patterns.files(prefix)
        for head in stuck:
            if self.patterns.match(name := self.name(head.key)):
                (names.add if head.payload.exists else names.discard)(name)
        return sorted(name for name in names if name.startswith(prefix))

    def known_keys(self, prefix: str = "") -> set[str]:
        """The managed files that exist as far as the ledger knows."""
        keys = self.engine.ledger.keys(self.folder.key(prefix))
        return {key for key in keys if self.patterns.match(self.name(key))}

    def catch_up(self, keys: Iterable[str]) -> None:
        """Record the outside edits of those keys that are files here."""
        for key in keys:
            if key.startswith(self.folder.prefix):
                with suppress(OSError, LimitExceeded):  # The file's next access will say so.
                    self.engine.keyspace.head(key)

    def unmanaged_head(self, key: str) -> Head:
        content = self._unguarded.load(self.name(key))
        return Head(key, payload=ABSENT if content is MISSING else encode(content, _NO_LIMITS))

    def write_unmanaged(self, key: str, content: object) -> Record:
        """Deletes the file if `content` is `MISSING`."""
        name = self.name(key)
        if content is MISSING:
            remove_file(self.path(key))
            return Record(name, None, 0, False, None, None)
        value = self._unguarded.normalise(name, content)
        replace_file(self.path(key), self._unguarded.bytes_for(name, value, content))
        return Record(name, value, 0, True, None, None)

    def text_of(self, version: Version) -> str | None:
        content = version.payload.plain()
        return None if content is None else text.as_text(self.name(version.key), content)

    def check_append(self, current: Version, addition: str) -> None:
        """Raises `InvalidInput` if that would break a file that is valid in its format."""
        from ccs_core.protocol.formats import what_breaks  # Most processes never need it.

        name, before = self.name(current.key), current.payload.plain()
        if isinstance(before, str) and (why := what_breaks(name, before, before + addition)):
            raise InvalidInput(
                f"That can't be added to the end of {quote(name)}: {why}. Read the file, and put "
                "your change in its place with an edit, or write the whole file."
            )

    def bytes_of(self, version: Version) -> bytes:
        return self._unguarded.bytes_for(self.name(version.key), version.payload.plain())

    def read_text(self, view: View | None, head: Head) -> str:
        """Count a head as read by `view`, unless it turns out not to be text."""
        content = self.text_of(head.current)
        self._count(view, head)
        return content or ""

    def read_bytes(self, view: View | None, head: Head) -> bytes:
        self._count(view, head)
        return self.bytes_of(head.current)

    def _count(self, view: View | None, head: Head) -> None:
        if view is not None:
            writer_of(view).observe(head)
        if not head.payload.exists:
            error = MissingFile(errno.ENOENT, os.strerror(errno.ENOENT), str(self.path(head.key)))
            error.key = head.key
            raise error
