"""Where the rules' reports are collected: repeats become one, and dismissed ones are left out.

A report has a *cause*, such as its key. Reports of one kind and cause are one finding, whose id is
a hash of the two. Causes that differ only in their numbers, as the keys of a hundred users do, are
a *family*, and a large family is one finding too.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ccs_core.diagnose.findings import WORST_FIRST, Finding
from ccs_core.diagnose.mends import Mend
from ccs_core.diagnose.selection import Focus
from ccs_core.diagnose.wording.near_keys import shape

SHOWN = 5
"""How many pieces of evidence, and how many quotes, a finding has at most."""

_FAMILY = 4
_LOSSES = WORST_FIRST[: WORST_FIRST.index("dead-hook")]
"""Each time that one of these recurs, other data is gone. A dismissal can't have meant that."""


@dataclass
class Case:
    id: str
    family: str
    sure: bool
    first: Finding
    count: int = 0
    last_at: float = 0
    evidence: dict[str, None] = field(default_factory=dict)
    quotes: dict[str, None] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)
    mends: list[Mend] = field(default_factory=list)

    def add(self, finding: Finding, mends: Sequence[Mend]) -> None:
        self.first = (
            replace(self.first, at=finding.at) if finding.at < self.first.at else self.first
        )
        self.count += finding.count
        self.last_at = max(self.last_at, finding.at, finding.last_at)
        for kept, more in ((self.evidence, finding.evidence), (self.quotes, finding.quotes)):
            kept.update(dict.fromkeys(more if len(kept) < SHOWN else ()))
        self.keys.update(dict.fromkeys(_keys_of(finding)))
        self.mends[:0] = mends  # The latest damage is undone first.

    def finding(self) -> Finding:
        return replace(
            self.first,
            id=self.id,
            count=self.count,
            last_at=self.last_at,
            evidence=tuple(self.evidence)[:SHOWN],
            quotes=tuple(self.quotes)[:SHOWN],
            keys=tuple(self.keys),
            undo=f"ccs undo {self.id}" if self.mends else None,
        )


class Casebook:
    def __init__(self, focus: Focus, dismissed: Mapping[str, float]) -> None:
        """`dismissed` has, for an id, when its cause had last occurred as it was dismissed."""
        self.focus = focus
        self.silenced: set[str] = set()
        self._dismissed = dismissed
        self._cases: dict[str, Case] = {}

    def add(
        self,
        finding: Finding,
        cause: Sequence[object],
        *,
        sure: bool,
        mends: Sequence[Mend],
        family: Sequence[object],
    ) -> None:
        if not self.focus.has(_keys_of(finding), finding.agent, finding.at):
            return
        id_ = _hash(finding.kind, sure, *cause)
        known = self._cases.get(id_)
        shapes = (shape(str(part)) for part in family)
        kin = known.family if known else _hash("family", finding.kind, sure, *shapes)
        for name in self._dismissed.keys() & {id_, kin}:
            is_new_loss = finding.at > self._dismissed[name] and (mends or finding.kind in _LOSSES)
            if not is_new_loss:
                self.silenced.add(name)
                return
        if known is None:
            known = self._cases[id_] = Case(id_, kin, sure, finding)
        known.add(finding, mends)

    def cases(self) -> list[Case]:
        """Worst first. Whoever asks about some keys gets each key's own."""
        families = defaultdict(list)
        for case in self._cases.values():
            families[case.id if self.focus.selection.keys else case.family].append(case)
        found = [
            case
            for members in families.values()
            for case in (members if len(members) < _FAMILY else [_as_one(members)])
        ]
        return sorted(found, key=_rank)

    def proven(self) -> list[Finding]:
        """Each cause by itself, worst first."""
        return [case.finding() for case in sorted(self._cases.values(), key=_rank) if case.sure]

    def find(self, id_: str) -> Case | None:
        """A finding's or a family's, whether or not that family is shown as one now."""
        members = [case for case in self._cases.values() if case.family == id_]
        return self._cases.get(id_) or (_as_one(members) if members else None)


def _as_one(members: Sequence[Case]) -> Case:
    first, more = members[0], len(members) - 1
    summary = f"{first.first.summary} There are {more:,} more like it."
    fix = f"{first.first.fix} `ccs doctor --key KEY` shows each key's own."
    lead = replace(first.first, summary=summary, fix=fix if first.keys else first.first.fix)
    family = Case(first.family, first.family, first.sure, lead)
    for member in members:
        family.add(member.finding(), member.mends)
    return family


def _rank(case: Case) -> tuple[object, ...]:
    place = WORST_FIRST.index(case.first.kind)
    return not case.mends, place, -case.count, case.first.at, case.first.summary


def _keys_of(finding: Finding) -> tuple[str, ...]:
    return finding.keys or ((finding.key,) if finding.key else ())


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
