"""Why did the agent forget? One pass over the trace, by rules, with no model."""

from collections import defaultdict
from collections.abc import Callable

from ccs_core.diagnose.evidence import Evidence
from ccs_core.diagnose.findings import WORST_FIRST, Diagnosis
from ccs_core.diagnose.rules.compactions import Compactions
from ccs_core.diagnose.rules.heartbeats import Heartbeats
from ccs_core.diagnose.rules.keys import Keys
from ccs_core.diagnose.rules.losses import Losses
from ccs_core.diagnose.rules.prompts import Prompts
from ccs_core.diagnose.rules.refusals import Refusals
from ccs_core.diagnose.rules.rule import Rule, Settings
from ccs_core.diagnose.rules.work import Work
from ccs_core.diagnose.rules.writes import Writes
from ccs_core.protocol.records import Event

__all__ = ["Settings", "diagnose"]

_RULES: tuple[type[Rule], ...] = (
    Writes,
    Refusals,
    Losses,
    Keys,
    Compactions,
    Prompts,
    Work,
    Heartbeats,
)

_COUNTED = {
    "refusal": "prevented",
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
    settings = settings or Settings()
    rules = [rule(evidence, settings) for rule in _RULES]
    listeners: defaultdict[str, list[Callable[[Event], None]]] = defaultdict(list)
    for rule in rules:
        for kind, handler in rule.handlers().items():
            listeners[kind].append(handler)
    kinds: defaultdict[str, int] = defaultdict(int)
    since = settings.since
    for event in evidence.events():
        if event.at >= since:
            kinds[event.kind] += 1
        for handler in listeners[event.kind]:
            handler(event)
    findings = [finding for rule in rules for finding in rule.findings()]
    findings.sort(key=lambda f: (WORST_FIRST.index(f.kind), -f.count, f.at, f.summary))
    counts = {"events": sum(kinds.values())}
    counts |= {name: kinds[kind] for kind, name in _COUNTED.items()}
    return Diagnosis(findings, counts)
