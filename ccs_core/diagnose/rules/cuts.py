"""cut-short: a value was emptied, or now stops where a dying writer would have left it."""

from collections import Counter

from ccs_core.diagnose import cuts
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.mends import Revert
from ccs_core.diagnose.rules.changes import ChangeRule, Suspect, Values
from ccs_core.diagnose.rules.rule import excerpts, origin
from ccs_core.diagnose.wording.owners import is_scratch
from ccs_core.protocol.facts import lines_in, normalised
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import quote

_FROM_THE_CURRENT_VALUE = ("edit", "update")
_REFILLED_WITHIN = 5
_MANY_LINES = 5
_SOUGHT = 1000


class Cuts(ChangeRule):
    def looks_wrong(self, key: str, before: Payload, after: Payload) -> bool:
        return len(after.data) < len(before.data) and cuts.cut(before, after) is not None

    def conclude(self) -> None:
        for suspect, values in self.changes():
            how = cuts.cut(values.before, values.after)
            gone = _gone(_lines(values.before), _lines(values.now)) if how else []
            if how and gone and (sure := _verdict(suspect, values, how)) is not None:
                self._report(suspect, values, how, gone, sure=sure)

    def _report(
        self, suspect: Suspect, values: Values, how: str, gone: list[str], *, sure: bool
    ) -> None:
        key, good, bad, before, after, _ = values
        finding = Finding(
            kind="cut-short",
            component=suspect.component,
            summary=f"{quote(key)} was {how}.",
            evidence=(
                f"{suspect.who} took {quote(key)} from {len(before.data):,} bytes in version "
                f"{good} to {len(after.data):,} in version {bad}. Lines that are still missing: "
                f"{len(gone):,}.",
            ),
            fix="Have its writer replace the whole value in one step, and only once it has it all.",
            quotes=excerpts(gone),
            **origin(suspect.event, key),
        )
        family = (key.rpartition("/")[0], how) if suspect.is_outside else ()
        self.report(finding, key, sure=sure, mends=[Revert(key, good, bad)], family=family)


def _verdict(suspect: Suspect, values: Values, how: str) -> bool | None:
    """Whether it is surely damage. None if it is surely none."""
    event, then = suspect.event, suspect.next
    if suspect.failure:
        return True
    # A writer that empties a file and then fills it can be seen between the two.
    is_a_step = then and then.agent == event.agent and then.at - event.at < _REFILLED_WITHIN
    if is_a_step and 2 * len(values.now.data) > len(values.before.data):
        return None
    if how not in (cuts.EMPTIED, cuts.HALVED):
        return True
    if is_scratch(values.key) or event.detail.get("op") in _FROM_THE_CURRENT_VALUE:
        return None
    if suspect.is_outside or suspect.in_background:
        return how == cuts.EMPTIED
    return False if how == cuts.EMPTIED and len(_lines(values.before)) >= _MANY_LINES else None


def _lines(payload: Payload) -> list[str]:
    return list(lines_in(cuts.readable(payload)))


def _gone(lines: list[str], now: list[str]) -> list[str]:
    """Those that are not there as often as they were, even as a part of another line."""
    left = Counter(map(normalised, now))
    lacking = Counter(map(normalised, lines)) - left
    text = normalised("\n".join(now)) if len(lacking) <= _SOUGHT else ""
    gone = {words for words in lacking if words in left or words not in text}
    return [line for line in dict.fromkeys(lines) if normalised(line) in gone]
