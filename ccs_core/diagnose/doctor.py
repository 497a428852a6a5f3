"""Why did the agent forget? One pass over the values and one over the trace, by rules."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ccs_core.diagnose.casebook import Casebook
from ccs_core.diagnose.chat_items import is_a_change
from ccs_core.diagnose.evidence import Evidence
from ccs_core.diagnose.findings import OUTCOMES, ConflictEnding, Diagnosis
from ccs_core.diagnose.rules.compactions import Compactions
from ccs_core.diagnose.rules.conflicts import Conflicts
from ccs_core.diagnose.rules.cuts import Cuts
from ccs_core.diagnose.rules.deletions import Deletions
from ccs_core.diagnose.rules.fields import Fields
from ccs_core.diagnose.rules.heartbeats import Heartbeats
from ccs_core.diagnose.rules.histories import Histories
from ccs_core.diagnose.rules.keys import Keys
from ccs_core.diagnose.rules.losses import Losses
from ccs_core.diagnose.rules.prompts import Prompts
from ccs_core.diagnose.rules.rule import Rule
from ccs_core.diagnose.rules.scopes import Scopes
from ccs_core.diagnose.rules.work import Work
from ccs_core.diagnose.rules.writes import Writes
from ccs_core.diagnose.selection import Focus
from ccs_core.diagnose.settings import Settings
from ccs_core.protocol.records import Event

_DESTRUCTION = (Deletions, Histories, Cuts, Fields, Scopes)
_RULES = (*_DESTRUCTION, Losses, Keys, Compactions, Prompts, Work, Heartbeats)

_COUNTED = {
    "notice": "notices",
    "would-notify": "notices_withheld",
    "finish": "interrupted_writes_finished",
    "external": "outside_edits",
    "compaction": "compactions",
    "pin": "pins",
    "failed-read": "failed_reads",
}


def diagnose(evidence: Evidence, settings: Settings | None = None) -> Diagnosis:
    """The same evidence always gives the same answer: no clock is read."""
    settings = Settings() if settings is None else settings
    casebook = Casebook(Focus(settings, evidence.events()), evidence.dismissed())
    endings, counts = _examine(evidence, settings, casebook)
    counts["dismissed"] = len(casebook.silenced)
    cases, ended = casebook.cases(), Counter(ending.outcome for ending in endings)
    findings, suspicions = (
        [c.finding() for c in cases if c.sure is sure] for sure in (True, False)
    )
    outcomes = {outcome: ended[outcome] for outcome in OUTCOMES}
    return Diagnosis(findings, counts, suspicions, outcomes, endings)


def all_cases(evidence: Evidence, settings: Settings) -> Casebook:
    """With the dismissed ones."""
    casebook = Casebook(Focus(settings, evidence.events()), dismissed={})
    _examine(evidence, settings, casebook)
    return casebook


def _examine(
    evidence: Evidence, settings: Settings, casebook: Casebook
) -> tuple[list[ConflictEnding], dict[str, int]]:
    given = evidence, settings, casebook
    writes, conflicts = Writes(*given), Conflicts(*given)
    rules = [writes, conflicts, *(rule(*given) for rule in _RULES)]
    _show_values(evidence, rules)
    kinds = _show_events(evidence, rules, casebook.focus)
    for rule in rules:
        rule.conclude()
    endings, prevented = conflicts.endings(harmless=writes.harmless)
    counts = {"events": sum(kinds.values()), "prevented": prevented}
    return endings, counts | {name: kinds[kind] for kind, name in _COUNTED.items()}


def _show_values(evidence: Evidence, rules: Sequence[Rule]) -> None:
    """But for those of chat histories, which are no values but changes."""
    viewers = [rule.see for rule in rules if type(rule).see is not Rule.see]
    last = None
    for stored in evidence.values():
        if is_a_change(stored.version, stored.payload):
            continue
        for see in viewers:
            see(stored, last if last and last.key == stored.key else None)
        last = stored


def _show_events(evidence: Evidence, rules: Sequence[Rule], focus: Focus) -> dict[str, int]:
    """Returns how many of each kind were asked about."""
    listeners: defaultdict[str, list[Callable[[Event], None]]] = defaultdict(list)
    for rule in rules:
        for kind, handler in rule.handlers().items():
            listeners[kind].append(handler)
    kinds: defaultdict[str, int] = defaultdict(int)
    counts_all = not focus.selection
    for event in evidence.events():
        if counts_all or focus.has([event.key] if event.key else [], event.agent, event.at):
            kinds[event.kind] += 1
        for handler in listeners[event.kind]:
            handler(event)
    return kinds
