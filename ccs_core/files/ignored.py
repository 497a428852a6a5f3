"""Files that are kept out of the ledger though a pattern matches them, as one connection saw them.

A `CLAUDE.local.md` is ignored by git, and is memory all the same. It gets no history and no repair,
but its hash is enough to refuse a stale write.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ccs_core.files.managed import ManagedFiles
from ccs_core.ledger.model import Head
from ccs_core.protocol.errors import StaleView
from ccs_core.protocol.wording import REFUSED, quote


class IgnoredFiles:
    def __init__(self, files: ManagedFiles) -> None:
        self._files = files
        self._digests: dict[str, str] = {}
        self._pages: dict[str, tuple[str, set[int]]] = {}

    def read(self, head: Head, page: int, pages: int) -> None:
        """It counts once each page of one version has been."""
        digest, read = self._pages.get(head.key, ("", set()))
        read = {page, *(read if digest == head.payload.digest else ())}
        self._pages[head.key] = head.payload.digest, read
        if len(read) == pages:
            self._digests[head.key] = head.payload.digest

    @contextmanager
    def changing(self, key: str, *, whole: bool) -> Iterator[None]:
        files, name = self._files, self._files.name(key)
        if not files.patterns.match(name):
            yield
            return
        with files.engine.ledger.locks.hold([key]):
            is_current = files.unmanaged_head(key).payload.digest == self._digests.get(key, "")
            if whole and not is_current and not files.engine.policy.observe_only:
                advice = files.folder.advice
                message = f"{REFUSED} you have not read all of {quote(name)} as it is now. {advice}"
                raise StaleView(message, key=key)
            yield
            if is_current:
                self._digests[key] = files.unmanaged_head(key).payload.digest
