"""All that a diagnosis may look at. A ledger provides it, and so does an exported incident."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from ccs_core.ledger.chained_texts import unpacked
from ccs_core.ledger.deltas import restored_size
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.records import Event, RefusedWrite
from ccs_core.protocol.values import PURGED, Payload
from ccs_core.views.open_refusals import LedgerPast
from ccs_core.views.unsaved import Past

SEARCHED_BYTES = 256 * 1024
"""Larger values are not searched for a fact or a task."""

DISMISSED = "dismissed "
"""Starts the name of the ledger's fact about a dismissed finding."""

_PAGE = 256


class Stored(NamedTuple):
    key: str
    version: int
    payload: Payload


class Evidence(Past, Protocol):
    """Read-only. Each method may be called more than once, and all but `events` may be empty."""

    def events(self) -> Iterable[Event]:
        """In the order in which they were saved."""

    def payload(self, key: str, version: int) -> Payload | None:
        """One version: `ABSENT` for version 0 or a tombstone, None if it is not known."""

    def values(self) -> Iterable[Stored]:
        """The known versions, tombstones included, in order of key and then version."""

    def refused_writes(self) -> Iterable[RefusedWrite]:
        """Those whose values are known, oldest first."""

    def texts(self) -> Iterable[KeptText]:
        """Oldest first."""

    def existing(self, prefix: str) -> Iterable[str]:
        """The keys under a prefix now, with those that only their store knows, if we can ask it."""

    def was_renamed(self, key: str) -> bool:
        """Whether an absent item is known to have only moved."""

    def dismissed(self) -> Mapping[str, float]:
        """The ids of the findings that are silenced, with when each had last occurred."""


class LedgerEvidence(LedgerPast):
    def events(self) -> Iterable[Event]:
        return self._ledger.trace.events(shared=True)

    def refused_writes(self) -> Iterable[RefusedWrite]:
        return self._ledger.refusals.writes()

    def values(self) -> Iterator[Stored]:
        query = """SELECT key, version, kind, data, digest, base FROM {ccs}history
            WHERE (key, version) > (?, ?) AND kind <> 'purged' AND length(data) <= ?
            ORDER BY key, version LIMIT ?"""
        for rows in self._ledger.database.pages(query, ("", 0), SEARCHED_BYTES, _PAGE):
            rebuilt = self._ledger.versions.payloads(
                (key, version)
                for key, version, _, data, _, base in rows
                if base and restored_size(data) <= SEARCHED_BYTES
            )
            for key, version, kind, data, digest, base in rows:
                payload = rebuilt.get((key, version)) if base else Payload(kind, data, digest)
                if payload and payload != PURGED:
                    yield Stored(key, version, payload)

    def texts(self) -> Iterable[KeptText]:
        return unpacked(self._ledger.texts.all())

    def existing(self, prefix: str) -> Iterable[str]:
        return self._ledger.keys(prefix)

    def was_renamed(self, key: str) -> bool:
        return False

    def dismissed(self) -> Mapping[str, float]:
        facts = self._ledger.facts().items()
        return {n[len(DISMISSED) :]: float(at) for n, at in facts if n.startswith(DISMISSED) and at}
