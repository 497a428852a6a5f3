"""Real threads and processes for tests."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

SPAWN = multiprocessing.get_context("spawn")


def in_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def in_threads(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        return [future.result() for future in [pool.submit(work) for work in works]]


def in_processes(work, calls):
    """`work` must be a module-level function; `calls` holds the arguments for each process."""
    with ProcessPoolExecutor(len(calls), SPAWN) as pool:
        return [future.result() for future in [pool.submit(work, *call) for call in calls]]


def exit_code_of(work, *arguments):
    process = SPAWN.Process(target=work, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def until(condition):
    """Wait for something that only a clock can bring about, such as the end of a TTL."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
