"""Play an incident's events, in the order in which they happened, on a fresh ledger."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

from ccs_core.diagnose.doctor import diagnose
from ccs_core.diagnose.export_reader import NO_LIMITS, load
from ccs_core.diagnose.incident import Incident, around
from ccs_core.diagnose.replay.model import Live, Operation, Replay, Step
from ccs_core.diagnose.replay.replay_ledger import ReplayLedger
from ccs_core.diagnose.replay.writes import JUDGED, Attempt, Writes
from ccs_core.diagnose.timeline import AUTHORED, COMMITS, in_order, makes_version
from ccs_core.ledger.model import Head, Write
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.diff import render
from ccs_core.protocol.errors import Conflict, InvalidInput
from ccs_core.protocol.facts import tokens_in
from ccs_core.protocol.records import CURRENT, Author, Event
from ccs_core.protocol.values import check_key
from ccs_core.views.observations import Observations
from ccs_core.views.writer import Writer

_POLICY = ("on_stale_write", "on_blind_write", "observe_only")
_MARKS = ("miss", "stale", "merged", "unchanged")


def replay(path: str | os.PathLike[str], **live: Unpack[Live]) -> Replay:
    """Re-run an export through the real protocol. Each keyword runs one part live."""
    return play(load(path), live)


def play(incident: Incident, live: Live) -> Replay:
    _check(incident, live)
    events = in_order(incident.trace)
    replayed = ReplayLedger(incident, events)
    with closing(replayed.core):
        return _Player(replayed, live).play(events)


def _check(incident: Incident, live: Mapping[str, Any]) -> None:
    for name, part in live.items():
        if name not in Live.__annotations__:
            known = ", ".join(Live.__annotations__)
            raise InvalidInput(f"Unknown cut point {name!r}. The cut points are: {known}.")
        if name == "policy" and not (isinstance(part, Mapping) and set(part) <= set(_POLICY)):
            raise InvalidInput(f"policy= takes a mapping with any of: {', '.join(_POLICY)}.")
        if name != "policy" and not callable(part):
            raise InvalidInput(f"{name}= takes a function, not {part!r}.")
    merges = live.get("policy", {}).get("on_stale_write", "raise") != "raise"
    if not incident.has_values and (merges or live.keys() & {"compaction", "retrieval", "health"}):
        raise InvalidInput("This cut point needs values. Export the incident with --values.")
    # A test whose live part never ran would pass on any code.
    kinds = {event.kind for event in incident.trace}
    compacted = {event.detail.get("text") for event in incident.trace if event.kind == "compaction"}
    reached = {
        "key": kinds & {"read", *AUTHORED},
        "policy": kinds & {"refusal", *AUTHORED},
        "retrieval": "search" in kinds,
        "compaction": any(text.id in compacted for text in incident.kept_texts),
    }
    if unused := [name for name in live if not reached.get(name, True)]:
        raise InvalidInput(f"The export has nothing for {unused[0]}= to run on.")


class _Player:
    def __init__(self, replayed: ReplayLedger, live: Live) -> None:
        self._replayed = replayed
        self._live = live
        self._writes = Writes(replayed, self._key, live.get("policy"))
        self._steps: list[Step] = []
        self._trace: list[Event] = []
        self._problems: list[str] = []
        self._texts = {text.id: text for text in replayed.incident.kept_texts}
        self._recorded_hits: defaultdict[Author, set[str]] = defaultdict(set)
        self._live_hits: defaultdict[Author, list[Head]] = defaultdict(list)
        """Until an agent's next model call: what its searches found then, and find now."""
        self._last_read: dict[tuple[str, str, str | None], Head] = {}
        self._undo: dict[tuple[str | None, int | None], tuple[int, Head]] = {}
        """For each commit: its key's recorded version, and its head here, from just before."""

    def play(self, events: Sequence[Event]) -> Replay:
        replayed, runs = self._replayed, set()
        replayed.begin(events)
        for index, group in self._commits(events):
            event = group[0]
            if event.run not in runs:
                runs.add(event.run)
                self._check_health()
            for one in group:
                if one.key and one.version:
                    replayed.catch_up(one.key, one.version - makes_version(one))
            self._perform(index, group)
        self._check_health()
        return self._result()

    def _commits(self, events: Sequence[Event]) -> Iterator[tuple[int, list[Event]]]:
        """Each event alone, but the writes of one commit together."""
        groups: dict[object, tuple[int, list[Event]]] = {}
        for n, event in enumerate(events):
            kept = self._replayed.incident.versions.get((event.key or "", event.version or 0))
            together = kept and event.kind in AUTHORED and makes_version(event)
            groups.setdefault(kept.commit if kept and together else n, (n, []))[1].append(event)
        return iter(groups.values())

    def _perform(self, index: int, group: list[Event]) -> None:
        event = group[0]
        if event.kind in AUTHORED:
            self._commit(group)
        elif event.kind in COMMITS and event.key and event.version:
            head = self._replayed.put(_author(event), event.key, event.version, event.key)
            self._note(event, event._replace(version=head.version), "recorded")
        elif event.kind == "read":
            self._read(event)
        elif event.kind == "refusal" and self._can_be_judged(event, index):
            self._note_commit([event], *self._writes.refused(event, index), "rerun")
        elif event.kind == "failed-save":
            self._take_back(event)
        elif event.kind == "search" and "retrieval" in self._live:
            self._search(event)
        elif event.kind == "compaction" and "compaction" in self._live:
            self._compact(event)
        elif event.kind == "shown":
            self._show(event)
        else:
            if event.kind == "model-call":
                self._show_hits(event)
            self._note(event, event, "recorded")

    def _key(self, event: Event, key: str) -> str:
        if "key" not in self._live:
            return key
        kind = "read" if event.kind == "read" else "write"
        chosen = self._live["key"](Operation(kind, event.agent, event.run, key))
        check_key(chosen, NO_LIMITS)
        return chosen

    def _note(self, recorded: Event, now: Event, how: str) -> None:
        self._trace.append(now)
        outcome = _outcome(now) + (f", at {now.key}" if now.key != recorded.key else "")
        step = Step(recorded.agent, recorded.kind, recorded.key, outcome, _outcome(recorded), how)
        self._steps.append(step)

    def _read(self, event: Event) -> None:
        replayed, key, version = self._replayed, event.key or "", event.version or 0
        live = self._key(event, key)
        head = replayed.ledger.head(live)
        if live == key and version < replayed.newest.get(key, 0):  # From a snapshot, or in a race.
            then = replayed.heads.get((key, version), Head(key))
            head = then if then.key == key else head
        view = Observations()
        payload = Writer(replayed.core.engine, _author(event), view).observe(head).payload
        replayed.seen[event.agent, event.run, key, version] = (live, view.caller_saw(live))
        self._last_read[event.agent, event.run, key] = head
        if key not in self._recorded_hits[_author(event)]:
            detail = {name: value for name, value in event.detail.items() if name != "miss"}
            detail |= {} if payload.exists else {"miss": True}
            rerun = event._replace(key=live, version=head.version, detail=detail)
            self._note(event, rerun, "rerun")

    def _can_be_judged(self, event: Event, index: int) -> bool:
        kept = any(one.key == event.key for one in self._replayed.refused.get(index, ()))
        judged = event.detail.get("code") in JUDGED and event.key and event.version is not None
        stale_read = event.rested_on is not None and event.detail.get("code") == "stale_view"
        return bool(judged and (kept or stale_read))

    def _commit(self, group: list[Event]) -> None:
        for event in group:
            key = event.key or ""
            before = (self._replayed.newest.get(key, 0), self._replayed.ledger.head(key))
            self._undo[key, event.version] = before
        attempts, conflict, judged = self._writes.accepted(group)
        self._note_commit(group, attempts, conflict, "rerun" if judged else "recorded")

    def _note_commit(
        self, group: list[Event], attempts: list[Attempt], conflict: Conflict | None, how: str
    ) -> None:
        """Note what the protocol made of a commit, in the words of its own trace."""
        first = group[0]
        if conflict:
            versions = (conflict.current_version, conflict.seen_version)
            refusal = Event(first.at, "refusal", *_author(first), conflict.key, *versions, {})
            kept = first.detail if first.kind == "refusal" else {}
            for event in group:
                self._note(event, refusal._replace(detail={**kept, "code": conflict.code}), how)
            del self._trace[len(self._trace) - len(group) + 1 :]
            return
        made = {e.key: e._replace(at=first.at) for e in self._replayed.latest(len(attempts))}
        for attempt in attempts:
            self._note(attempt.event._replace(key=attempt.key), made[attempt.change.key], how)
        if not attempts:
            self._steps.append(Step(first.agent, first.kind, first.key, "", _outcome(first), how))

    def _take_back(self, event: Event) -> None:
        replayed, key = self._replayed, event.key or ""
        head = replayed.ledger.head(key)
        recorded, old = self._undo.pop((key, event.version), (0, head))
        if replayed.newest.get(key) == event.version and head.version != old.version:
            write = Write(old._replace(highest_version=head.version - 1), head.payload, "write")
            replayed.ledger.refusals.keep(_author(event), "source_failed", [write])
            replayed.ledger.applies.abort([write])
            replayed.ledger.applies.mark([old])
            replayed.newest[key] = recorded
        self._note(event, event, "recorded")

    def _search(self, event: Event) -> None:
        scope = event.key or ""
        heads = {h.key: h for h in self._replayed.ledger.heads_under(scope) if h.payload.exists}
        operation = Operation("search", event.agent, event.run, scope)
        records = [replace(head.record(), at=None) for head in heads.values()]
        chosen = list(self._live["retrieval"](operation, records))
        if not all(getattr(record, "key", None) in heads for record in chosen):
            raise InvalidInput("retrieval= must return some of the records that it was given.")
        hits = [heads[record.key] for record in chosen]
        self._recorded_hits[_author(event)].update(event.detail.get("hits", ()))
        self._live_hits[_author(event)] += hits
        detail = {**event.detail, "found": len(hits), "hits": [head.key for head in hits]}
        self._note(event, event._replace(detail=detail), "live")
        self._trace += [Event(event.at, "read", *_author(event), h.key, h.version) for h in hits]

    def _show(self, event: Event) -> None:
        if event.key in self._recorded_hits[_author(event)]:
            return
        head = self._last_read.get((event.agent, event.run, event.key))
        moved = head is not None and head.key != event.key
        self._note(event, _shown(event, head) if head and moved else event, "recorded")

    def _show_hits(self, call: Event) -> None:
        shown = call._replace(kind="shown", detail={"via": "injected", "reached": True})
        self._recorded_hits.pop(_author(call), None)
        self._trace += [_shown(shown, head) for head in self._live_hits.pop(_author(call), [])]

    def _compact(self, event: Event) -> None:
        text = self._texts.get(event.detail.get("text") or "")
        if text is None:
            self._note(event, event, "recorded")
            return
        made = self._live["compaction"](list(text.before))
        after = [made] if isinstance(made, str) else list(made or ())
        if made is None or not all(isinstance(message, str) for message in after):
            raise InvalidInput("compaction= must return a text or a list of texts.")
        self._texts[text.id] = KeptText(text.id, text.before, after)
        self._note(event, event._replace(detail={**event.detail, "left": len(after)}), "live")

    def _check_health(self) -> None:
        if "health" in self._live:
            try:
                failed = self._live["health"](self._replayed.core) is False
                problem = "The check failed." if failed else ""
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
            if problem:
                self._problems.append(problem)
            self._steps.append(Step("", "health", None, problem, "", "live"))

    def _result(self) -> Replay:
        replayed, has_values = self._replayed, self._replayed.incident.has_values
        ending = around(self._trace, replayed.ledger, values=has_values)
        # Ids and times are the only things here that differ from one replay to the next.
        times = {(e.agent, e.key, e.version): e.at for e in self._trace if e.kind == "refusal"}
        last = self._trace[-1].at if self._trace else 0.0
        refusals = [
            one._replace(id=str(n), at=times.get((one.writer, one.key, one.current_version), last))
            for n, one in enumerate(ending.refusals)
        ]
        ending = replace(ending, refusals=refusals, kept_texts=list(self._texts.values()))
        known = {h.key for h in replayed.heads.values()} | {key for key, _ in ending.versions}
        heads = replayed.ledger.heads(sorted(known) if has_values else [])
        values = {key: head.payload.plain() for key, head in heads.items() if head.payload.exists}
        found, prompts = diagnose(ending), _prompts(self._trace)
        return Replay(
            self._steps, found.findings, values, prompts, self._problems, found.suspicions
        )


def _author(event: Event) -> Author:
    return Author(event.agent, event.run)


def _shown(event: Event, head: Head) -> Event:
    detail = {k: v for k, v in event.detail.items() if k not in CURRENT._fields}
    detail["tokens"] = tokens_in(render(head.payload))
    detail |= {} if head.standing == CURRENT else head.standing._asdict()
    return event._replace(key=head.key, version=head.version, detail=detail)


def _prompts(trace: Sequence[Event]) -> dict[str, list[list[str]]]:
    prompts: dict[str, list[list[str]]] = defaultdict(list)
    waiting: dict[Author, list[str]] = defaultdict(list)
    for event in trace:
        if event.kind == "shown" and event.key and event.detail.get("reached"):
            waiting[_author(event)].append(event.key)
        elif event.kind == "model-call":
            prompts[event.agent].append(waiting.pop(_author(event), []))
    return dict(prompts)


def _outcome(event: Event) -> str:
    """How an event ended, in the terms on which a replay must agree with the record."""
    if event.kind == "refusal":
        return f"refused ({event.detail.get('code')})"
    if event.kind in ("search", "list"):
        return f"found {event.detail.get('found')}"
    version = "" if event.version is None else f"version {event.version}"
    return ", ".join(filter(None, [version, *(mark for mark in _MARKS if event.detail.get(mark))]))
