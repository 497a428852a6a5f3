"""The faults that a writer brings on itself. Each returns whether it really struck."""

import asyncio
import resource
import time
from contextlib import contextmanager
from unittest import mock
from urllib.parse import urlsplit

from tests.prove.client import Settled, patiently
from tests.support.proxy import CuttingProxy

KILL, CRASH = "kill -9", "server crash"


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
    return kinds + ["cut before commit", "cut after commit"] * url.startswith("postgres")


@contextmanager
def _files_limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
