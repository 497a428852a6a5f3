"""The marker beside a store on disk: its name, and the one ledger that guards it.

Without it, two processes started in different folders would each guard the store with a ledger
of their own, and neither would see the other's writes.

A store that was moved keeps its name and its ledger, wherever that is now. One that was copied with
its ledger keeps its name, in the copied ledger. One that was copied alone starts as a new store.
"""

import os
from pathlib import Path
from typing import NamedTuple

from ccs_core.core import CoherenceAdapterCore, default_core, open_alike
from ccs_core.ledger import marker_file
from ccs_core.ledger.facts import fact
from ccs_core.ledger.model import new_id
from ccs_core.ledger.urls import default_url, named_url, sqlite_path
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput
from ccs_core.stores.homes import Home, last_home, name_at, take_home

_ROUNDS = 10


class Claim(NamedTuple):
    core: CoherenceAdapterCore
    name: str
    """The name for the store's `Source`."""


def claim(
    marker: Path,
    kind: str,
    core: CoherenceAdapterCore | None,
    *,
    root: Path | None = None,
    last_at: Path | None = None,
) -> Claim:
    """Find the core that guards a store, or make `core` (else the default one) its guard.

    The default ledger goes under `root`, or else under the working folder. `last_at` is where the
    marker used to be, for an old one that doesn't say.
    """
    claimant = _Claimant(marker.parent.resolve() / marker.name, kind, core, root, last_at)
    for _ in range(_ROUNDS):
        if claimed := claimant.attempt():
            return claimed
    raise InvalidInput(f"The marker {marker} keeps changing. Do its users name different ledgers?")


class _Claimant(NamedTuple):
    place: Path
    kind: str
    given: CoherenceAdapterCore | None
    root: Path | None
    last_at: Path | None

    def attempt(self) -> Claim | None:
        """None if another process wrote the marker meanwhile. Then its marker counts."""
        place, found = self.place, marker_file.read_marker(self.place)
        if found is None:
            own = self._own_core()
            known = name_at(own.engine.ledger, place, self.kind)
            return self._write(None, own, known or f"{self.kind}-{new_id()}")
        named = self.given.engine.named if self.given else named_url(None) is not None
        core = self._own_core() if named else self.given
        url = found.ledger_url(place, core.engine.ledger if core else None)
        home = last_home(place, found, self.last_at)
        originals = list(home.originals(place, found.name))
        if core is None or not named:
            if url and any(twin.leads_to(at, url, found.ledger) for at, twin in originals):
                return self._start_afresh(found)
            core = self._follow(url or self._successor(found))

        ledger = core.engine.ledger
        if url and found.ledger not in (ledger.id, fact(ledger.database, "copied-from")):
            if originals:
                return self._start_afresh(found)
            # If the address is the same, the ledger was made anew there.
            if not marker_file.same_ledger(url, core.url):
                raise InvalidInput(
                    f"This store is guarded by the ledger {url}, not by {core.url}. Two ledgers "
                    "would miss each other's writes. Use that one, or stop all its users and "
                    f"delete {place}."
                )
        if not take_home(ledger, place, found.name, home):
            return self._start_afresh(found)
        if url and not originals and self._is_on_a_copy(core, found, url):
            warn_once(
                f"The store at {place.parent} is guarded by the ledger {url}, and {core.url} is a "
                "copy of that. Two ledgers miss each other's writes. Use the first, or stop its "
                "users and move it away."
            )
            return Claim(core, found.name)
        return self._write(found, core, found.name)

    def _own_core(self) -> CoherenceAdapterCore:
        return self.given or default_core(named_url(None) or default_url(self.root))

    def _follow(self, url: str | None) -> CoherenceAdapterCore:
        if url is None or (self.given and marker_file.same_ledger(url, self.given.url)):
            return self._own_core()
        return open_alike(self.given, url) if self.given else default_core(url)

    def _successor(self, found: marker_file.Marker) -> str | None:
        """For a marker whose ledger is gone: a new one in its place, unless that is a stranger's.

        It is if the store has moved away, or if the ledger has, and is now this process's own.
        """
        file = sqlite_path(found.url)
        stayed = Path(found.path or self.last_at or self.place) == self.place
        if not (stayed and file and file.exists()):
            return None
        own = self.given.url if self.given else default_url(self.root)
        return None if marker_file.id_at(own) == found.ledger else found.url

    def _is_on_a_copy(
        self, core: CoherenceAdapterCore, found: marker_file.Marker, url: str
    ) -> bool:
        """Whether the core's ledger is a copy of the one at `url`, made without the store."""
        first, second = sqlite_path(url), sqlite_path(core.url)
        if not (first and second) or core.engine.ledger.id != found.ledger:
            return False
        if marker_file.same_ledger(url, core.url):
            return False
        # An old marker doesn't say where its ledger was from here. The nearer one came with it.
        nearness = [len(os.path.commonpath([self.place, file])) for file in (first, second)]
        return found.relative is not None or nearness[0] >= nearness[1]

    def _start_afresh(self, found: marker_file.Marker) -> Claim | None:
        """For a copy. Each process works out the same name, even if it can't write the marker."""
        digest = marker_file.short_hash(
            f"{found.name} {self.place} {marker_file.inode_of(self.place)}"
        )
        return self._write(found, self._own_core(), f"{self.kind}-{digest}")

    def _write(
        self, found: marker_file.Marker | None, core: CoherenceAdapterCore, name: str
    ) -> Claim | None:
        place, ledger = self.place, core.engine.ledger
        if core.url == "memory://":  # No other process could follow a marker to it.
            return Claim(core, f"{self.kind}:{place}")
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            marker = marker_file.Marker.new(place, name, ledger)
            if found and found.ledger == ledger.id and marker.relative is None:
                marker = marker._replace(url=found.url)  # A server has many addresses.
            if marker != found and not marker_file.swap_marker(place, found, marker):
                return None
        except OSError as error:
            if not found or (found.name == name and found.ledger != ledger.id):
                cause = error.strerror
                raise InvalidInput(f"The marker {place} can't be written: {cause}.") from error
        if not found or found.name != name:
            take_home(ledger, place, name, Home([place]))
        return Claim(core, name)
