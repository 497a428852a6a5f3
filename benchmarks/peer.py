"""`agent-coherence`, the nearest library of this kind, used as its own docstrings advise."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.timing import Operation, bumped

ABSENT = "`agent-coherence` is not installed"
DURABILITY = (
    "Ours as above. The peer flushes the file, not its folder, and has `synchronous=NORMAL`"
)
IMPORT = "from ccs.adapters import CoherenceAdapterCore, CoherentVolume"
"""Its `import ccs` loads nothing, so each side imports its two classes of these names."""


def installed() -> bool:
    return find_spec("ccs") is not None


def _volume(file: Path) -> Any:
    from ccs.adapters import CoherentVolume

    return CoherentVolume(file.parent, managed=(file.name,), bind_host="127.0.0.1")


@contextmanager
def coordinating(file: Path) -> Iterator[Operation]:
    """The first volume on a folder runs the coordinator. Yields a read and a write."""
    from ccs.adapters.claude_code.lifecycle import stop_coordinator

    volume = _volume(file)
    try:
        yield lambda: volume.write(file.name, _bumped(volume.read(file.name)))
    finally:
        stop_coordinator(volume.root)


@contextmanager
def client(file: Path, _number: int) -> Iterator[Operation]:
    """`write_cas` is its call for writers that race. It retries by itself."""
    volume = _volume(file)
    yield lambda: volume.write_cas(file.name, _bumped)


def _bumped(data: bytes) -> bytes:
    return bumped(data.decode()).encode()
