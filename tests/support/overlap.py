"""Making two runs overlap as far as the guard lets them."""

import asyncio
import threading

from ccs_core.calls.conversations import ConversationLock


class Overlap:
    """A barrier for two, at which a run that is waiting for its turn counts as having come."""

    def __init__(self, monkeypatch):
        self.first_has_come, self.waiting = threading.Event(), threading.Event()
        self._both, self._count = threading.Event(), threading.Semaphore(1)
        pause = ConversationLock._pause

        def noted(lock, waiter):
            self.waiting.set()
            self._both.set()
            return pause(lock, waiter)

        monkeypatch.setattr(ConversationLock, "_pause", noted)

    def meet(self):
        (self.first_has_come if self._count.acquire(blocking=False) else self._both).set()
        assert self._both.wait(60)

    async def ameet(self):
        await asyncio.to_thread(self.meet)
