"""Run every check at full size: `python -m tests.prove [--seed N] [--only PART]`."""

import argparse
import logging
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.prove import Violation
from tests.prove.parts import PARTS, run_job
from tests.support.processes import SPAWN


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.prove", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--only", choices=PARTS, action="append", help="May be repeated.")
    parser.add_argument("--jobs", type=int, default=2, help="How many checks run at once.")
    options = parser.parse_args()
    names = [name for name in PARTS if name in (options.only or PARTS)]
    print(f"Seed {options.seed}", flush=True)
    start, scratch = time.monotonic(), Path(tempfile.mkdtemp(prefix="ccs-prove-"))
    reports, failed = _run(names, scratch, options.seed, options.jobs)
    for name in names:
        print(f"\n{name}", *reports[name], sep="\n  ")
    print(f"\nSeed {options.seed}, {time.monotonic() - start:.0f} s")
    for name in sorted(failed):
        print(f"Replay with: python -m tests.prove --seed {options.seed} --only {name}")
    if failed:
        print(f"The logs and SQLite ledgers are kept in {scratch}")
    else:
        shutil.rmtree(scratch)
    print(f"{len(names) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


def _run(names, scratch, seed, at_once):
    jobs = [(name, label, job) for name in names for label, job in PARTS[name].jobs().items()]
    results, reports, failed = {name: {} for name in names}, {}, set()
    left = Counter(name for name, _, _ in jobs)
    with ProcessPoolExecutor(at_once, SPAWN, logging.disable) as pool:
        futures = {
            pool.submit(run_job, job, scratch / str(number), seed): (name, label)
            for number, (name, label, job) in enumerate(jobs)
        }
        for done, future in enumerate(as_completed(futures), 1):
            name, label = futures[future]
            try:
                results[name][label], seconds = future.result()
                outcome = f"{seconds:.1f} s"
            except Exception as error:
                failed.add(name)
                shown = error if isinstance(error, Violation) else traceback.format_exc()
                outcome = f"FAILED\n{shown}"
            print(f"[{done}/{len(jobs)}] {name}, {label}: {outcome}", flush=True)
            left[name] -= 1
            if not left[name]:
                reports[name] = _report(name, results[name], failed)
                print(name, *reports[name], sep="\n  ", flush=True)
    return reports, failed


def _report(name, results, failed):
    if name in failed:
        return ["FAILED: see above"]
    try:
        return list(PARTS[name].report(results))
    except Violation as shortfall:
        failed.add(name)
        return [f"FAILED: {shortfall}"]


if __name__ == "__main__":
    sys.exit(main())
