"""Losses that an adapter saw as they happened, and put into words itself."""

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Rule, on, origin
from ccs_core.protocol.records import Event


class Losses(Rule):
    @on("loss")
    def _loss(self, event: Event) -> None:
        repeated = event.detail.get("finding") == "repeated-work"
        said = str(event.detail.get("said"))
        finding = Finding(
            kind="repeated-work" if repeated else "lost-update",
            component="harness",
            summary=said,
            evidence=("The adapter saw it happen, and logged it.",),
            fix=str(event.detail.get("fix")),
            **origin(event, event.key),
        )
        self.report(finding, event.key, said)
