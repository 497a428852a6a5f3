"""Real processes make random calls on one ledger while faults strike. Then all is checked."""

import logging
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from contextlib import closing
from itertools import count

from tests.prove import checker, plants, require
from tests.prove.client import PLAIN_KEYS, Client, patiently
from tests.prove.faults import CRASH, KILL, Faults, self_inflicted

OUR_ERRORS = "calls raise only our errors"
_WRITERS = 4
_PATIENCE = 60
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "ccs_core.ledger.postgres"])


def run(url, folder, *, seed, calls, each_fault, server=None, crashes=0, plant=None):
    """Go on until there were `calls` calls, and `each_fault` faults of each kind but crashes."""
    with closing(_Supervisor(url, folder, seed, plant)) as supervisor:
        faults = supervisor.run(calls, each_fault, server, crashes)
    return {"outcomes": judge(url, folder), "faults": faults}


def judge(url, folder):
    with closing(Client("judge", url, folder, 0)) as client:
        # Before any read of a file, which would record a difference as an outside edit.
        audit = client.core.audit()
        require(audit.clean and not audit.unreachable, "the audit is clean", audit)
        keys = [*PLAIN_KEYS, *client.file_keys]
        for key in keys:
            require(client.read(key) == "ok", checker.LOST, f"{key} can't be read")
        histories = {
            key: [(record.version, record.value, record.writer) for record in history]
            for key, history in zip(keys, map(client.core.history, keys), strict=True)
        }
    return checker.check(checker.load(folder), histories)


class _Supervisor:
    def __init__(self, url, folder, seed, plant):
        self._url, self._folder, self._seed, self._plant = url, folder, seed, plant
        self._chance = random.Random(seed)
        self._client = Client("supervisor", url, folder, seed)
        self._kinds = self_inflicted(url)
        self._stop = _FORKS.RawValue("b")
        # No locks: a writer may be killed at any time. A row is its calls, then its faults.
        self._rows = [_FORKS.RawArray("q", 1 + len(self._kinds)) for _ in range(_WRITERS)]
        self._lives = count()
        self._writers = {}
        self._gap = 0

    def run(self, calls, each_fault, server, crashes):
        self._gap = calls // (each_fault * len(self._kinds)) if each_fault else 0
        for slot in range(_WRITERS):
            self._start(slot)
        struck, progress = Counter(), (0, time.monotonic())
        while True:
            done, *faults = map(sum, zip(*self._rows, strict=True))
            if done >= calls and min(struck[KILL], *faults) >= each_fault:
                break
            progress = progress if done == progress[0] else (done, time.monotonic())
            stuck = time.monotonic() - progress[1] > _PATIENCE
            require(not stuck, "nobody is blocked for ever", "no writer makes progress")
            if struck[KILL] < each_fault * min(1, done / calls):
                self._kill(self._chance.randrange(_WRITERS))
                struck[KILL] += 1
            if struck[CRASH] < min(crashes, (crashes + 1) * done // calls):
                server.crash()
                server.start()
                struck[CRASH] += 1
            self._attend()
        self._stop.value = True
        deadline = time.monotonic() + _PATIENCE
        while any(writer.is_alive() for writer in self._writers.values()):
            require(time.monotonic() < deadline, "nobody is blocked for ever", "a writer hangs")
            self._attend()
        self._attend()
        _, *faults = map(sum, zip(*self._rows, strict=True))
        return struck + Counter(dict(zip(self._kinds, faults, strict=True)))

    def _start(self, slot):
        name = f"writer{next(self._lives)}"
        place = (self._url, self._folder, self._marker(slot))
        shared = (self._rows[slot], self._stop)
        self._writers[slot] = _FORKS.Process(
            target=_write, args=(name, *place, self._seed, self._gap, self._plant, *shared)
        )
        self._writers[slot].start()

    def _kill(self, slot):
        self._writers[slot].kill()
        self._writers[slot].join()
        self._marker(slot).unlink(missing_ok=True)
        self._start(slot)

    def _marker(self, slot):
        return self._folder / f"{slot}.stalled"

    def _attend(self):
        """Stop each writer that waits for it, and wake it once its lease has passed on."""
        time.sleep(0.01)
        for slot, writer in self._writers.items():
            require(not writer.exitcode, OUR_ERRORS, f"{writer} died")
            if (marker := self._marker(slot)).exists():
                os.kill(writer.pid, signal.SIGSTOP)
                self._overtake(marker.read_text())
                marker.unlink()
                os.kill(writer.pid, signal.SIGCONT)

    def _overtake(self, key):
        client, held, deadline = self._client, [], time.monotonic() + _PATIENCE
        while not held:
            require(time.monotonic() < deadline, "nobody is blocked for ever", f"a lease on {key}")
            time.sleep(0.02)
            client.call("lease", [key], lambda _: held.append(client.view.lease(key)) or [], ttl=30)
        client.call("release", [key], lambda _: held[0].release() or [])

    def close(self):
        for writer in self._writers.values():
            writer.kill()
            writer.join()
        self._client.close()


def _write(name, url, folder, marker, seed, gap, plant, row, stop):
    """A writer: random calls, and a fault of the rarest kind after every `gap` of them."""
    logging.disable()
    with plants.planted(plant), closing(patiently(name, url, folder, seed)) as client:
        faults, kinds = Faults(client, url, folder, seed, marker), self_inflicted(url)
        while not stop.value:
            before = client.calls
            client.act()
            if gap and row[0] // gap > sum(row[1:]):
                rarest = min(range(len(kinds)), key=lambda kind: row[1 + kind])
                row[1 + rarest] += getattr(faults, kinds[rarest].replace(" ", "_"))()
            row[0] += client.calls - before
