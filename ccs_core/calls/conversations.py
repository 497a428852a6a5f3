"""Runs on one conversation take turns, across threads and processes.

A run loads the conversation, adds a turn and saves it whole. Of two at once, the later save drops
the other's turn. So a run holds the conversation's lock from before its load until after its save.

A streamed run goes on only while the app asks for its next chunk, and apps walk away from streams.
So one that has been left for `IDLE` seconds gives up its lock, and takes it again if it is resumed.
"""

import threading
import time
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from ccs_core.calls.losses import name_loss
from ccs_core.concurrency import offload, running_loop
from ccs_core.forks import in_forked_child, mutex
from ccs_core.ledger.locks import Waiter
from ccs_core.ledger.model import new_id
from ccs_core.ledger.notes import Notes
from ccs_core.log import log
from ccs_core.protocol.errors import ConversationBusy, LedgerError
from ccs_core.protocol.records import Author
from ccs_core.protocol.values import digest_of, utf8
from ccs_core.views.engine import Engine

TURN_TIMEOUT = 300
IDLE = 10.0
_LEFT = "One's stream was left unread, and went on later. Read a stream to its end, or close it."

_entered: ContextVar[tuple["ConversationLock", ...]] = ContextVar("ccs_conversations", default=())


class ConversationLock:
    """One run's turn. Take it in `with` or `async with`, or by `try_take` and then `wait`."""

    def __init__(self, engine: Engine, name: str, label: str, timeout: float) -> None:
        """`name` is the same for all who share the conversation. `label` is for people."""
        self.engine = engine
        self.label = label
        self._name = digest_of("conversation", utf8(name))
        self._timeout = timeout
        self._mutex = mutex()
        self._waiter: Waiter | None = None
        self._left = Notes(engine.ledger.database, "stream left")
        self._token = new_id()
        self._ended = False
        self._loop: Any = None
        self.paused_at: float | None = None
        self.gave_way = False
        """It was left idle, and has to be taken again."""
        self.overtaken: str | None = None
        """How another run came to go in between. This one would now save over its turn."""
        self.waited = False
        self.waits = not engine.policy.observe_only

    def enclosing(self) -> "ConversationLock | None":
        """The turn on this conversation that the running code is a part of, and can't wait for."""
        return next((o for o in _entered.get() if not o._ended and self._is_like(o)), None)

    def enter(self) -> None:
        """Have the running context, and the tasks that it starts, count as a part of this turn."""
        if self not in (entered := _entered.get()):
            _entered.set((*(other for other in entered if not other._ended), self))

    def try_take(self) -> bool:
        """Join the line. False if it is not our turn yet."""
        return self._poll(self._join())

    async def atry_take(self) -> bool:
        self._loop, waiter = running_loop(), self._join()
        return waiter.is_next() and await offload(self._poll, waiter)

    def wait(self) -> None:
        """After `try_take`. Raises `ConversationBusy` once one holder has had the whole timeout."""
        waiter, self.waited = self._join(), True
        if not self.waits:
            return self._go_without()
        if (loop := running_loop()) and any(self._is_stalled_by(o, loop) for o in _holders.all()):
            raise ConversationBusy(
                f"A run on {self.label} is under way on this event loop, so a blocking call can't "
                "wait for it. Use the async method."
            )
        while not self._poll(waiter):
            time.sleep(self._pause(waiter))
        return None

    async def await_turn(self) -> None:
        """A waiter takes no thread, and can be cancelled at once."""
        import asyncio

        self.waited = True
        if not self.waits:
            return await offload(self._go_without)
        while not await self.atry_take():
            await asyncio.sleep(self._pause(self._join()))
        return None

    def pause(self, *, is_last: bool = False) -> None:
        """A stream has handed a chunk to the app. After its likely last, it gives way sooner."""
        self.paused_at = time.monotonic() - (0.9 * IDLE if is_last else 0)
        _holders.watch()

    def resume(self) -> None:
        """The app has asked for the next. Afterwards, take the lock again if it `gave_way`."""
        with self._mutex:
            self.paused_at = None
        self.enter()

    def release(self) -> None:
        with self._mutex:
            self._ended = True
            self._leave()

    async def arelease(self) -> None:
        await offload(self.release)

    def name_overlap(self) -> None:
        """Report that it was `overtaken`."""
        said = f"Two runs overlapped on {self.label}, so the later save drops the other's turn."
        why, self.overtaken = str(self.overtaken), None
        name_loss(self.engine, Author("application", self._token), self.label, said, why)

    def _join(self) -> Waiter:
        if self._waiter is None:
            self._waiter = self.engine.ledger.locks.join(f"\x1fconversation {self._name}")
        return self._waiter

    def _poll(self, waiter: Waiter) -> bool:
        if not waiter.try_lock():
            return False
        _holders.add(self)
        if left := self._left.get(self._name):
            self._left.drop(self._name)
        if self.gave_way:
            self.gave_way, self.overtaken = False, None if left.get("by") == self._token else _LEFT
        return True

    def _pause(self, waiter: Waiter) -> float:
        left = waiter.patience_left(self._timeout)
        if left <= 0:
            raise ConversationBusy(
                f"Another run has had {self.label} for {self._timeout:g} seconds, so this one did "
                "not go ahead. Send it again, or raise turn_timeout= if runs take that long. If "
                "that run started this one, on another thread, give this one an id of its own."
            )
        return min(0.002 + (self._timeout - left) / 10, 0.05)

    def _go_without(self) -> None:
        self._leave()
        self.gave_way, self.overtaken = False, "Turn observe_only off: they then take turns."
        self.name_overlap()

    def _leave(self) -> None:
        _holders.discard(self)
        if self._waiter:
            self._waiter.leave()
            self._waiter = None

    def _give_way_if_idle(self) -> None:
        with self._mutex:
            if self._waiter and self.paused_at and time.monotonic() - self.paused_at > IDLE:
                try:
                    self._left.put(self._name, {"by": self._token})
                except LedgerError as error:
                    log.warning("A stream that was left idle could not note that: %s", error)
                self.gave_way = True
                self._leave()

    def _is_like(self, other: "ConversationLock") -> bool:
        same_ledger = other.engine.ledger.instance == self.engine.ledger.instance
        return same_ledger and other._name == self._name

    def _is_stalled_by(self, holder: "ConversationLock", loop: object) -> bool:
        return holder._loop is loop and holder.paused_at is None and self._is_like(holder)

    def __enter__(self) -> None:
        if not self.enclosing():
            try:
                self.enter()
                if not self.try_take():
                    self.wait()
            except BaseException:
                self.release()
                raise

    def __exit__(self, *_: object) -> None:
        self.release()

    async def __aenter__(self) -> None:
        if not self.enclosing():
            try:
                self.enter()
                if not await self.atry_take():
                    await self.await_turn()
            except BaseException:
                await self.arelease()
                raise

    async def __aexit__(self, *_: object) -> None:
        await self.arelease()


class _Holders:
    """This process's. One thread watches those that are streams, for as long as there are any."""

    def __init__(self) -> None:
        self._mutex = mutex()
        self.reset()

    def reset(self) -> None:
        self._locks: WeakSet[ConversationLock] = WeakSet()
        self._watching = False

    def add(self, lock: ConversationLock) -> None:
        with self._mutex:
            self._locks.add(lock)

    def discard(self, lock: ConversationLock) -> None:
        with self._mutex:
            self._locks.discard(lock)

    def all(self) -> list[ConversationLock]:
        with self._mutex:
            return list(self._locks)

    def watch(self) -> None:
        with self._mutex:
            start, self._watching = not self._watching, True
        if start:
            threading.Thread(target=self._watch, name="ccs-streams", daemon=True).start()

    def _watch(self) -> None:
        while self._look():
            time.sleep(IDLE / 10)

    def _look(self) -> bool:
        for lock in self.all():
            lock._give_way_if_idle()
        with self._mutex:
            self._watching = bool(self._locks)
            return self._watching


_holders = _Holders()
in_forked_child(_holders.reset)
