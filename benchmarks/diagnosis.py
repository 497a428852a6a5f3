"""`ccs doctor` on a trace and on one three times as long. `benchmarks.doctor` goes further."""

from benchmarks import doctor
from benchmarks.rows import Row, Side, compare, size
from benchmarks.timing import Bench


def run(bench: Bench) -> list[Row]:
    events = bench.count(100_000, 200)
    (few, _, short, less), (many, _, long, more) = map(doctor.measure, (events, 3 * events))
    work, base = f"`ccs doctor` on {3 * events:,} events", f"{events:,} events"
    return [
        compare(f"{work}: CPU time for each", [long / many], Side(base, [short / few])),
        compare(f"{work}: peak memory", [more * 1e6], Side(base, [less * 1e6]), show=size),
    ]
