"""The disks that a part can run on. How long a flush takes decides most of a durable ratio."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from ccs_core.ledger.systems import flush

OWN, MEMORY, SLOW = "this machine's", "in memory", "slowed"
_SHARED_MEMORY = "/dev/shm"
_DELAY_NS = 2_000_000


def available() -> list[str]:
    on_linux = sys.platform == "linux"
    found = {
        MEMORY: on_linux and os.access(_SHARED_MEMORY, os.W_OK),
        OWN: True,
        SLOW: on_linux and shutil.which("cc"),
    }
    return [disk for disk, is_there in found.items() if is_there]


@contextmanager
def folder_on(disk: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """An empty folder, and what a process that uses it needs in its environment."""
    parent = _SHARED_MEMORY if disk == MEMORY else None
    with tempfile.TemporaryDirectory(prefix="ccs-bench-", dir=parent) as folder:
        environment = {}
        if disk == SLOW:
            library, source = f"{folder}/slow_flush.so", Path(__file__).with_name("slow_flush.c")
            options = ["-shared", "-fPIC", f"-DDELAY_NS={_DELAY_NS}", "-o", library]
            subprocess.run(["cc", *options, source], check=True)
            environment["LD_PRELOAD"] = library
        yield Path(folder), environment


def flush_seconds(folder: Path, count: int) -> float:
    """To write over 4 KB of a file and flush it, as a database does for its smallest commit."""
    seconds, flush_data = [], getattr(os, "fdatasync", flush)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(count):
            start = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(8).ljust(4096), 0)
            flush_data(file.fileno())
            seconds.append(time.perf_counter() - start)
    return median(seconds)
