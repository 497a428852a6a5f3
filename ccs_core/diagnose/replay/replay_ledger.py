"""A private ledger in memory, and which of its versions stands for each recorded one."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from ccs_core.core import CoherenceAdapterCore
from ccs_core.diagnose.export_reader import NO_LIMITS
from ccs_core.diagnose.incident import Content, Incident, refused_in
from ccs_core.diagnose.timeline import COMMITS, makes_version
from ccs_core.ledger.model import Commit, Head, Write
from ccs_core.ledger.retention import KEEP_ALL
from ccs_core.ledger.trace import EVENT_COLUMNS
from ccs_core.protocol.records import Author, Event, Standing
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import ABSENT, Payload, encode


class ReplayLedger:
    def __init__(self, incident: Incident, events: Sequence[Event]) -> None:
        self.incident = incident
        self.core = CoherenceAdapterCore("memory://", limits=NO_LIMITS, retention=KEEP_ALL)
        self.ledger = self.core.engine.ledger
        self.refused = refused_in(events, incident.refusals)
        self.heads: dict[tuple[str, int], Head] = {}
        """A recorded key and version → the head that stands for it here."""
        self.newest: dict[str, int] = {}
        """Where each key has got to in the record."""
        self.seen: dict[tuple[str, str, str, int | None], tuple[str, Seen | None]] = {}
        """Agent, run, recorded key and version → what that agent holds here instead."""
        self._failed = {
            (events[n].key, events[n].version): kept[0].content
            for n, kept in self.refused.items()
            if events[n].kind == "failed-save" and kept
        }
        self._absent = {
            (e.key, e.version)
            for e in events
            if e.kind in ("forget", "expire") or (e.kind == "read" and e.detail.get("miss"))
        }
        self._given = _untraced(incident, events)

    def content(self, key: str, version: int) -> Content:
        if kept := self.incident.versions.get((key, version)):
            return kept.content
        absent = not version or (key, version) in self._absent
        return self._failed.get((key, version)) or Content("absent" if absent else "purged", 0)

    def payload(self, key: str, version: int) -> Payload:
        return stand_in(self.content(key, version), f"version {version}")

    def standing(self, key: str, version: int) -> Standing:
        kept = self.incident.versions.get((key, version))
        return Standing(kept.role, kept.superseded_by) if kept else Standing()

    def begin(self, events: Sequence[Event]) -> None:
        """Put in what the keys held before the first event."""
        first: dict[str, int] = {}
        for event in reversed(events):
            if event.key and event.version is not None:
                first[event.key] = event.version - makes_version(event)
        for key, versions in self._given.items():
            self.catch_up(key, first.get(key, versions[-1]))

    def catch_up(self, key: str, version: int) -> None:
        """Put in the versions, up to this one, whose commits are not among the events."""
        given = self._given.get(key, [])
        start = bisect_right(given, self.newest.get(key, 0))
        for number in given[start : bisect_right(given, version)]:
            kept = self.incident.versions.get((key, number))
            self.put(Author(kept.writer if kept else "unknown", ""), key, number, key)

    def put(self, author: Author, key: str, version: int, live_key: str) -> Head:
        """Commit a recorded version without judging it."""
        self.skip_to(live_key, version)
        payload, standing = self.payload(key, version), self.standing(key, version)
        write = Write(self.ledger.head(live_key), payload, "given", standing=standing)
        return self.reached(key, version, self.ledger.commit(Commit(author, [write]))[live_key])

    def reached(self, key: str, version: int, head: Head) -> Head:
        self.heads[key, version], self.newest[key] = head, version
        return head

    def latest(self, count: int) -> list[Event]:
        """The events of the commit that was just made."""
        query = f"SELECT {EVENT_COLUMNS} FROM {{ccs}}trace ORDER BY seq DESC LIMIT ?"
        rows = self.ledger.database.rows(query, count)
        return [Event._make((*fields, json.loads(detail or "{}"))) for *fields, detail in rows]

    def skip_to(self, key: str, version: int) -> None:
        """Spend the numbers below a version, so that the numbers here are the recorded ones."""
        if self.ledger.head(key).highest_version < version - 1:
            query = """INSERT INTO {ccs}heads (key, top) VALUES (?, ?)
                ON CONFLICT (key) DO UPDATE SET top = excluded.top"""
            self.ledger.database.write(lambda sql: sql.change(query, key, version - 1))

    def basis(self, event: Event, key: str, version: int | None, live_key: str) -> Seen | None:
        """What the event's author holds here, where the record has it hold `version`."""
        if version is None:
            return None
        if held := self.seen.get((event.agent, event.run, key, version)):
            return held[1] if held[0] == live_key else None
        head = self.heads.get((key, version))  # It came from a session, a fork or a notice.
        return Seen(head.version if head else version, looked=True)


def stand_in(content: Content, otherwise: str) -> Payload:
    """The value, or a text that equals the stand-ins for the same value and no others."""
    if content.kind == "absent":
        return ABSENT
    label = f"content {content.mark}" if content.mark else otherwise
    return content.payload or encode(f"<{label}>", NO_LIMITS)


def _untraced(incident: Incident, events: Sequence[Event]) -> dict[str, list[int]]:
    named: set[tuple[str, int]] = set(incident.versions)
    for event in events:
        if event.key and (event.kind in COMMITS or event.kind in ("read", "refusal", "notice")):
            numbers = (event.version, event.rested_on, event.detail.get("over"))
            named.update((event.key, n) for n in numbers if n and n <= (event.version or 0))
    named -= {(event.key, event.version) for event in events if makes_version(event)}
    found = defaultdict(list)
    for key, version in sorted(named):
        found[key].append(version)
    return dict(found)
