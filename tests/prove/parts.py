"""The parts of the full run: the jobs of each, and its report, which also checks the counts.

A job is called with a scratch folder of its own and the seed.
"""

import time
from collections import Counter
from functools import partial
from typing import NamedTuple

from tests.prove import (
    Violation,
    bad_input,
    histories,
    hosts,
    long_run,
    operations,
    plants,
    require,
)
from tests.prove.cases import CASES
from tests.prove.interleavings import explore
from tests.support.postgres import PostgresServer

CALLS, FAULTS, PLANTED, RUNS = 100_000, 500, 10, 100_000
"""The least that a full run must do: calls on each ledger, faults, planted faults, agent runs."""

_ROUNDS_TO_CATCH = 6


class Part(NamedTuple):
    jobs: object
    report: object


def run_job(job, folder, seed):
    folder.mkdir()
    start = time.monotonic()
    return job(folder, seed), time.monotonic() - start


def _at_least(least, found, what):
    require(found >= least, "the run is large enough", f"{found:,} {what}, not {least:,}")


def _counts(counter):
    return ", ".join(f"{number:,} {name}" for name, number in counter.most_common())


def _explore(case, _folder, _seed):
    return explore(case)


def _report_interleavings(results):
    _at_least(2, min(results.values()), "schedules in a case")
    yield f"{sum(results.values()):,} schedules of {len(results)} cases"


def on_sqlite(folder, seed, **size):
    return histories.run(f"sqlite:///{folder}/ledger.db", folder, seed=seed, **size)


def on_postgres(folder, seed, **size):
    server = PostgresServer()
    try:
        return histories.run(server.new_database(), folder, seed=seed, server=server, **size)
    finally:
        server.remove()


def _history_jobs():
    return {
        "PostgreSQL": partial(on_postgres, calls=CALLS, each_fault=45, crashes=10),
        "SQLite": partial(on_sqlite, calls=CALLS, each_fault=45),
    }


def _report_histories(results):
    for ledger, result in results.items():
        yield f"{ledger}: {result['outcomes'].total():,} calls ({_counts(result['outcomes'])})"
        yield f"{ledger}: {result['faults'].total():,} faults ({_counts(result['faults'])})"
        _at_least(CALLS, result["outcomes"].total(), f"calls on {ledger}")
    _at_least(FAULTS, sum(result["faults"].total() for result in results.values()), "faults")


def operate(ledger, folder, seed, **size):
    if ledger == "SQLite":
        return operations.run(f"sqlite:///{folder}/.ccs/ledger.db", folder, seed=seed, **size)
    server = PostgresServer()
    try:
        return operations.run(server.new_database(), folder, seed=seed, **size)
    finally:
        server.remove()


def _operations_jobs():
    return {name: partial(operate, name, each_fault=45) for name in ("PostgreSQL", "SQLite")}


def _report_operations(results):
    for ledger, counts in results.items():
        yield f"{ledger}: {_counts(counts)}"
        _at_least(100, counts["written"], f"writes on {ledger}")


def _report_hosts(results):
    (result,) = results.values()
    if result is None:
        yield "NOT RUN: it needs root, the `ip` command and network namespaces"
        return
    yield f"{result['outcomes'].total():,} calls, with timeout={hosts.TIMEOUT}"
    yield (
        f"the host that was cut off failed each call within {result['seconds to fail']:.1f} s "
        f"(the bound is {hosts.FAILS_WITHIN} s)"
    )
    yield (
        f"meanwhile the other made {result['calls of the other host']:,} calls, none failed, "
        f"and the longest took {result['its longest wait']:.1f} s"
    )


def catch(plant, check, folder, seed):
    """The promise that a check finds broken with a fault planted. A crash is no catch."""
    try:
        if check in CASES:
            with plants.planted(plant):
                explore(check)
        elif check == plants.LONG_RUN:
            long_run.run(folder, seed=seed, runs=2000, plant=plant)
        elif check == plants.OPERATIONS:
            operate("SQLite", folder, seed, each_fault=45, plant=plant)
        else:  # Real processes may need more than one short history to hit the race.
            for number in range(_ROUNDS_TO_CATCH):
                (own := folder / str(number)).mkdir()
                size = {"calls": 1500, "each_fault": 2, "plant": plant}
                if check == plants.SQLITE_HISTORY:
                    on_sqlite(own, seed + number, **size)
                else:
                    on_postgres(own, seed + number, **size, crashes=2)
    except Violation as violation:
        if violation.promise == histories.OUR_ERRORS:
            raise
        return violation.promise
    raise Violation("the checks can fail", f"{check} passes with this fault: {plant}")


def _plant_jobs():
    return {
        f"{name} ({check})": partial(catch, name, check)
        for name, plant in plants.PLANTS.items()
        for check in plant.checks
    }


def _report_plants(results):
    _at_least(PLANTED, len(plants.PLANTS), "planted faults")
    yield f"{len(plants.PLANTS)} planted faults, caught in all {len(results)} tries"
    yield from (f"{label} breaks: {promise}" for label, promise in sorted(results.items()))


def _fuzz(name, folder, seed):
    return bad_input.capped(bad_input.fuzz, folder, name, folder, seed=seed, examples=1000)


def _oversized(folder, _seed):
    return bad_input.capped(bad_input.oversized, folder, folder)


def _input_jobs():
    return {name: partial(_fuzz, name) for name in bad_input.PROPERTIES} | {"limits": _oversized}


def _report_input(results):
    took = results.pop("limits")
    yield f"{sum(results.values()):,} inputs ({_counts(Counter(results))})"
    yield (
        f"{len(took)} oversized inputs refused within {bad_input.MEMORY >> 20:,} MiB; the slowest "
        f"({max(took, key=took.get)}) took {max(took.values()):.1f} s"
    )


def _long_run(folder, seed):
    return long_run.run(folder, seed=seed, runs=RUNS)


def _report_long_run(results):
    (figures,) = results.values()
    yield f"{RUNS:,} agent runs; the most in the first half, and in the second:"
    yield from (f"{name}: {early:,}, {late:,}" for name, (early, late) in figures.items())


# The longest jobs come first, so that the short ones fill the end.
PARTS = {
    "long-run": Part(lambda: {"one process": _long_run}, _report_long_run),
    "histories": Part(_history_jobs, _report_histories),
    "operations": Part(_operations_jobs, _report_operations),
    "hosts": Part(lambda: {"one is cut off": hosts.run}, _report_hosts),
    "plants": Part(_plant_jobs, _report_plants),
    "interleavings": Part(
        lambda: {case: partial(_explore, case) for case in reversed(CASES)}, _report_interleavings
    ),
    "input": Part(_input_jobs, _report_input),
}
