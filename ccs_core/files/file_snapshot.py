"""Several files as they all were at one instant."""

from collections.abc import Iterable

from ccs_core.concurrency import twin
from ccs_core.files.managed import ManagedFiles
from ccs_core.files.paths import AnyPath
from ccs_core.ledger.model import Head
from ccs_core.views.transactions import Cut
from ccs_core.views.view import View, writer_of


class FileSnapshot(Cut):
    """The contents are held in memory. Reading one counts as the volume's read of that version."""

    def __init__(
        self, files: ManagedFiles, view: View, paths: Iterable[AnyPath], prefix: str | None
    ) -> None:
        keys = set(map(files.key, paths))
        heads = files.engine.keyspace.heads(keys)
        # A publish may have created a file between the listing and the cut.
        while prefix is not None and (created := files.known_keys(prefix) - keys):
            keys |= created
            heads = files.engine.keyspace.heads(keys)
        self._view = view
        prefix = None if prefix is None else files.folder.key(prefix)
        super().__init__(writer_of(view), heads, prefix)
        self._files = files

    def read(self, path: AnyPath) -> str:
        return self._files.read_text(self._view, self._head_of(path))

    def read_bytes(self, path: AnyPath) -> bytes:
        return self._files.read_bytes(self._view, self._head_of(path))

    def list(self) -> list[str]:
        return list(map(self._files.name, self._existing()))

    def _head_of(self, path: AnyPath) -> Head:
        key = self._files.key(path)
        return self._head(key, self._files.name(key))

    aread = twin(read)
    aread_bytes = twin(read_bytes)
