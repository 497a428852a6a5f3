"""Four ways to keep up with sources that change. The method is in docs/performance.md."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from benchmarks.prompts import LINES, Count, Knowledge, rewritten, shared, tokenizer
from benchmarks.timing import Bench
from ccs_core.conformance.model import Call, Script

POLICIES = {"always": None, "never": None, "lazy": "lazy", "eager": "eager"}
CHANGES = {"one line": 1, "every line": LINES}
SOURCES = ("plan", "budget", "schedule", "risks")


def play(
    policy: str, chance: float, lines: int, seed: int, turns: int, count: Count
) -> Counter[str]:
    # The luck is apart from the words, so that a higher chance only adds to a lower one's changes.
    luck, words = random.Random(f"luck {seed}"), random.Random(f"words {seed}")
    tally: Counter[str] = Counter()

    def change() -> None:
        for key in SOURCES:
            if luck.random() < chance:
                memory.put(key, rewritten(words, memory.get(key), lines))

    def script() -> Script:
        known = Knowledge()
        yield from known.read(SOURCES)
        for turn in range(1, turns + 1):
            tally["actions"] += 1
            tally["stale"] += any(known[key] != memory.get(key) for key in SOURCES)
            if turn < turns:  # The last action is the final answer.
                named = known.hear((yield [Call("act", {})]))
                wanted = SOURCES if policy == "always" else named
                while wanted:
                    tally["fetches"] += len(wanted)
                    wanted = known.hear((yield from known.read(wanted)))

    with shared(POLICIES[policy], count) as memory:
        for key in SOURCES:
            memory.put(key, rewritten(words))
        memory.run("ana", script(), change)
        tally.update(memory.meter.total._asdict())
    return tally


def saving_ends(
    chances: Sequence[float], ours: Sequence[float], always: Sequence[float]
) -> float | None:
    """The lowest chance at which `ours` reaches `always`, or None if it never does."""
    gaps = [(p, theirs - mine) for p, mine, theirs in zip(chances, ours, always, strict=True)]
    if gaps[0][1] <= 0:
        return chances[0]
    for (low, saved), (high, next_saved) in pairwise(gaps):
        if next_saved <= 0:
            return low + (high - low) * saved / (saved - next_saved)
    return None


def measure(bench: Bench, count: Count) -> dict[str, Any]:
    steps, seeds, turns = bench.count(10, 1), bench.count(3, 1), bench.count(12, 3)
    chances = [step / steps for step in range(steps + 1)]
    sweeps: dict[str, Any] = {}
    for change, lines in CHANGES.items():
        curves = sweeps[change] = {}
        for policy in POLICIES:
            bench.say(f"{change}, {policy}")
            points = [
                sum((play(policy, p, lines, s, turns, count) for s in range(seeds)), Counter())
                for p in chances
            ]
            measures = ("fetches", "memory", "whole", "with_cache", "stale", "actions")
            curves[policy] = {name: [point[name] for point in points] for name in measures}
        for policy in ("lazy", "eager"):
            curves[policy]["saving_ends"] = {
                name: saving_ends(chances, curves[policy][name], curves["always"][name])
                for name in ("memory", "whole", "with_cache")
            }
    return {"chances": chances, "sweeps": sweeps}


def run(bench: Bench) -> dict[str, Any]:
    return measure(bench, tokenizer())
