"""Real threads and processes for tests."""

import gc
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

SPAWN = multiprocessing.get_context("spawn")
QUICK = Path(__file__).with_name("quick")


def quick_path(*folders):
    """A `PYTHONPATH` of these folders, with which a fresh interpreter starts and exits sooner."""
    return os.pathsep.join(map(str, [*folders, QUICK]))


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


def until_collected(reference):
    """A worker thread still holds its last job for an instant after handing over the result."""
    until(lambda: gc.collect() >= 0 and reference() is None)


class Peer:
    """Another process with a core of its own, which evaluates expressions on request."""

    _PROGRAM = """
import json, logging, sys
from ccs_core import *
logging.disable()
for line in sys.stdin:
    try:
        answer = [eval(json.loads(line)), None]
    except CoherenceError as error:
        answer = [None, f"{type(error).__name__}: {error}"]
    print(json.dumps(answer, default=repr), flush=True)
"""

    def __init__(self, url, *, timeout=30, code=None, first="pass"):
        """`code` is a folder with another release. `first` is a statement to begin with."""
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"{first}\n{self._PROGRAM}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ({"PYTHONPATH": str(code)} if code else {}),
        )
        self._opening = f"(core := CoherenceAdapterCore({url!r}, timeout={timeout}))"

    def open(self):
        self(f"[{self._opening}, view := core.agent('peer')]")
        return self

    def send(self, expression):
        print(json.dumps(expression), file=self.process.stdin, flush=True)

    def receive(self):
        value, error = json.loads(self.process.stdout.readline())
        if error:
            raise PeerError(error)
        return value

    def __call__(self, expression):
        self.send(expression)
        return self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


class PeerError(Exception):
    """One of our errors, raised in a `Peer`."""
