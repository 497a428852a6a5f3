"""Timing several contenders in turns, in this process or each in its own."""

import cProfile
import gc
import multiprocessing
import pstats
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

from benchmarks.rows import Profile

Operation = Callable[[], object]
Opener = Callable[[], AbstractContextManager[Operation]]

VALUE_BYTES = 1024
processes = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Bench:
    """What each part is given."""

    folder: Path
    quick: bool = False
    """Tiny counts, to check that it all works. The times mean nothing."""
    say: Callable[[str], object] = lambda _: None
    on_another_disk: bool = False
    """Only the rows that wait for a flush are wanted."""

    def count(self, full: int, quick: int = 2) -> int:
        return quick if self.quick else full

    @property
    def profiled(self) -> int:
        """How many operations a profile is taken over."""
        return self.count(1024)


def value(number: int = 0) -> str:
    return f"{number:012}".ljust(VALUE_BYTES, "x")


def number_in(text: str) -> int:
    return int(text[:12])


def bumped(text: str) -> str:
    return value(number_in(text) + 1)


class Contender(Protocol):
    def time(self, count: int) -> float: ...


class Local:
    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._cpu, self._done = 0.0, 0

    def time(self, count: int) -> float:
        operation, cpu, start = self._operation, time.process_time(), time.perf_counter()
        for _ in range(count):
            operation()
        seconds = time.perf_counter() - start
        self._cpu += time.process_time() - cpu
        self._done += count
        return seconds

    @property
    def cpu(self) -> float:
        """Seconds for each operation so far, the kernel's included."""
        return self._cpu / self._done

    def profile(self, count: int, by_file: bool = False) -> Profile:
        with cProfile.Profile() as profiler:
            self.time(count)
        return own_times(profiler, count, by_file)

    def settle(self) -> None:
        """Keep the collector off what imports left behind: one pass over it outlasts a batch."""
        gc.collect()
        gc.freeze()

    def peak_memory(self) -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024


class Remote:
    """A `Local` in a process of its own, where nothing that another contender did can reach it."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def ask(self, method: str, *arguments: object) -> Any:
        self._pipe.send((method, arguments))
        return self._pipe.recv()

    def time(self, count: int) -> float:
        return float(self.ask("time", count))


@contextmanager
def remote(opener: Opener) -> Iterator[Remote]:
    ours, theirs = processes.Pipe()
    process = processes.Process(target=_serve, args=(opener, theirs))
    process.start()
    theirs.close()
    try:
        yield Remote(ours)
        ours.send(None)
        process.join(60)
    finally:
        process.kill()
        process.join()
        ours.close()


def _serve(opener: Opener, pipe: Connection) -> None:
    with opener() as operation:
        local = Local(operation)
        for method, arguments in iter(pipe.recv, None):
            pipe.send(getattr(local, method)(*arguments))


def interleave(
    bench: Bench, *contenders: Contender, batch: int, batches: int, rounds: int = 7
) -> list[list[float]]:
    """For each contender, its seconds for one operation in each round. They take turns to lead."""
    batch, batches, rounds = bench.count(batch, 1), bench.count(batches, 1), bench.count(rounds)
    for contender in contenders:
        contender.time(2 * batch)
    results = [[0.0] * rounds for _ in contenders]
    for turn in range(rounds * batches):
        for offset in range(len(contenders)):
            index = (turn + offset) % len(contenders)
            results[index][turn // batches] += contenders[index].time(batch) / (batch * batches)
    return results


def own_times(profiler: cProfile.Profile, count: int, by_file: bool = False) -> Profile:
    found: Counter[str] = Counter()
    for (file, _, name), (_, _, own, *_) in pstats.Stats(profiler).stats.items():  # type: ignore[attr-defined]
        if file == "~":
            where = re.sub(r"<method '(\w+)' of '([\w.]+)' objects>", r"\2.\1", name)
            where = re.sub(r"<built-in method ([\w.]+).*", r"\1", where)
        else:
            where = _short(file) if by_file else f"{_short(file)}: {name}"
        found[where] += own / count
    return dict(found)


def _short(file: str) -> str:
    """A source file's path within its package."""
    path = Path(file)
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return path.relative_to(root).as_posix()
