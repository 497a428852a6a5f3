"""Successive runs share one memory file, and a later one destroys what the earlier ones wrote.

Each run is a process of its own. Run it with `python -m examples.coherent_volume.main`.
"""

import logging
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from ccs_core import CoherentVolume, StaleView

LESSONS = [
    "- The staging database is read-only.\n",
    "- Deploys need a second approval.\n",
    "- The flaky test is test_upload.\n",
]


def plain_run(root: Path, number: int, reads_first: bool) -> None:
    file = root / "MEMORY.md"
    known = file.read_text() if reads_first else ""
    file.write_text(known + LESSONS[number - 1])
    print(f"  run {number} saved its lesson.")


def guarded_run(root: Path, number: int, reads_first: bool) -> None:
    logging.getLogger("ccs").setLevel(logging.ERROR)
    volume = CoherentVolume(root, managed=("MEMORY.md",), name=f"run {number}")
    known = volume.read("MEMORY.md") if reads_first else ""
    try:
        volume.write("MEMORY.md", known + LESSONS[number - 1])
    except StaleView as refusal:
        print(f"  run {number} was told: {refusal}")
        volume.write("MEMORY.md", volume.reacquire("MEMORY.md") + LESSONS[number - 1])
    print(f"  run {number} saved its lesson.")


def three_runs(run: Callable[[Path, int, bool], None]) -> str:
    """The first run creates the file and the second adds to it. The third never looks."""
    with tempfile.TemporaryDirectory() as folder:
        for number, reads_first in ((1, False), (2, True), (3, False)):
            arguments = (Path(folder), number, reads_first)
            process = multiprocessing.get_context("spawn").Process(target=run, args=arguments)
            process.start()
            process.join()
        memory = Path(folder, "MEMORY.md").read_text()
    print("  MEMORY.md holds:", *memory.splitlines(), sep="\n    ")
    return memory


def main() -> int:
    print("On a plain file:", flush=True)
    lost = three_runs(plain_run) == LESSONS[2]
    print("  LOST: two lessons are gone, with no error." if lost else "  Nothing was lost.")
    print("\nOn a CoherentVolume:", flush=True)
    kept = three_runs(guarded_run) == "".join(LESSONS)
    print("  KEPT: all three lessons." if kept else "  A lesson is missing.")
    return 0 if lost and kept else 1


if __name__ == "__main__":
    sys.exit(main())
