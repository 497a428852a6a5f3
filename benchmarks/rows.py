"""One line of a results table, and its verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

Profile = Mapping[str, float]
"""Where → seconds for each operation."""

_PROFILE_LINES = 8


class Side(NamedTuple):
    name: str
    rounds: Sequence[float]


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    baseline: str
    result: str
    target: str
    met: bool | None
    """None if there is no target, or the row could not be run."""
    durability: str = ""
    ratio: float | None = None
    limit: float | None = None
    profile: list[tuple[str, float]] = field(default_factory=list)
    profiled: str = ""
    cpu: Sequence[float] = ()
    """Ours and the baseline's, for one operation. Rows that have it are run on every disk."""

    def using(self, *cpu: float) -> "Row":
        return replace(self, cpu=cpu)

    def explained(self, profile: Callable[[], Profile], what: str = "") -> "Row":
        """With its profile, if it missed its target."""
        if self.met is not False:
            return self
        ranked = sorted(profile().items(), key=lambda entry: -entry[1])
        rest = sum(seconds for _, seconds in ranked[_PROFILE_LINES:])
        lines = [*ranked[:_PROFILE_LINES], ("all else", rest)]
        return replace(self, profile=lines, profiled=what or "Own time of each function")


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs" if abs(seconds) < 0.01 else f"{seconds * 1e3:,.0f} ms"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s"


def size(count: float) -> str:
    return f"{count / 2**20:.0f} MiB"


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def compare(
    work: str,
    ours: Sequence[float],
    baseline: Side,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    durability: str = "",
    show: Callable[[float], str] = duration,
) -> Row:
    """The ratio is taken within each round, so that the machine's drift cancels out."""
    ratios = [mine / theirs for mine, theirs in zip(ours, baseline.rounds, strict=True)]
    ratio = median(ratios)
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    target, met = "", None
    if at_most is not None:
        target, met = f"≤ {times(at_most)}", ratio <= at_most
    elif at_least is not None:
        target, met = f"≥ {times(at_least)}", ratio >= at_least
    theirs = f"{show(median(baseline.rounds))}, {baseline.name}"
    result = times(ratio) + spread
    return Row(
        work,
        show(median(ours)),
        theirs,
        result,
        target,
        met,
        durability,
        ratio,
        at_most or at_least,
    )


def not_run(work: str, why: str) -> Row:
    return Row(work, "", "", f"not run: {why}", "", None)
