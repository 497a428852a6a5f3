"""Keeping the order, and the atomicity, that a session's calls had before it was wrapped.

A session in memory never yields to the event loop, so nothing can come between a task's
`get_items`, `clear_session` and `add_items`. Our calls do yield. So they take turns in the order
in which they were made, and a task keeps its turn until it waits for something else.
"""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_CALLS_IN_A_ROW = 256
"""A task that polls a session, and waits for nothing else, must let the others in."""


class _Queue:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.calls = 0
        self.leaving: tuple[object, asyncio.Handle] | None = None
        """The task whose call has just ended, and the release of its turn."""

    def release(self) -> None:
        self.leaving, self.calls = None, 0
        self.lock.release()


_queues: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()


@asynccontextmanager
async def turn_at(place: Hashable) -> AsyncIterator[None]:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    queue = _queues.setdefault((loop, place), _Queue())
    if queue.leaving and queue.leaving[0] is task and queue.calls < _CALLS_IN_A_ROW:
        queue.leaving[1].cancel()
        queue.leaving = None
    else:
        await queue.lock.acquire()
    queue.calls += 1
    try:
        yield
    finally:
        queue.leaving = task, loop.call_soon(queue.release)
