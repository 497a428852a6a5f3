"""Fuzz the properties, and feed in what is past each limit. All under a cap on memory."""

import logging
import os
import resource
import time
import traceback
from functools import reduce

import hypothesis

from ccs_core import CoherenceAdapterCore, CoherentVolume, LimitExceeded, Limits, StaleView
from tests.prove import Violation, require
from tests.prove.properties import PROPERTIES
from tests.support.processes import in_processes

MEMORY = 2**30
SECONDS = 5
"""Of processor time, for one oversized input."""

_LIMITS = Limits()


def fuzz(name, folder, *, seed, examples):
    """Return how many inputs were tried."""
    test, tried = PROPERTIES[name](folder), []
    body = test.hypothesis.inner_test
    test.hypothesis.inner_test = lambda *a, **k: tried.append(None) or body(*a, **k)
    settings = hypothesis.settings(
        max_examples=examples,
        derandomize=False,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=hypothesis.HealthCheck,
    )
    try:
        hypothesis.seed(seed)(settings(test))()
    except Exception as error:
        shown = "".join(traceback.format_exception(error, limit=-4))
        raise Violation("bad input gets a clear error", f"{name}\n{shown}") from None
    return len(tried)


def capped(work, folder, *arguments, **options):
    """Run `work` in a process of its own, in `folder`, with at most `MEMORY` of address space."""
    return in_processes(_capped, [(work, folder, arguments, options)])[0]


def _capped(work, folder, arguments, options):
    logging.disable()
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    return work(*arguments, **options)


def oversized(folder):
    """For each input, the seconds that its refusal took."""
    took = {}
    with CoherenceAdapterCore("memory://", on_stale_write="merge") as core:
        for name, (error, attempt) in _oversized(core, folder).items():
            start, outcome = time.process_time(), None
            try:
                attempt()
            except Exception as raised:
                outcome = raised
            took[name] = time.process_time() - start
            promise = "input past a limit is refused quickly"
            require(isinstance(outcome, error), promise, f"{name}: {outcome!r:.300}")
            require(took[name] < SECONDS, promise, f"{name}: {took[name]:.1f} s")
    return took


def _oversized(core, folder):
    view, size = core.agent("ana"), _LIMITS.value_bytes
    volume = CoherentVolume(folder / "files", core=core)
    with (volume.root / "huge").open("wb") as sparse:
        sparse.truncate(8 * MEMORY)
    cycle = []
    cycle.append(cycle)

    def write(make):
        return LimitExceeded, lambda: view.write("key", make())

    def race(key, make):
        """Two changes that are too costly to compare fall back to a plain conflict."""

        def attempt():
            view.write(key, make(0))
            core.agent("bob").write(key, make(1))
            view.write(key, make(2))

        return StaleView, attempt

    def overfill():
        view.write("log", "x" * size)
        view.append("log", "x")

    many = range(_LIMITS.commit_keys + 1)
    return {
        "a long key": (LimitExceeded, lambda: view.read("k" * 100_000_000)),
        "a long path": (LimitExceeded, lambda: volume.read("k/" * 20_000 + "k")),
        "long text": write(lambda: "x" * (size + 1)),
        "text that is long once encoded": write(lambda: "€" * (size // 2)),
        "long bytes": write(lambda: bytes(size + 1)),
        "a long list": write(lambda: [0] * (size + 1)),
        "deep nesting": write(lambda: reduce(lambda inner, _: [inner], range(100_000), [])),
        "a list that holds itself": write(lambda: cycle),
        "a billion laughs": write(lambda: reduce(lambda inner, _: [inner] * 10, range(9), "ha")),
        "an append past the limit": (LimitExceeded, overfill),
        "too many keys": (LimitExceeded, lambda: view.atomic_publish({str(n): n for n in many})),
        "a huge file": (LimitExceeded, lambda: volume.read("huge")),
        "repeated lines": race(
            "a", lambda side: "".join(f"{n * n // (side + 2) % 3}\n" for n in range(100_000))
        ),
        "millions of lines": race("b", lambda side: f"{side}\n" * (size // 2)),
        "one long line": race("c", lambda side: str(side) * size),
        "a long list of repeats": race("d", lambda side: [side, 9] * 150_000),
        "a deep and wide value": race(
            "e", lambda side: reduce(lambda inner, _: [inner], range(190), [side] * 1_000_000)
        ),
    }
