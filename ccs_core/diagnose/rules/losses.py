"""Losses that an adapter saw as they happened, and put into words itself."""

from ccs_core.diagnose.findings import WORST_FIRST, Finding, Kind
from ccs_core.diagnose.rules.rule import Rule, on, origin
from ccs_core.protocol.records import Event


class Losses(Rule):
    @on("loss")
    def _loss(self, event: Event) -> None:
        named = event.detail.get("finding")
        kind: Kind = named if named in WORST_FIRST else "lost-update"
        sure = kind != "ghost-memory"
        said = str(event.detail.get("said"))
        finding = Finding(
            kind=kind,
            component="harness",
            summary=said,
            evidence=("The adapter saw it happen" + (", and logged it." if sure else "."),),
            fix=str(event.detail.get("fix")),
            **origin(event, event.key),
        )
        self.report(finding, event.key, said, sure=sure)
