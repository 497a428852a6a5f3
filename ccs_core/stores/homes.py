"""Telling a copied store from a moved one, when both come with the same marker.

Within one ledger a name belongs to one store, and the fact `home <name>` says where that is. A
marker that turns up elsewhere has moved, unless its twin is still at home: then it is a copy. If
the store moved and a copy of it was put at the old path, the folder's inode says which is which.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ccs_core.ledger.facts import fact, swap_fact
from ccs_core.ledger.file_locks import identity
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.marker_file import Marker, inode_of, others_marker, path_between, same_file
from ccs_core.ledger.urls import sqlite_path
from ccs_core.sources import addresses

_FACT = "home "


class Home(NamedTuple):
    places: list[Path]
    inode: int | None = None

    def originals(self, place: Path, name: str) -> Iterator[tuple[Path, Marker]]:
        """The markers of which the one at `place` is a copy."""
        for other in self.places:
            twin = None if same_file(other, place) else others_marker(other)
            if twin and twin.name == name and not inode_of(place) == self.inode != inode_of(other):
                yield other, twin


def last_home(place: Path, marker: Marker, hint: Path | None) -> Home:
    """Going by the marker alone. An old one doesn't say, so we look in its ledger's project."""
    if marker.path:
        return Home([Path(marker.path)], marker.inode)
    if hint:
        return Home([hint])
    file = sqlite_path(marker.url)
    if file is None or place.is_relative_to(addresses.project_of(file)):
        return Home([])
    return Home(addresses.moved_into(addresses.project_of(file), place))


def take_home(ledger: Ledger, place: Path, name: str, last: Home) -> bool:
    """Record that the store of this name is at `place`. False if what is there is a copy of it."""
    file = sqlite_path(ledger.url)
    relative = file and path_between(file.parent, place)
    where = {"path": str(place), "relative": relative, "inode": inode_of(place)}
    mine = json.dumps(where | {"store": _inode(_store_of(place)), "ledger": _inode(file)})
    recorded = fact(ledger.database, _FACT + name)
    while recorded != mine:  # Another round only if a peer has recorded a home meanwhile.
        if recorded:
            home = _parse(recorded, file)
        else:
            home = last if last.places else Home(addresses.marker_places(ledger, name))
        if any(twin.belongs_to(other, ledger) for other, twin in home.originals(place, name)):
            return False
        recorded = swap_fact(ledger.database, _FACT + name, recorded, mine)
    return True


def name_at(ledger: Ledger, place: Path, kind: str) -> str | None:
    """The name of the store whose marker was at `place` and has gone, as after `git clean`.

    It must be that very store, unless the ledger was restored too. Otherwise the store that the
    ledger knows may have moved, and left its path to a new one.
    """
    file, store = sqlite_path(ledger.url), _inode(_store_of(place))
    for label, recorded in ledger.facts().items():
        if label.startswith(f"{_FACT}{kind}-") and place in _parse(recorded, file).places:
            home = json.loads(recorded)
            same = home["inode"] == _inode(place.parent) and home.get("store") in (None, store)
            if same or (file and home.get("ledger") not in (None, _inode(file))):
                return label.removeprefix(_FACT)
    return None


def _store_of(place: Path) -> Path | None:
    """None for a volume's marker, which is inside its store."""
    name = place.name.removeprefix(".").removesuffix(".ccs")
    return place.with_name(name) if name != place.name else None


def _inode(path: Path | None) -> int | None:
    found = identity(str(path)) if path else None
    return found[1] if found else None


def _parse(recorded: str, ledger_file: Path | None) -> Home:
    home = json.loads(recorded)
    places = [Path(home["path"])]
    if ledger_file and home["relative"]:  # The ledger may have come along with the store.
        places.append(Path(os.path.normpath(ledger_file.parent / home["relative"])))
    return Home(places, home["inode"])
