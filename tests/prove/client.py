"""One process's random calls on a shared ledger, each written to a log for the checker.

A call that can change something is logged before it starts, so that a kill leaves it in the log
with no end. Every value carries a token that no other call uses.
"""

import copy
import json
import os
import random
import time
from contextlib import suppress
from itertools import count

from ccs_core import (
    CoherenceAdapterCore,
    CoherentVolume,
    Conflict,
    LedgerError,
    OutcomeUnknown,
    Retention,
)

PLAIN_KEYS = [f"key/{number}" for number in range(12)]
FILES = ["one.md", "two.md", "three.md"]
_SHARE_OF_FILES = 0.06
_MIX = {
    "read": 30,
    "snapshot": 8,
    "read_then_write": 10,
    "write": 4,
    "cas": 3,
    "append": 4,
    "update": 4,
    "forget": 2,
    "publish": 3,
    "transact": 5,
    "write_under_lease": 1,
}


def updated(value, token):
    """The function that `update` applies: its result shows what it started from."""
    return f"{(value or '').rstrip(';').rpartition(';')[2].rpartition('>')[2]}>{token}"


class Client:
    def __init__(self, name, url, folder, seed, timeout=30):
        self.name, self.chance = name, random.Random(f"{seed} {name}")
        self.core = CoherenceAdapterCore(
            url, on_blind_write="allow", retention=Retention(versions=10**9), timeout=timeout
        )
        self.volume = CoherentVolume(folder / "files", core=self.core)
        self.file_keys = [self.volume.key(file) for file in FILES]
        self.calls = 0
        self._log = os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._numbers = count()
        self.new_view()

    def close(self):
        self.core.close()
        os.close(self._log)

    def new_view(self):
        self.view, self._versions = self.core.agent(f"{self.name}.{next(self._numbers)}"), {}

    def twin(self):
        """For another thread or a child: the same core and log, with a name and view of its own."""
        twin = copy.copy(self)
        twin.name, twin._numbers = f"{self.name}t{next(self._numbers)}", count()
        twin.chance = random.Random(self.chance.random())
        twin.new_view()
        return twin

    def key(self):
        among = self.file_keys if self.chance.random() < _SHARE_OF_FILES else PLAIN_KEYS
        return self.chance.choice(among)

    def keys(self, number):
        return sorted({self.key() for _ in range(number)})

    def act(self):
        (move,) = self.chance.choices(list(_MIX), list(_MIX.values()))
        getattr(self, move)()

    def call(self, op, keys, work, **details):
        """Log one call. `work` takes the call's token and returns the records that it got."""
        token = f"{self.name}-{next(self._numbers)};"
        entry = {"id": token, "view": self.view.name, "op": op, "keys": keys, **details}
        entry |= {"start": time.monotonic(), "status": "unknown"}
        if op != "read":
            self._write(entry)
        try:
            records = work(token)
            entry |= {"status": "ok", "got": {r.key: [r.version, r.value] for r in records}}
            self._versions |= {record.key: record.version for record in records}
        except Conflict as refusal:
            entry |= {"status": refusal.code, "about": [refusal.key, refusal.current_version]}
        except Settled:
            entry["settled"] = True
        except OutcomeUnknown:
            pass
        except (LedgerError, OSError):
            entry["status"] = "failed"
        self._write(entry | {"end": time.monotonic()})
        self.calls += 1
        if entry["status"] == "unknown":  # So that a version's writer names at most one such call.
            self.new_view()
        return entry["status"]

    def _write(self, entry):
        os.write(self._log, json.dumps(entry).encode() + b"\n")

    def read(self, key=None, reader=None):
        key = key or self.key()
        return self.call("read", [key], lambda _: [(reader or self.view).read(key)])

    def snapshot(self):
        keys = self.keys(4)
        return self.call("read", keys, lambda _: list(map(self.view.snapshot(keys).read, keys)))

    def write(self, key=None, **details):
        key = key or self.key()
        return self.call("write", [key], lambda token: [self.view.write(key, token)], **details)

    def read_then_write(self):
        self.read(key := self.key())
        return self.write(key)

    def cas(self):
        expected = self._versions.get(key := self.key(), 0)
        return self.call(
            "cas", [key], lambda t: [self.view.write_cas(key, t, expected)], expected=expected
        )

    def append(self):
        key = self.key()
        return self.call("append", [key], lambda token: [self.view.append(key, token)])

    def update(self, key=None):
        key = key or self.key()
        return self.call(
            "update", [key], lambda t: [self.view.update(key, lambda value: updated(value, t))]
        )

    def forget(self):
        self.read(key := self.key())
        return self.call("forget", [key], lambda _: [self.view.forget(key)])

    def publish(self):
        keys = self.keys(2)
        for key in keys:
            self.read(key)
        return self.call(
            "write", keys, lambda t: self.view.atomic_publish(dict.fromkeys(keys, t)).values()
        )

    def transact(self):
        reads, transaction = self.keys(3), self.view.transaction()
        writes = self.chance.sample(reads, self.chance.randint(0, min(2, len(reads))))

        def commit(token):
            with transaction:
                for key in writes:
                    transaction.write(key, token)
            return []

        if all(self.read(key, transaction) == "ok" for key in reads):
            self.call("write", writes, commit, reads=reads)

    def write_under_lease(self, key=None, ttl=0.5, stall=None):
        key, held = key or self.key(), []
        lease = {"since": time.monotonic(), "ttl": ttl, "overtaken": bool(stall)}
        taken = self.call(
            "lease", [key], lambda _: held.append(self.view.lease(key, ttl)) or [], ttl=ttl
        )
        if taken != "ok":
            return False
        if was_read := self.read(key) == "ok":
            if stall:
                stall(key)
            self.write(key, lease=lease)
        self.call("release", [key], lambda _: held[0].release() or [])
        return was_read


def patiently(*arguments):
    """Open a client, although the server may be down just now."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(LedgerError):
            return Client(*arguments)
        time.sleep(0.05)
    return Client(*arguments)


class Settled(Exception):
    """The caller has no result, but nothing of the call is still under way."""
