"""The faults that a writer brings on itself. Each returns whether it really struck."""

import asyncio
import os
import resource
import signal
import threading
import time
from contextlib import contextmanager
from unittest import mock
from urllib.parse import urlsplit

from ccs_core import LedgerError, OutcomeUnknown
from ccs_core.concurrency import offload
from tests.prove.client import Settled, patiently
from tests.support.backups import read_every_file
from tests.support.proxy import CuttingProxy

KILL, CRASH = "kill -9", "server crash"
_BURST = 270
"""More than there are worker threads to begin with."""


class Faults:
    def __init__(self, client, url, folder, seed, stall_marker):
        self._client, self._folder, self._marker = client, folder, stall_marker
        self._proxy = self._proxied = None
        if url.startswith("postgres"):
            self._proxy = CuttingProxy(urlsplit(url).port)
            self._proxied = patiently(f"{client.name}p", self._proxy.url_for(url), folder, seed, 1)

    def pause_past_a_lease(self):
        """The supervisor sees the marker, stops this process, and takes the lease from it."""

        def stall(key):
            draft = self._marker.with_suffix(".draft")
            draft.write_text(key)
            draft.replace(self._marker)
            while self._marker.exists():
                time.sleep(0.005)

        return self._client.write_under_lease(ttl=0.05, stall=stall)

    def clock_jump(self):
        """The process's clock jumps about, while leases are taken and used.

        A SQLite ledger's retention goes by this clock, so there the jumps stay within it.
        """
        client, now, days = self._client, time.time, 365 if self._proxy else 7
        for _ in range(3):
            offset = client.chance.uniform(-days, days) * 86_400
            with mock.patch("time.time", lambda offset=offset: now() + offset):
                client.write_under_lease()
                client.act()
        return True

    def full_disk(self):
        """The kernel refuses to write past a random offset of any file, for one call."""
        client, log = self._client, self._folder / "ledger.db-wal"
        key = client.chance.choice(client.file_keys)
        room = 0
        if log.exists():
            room = client.chance.randrange(log.stat().st_size + 20_000)
            key = client.chance.choice([key, client.key()])

        def write(token):
            with _files_limited_to(room):
                return [client.view.append(key, token)]

        return client.call("append", [key], write) in ("failed", "unknown")

    def cancelled_task(self):
        client, key, struck = self._client, self._client.key(), []

        async def cancel(token):
            task = asyncio.ensure_future(client.view.aappend(key, token))
            await asyncio.sleep(client.chance.choice([0, 0, 0.0005]))
            task.cancel()
            try:
                return [await task]
            except asyncio.CancelledError:
                struck.append(token)
                raise Settled from None

        client.new_view()
        client.call("append", [key], lambda token: asyncio.run(cancel(token)))
        client.new_view()
        return bool(struck)

    def folder_copied(self):
        """Another thread opens and closes the ledger's files all through some calls."""
        done = threading.Event()

        def keep_reading():
            while not done.wait(0.0002):
                read_every_file(self._folder)

        (reader := threading.Thread(target=keep_reading)).start()
        try:
            for _ in range(10):
                self._client.act()
        finally:
            done.set()
            reader.join()
        return True

    def interrupt(self):
        """A real signal raises `KeyboardInterrupt` somewhere in an append."""
        client, armed, struck = self._client, [], []
        key = client.chance.choice([client.key(), *client.file_keys])

        def strike(*_):
            if armed:
                raise KeyboardInterrupt

        def append(token):
            try:
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, client.chance.uniform(0.00001, 0.003))
                try:
                    return [client.view.append(key, token)]
                finally:
                    armed.clear()
            except KeyboardInterrupt:
                struck.append(token)
                raise OutcomeUnknown from None

        signal.signal(signal.SIGALRM, strike)
        client.call("append", [key], append)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return bool(struck)

    def fork(self):
        """While one thread is making calls, a child makes some through the same core."""
        client, done = self._client, threading.Event()
        busy, child = client.twin(), client.twin()

        def keep_busy():
            while not done.is_set():
                busy.update()

        (thread := threading.Thread(target=keep_busy)).start()
        try:
            time.sleep(client.chance.uniform(0, 0.003))
            if (pid := os.fork()) == 0:
                try:
                    child.read_then_write()
                    child.update(client.file_keys[0])
                    os._exit(0)
                finally:
                    os._exit(1)
        finally:
            done.set()
            thread.join()
        assert os.waitpid(pid, 0)[1] == 0
        return True

    def burst(self):
        """Async calls wait for a file whose holder needs a worker in order to let go."""
        client = self._client
        key = client.chance.choice(client.file_keys)

        async def pile_up():
            hold = await offload(client.core.engine.ledger.locks.take, [key])
            calls = [offload(client.twin().update, key) for _ in range(_BURST)]
            await asyncio.gather(*calls, offload(hold.release))

        try:
            asyncio.run(pile_up())
        except LedgerError:  # The server has crashed.
            return False
        return True

    def cut_before_commit(self):
        return self._cut("before")

    def cut_after_commit(self):
        return self._cut("after")

    def _cut(self, when):
        client, proxy = self._proxied, self._proxy
        cuts, stays_away = proxy.cuts, client.chance.random() < 0.15
        proxy.after_cut = lambda: setattr(proxy, "refusing", stays_away)
        proxy.cut = when
        moves = [client.append, client.update, client.read_then_write, client.publish]
        client.chance.choice([*moves, client.forget, client.transact])()
        proxy.cut, proxy.refusing = None, False
        return proxy.cuts > cuts


def self_inflicted(url):
    kinds = ["pause past a lease", "clock jump", "full disk", "cancelled task"]
    kinds += ["interrupt", "fork", "burst"]
    if url.startswith("postgres"):
        return [*kinds, "cut before commit", "cut after commit"]
    return [*kinds, "folder copied"]


@contextmanager
def _files_limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
