"""Several files as they all were at one instant."""

from collections.abc import Iterable
from typing import Self

from ccs_core.concurrency import twin
from ccs_core.ledger.model import Head
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import quote
from ccs_core.sources.managed import ManagedFiles
from ccs_core.sources.paths import AnyPath
from ccs_core.views.view import View


class FileSnapshot:
    """The contents are held in memory. Reading one counts as the volume's read of that version."""

    def __init__(
        self, files: ManagedFiles, view: View, paths: Iterable[AnyPath], prefix: str | None
    ) -> None:
        self._files = files
        self._view = view
        self._prefix = prefix
        keys = set(map(files.key, paths))
        self._heads = files.engine.keyspace.heads(keys)
        # A publish may have created a file between the listing and the cut.
        while prefix is not None and (created := files.known_keys(prefix) - keys):
            keys |= created
            self._heads = files.engine.keyspace.heads(keys)

    def read(self, path: AnyPath) -> str:
        return self._files.read_text(self._view, self._head(path))

    def read_bytes(self, path: AnyPath) -> bytes:
        return self._files.read_bytes(self._view, self._head(path))

    def list(self) -> list[str]:
        heads = map(self._view._past_barrier, self._heads.values())
        return sorted(self._files.name(head.key) for head in heads if head.payload.exists)

    def _head(self, path: AnyPath) -> Head:
        key = self._files.key(path)
        name = self._files.name(key)
        if key not in self._heads and (self._prefix is None or not name.startswith(self._prefix)):
            raise InvalidInput(f"{quote(name)} is not in this snapshot.")
        return self._view._past_barrier(self._heads.get(key) or Head(key))

    aread = twin(read)
    aread_bytes = twin(read_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is held but memory."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Nothing is held but memory."""
