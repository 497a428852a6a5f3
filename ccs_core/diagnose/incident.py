"""An incident: a stretch of the trace, with the versions and refused writes that it speaks of."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ccs_core.diagnose.evidence import SEARCHED_BYTES, LedgerEvidence, Stored
from ccs_core.diagnose.selection import Focus, Selection
from ccs_core.diagnose.timeline import AUTHORED, OBJECTIONS
from ccs_core.ledger.database import Row
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.records import Author, Event, RefusedWrite, Role
from ccs_core.protocol.values import ABSENT, PURGED, Payload

_SCOPED = ("list", "search")
_SAME_MOMENT = 5.0


class Content(NamedTuple):
    kind: str
    """text, bytes, json, absent or purged."""
    mark: int
    """Equal for equal contents of one key. A hash would let a short value be guessed."""
    payload: Payload | None = None

    @property
    def known(self) -> Payload | None:
        return ABSENT if self.kind == "absent" else self.payload


class KeptVersion(NamedTuple):
    key: str
    version: int
    commit: str
    writer: str
    role: Role
    superseded_by: str | None
    content: Content


class KeptRefusal(NamedTuple):
    id: str
    key: str
    op: str
    code: str
    writer: str
    run: str
    at: float
    rested_on: int | None
    current_version: int
    content: Content


@dataclass(frozen=True)
class Incident:
    """It is `Evidence` too, so the doctor can examine it."""

    trace: Sequence[Event]
    versions: dict[tuple[str, int], KeptVersion] = field(default_factory=dict)
    refusals: Sequence[KeptRefusal] = ()
    kept_texts: Sequence[KeptText] = ()
    has_values: bool = False

    def events(self) -> Iterable[Event]:
        return self.trace

    def payload(self, key: str, version: int) -> Payload | None:
        kept = self.versions.get((key, version))
        return kept.content.known if kept else None if version else ABSENT

    def values(self) -> Iterator[Stored]:
        for key, version in sorted(self.versions):
            if (payload := self.payload(key, version)) and len(payload.data) <= SEARCHED_BYTES:
                yield Stored(key, version, payload)

    def refused_writes(self) -> Iterator[RefusedWrite]:
        for id_, key, op, code, writer, run, at, rested_on, current, content in self.refusals:
            author, payload = Author(writer, run), content.known
            if payload and (self.has_values or content.kind != "absent"):
                yield RefusedWrite(id_, key, op, code, author, at, rested_on, current, payload)

    def steps(self, key: str, *, after: int) -> list[tuple[int, Author, bool]]:
        return [step for step in self._steps.get(key, ()) if step[0] > after]

    @cached_property
    def _steps(self) -> dict[str, list[tuple[int, Author, bool]]]:
        runs = {(e.key, e.version, e.agent): e.run for e in self.trace if e.kind in AUTHORED}
        steps = defaultdict(list)
        for (key, version), kept in sorted(self.versions.items()):
            author = Author(kept.writer, runs.get((key, version, kept.writer), ""))
            forgets = kept.content.kind == "absent" and kept.superseded_by is None
            steps[key].append((version, author, not forgets))
        return steps

    def texts(self) -> Iterable[KeptText]:
        return self.kept_texts

    def existing(self, prefix: str) -> Iterable[str]:
        last = {key: kept.content.kind for (key, _), kept in sorted(self.versions.items())}
        return [key for key, kind in last.items() if key.startswith(prefix) and kind != "absent"]

    def was_renamed(self, key: str) -> bool:
        return False

    def dismissed(self) -> Mapping[str, float]:
        return {}


def capture(ledger: Ledger, selection: Selection, *, values: bool = False) -> Incident:
    events = [event for event in ledger.trace.events() if selection.has_time(event.at)]
    if selection.keys or selection.names_authors:
        events = _select(events, selection)
    return around(events, ledger, values=values)


def around(events: Sequence[Event], ledger: Ledger, *, values: bool) -> Incident:
    """These events, with what the ledger keeps of the versions and writes that they name."""
    marks: dict[str, dict[str, int]] = defaultdict(dict)

    def content(key: str, kind: str, digest: str, data: bytes | None) -> Content:
        kind = "json" if ":" in kind else kind  # A replay never builds the user's classes.
        mark = marks[key].setdefault(digest, len(marks[key]) + 1) if digest else 0
        return Content(kind, mark, Payload(kind, data or b"", digest) if values and mark else None)

    columns = f"kind, digest, {'data' if values else 'NULL'}"
    rows = _version_rows(ledger, events, f"{columns}, base")
    rebuilt = ledger.versions.payloads(
        (key, version) for key, version, *_, base in rows if values and base
    )
    versions = {}
    for key, version, *about, kind, digest, data, base in rows:
        if values and base:
            kind, data, digest = rebuilt.get((key, version), PURGED)
        kept = (key, version, *about, content(key, kind, digest, data))
        versions[key, version] = KeptVersion._make(kept)
    refusals = [
        KeptRefusal._make((id_, key, *about, content(key, kind, digest, data)))
        for id_, key, *about, kind, digest, data in _refusal_rows(ledger, events, columns)
    ]
    named = {event.detail["text"] for event in events if values and "text" in event.detail}
    texts = [text for text in LedgerEvidence(ledger).texts() if text.id in named] if named else []
    return Incident(events, versions, refusals, texts, values)


def refused_in(
    events: Sequence[Event], kept: Sequence[KeptRefusal]
) -> dict[int, list[KeptRefusal]]:
    """Index of a refusal or failed save among `events` → the writes that were kept for it."""
    waiting: dict[tuple[object, ...], list[KeptRefusal]] = defaultdict(list)
    for one in reversed(kept):
        current = None if one.code == "source_failed" else one.current_version
        waiting[one.writer, one.run, one.code, one.key, current].append(one)
    found: dict[int, list[KeptRefusal]] = defaultdict(list)
    refusals: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for n, event in enumerate(events):
        if event.kind in ("refusal", "failed-save"):
            failed = event.kind == "failed-save"
            code = "source_failed" if failed else event.detail.get("code")
            cause = (event.agent, event.run, code)
            if its_own := waiting[(*cause, event.key, None if failed else event.version)]:
                found[n].append(its_own.pop(_cause_among(its_own, event)))
            if not failed:
                refusals[cause].append(n)
    # A commit of several keys is refused in the name of one, and all of its writes are kept.
    for one in (one for rest in waiting.values() for one in reversed(rest)):
        gaps = [(abs(events[n].at - one.at), n) for n in refusals[one.writer, one.run, one.code]]
        if gaps and min(gaps)[0] < _SAME_MOMENT:
            siblings = found[min(gaps)[1]]
            if all(other.key != one.key for other in siblings):
                siblings.append(one)
    return dict(found)


def _cause_among(newest_first: Sequence[KeptRefusal], event: Event) -> int:
    """The index of the oldest write that can have caused this refusal.

    The others were refused only because another key of their commit was.
    """
    for n in reversed(range(len(newest_first))):
        one = newest_first[n]
        never_stale = one.op == "supersede" and one.rested_on is None
        if one.rested_on == event.rested_on and not never_stale:
            return n
    return -1


def _select(events: list[Event], selection: Selection) -> list[Event]:
    """What happened to the chosen keys, and the model, tool and hook calls of those who did it."""
    focus = Focus(selection, events)

    def chosen(event: Event) -> bool:
        if event.key is None:
            return False
        if event.kind in _SCOPED and any(key.startswith(event.key) for key in selection.keys):
            return selection.has_author(event.agent, event.run)
        return focus.has_key(event.key)

    def is_asked_for(event: Event) -> bool:
        return selection.names_authors and selection.has_author(event.agent, event.run)

    involved = {event.run for event in events if chosen(event) or is_asked_for(event)}
    return [e for e in events if chosen(e) or (e.key is None and e.run in involved)]


def _version_rows(ledger: Ledger, events: Sequence[Event], columns: str) -> list[Row]:
    """For each key: from the version before the first that is named, to the last."""
    named: dict[str, list[int]] = defaultdict(list)
    for event in events:
        if event.key is not None and event.version is not None:
            named[event.key] += [event.version, event.rested_on or event.version]
    spans = [(key, min(numbers), max(numbers)) for key, numbers in sorted(named.items())]
    select = f"""SELECT key, version, commit_id, writer, role, superseded_by, {columns}
        FROM {{ccs}}history"""
    span = f"""{select} WHERE key = ? AND version <= ? AND version >= COALESCE(
        (SELECT MAX(version) FROM {{ccs}}history WHERE key = ? AND version < ?), 0)
        ORDER BY version"""
    # What a search could have found, as it was then.
    latest = f"{select} WHERE key = ? AND at <= ? ORDER BY version DESC LIMIT 1"
    searches = {event.key: event.at for event in events if event.kind == "search" and event.key}
    in_reach = {s.key: at for scope, at in searches.items() for s in ledger.statuses_under(scope)}
    queries: list[tuple[str, tuple[object, ...]]]
    queries = [(span, (key, last, key, first)) for key, first, last in spans]
    queries += [(latest, (key, at)) for key, at in sorted(in_reach.items()) if key not in named]
    return ledger.database.read(
        lambda sql: [row for query, given in queries for row in sql.rows(query, *given)]
    )


def _refusal_rows(ledger: Ledger, events: Sequence[Event], columns: str) -> list[Row]:
    refusals = [event for event in events if event.kind in (*OBJECTIONS, "failed-save")]
    if not refusals:
        return []
    query = f"""SELECT id, key, op, code, writer, run, at, rested_on, current_version, {columns}
        FROM {{ccs}}refused WHERE key {{among}} ORDER BY seq"""
    among = json.dumps(sorted({event.key for event in events if event.key}))
    rows = ledger.database.rows(query, among)
    # Only those of the chosen events: the others' values were not asked for.
    kept = [KeptRefusal._make((*about, Content("purged", 0))) for *about, _, _, _ in rows]
    wanted = {one.id for writes in refused_in(refusals, kept).values() for one in writes}
    return [row for row, one in zip(rows, kept, strict=True) if one.id in wanted]
