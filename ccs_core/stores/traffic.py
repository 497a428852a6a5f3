"""The declared tools that are running on one store in this process.

A store may be one JSON file that every save writes whole. An app's async tools take turns on it
without a lock, but we call its functions from other threads. So we wait for a gap.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event
from time import monotonic
from weakref import WeakValueDictionary

from ccs_core.forks import mutex

_PATIENCE = 5.0
"""Seconds. A tool that runs for longer is waiting for something else, perhaps for us."""


class Traffic:
    def __init__(self) -> None:
        self._gate = mutex()
        self._running: set[Event] = set()

    def enter(self) -> Callable[[], None]:
        """A tool is about to run. Returns what to call when it has ended, which never blocks."""
        ended = Event()
        with self._gate:
            self._running.add(ended)

        def leave() -> None:
            self._running.discard(ended)
            ended.set()

        return leave

    @contextmanager
    def gap(self) -> Iterator[None]:
        """Wait for the running tools to end, and let no other begin."""
        with self._gate:
            deadline = monotonic() + _PATIENCE
            for ended in self._running.copy():
                if not ended.wait(deadline - monotonic()):
                    self._running.discard(ended)
            yield


_by_name: WeakValueDictionary[str, Traffic] = WeakValueDictionary()
_mutex = mutex()


def traffic_on(name: str) -> Traffic:
    with _mutex:
        return _by_name.setdefault(name, Traffic())
