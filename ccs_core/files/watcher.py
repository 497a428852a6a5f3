"""Turning outside edits into versions, and so into notices, without waiting for an access.

Nothing depends on it: every read and write looks at the source for itself.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Self

from ccs_core.concurrency import offload
from ccs_core.core import CoherenceAdapterCore
from ccs_core.files.volume import CoherentVolume, files_of
from ccs_core.log import log
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import EXTERNAL, Record
from ccs_core.protocol.values import require_positive

_SCRATCH = re.compile(
    r"(^|/)(4913|#.*#|\.#.*|\.goutputstream-.*|sed\w{6}|.*(~|\.sw[a-px]|\.tmp|___jb_\w+___))$"
)
"""What editors keep beside a file while they save it."""


class Watcher:
    """Watches a volume's managed files, or polls every source that is attached to a core.

    Use it in `with` or `async with`, or call `check` from a loop of your own. A volume is watched
    through the system's events if watchfiles is installed, and polled otherwise.
    """

    def __init__(
        self,
        target: CoherentVolume | CoherenceAdapterCore,
        on_change: Callable[[Record], object] | None = None,
        *,
        interval: float = 2,
        settle: float = 0.2,
        poll: bool = False,
    ) -> None:
        if not isinstance(target, CoherentVolume | CoherenceAdapterCore):
            raise InvalidInput(f"A Watcher takes a volume or a core, not {type(target).__name__}.")
        require_positive("interval", interval)
        require_positive("settle", settle)
        self._files = files_of(target) if isinstance(target, CoherentVolume) else None
        self._engine = (target.core if isinstance(target, CoherentVolume) else target).engine
        self._on_change = on_change
        self._interval = interval
        self._settle = settle
        self._poll = poll
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._unsettled: set[str] = set()
        self._failures: dict[str, str] = {}
        self._started = False

    def check(self) -> list[Record]:
        """Look at everything once, and return the outside changes that this recorded."""
        keys: set[str] = set()
        with self._surviving("the listing"):
            keys = self._all_keys()
        changes = self._check(keys)
        self._started = True
        return changes

    def __enter__(self) -> Self:
        """Returns when what is there has been recorded, so that an edit from now on keeps it."""
        if self._thread is not None:
            raise InvalidInput("This watcher is already running.")
        self._stop.clear()
        self.check()
        context = copy_context()  # An async store is reached through its owner's event loop.
        self._thread = threading.Thread(
            target=context.run, args=(self._run,), name="ccs-watcher", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.join()

    async def __aenter__(self) -> Self:
        return await offload(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await offload(self.__exit__)

    def _run(self) -> None:
        if not self._poll:
            with self._surviving("file events, and polls instead"), suppress(ImportError):
                self._follow_events()
        while not self._stop.wait(self._interval):
            self.check()

    def _follow_events(self) -> None:
        if (files := self._files) is None:
            return
        from watchfiles import watch

        batches = watch(
            files.root.path,
            watch_filter=lambda _, path: self._matters(path),
            stop_event=self._stop,
            rust_timeout=max(1, round(min(self._interval, 0.25) * 1000)),
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        for number, batch in enumerate(batches):
            # The first look covers the time before the events began. A folder that is moved
            # or deleted has one event for all that is in it, so events only say when to look.
            if batch or number == 0 or self._unsettled:
                self.check()

    def _matters(self, path: str) -> bool:
        with suppress(InvalidInput):
            if self._files and (name := self._files.root.find(path)):
                return self._files.patterns.may_hold(name)
        return False

    def _all_keys(self) -> set[str]:
        if files := self._files:
            names = (name for name in files.names() if not _SCRATCH.search(name))
            names = (name for name in names if not files.patterns.is_ignored(name))
            return {*map(files.folder.key, names), *files.known_keys()}
        keys: set[str] = set()
        for source in list(self._engine.keyspace.sources.values()):
            with self._surviving(source.name):
                keys.update(map(source.key, source.items("")))
                keys.update(self._engine.ledger.keys(source.prefix))
        return keys

    def _check(self, keys: Iterable[str]) -> list[Record]:
        """An editor that saves by rename or in place leaves the file absent or empty for a moment.

        So a difference is recorded only if a second look, a little later, finds the same.
        """
        first = {key: found for key in sorted(keys) if (found := self._difference(key))}
        self._unsettled = set()
        if not first or self._stop.wait(self._settle):
            return []
        changes = []
        for key, found in first.items():
            if self._difference(key) != found:
                self._unsettled.add(key)
                continue
            with self._surviving(key):
                head = self._engine.keyspace.head(key)
                before = found[0]
                if head.version > before and head.writer == EXTERNAL.name:
                    name = self._files.name(key) if self._files else key
                    # What the first look finds for the first time was not changed, only met.
                    if before or self._started:
                        changes.append(replace(head.record(), key=name))
        for change in changes if self._on_change else ():
            with self._surviving("on_change"):
                self._on_change(change)  # type: ignore[misc]
        return changes

    def _difference(self, key: str) -> tuple[int, str] | None:
        """The ledger's version and the source's digest, unless the two hold the same."""
        with self._surviving(key):
            head, found = self._engine.ledger.head(key), self._engine.keyspace.load(key)
            if head.unfinished or found.digest != head.payload.digest:
                return head.version, found.digest
        return None

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """One failure must neither end the watch nor fill the log."""
        try:
            yield
        except Exception as error:
            if self._failures.get(what) != repr(error):
                log.warning("The watcher gives up for now on %r: %r", what, error)
            self._failures[what] = repr(error)
