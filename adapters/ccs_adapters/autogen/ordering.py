"""Ledger work that keeps a memory's own atomicity and order.

AutoGen's memories have async methods that never yield to the event loop, and apps rely on that:

    await memory.clear()
    for entry in keep:  # No other task has run since the `clear`.
        await memory.add(entry)

So our methods yield only where the memory's own do, and the loop waits for the ledger meanwhile.
A method that has been seen to yield has no atomicity to keep, and no longer holds up the loop.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, Literal, TypeVar

from ccs_core.kit import FirstComeFirstServed, caller, on_behalf_of, setting, wait_for, workers

T = TypeVar("T")
Call = Callable[[], Awaitable[Any]]
Method = Literal["read", "add", "clear"]

_PATIENCE = 10
"""Seconds. After that the loop runs again, in case the lock that we wait for is waiting for it."""

_asking: ContextVar[Callable[[Call], Any] | None] = ContextVar("ccs_autogen_ask", default=None)


class _Cancelled(Exception):
    """The write-through takes a write back after an `Exception` only."""


class InOrder(FirstComeFirstServed):
    """Runs the blocking work on one storage, in the order of the calls."""

    def __init__(self) -> None:
        super().__init__()
        self._yielding: set[Method] = set()

    async def run(self, work: Callable[..., T], *args: Any, method: Method = "read") -> T:
        """`work` gets a thread, so that it can stop half way to have the caller make a `call`."""
        async with self.lock():
            request: Future[Call] = Future()
            answer: Future[Any] = Future()

            def ask(call: Call) -> Any:
                waiting = answer
                request.set_result(call)
                return waiting.result()

            with on_behalf_of(caller()), setting(_asking, ask):
                done = workers().submit(copy_context().run, work, *args)
            cancelled = None
            while True:
                cancelled = await self._wait(method, request, done) or cancelled
                if not request.done():
                    break
                call, waiting = request.result(), answer
                request, answer = Future(), Future()
                try:
                    waiting.set_result(await self.watched(call, method))
                except asyncio.CancelledError as error:
                    cancelled = error
                    waiting.set_exception(_Cancelled())
                except BaseException as error:
                    waiting.set_exception(error)
            if cancelled:
                raise cancelled
            return done.result()

    async def watched(self, call: Callable[[], Awaitable[T]], method: Method = "read") -> T:
        """Await a method of the memory, and note whether it yields."""
        noting = asyncio.get_running_loop().call_soon(self._yielding.add, method)
        try:
            return await call()
        finally:
            noting.cancel()

    async def _wait(self, method: Method, *futures: Future[Any]) -> asyncio.CancelledError | None:
        """For the first to finish. A cancellation is returned, since begun work must settle."""
        if method not in self._yielding:
            wait(futures, _PATIENCE, "FIRST_COMPLETED")
        cancelled = None
        if not any(future.done() for future in futures):
            loop, woken = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(woken.set)

            for future in futures:
                future.add_done_callback(wake)
            while not woken.is_set():
                try:
                    await woken.wait()
                except asyncio.CancelledError as error:
                    cancelled = error
        return cancelled


def call_memory(call: Callable[[], Awaitable[T]]) -> T:
    """From blocking code, await a memory's method: in the caller's own task, if there is one."""
    ask = _asking.get()
    result: T = ask(call) if ask else wait_for(call())
    return result
