"""Refusals that ended in a loss: the refused change never reached memory."""

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Rule, excerpts, on
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote
from ccs_core.views.unsaved import OVERWRITTEN, SETTLED, change_of, unsaved, way_back


class Refusals(Rule):
    def start(self) -> None:
        self._settled: set[object] = set()

    @on(SETTLED)
    def _note(self, event: Event) -> None:
        self._settled.add(event.detail.get("refusal"))

    def conclude(self) -> None:
        evidence = self.evidence
        for write in unsaved(evidence, evidence.refused_writes(skip=self._settled)):
            if write.code in ("source_failed", OVERWRITTEN):
                continue  # Those are a failed-save and a lost-update.
            found = evidence.payload(write.key, write.current_version)
            missing = change_of(evidence, write).lacking(found).missing if found else []
            finding = Finding(
                kind="unsaved-write",
                component="model",
                summary=f"A refused change to {quote(write.key)} never reached memory.",
                evidence=(
                    f"A write by {quote(write.author.name)} was refused at version "
                    f"{write.current_version} ({write.code}), and no later version has its change.",
                ),
                fix=way_back(write),
                at=write.at,
                key=write.key,
                agent=write.author.name,
                quotes=excerpts(missing),
                details={"refusal": write.id},
            )
            self.report(finding, write.id)
