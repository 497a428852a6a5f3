"""Tokens in four workloads, with our memory tools and with plain ones."""

import random
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.prompts import TOKENIZER, Count, Knowledge, Meter, rewritten, shared, tokenizer
from benchmarks.timing import Bench
from ccs_core.conformance.model import Call, Script

ROUNDS = 12


class Turn(NamedTuple):
    reads: Sequence[str] = ()
    writes: str | None = None


class Workload(NamedTuple):
    agents: Sequence[str]
    turn: Callable[[int, int], Turn]
    """What the agent with this index does in this round."""
    rounds: int = ROUNDS
    at_most: float | None = None
    """The target for our memory tokens, as a share of the plain run's."""


def _planning(agent: int, round_: int) -> Turn:
    if agent:
        return Turn(["plan"])
    return Turn(["plan"], "plan") if round_ % 3 == 0 else Turn()


def _reviewing(agent: int, round_: int) -> Turn:
    reviews = [f"review/{name}" for name in ("ana", "bob", "cy")]
    return Turn(["draft", *reviews], reviews[agent] if round_ % 3 == agent else None)


def _writing(agent: int, round_: int) -> Turn:
    keys = ["plan", "status"]
    return Turn(keys, keys[(agent + round_) % 2])


_FOUR = ("ana", "bob", "cy", "di")
WORKLOADS: Mapping[str, Workload] = {
    "One planner, three readers": Workload(_FOUR, _planning, at_most=0.3),
    "Three reviewers": Workload(_FOUR[:3], _reviewing),
    "Four agents, many writes": Workload(_FOUR, _writing),
    "Each reads once": Workload(_FOUR, lambda *_: Turn(["plan"]), rounds=1, at_most=1.02),
}


def play(workload: Workload, strategy: str | None, count: Count) -> Meter:
    """The agents run side by side, but only the one whose turn it is gets on."""
    dice, size = random.Random(0), len(workload.agents)
    turns = [threading.Semaphore(0) for _ in workload.agents]

    def wait(index: int) -> None:
        assert turns[index].acquire(timeout=60), "Another agent kept its turn."

    def pass_on(index: int) -> None:
        turns[(index + 1) % size].release()

    def script(index: int) -> Script:
        known = Knowledge()
        for round_ in range(workload.rounds):
            if round_:
                yield [Call("act", {})]
            reads, writes = workload.turn(index, round_)
            if reads:
                yield from known.read(reads)
            assert all(known[key] == memory.get(key) for key in reads), "The model was misled."
            if writes:
                text = rewritten(dice, known[writes], lines=1)
                yield [Call("memory_write", {"key": writes, "content": text})]
                assert memory.get(writes) == text, "A write was refused."

    def agent(index: int) -> None:
        wait(index)
        try:
            memory.run(workload.agents[index], script(index), lambda: (pass_on(index), wait(index)))
        finally:
            pass_on(index)

    with shared(strategy, count) as memory, ThreadPoolExecutor(size) as pool:
        for key in sorted({key for i in range(size) for key in workload.turn(i, 0).reads}):
            memory.put(key, rewritten(dice))
        turns[0].release()
        list(pool.map(agent, range(size)))
        return memory.meter


def measure(bench: Bench, count: Count) -> dict[str, Any]:
    workloads, notices = {}, set()
    for name, workload in WORKLOADS.items():
        bench.say(name)
        workload = workload._replace(rounds=min(workload.rounds, bench.count(ROUNDS, 4)))
        plain, ours = play(workload, None, count), play(workload, "lazy", count)
        notices |= ours.notices
        workloads[name] = {
            "plain": plain.total._asdict(),
            "ours": ours.total._asdict(),
            "at_most": workload.at_most,
        }
    return {
        "tokenizer": TOKENIZER,
        "workloads": workloads,
        "definitions": {"plain": plain.definitions, "ours": ours.definitions},
        "notice": [min(notices), max(notices)],
        "value": count(rewritten(random.Random(0))),
    }


def run(bench: Bench) -> dict[str, Any]:
    return measure(bench, tokenizer())
