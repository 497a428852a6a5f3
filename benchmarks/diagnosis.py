"""How the time and memory of `ccs doctor` grow with the trace.

Each size gets a SQLite ledger of healthy runs, with a planted key mismatch and a planted forced
write. The real command runs on it in a process of its own, and has to find those and no others.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.rows import Row, Side, compare, size
from benchmarks.timing import Bench
from ccs_core import CoherenceAdapterCore, Limits, Retention
from ccs_core.ledger.model import Commit, Head, Write
from ccs_core.ledger.trace import event
from ccs_core.protocol.records import Author, Event
from ccs_core.protocol.values import encode

PLANTED = ["lost-update", "stale-write", "key-mismatch"]
RUNS_PER_COMMIT = 500


def one_run(number: int, key: str) -> Iterator[Event]:
    """A read that is shown, a miss, a search, and a write of a new key that nobody reads."""
    who = Author(f"agent-{number % 8}", f"{number:016x}")
    earlier = f"user/{number // 2}/notes"
    for turn in range(4):
        yield event("model-call", who, messages=2 + 2 * turn)
        if turn == 0:
            yield event("read", who, earlier, 1)
            yield event("read", who, f"user/{number}/prefs", 0, miss=True)
        elif turn == 1:
            yield event("search", who, "user/", found=1, hits=[earlier])
        elif turn == 2:
            yield event("write", who, key, 1, op="write", blind=True)
        yield event("tool-call", who, tool=f"tool_{turn}")
        if turn == 0:
            yield event("shown", who, earlier, 1, via="tool", reached=True, tokens=12)


def fill(url: str, events: int) -> None:
    with CoherenceAdapterCore(url, retention=Retention(events=10 * events)) as core:
        runs = -(-events // len(list(one_run(0, ""))))
        for first in range(0, runs, RUNS_PER_COMMIT):
            writes, traced = [], []
            for number in range(first, min(first + RUNS_PER_COMMIT, runs)):
                key = f"user/{number}/notes"
                text = f"Prefers seat {number}.\n- [x] book trip {number}"
                writes.append(Write(Head(key), encode(text, Limits()), "write"))
                traced += one_run(number, key)
            core.engine.ledger.commit(Commit(Author("agent", ""), writes, events=traced))
        ana, bob = core.agent("ana"), core.agent("bob")
        ana.write("notes/run-7/lessons", "a")
        bob.read("notes/lessons/run-7")
        ana.write("plan", "a")
        bob.write("plan", "b")
        ana.write("plan", "c", force=True)


def measure(events: int) -> tuple[int, float, float]:
    """The events seen, the seconds that it took, and its peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/ledger.db"
        fill(url, events)
        command = [sys.executable, "-m", "ccs_core.cli", "doctor", "--json", "--url", url]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            found = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if (kinds := [finding["kind"] for finding in found["findings"]]) != PLANTED:
        sys.exit(f"The doctor found {kinds[:10]}, and {PLANTED} were planted.")
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return found["counts"]["events"], seconds, memory


def run(bench: Bench) -> list[Row]:
    events = bench.count(100_000, 200)
    (few, short, less), (many, long, more) = map(measure, (events, 10 * events))
    work, base = f"`ccs doctor` on {10 * events:,} events", f"{events:,} events"
    return [
        compare(work, [long], Side(base, [short])),
        compare(f"{work}: time for each", [long / many], Side(base, [short / few])),
        compare(f"{work}: peak memory", [more], Side(base, [less]), show=size),
    ]
