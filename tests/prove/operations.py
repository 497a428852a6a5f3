"""Real processes read and write while an operator deletes, replaces and restores their ledger.

The calls are made one at a time, so the right outcome of each is known.
"""

import os
import random
import shutil
from collections import Counter
from contextlib import ExitStack

import psycopg

from ccs_core import CoherenceAdapterCore
from ccs_core.ledger.copy import back_up as save
from ccs_core.ledger.urls import sqlite_path
from tests.prove import require
from tests.prove.checker import LOST
from tests.support.backups import back_up, read_every_file
from tests.support.processes import Peer, PeerError

STALE = "no stale write passes"
_KEYS = ["one", "two"]
_PLANT = """
import sys
sys.path.insert(0, {root!r})
from tests.prove import plants
(planted := plants.planted({plant!r})).__enter__()
"""


def kinds(url):
    return ["delete", "restore"] + ["replace"] * bool(sqlite_path(url))


class _Operator:
    def __init__(self, url, folder):
        self._url, self._path, self._backup = url, sqlite_path(url), folder / "backup.db"

    def prepare(self, kind):
        """Returns the fault, for later."""
        if kind == "restore":
            return back_up(self._url)
        if kind == "replace":
            with CoherenceAdapterCore(self._url) as core:
                save(core.engine.ledger, self._backup)
            return lambda: os.replace(self._backup, self._path)
        return self._delete

    def _delete(self):
        if self._path:
            shutil.rmtree(self._path.parent)
        else:
            with psycopg.connect(self._url) as admin:
                admin.execute("DROP SCHEMA ccs CASCADE")
        CoherenceAdapterCore(self._url).close()  # As the next process to start would.

    def look(self, key):
        if self._path:
            read_every_file(self._path.parent)
        with CoherenceAdapterCore(self._url) as core:
            return core.engine.ledger.head(key).payload.plain()


def run(url, folder, *, seed, each_fault, plant=None):
    chance, operator, counts = random.Random(seed), _Operator(url, folder), Counter()
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    first = _PLANT.format(root=root, plant=plant) if plant else "pass"
    with ExitStack() as stack:
        seen = {stack.enter_context(Peer(url, first=first)).open(): {} for _ in range(3)}

        def call():
            peer, key = chance.choice(list(seen)), chance.choice(_KEYS)
            try:
                if key not in seen[peer] or chance.random() < 0.3:
                    seen[peer][key] = peer(f"view.read({key!r}).value")
                    return "read"
                before, token = operator.look(key), f"token {counts.total()}"
                peer(f"view.write({key!r}, {token!r}).version")
            except PeerError as error:
                if str(error).startswith("StaleView"):
                    return "refused"
                require(peer not in fresh, "only a lost ledger fails", error)
                peer("core.close()")
                fresh.add(peer.open())
                seen[peer] = {}
                return "failed closed"
            require(before == seen[peer][key], STALE, f"{seen[peer][key]} over {before}")
            require(operator.look(key) == token, LOST, token)
            seen[peer][key] = token
            return "written"

        fresh = set(seen)
        for kind in kinds(url) * each_fault:
            strike = operator.prepare(kind)
            for _ in range(chance.randint(1, 6)):
                counts[call()] += 1
            strike()
            fresh.clear()
            counts[kind] += 1
            for _ in range(chance.randint(4, 16)):
                counts[call()] += 1
    return counts
