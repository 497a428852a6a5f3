"""From the order in which events were saved to the order in which they happened.

A read waits in its process's buffer, so it can be saved long after a peer's later commit. Clocks
put that right, but the clocks of two hosts may differ: versions overrule them.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from math import inf

from ccs_core.protocol.records import Event

AUTHORED = frozenset({"write", "forget"})
"""The commits that a view asked for, and that the protocol judged."""

COMMITS = AUTHORED | {"adopt", "expire", "external", "repair"}
OBJECTIONS = frozenset({"refusal", "would-refuse"})


def makes_version(event: Event) -> bool:
    return event.kind in COMMITS and bool(event.version) and not event.detail.get("unchanged")


def in_order(events: Sequence[Event]) -> list[Event]:
    """Each agent's events, and each key's commits, keep the order in which they were saved."""
    times: list[float] = []
    by_author: dict[tuple[str, str], float] = {}
    by_key: dict[str | None, float] = {}
    made: dict[tuple[str | None, int | None], float] = {}
    commits: dict[str | None, list[tuple[int, int]]] = defaultdict(list)
    for n, event in enumerate(events):
        author, key = (event.agent, event.run), event.key
        cause = by_key.get(key) if event.kind in COMMITS else made.get((key, event.version))
        at = max(event.at, by_author.get(author, -inf), -inf if cause is None else cause)
        by_author[author] = at
        times.append(at)
        if event.kind in COMMITS:
            by_key[key] = at
        if makes_version(event):
            made[key, event.version] = at
            commits[key].append((event.version or 0, n))
    ranks = [(at, float(n)) for n, at in enumerate(times)]
    for n, event in enumerate(events):
        if event.kind in OBJECTIONS and event.version is not None:
            # It was judged against the version that it names, so before the next one was made.
            later = commits[event.key]
            if (place := bisect_right(later, (event.version, inf))) < len(later):
                following = later[place][1]
                ranks[n] = min(ranks[n], (times[following], following - 0.5))
    return [events[n] for n in sorted(range(len(events)), key=ranks.__getitem__)]
