"""Many processes at once, each repeating an operation for a fixed time."""

import cProfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier
from typing import Any

from benchmarks.rows import Profile
from benchmarks.timing import Bench, Operation, own_times, processes

Client = Callable[[int], AbstractContextManager[Operation]]
"""Opens the client with this number."""


@dataclass
class Tally:
    rates: list[float] = field(default_factory=list)
    done: int = 0
    failed: int = 0
    cpu_in_all: float = 0

    @property
    def cpu(self) -> float:
        return self.cpu_in_all / self.done


class Crowd:
    def __init__(self, pipes: list[Connection], names: list[str]) -> None:
        self._pipes = pipes
        self.tallies = {name: Tally() for name in names}

    def race(self, bench: Bench, seconds: float, rounds: int = 5) -> None:
        names = list(self.tallies)
        for name in names:
            self._phase(name, 0)
        for turn in range(bench.count(rounds)):
            for name in names if turn % 2 else reversed(names):
                rate, _ = self._phase(name, 0.02 if bench.quick else seconds)
                self.tallies[name].rates.append(rate)

    def profile(self, bench: Bench, name: str) -> Profile:
        """Of one client, while all are at work."""
        return self._phase(name, 0 if bench.quick else 2, profiled=True)[1]

    def _phase(self, name: str, seconds: float, profiled: bool = False) -> tuple[float, Profile]:
        for number, pipe in enumerate(self._pipes):
            pipe.send((name, seconds, profiled and not number))
        answers = [pipe.recv() for pipe in self._pipes]
        starts, ends, done, failed, cpu, profiles = zip(*answers, strict=True)
        self.tallies[name].cpu_in_all += sum(cpu)
        self.tallies[name].done += sum(done)
        self.tallies[name].failed += sum(failed)
        return sum(done) / (max(ends) - min(starts)), profiles[0]


@contextmanager
def crowd(size: int, clients: Mapping[str, Client]) -> Iterator[Crowd]:
    barrier, pipes = processes.Barrier(size, timeout=120), []
    with ExitStack() as stack:
        for number in range(size):
            ours, theirs = processes.Pipe()
            process = processes.Process(target=_work, args=(number, clients, barrier, theirs))
            process.start()
            theirs.close()
            for last_step in (ours.close, process.join, process.kill):
                stack.callback(last_step)
            pipes.append(ours)
        yield Crowd(pipes, list(clients))
        for pipe in pipes:
            pipe.send(None)
        for pipe in pipes:
            pipe.recv()


def _work(number: int, clients: Mapping[str, Client], barrier: Barrier, pipe: Connection) -> None:
    with ExitStack() as stack:
        operations = {name: stack.enter_context(open_(number)) for name, open_ in clients.items()}
        for name, seconds, profiled in iter(pipe.recv, None):
            barrier.wait()
            profiler = cProfile.Profile(time.thread_time)  # Most of the wall time is others'.
            cpu = time.process_time()
            with profiler if profiled else nullcontext():
                start, end, done, failed = _repeat(operations[name], seconds)
            cpu = time.process_time() - cpu
            profile = own_times(profiler, done + failed) if profiled else {}
            pipe.send((start, end, done, failed, cpu, profile))
    pipe.send(None)


def _repeat(operation: Operation, seconds: float) -> tuple[Any, ...]:
    start, done, failed = time.monotonic(), 0, 0
    while True:
        try:
            operation()
            done += 1
        except Exception:
            failed += 1
        if (now := time.monotonic()) >= start + seconds:
            return start, now, done, failed
