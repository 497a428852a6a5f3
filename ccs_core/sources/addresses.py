"""Where each source is, so that a command can reach a store that only an application has opened.

A source with an `address` is recorded in the ledger. Its `"kind"` names an entry point in the
group `ccs.sources`: a function `(name, address) -> Source`.

A copied ledger has the addresses of the original's stores, and a moved one has paths that another
project may have taken. So a store with a marker is opened only where that leads to this ledger.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ccs_core.ledger import FOLDER
from ccs_core.ledger.facts import fact
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.marker_file import marker_path, others_marker, path_between
from ccs_core.ledger.urls import sqlite_path
from ccs_core.ledger.volume_marker import marker_in
from ccs_core.protocol.errors import InvalidInput
from ccs_core.sources.source import Source, prefix_for

Address = dict[str, str]

_FACT = "source "
_MARKERS: dict[str, Callable[[Address], Path]] = {
    "files": lambda address: marker_in(Path(address["path"])),
    "crewai": lambda address: marker_path(Path(address["path"], f"{address['table']}.lance")),
    "langgraph-sqlite": lambda address: marker_path(Path(address["path"])),
}
"""Where the marker is, for each kind of store that has one."""
_FROM_A_MARKER = re.compile(r"(files|crewai|langgraph)-[0-9a-f]{16}")
"""Any other name is the user's own, and isn't in the marker."""


def record(ledger: Ledger, source: Source) -> None:
    if source.address is not None:
        where: dict[str, object] = {"name": source.name, "address": source.address}
        if source.address.get("kind") in _MARKERS and (file := sqlite_path(ledger.url)):
            where["relative"] = path_between(file.parent, Path(source.address["path"]))
        text = json.dumps(where, sort_keys=True)
        if fact(ledger.database, _FACT + source.prefix) != text:
            ledger.set_fact(_FACT + source.prefix, text)


def marker_places(ledger: Ledger, name: str) -> list[Path]:
    """Where the marker of the store with this name was last seen, if the store has an address."""
    where = recorded_address(ledger, prefix_for(name))
    find = where and _MARKERS.get(where["address"]["kind"])
    return [find(where["address"])] if find else []


def project_of(ledger_file: Path) -> Path:
    return ledger_file.parents[1] if ledger_file.parent.name == FOLDER else ledger_file.parent


def moved_into(project: Path, path: Path) -> list[Path]:
    """Where `path` may be, if one of the folders above it has become `project`. Deepest first."""
    return [project.joinpath(*path.parts[start:]) for start in range(1, len(path.parts) + 1)]


def recorded_address(ledger: Ledger, prefix: str) -> Any:
    return json.loads(fact(ledger.database, _FACT + prefix) or "null")


def present_address(ledger: Ledger, where: dict[str, Any]) -> Address:
    name, recorded = where["name"], where["address"]
    find = _MARKERS.get(recorded["kind"])
    if find is None or ledger.url == "memory://":  # That ledger writes no markers.
        return dict(recorded)
    paths = [Path(recorded["path"])]
    if file := sqlite_path(ledger.url):
        if relative := where.get("relative"):
            paths.insert(0, Path(os.path.normpath(file.parent / relative)))
        else:  # Recorded by the first release.
            paths += moved_into(project_of(file), paths[0])
    for path in filter(os.path.exists, paths):
        address = {**recorded, "path": str(path)}
        marker = others_marker(place := find(address))
        named_alike = marker and (marker.name == name or not _FROM_A_MARKER.fullmatch(name))
        if marker and named_alike and marker.belongs_to(place, ledger):
            return address
    raise InvalidInput(f"the store is no longer at {recorded['path']}, or has another ledger now")
