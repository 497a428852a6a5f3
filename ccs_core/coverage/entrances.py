"""How the `ccs` commands find an adapter, without importing any framework that the app doesn't."""

from collections.abc import Mapping
from typing import NamedTuple


class Entrances(NamedTuple):
    """Register one under the entry point group `ccs.entrances`."""

    adapter: str
    """The package that has `coherent` and `coverage`."""
    packages: tuple[str, ...]
    """The framework's own, by which we know its objects."""
    methods: Mapping[str, tuple[str, ...]]
    """Where runs begin, as `module:Class.method`, each with its arguments that need the line."""
    lacks_the_line: str
    """A function, as `module:name`, that says whether such an argument is yet to be wrapped."""


def installed() -> list[Entrances]:
    from importlib.metadata import entry_points  # Slow to import.

    return [point.load() for point in entry_points(group="ccs.entrances")]
