"""For each write that met a peer's change: the read that it rested on, the commit, the diffs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ccs_core.diagnose.incident import KeptRefusal, refused_in
from ccs_core.diagnose.timeline import COMMITS, OBJECTIONS, makes_version
from ccs_core.protocol.diff import diff
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import Payload

DIFFED = 1000
"""Only this many of the newest conflicts get diffs, which bounds the page's size."""

_DIFF_CHARS = 4000
_WHY = {
    "fenced": "it began under a lease that was lost, or before a reacquire",
    "lease_unavailable": "another agent held the lease",
    "edit_mismatch": "the text to replace was not there exactly once",
}


_DONE = {"refused": "write would have done", "merged": "merge did", "got through": "write did"}


@dataclass
class Clash:
    """Events are named by their index."""

    event: int
    read: int | None
    peer: int | None
    outcome: str
    story: tuple[str, str, str]
    refusal: str | None
    diffs: list[tuple[str, str]] = field(default_factory=list)
    note: str = ""


@dataclass(frozen=True)
class Values:
    version: Callable[[str, int], Payload | None]
    refused: Callable[[str], Payload | None]


def clashes(
    events: Sequence[Event], refusals: Sequence[KeptRefusal], values: Values | None
) -> list[Clash]:
    found = list(_find(events, refusals))
    for clash in found:
        clash.note = f"Only the newest {DIFFED:,} conflicts have diffs. Narrow the report by key."
    for clash in found[-DIFFED:] if values else found:
        if values:
            clash.diffs = list(_diffs(clash, events, values))
        why = "are purged, past their retention or not in play" if values else "were left out"
        clash.note = "" if clash.diffs else f"There is no diff: the values {why}."
    return found


def _find(events: Sequence[Event], refusals: Sequence[KeptRefusal]) -> Iterator[Clash]:
    kept = refused_in(events, refusals)
    seen: dict[tuple[object, ...], int] = {}
    made: dict[tuple[str | None, int | None], int] = {}
    newest: dict[str | None, int | None] = {}
    for n, event in enumerate(events):
        if outcome := _outcome(event):
            met = event.version if event.kind in OBJECTIONS else newest.get(event.key)
            read = seen.get((event.agent, event.run, event.key, event.rested_on))
            peer = made.get((event.key, met)) if met != event.rested_on else None
            story = (
                "" if read is None else _did(events[read]),
                "" if peer is None else _did(events[peer]),
                _ending(event, outcome, met),
            )
            own = [one.id for one in kept.get(n, ()) if one.key == event.key]
            yield Clash(n, read, peer, outcome, story, own[0] if own else None)
        if event.kind == "read" or event.kind in COMMITS:
            seen[event.agent, event.run, event.key, event.version] = n
        if makes_version(event):
            made[event.key, event.version] = n
            newest[event.key] = event.version


def _outcome(event: Event) -> str | None:
    if event.kind == "refusal":
        return "refused"
    if event.kind == "would-refuse" or (event.kind in COMMITS and event.detail.get("stale")):
        return "got through"
    return "merged" if event.kind in COMMITS and event.detail.get("merged") else None


def _did(event: Event) -> str:
    if event.kind == "read" and event.detail.get("miss"):
        return f"{event.agent} found {event.key} absent."
    verbs = {"read": "read", "forget": "forgot", "expire": "expired", "external": "changed"}
    return f"{event.agent} {verbs.get(event.kind, 'wrote')} {event.key} (version {event.version})."


def _ending(event: Event, outcome: str, met: int | None) -> str:
    who = event.agent
    if why := _WHY.get(event.detail.get("code", "")):
        return f"{who} was refused: {why}."
    basis = "without a read" if event.rested_on is None else f"on version {event.rested_on}"
    instead = f", not {met}," if met and event.rested_on is not None else ""
    acted = f"{who} acted {basis}{instead}"
    if outcome == "got through":
        cause = "it was forced" if event.detail.get("forced") else "the guard only observed"
        return f"{acted} and got through, because {cause}."
    result = "was refused" if outcome == "refused" else "the changes were merged"
    return f"{acted} and {result}."


def _diffs(clash: Clash, events: Sequence[Event], values: Values) -> Iterator[tuple[str, str]]:
    event = events[clash.event]
    key, seen = event.key or "", event.rested_on
    met = event.version if event.kind in OBJECTIONS else event.detail.get("over")
    peer = "the peer"
    if clash.peer is not None:
        met, peer = events[clash.peer].version, events[clash.peer].agent
    mine = values.refused(clash.refusal) if clash.refusal else None
    if event.kind in COMMITS:
        mine = values.version(key, event.version or 0)
    theirs = None if met is None else values.version(key, met)
    base = None if seen is None else values.version(key, seen)
    if seen is not None and met is not None and met > seen + 1:
        peer = "peers"
    for title, before, after in (
        (f"What {peer} changed (v{seen} → v{met})", base, theirs),
        (f"What {event.agent}'s {_DONE[clash.outcome]} to v{met}", theirs, mine),
    ):
        if before and after and (text := diff(before, after, max_chars=_DIFF_CHARS).text):
            yield title, text
