"""What became of each conflict, and unsaved-write: a refused change that never reached memory."""

from collections.abc import Container
from dataclasses import dataclass

from ccs_core.diagnose.findings import ConflictEnding, Finding, Outcome
from ccs_core.diagnose.rules.rule import Rule, excerpts, on
from ccs_core.protocol.changes import Delta
from ccs_core.protocol.errors import EditMismatch
from ccs_core.protocol.records import Event, RefusedWrite
from ccs_core.protocol.statements import clauses, is_comparable
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import quote
from ccs_core.views.unsaved import OVERWRITTEN, SETTLED, change_of, unsaved, way_back

_COMPARED = 2000
"""Only so many of the newest conflicts have their values compared. The rest go by the trace."""

_Writer = tuple[str, str, str | None]


@dataclass
class _Conflict:
    first: Event
    last: Event
    """Its writer's last refusal; or the write, if that was not refused."""
    retry: Event | None = None
    """Its writer's next write of the key."""
    overrode: bool = False


class Conflicts(Rule):
    def start(self) -> None:
        self._settled: set[object] = set()
        self._all: list[_Conflict] = []
        self._latest: dict[_Writer, _Conflict] = {}
        self._tries: dict[tuple[object, ...], _Conflict] = {}
        """By writer and the version that it was refused at, which is how kept writes are found."""
        self._kept: dict[int, RefusedWrite] = {}
        self._unsaved: set[int] = set()
        """Both by the `id` of a conflict."""

    @on(SETTLED)
    def _on_settled(self, event: Event) -> None:
        self._settled.add(event.detail.get("refusal"))

    @on("refusal")
    def _on_refusal(self, event: Event) -> None:
        conflict = self._latest.get(writer := (event.agent, event.run, event.key))
        if conflict is None or conflict.retry or conflict.last.kind != "refusal":
            # With no version in between, as under a lease, it has met nobody's change.
            if event.detail.get("code") == EditMismatch.code or not _met_a_change(event):
                return
            conflict = self._begin(event)
        conflict.last = event
        self._tries[*writer, event.version] = conflict

    @on("write", "forget")
    def _on_write(self, event: Event) -> None:
        conflict = self._latest.get((event.agent, event.run, event.key)) if self._latest else None
        if conflict and conflict.last.kind == "refusal" and not conflict.retry:
            conflict.retry = event
        elif "stale" in event.detail or "merged" in event.detail:
            self._begin(event)

    @on("overrode", "overwrote")
    def _on_overwrite(self, event: Event) -> None:
        conflict = self._latest.get((event.agent, event.run, event.key))
        if conflict is None or event.kind == "overwrote":
            conflict = self._begin(event)
        conflict.overrode = True

    @on("loss")
    def _on_loss(self, event: Event) -> None:
        if event.detail.get("finding") != "repeated-work":
            self._begin(event).overrode = True

    def _begin(self, event: Event) -> _Conflict:
        conflict = self._latest[event.agent, event.run, event.key] = _Conflict(event, event)
        self._all.append(conflict)
        return conflict

    def conclude(self) -> None:
        still_open = []
        for write in self.evidence.refused_writes():
            if conflict := self._conflict_of(write):
                self._kept.setdefault(id(conflict), write)
                if len(self._kept) > _COMPARED:
                    del self._kept[next(iter(self._kept))]
            if write.id not in self._settled:
                still_open.append(write)
        for write in unsaved(self.evidence, still_open):
            self._unsaved.add(id(self._conflict_of(write)))
            if write.code not in ("source_failed", OVERWRITTEN):  # A failed-save, a lost-update.
                self._report_unsaved(write)

    def _conflict_of(self, write: RefusedWrite) -> _Conflict | None:
        return self._tries.get((*write.author, write.key, write.current_version))

    def endings(self, *, harmless: Container[int]) -> tuple[list[ConflictEnding], int]:
        """With how many of them would have been a loss without the guard, and were none.

        `harmless` has the `id` of each event of a stale write that turned out to drop nothing.
        """
        found, prevented = [], 0
        for number, conflict in enumerate(self._all, _COMPARED - len(self._all)):
            first = conflict.first
            if not self.casebook.focus.has([first.key or ""], first.agent, first.at):
                continue
            outcome = self._outcome(conflict, harmless, compares=number >= 0)
            if outcome:
                found.append(ConflictEnding(outcome, first.key or "", first.agent, first.at))
            was_stopped = first.kind == "refusal" or "merged" in first.detail
            # To replace a peer's change after reading it is a decision, and no loss.
            got_through = conflict.overrode or (conflict.retry and "stale" in conflict.retry.detail)
            if was_stopped and not got_through:
                prevented += number < 0 or self._was_a_threat(conflict)
        return found, prevented

    def _outcome(
        self, conflict: _Conflict, harmless: Container[int], *, compares: bool
    ) -> Outcome | None:
        """None for what was no write, such as a tool that the effect gate stopped."""
        write, kept = conflict.retry or conflict.last, self._kept.get(id(conflict))
        if "stale" in write.detail or write.kind == "overwrote":
            return "both kept" if id(write) in harmless else "overridden"
        if conflict.overrode:
            return "overridden"
        if id(conflict) in self._unsaved:
            return "unsaved"
        if "merged" in write.detail:
            return "merged"
        key, began = write.key or "", conflict.first.rested_on or conflict.first.version or 0
        steps = self.evidence.steps(key, after=began) if compares else ()
        met = conflict.last.version or 0
        if any(not exists for version, _, exists in steps if version <= met or not conflict.retry):
            return "forgotten"
        if conflict.retry is None:
            return "both kept" if kept and (kept.is_whole or kept.id in self._settled) else None
        after = self.evidence.payload(key, write.version or 0) if compares else None
        return "overridden" if after and self._drops_peers(conflict, after) else "both kept"

    def _was_a_threat(self, conflict: _Conflict) -> bool:
        """Whether the refused value would have undone what a peer had done."""
        kept = self._kept.get(id(conflict))
        if kept is None or not kept.is_whole or kept.rested_on == kept.current_version:
            return True
        if kept.op in ("append", "pop"):  # Of a chat history, which had been cleared or added to.
            return True
        peers = self._peers_change(conflict.first)
        if peers is None or not is_comparable(kept.payload):
            return True
        base = self.evidence.payload(kept.key, kept.rested_on or 0)
        both_counted = base and peers.counts & Delta(base, kept.payload).counts
        return bool(both_counted or peers.lacking_exactly(clauses(kept.payload)))

    def _drops_peers(self, conflict: _Conflict, after: Payload) -> bool:
        """Its writer was told of the change, and replaced it: two answers to one question."""
        peers, kept = self._peers_change(conflict.last), self._kept.get(id(conflict))
        if not (peers and kept and kept.is_whole and is_comparable(after)):
            return False
        base = self.evidence.payload(kept.key, conflict.last.rested_on or 0)
        if base is None or kept.op in ("append", "pop", "replace"):
            return False
        own = Delta(base, kept.payload)
        if peers.counts & own.counts:  # 6 was refused. Then 7 keeps both, and 6 again doesn't.
            return after.digest == kept.payload.digest
        return bool(peers.lacking(clauses(after), own).missing)

    def _peers_change(self, refusal: Event) -> Delta | None:
        versions = (refusal.rested_on or 0, refusal.version or 0)
        base, theirs = (self.evidence.payload(refusal.key or "", one) for one in versions)
        is_known = base and theirs and is_comparable(base) and is_comparable(theirs)
        return Delta(base, theirs) if is_known and base and theirs else None

    def _report_unsaved(self, write: RefusedWrite) -> None:
        found = self.evidence.payload(write.key, write.current_version)
        missing = change_of(self.evidence, write).lacking(found).missing if found else []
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
        self.report(finding, write.key, f"0{write.id}")


def _met_a_change(refusal: Event) -> bool:
    code = refusal.detail.get("code")
    if code in ("lease_unavailable", "fenced"):
        is_blind = refusal.rested_on is None
        return code == "fenced" if is_blind else refusal.rested_on != refusal.version
    return refusal.key is not None
