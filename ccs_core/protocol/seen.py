"""What a view knows about one key, and how reads, writes and joins change it.

A write is stale when the version that it rests on is not the key's current version. Content
plays no part in that: two increments that both write 6 are still two increments.
"""

from typing import NamedTuple, TypeAlias

from ccs_core.protocol.records import State
from ccs_core.protocol.values import Payload

Spans: TypeAlias = tuple[tuple[int, int], ...]
"""Each is a start and an end, in order."""

EVERYTHING: Spans = ((0, 2**31),)

_OWN_KEPT = 32


class Repair(NamedTuple):
    """A refusal that its writer has heard of, and not yet answered with a write that passed."""

    refusal: str
    """The id under which the refused value is kept."""
    since: int
    """The writer had seen this version, and missed what peers did from there…"""
    over: int
    """…up to this one."""
    offered: bool
    """The changes merged, and the refusal gave the result."""
    warned: bool = False
    """A further write that dropped the peers' change has been refused too."""


class Sight(NamedTuple):
    """A read that showed only a part of a file."""

    version: int
    hidden: Spans
    """Which of that version's pieces no read has shown. See `shown`."""
    since: int = 0
    """The model knew this older version, and has not been shown all that has changed since."""


class Seen(NamedTuple):
    version: int
    looked: bool = False
    """The value was read, as opposed to only written."""
    wrote: bool = False
    """`version` is this view's own write."""
    refused: bool = False
    """A tool call's write was refused in this turn. A parallel call's read doesn't clear that."""
    told: int = 0
    """The newest version that the view has had a notice or a refusal about."""
    own: tuple[tuple[int, int], ...] = ()
    """The view's own (from, to) steps since `version`, made on top of changes it hasn't seen."""
    draft: Payload | None = None
    """What the view last wrote before it was merged: the base of its next merge."""
    repair: Repair | None = None
    """The refusal that the view's model has yet to settle."""
    earlier_run: bool = False
    """The view has not touched the key since its agent's last input."""
    sight: Sight | None = None
    """None if the view's model was shown all of it."""


def after_read(seen: Seen | None, version: int, sight: Sight | None = None) -> Seen:
    still_mine = seen is not None and seen.wrote and seen.version == version
    return Seen(version, True, still_mine, repair=seen.repair if seen else None, sight=sight)


def after_write(seen: Seen | None, previous: int, version: int, *, whole: bool) -> Seen | None:
    """A `whole` write states the entire value, so its author knows the result.

    Any other (append, edit, update, merge, a tool's own read-modify-write) builds on a value
    that its caller may never have seen. It advances the view only if the view was current.
    """
    if whole:
        return Seen(version, looked=seen is not None and seen.looked, wrote=True)
    if seen is not None and seen.version == previous:
        return Seen(version, looked=seen.looked, wrote=True, sight=seen.sight)
    if seen is None or version == previous:
        return seen
    own = list(seen.own)
    start = own.pop()[0] if own and own[-1][1] == previous else previous
    return seen._replace(
        own=(*own, (start, version))[-_OWN_KEPT:],
        told=version if seen.told >= previous else seen.told,
    )


def join(first: Seen | None, second: Seen) -> Seen:
    """Combine what two parallel tool calls saw: a refusal wins, and otherwise the newer."""
    if first is None:
        return second
    winner = max(second, first, key=lambda seen: (seen.refused, seen.version))
    repairs = [seen.repair for seen in (second, first) if seen.repair]
    repair = max(repairs, key=lambda one: (one.over, one.offered), default=None)
    own = sorted(step for step in {*first.own, *second.own} if step[1] > winner.version)
    while own and winner.wrote and not winner.refused and own[0][0] == winner.version:
        winner = winner._replace(version=own.pop(0)[1])  # One call built on its sibling's change.
    return winner._replace(
        looked=first.looked or second.looked,
        repair=repair if winner.repair or not winner.wrote else None,
        told=max(first.told, second.told),
        sight=_both(first.sight, second.sight) if first.version == second.version else winner.sight,
        own=tuple(own),
    )


def _both(first: Sight | None, second: Sight | None) -> Sight | None:
    """Two pages of one version."""
    if not (first and second):
        return None
    if first.version != second.version:
        return max(first, second)
    overlaps = ((max(a, c), min(b, d)) for a, b in first.hidden for c, d in second.hidden)
    hidden = tuple((start, end) for start, end in overlaps if start < end)
    return Sight(first.version, hidden, min(first.since, second.since)) if hidden else None


def needs_notice(seen: Seen, current: int) -> bool:
    return (seen.looked or seen.wrote) and current > max(seen.version, seen.told)


def peer_steps(seen: Seen, current: int) -> list[tuple[int, int]]:
    """The (from, to) stretches of history since `seen` that others wrote."""
    steps, start = [], seen.version
    for before, after in (*seen.own, (current, current)):
        if before > start:
            steps.append((start, before))
        start = max(start, after)
    return steps


def state(seen: Seen | None, current: int, *, leased: bool) -> State:
    if seen is not None and seen.version != current:
        return State.INVALID
    if leased:
        return State.EXCLUSIVE
    if seen is None:
        return State.INVALID
    return State.MODIFIED if seen.wrote else State.SHARED
