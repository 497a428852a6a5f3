"""The threads that do async callers' blocking work.

No fixed number of them is enough: calls that wait for a key can take them all, and then the key's
holder gets none to finish with. So when jobs are queued and none is ending, we start more. Those
take the newest job first, since the holder's is queued behind all the calls that wait for it.
"""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from ccs_core.forks import mutex

P = ParamSpec("P")
T = TypeVar("T")
_Job = list[tuple[Future[Any], Callable[[], Any]]]
"""It has one item, until a thread claims it by taking that out."""

_USUAL = 256
"""Up to this many are started as soon as a job finds none free."""
_STALL = 0.05
_IDLE = 10
"""Seconds without a job, after which a thread ends."""


class Workers(Executor):
    def __init__(self) -> None:
        self._mutex = mutex()
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._newest: deque[_Job] = deque(maxlen=_USUAL)
        self._threads: set[int] = set()
        self._idle: set[int] = set()
        self._ended = 0
        self._watcher: threading.Thread | None = None
        atexit.register(self._wait_for_jobs)

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put(job := [(future, lambda: work(*args, **kwargs))])
        self._newest.append(job)
        try:
            self._staff()
        except RuntimeError:  # The system has no more threads to give.
            if not self._threads and future.cancel():
                raise
        return future

    def disown(self) -> None:
        """In a forked child, which has none of the threads."""
        atexit.unregister(self._wait_for_jobs)

    def _short_of_threads(self) -> bool:
        return self._jobs.qsize() > len(self._idle)

    def _staff(self) -> None:
        if self._short_of_threads():
            with self._mutex:
                if len(self._threads) < _USUAL:
                    _start(self._serve)
                elif self._watcher is None:
                    self._watcher = _start(self._watch)

    def _watch(self) -> None:
        while True:
            ended = self._ended
            time.sleep(_STALL)
            with self._mutex:
                if not self._short_of_threads():
                    self._watcher = None
                    return
            if ended == self._ended:
                with suppress(RuntimeError):
                    for _ in range(min(self._jobs.qsize(), len(self._threads) // 2 + 1)):
                        _start(self._serve_newest_first)

    def _serve_newest_first(self) -> None:
        self._threads.add(threading.get_ident())
        with suppress(IndexError):
            while not _run(self._newest.pop()):
                pass
            self._ended += 1
        self._serve()

    def _serve(self) -> None:
        self._threads.add(me := threading.get_ident())
        while self._serve_one(me):
            self._ended += 1

    def _serve_one(self, me: int) -> bool:
        self._idle.add(me)
        job = None
        try:
            job = self._jobs.get(timeout=_IDLE)
        except Empty:
            self._threads.discard(me)
        self._idle.discard(me)
        with suppress(RuntimeError):
            self._staff()  # Another job may have counted on this thread.
        if job:
            _run(job)
        return job is not None

    def _wait_for_jobs(self) -> None:
        while self._threads and (self._threads - self._idle or not self._jobs.empty()):
            time.sleep(0.005)


def _run(job: _Job) -> bool:
    """False if another thread has claimed it."""
    try:
        future, work = job.pop()
    except IndexError:
        return False
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
    return True


def _start(loop: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=loop, name="ccs", daemon=True)
    thread.start()
    return thread
