"""What becomes of a plan that replaces a record which has changed since the caller saw it.

The planner works on the current record, so its plan often keeps the peer's change. Say that the
caller saw "Formats: XLSX", a peer added "CSV", and the caller now saves "Formats: PDF".

- If the plan makes it "Formats: XLSX, CSV, PDF", it passes.
- If it would drop "CSV" and a model is waiting, the model is refused and given a text to save.
- With no model to tell, the texts are merged, or else the fact becomes a record of its own.

Only where the two contradict each other, as "Budget 90" and "Budget 70" do, is it always refused.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from typing import NamedTuple

from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai.peer_change import PeerChange
from ccs_adapters.crewai.plans import Plan
from ccs_adapters.crewai.records import value_of
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import Conflict, StaleView
from ccs_core.kit import Head, Repair, Seen, Write, stale
from ccs_core.protocol import repair_wording, wording
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.records import EXTERNAL
from ccs_core.protocol.seen import peer_steps
from ccs_core.views.change import Tool
from ccs_core.views.judge import judge

VersionStep = tuple[str, int, int]
"""A key, and the versions before and after one write of it."""


class Refusal(NamedTuple):
    conflict: Conflict
    head: Head
    """The record that stands in the way."""
    retryable: bool = False
    """False for a forgotten or outdated fact, which no retry should save."""
    repair: Repair | None = None
    """What a model that is told of the refusal is to remember."""
    kept: Sequence[Write] = ()
    """The refused fact, for the ledger to keep."""


class Predecessor(NamedTuple):
    """A record that the caller saw, and that a peer's consolidation has put another in place of."""

    text: str
    removal: VersionStep


@dataclass(frozen=True)
class _Missed:
    """A change that the caller hasn't seen."""

    id: str
    head: Head
    conflict: Conflict
    base: str
    """The text that the caller saw."""
    whole: PeerChange
    by_peers: PeerChange
    """Without what the caller's own delegates and crews wrote. See `Writes.known_to_caller`."""
    only_own_runs: bool
    has_other_fields: bool
    """The peer changed more than the text. An update carries that over, and a delete doesn't."""
    warned: bool
    """The caller has been refused over this change before, and given a repair."""

    @property
    def current(self) -> str:
        return str(self.head.payload.value()["content"])


@dataclass(frozen=True)
class StaleRecall:
    store: Store
    caller: Caller
    automatic: bool
    has_model: bool
    known: frozenset[VersionStep]
    predecessors: Mapping[str, Predecessor]
    """By the id of the record that took their place."""

    def resolve(self, plan: Plan, heads: Mapping[str, Head]) -> Plan | Refusal:
        """The plan to commit in its place, if any. `heads` has each record that it relies on."""
        records, missed = self.store.records, []
        # "Already there" is how the second of two equal increments looks to the planner.
        for id_ in plan.replaced if plan.writes or not plan.result else [plan.result.id]:
            head = heads[id_]
            if conflict := self._conflict(plan, id_, head):
                seen = conflict.seen_version
                if not isinstance(conflict, StaleView) or seen is None:  # A lease, or never read.
                    return Refusal(conflict, head, retryable=True)
                plan = replace(plan, unseen=plan.unseen | {id_})
                if seen and self.store.only_others_listed(self.caller, id_):
                    continue
                if seen and plan.writes and records.engine.ledger.tombstones(head.key, after=seen):
                    return Refusal(conflict, head)
                missed.append(self._missed(id_, head, conflict))
        altered = []
        for outcome in (self._resolve(plan, one) for one in missed):
            if isinstance(outcome, Refusal):
                return outcome
            if outcome is not plan:
                altered.append(outcome)
        return plan.unconsolidated() if len(altered) > 1 else next(iter(altered), plan)

    def _conflict(self, plan: Plan, id_: str, head: Head) -> Conflict | None:
        records, seen = self.store.records, self.caller.seen(head.key)
        if id_ in plan.replaced:
            change = records.change(self.caller.writer, id_, plan.replaced[id_])
            if conflict := judge(records.engine, change, head).conflict:
                return conflict
        elif seen and seen.version != head.version:
            return stale(records.engine, seen.version, head)
        if not seen and (id_ in self.predecessors or self._was_absent(plan.relies_on[id_], head)):
            return stale(records.engine, 0, head)
        return None

    def _was_absent(self, record: MemoryRecord, head: Head) -> bool:
        """The agent searched where this record now is, before it was written."""
        return not (self.automatic or record.private) and any(
            search.at <= _written_at(record, head)
            and self.store.would_find(search, record.scope, record.embedding)
            for search in list(self.caller.recall_state.searches)
        )

    def _missed(self, id_: str, head: Head, conflict: Conflict) -> _Missed:
        def text(version: int) -> str:
            """If the text is no longer kept, all of the current one counts as the peer's."""
            if version == head.version:
                return str(current)
            record = self.store.records.at_version(id_, version)
            return record.content if record else ""

        def steps(seen: Seen) -> list[tuple[str, str]]:
            return [(text(old), text(new)) for old, new in peer_steps(seen, head.version)]

        current = head.payload.value()["content"]
        seen = self.caller.seen(head.key) or Seen(0)
        warned = bool(seen.repair and seen.repair.offered)
        if seen.version != conflict.seen_version:  # It has searched since, yet drops the change.
            seen = Seen(conflict.seen_version or 0)
        known = [(old, new) for key, old, new in self.known if key == head.key]
        base, whole = text(seen.version), steps(seen)
        by_peers = steps(seen._replace(own=tuple(sorted({*seen.own, *known}))))
        if not seen.version and (predecessor := self.predecessors.get(id_)):
            base, whole = predecessor.text, [(predecessor.text, current)]
            by_peers = [] if predecessor.removal in self.known and not by_peers else whole
        changes = PeerChange(whole, current), PeerChange(by_peers, current)
        was = self.store.records.at_version(id_, seen.version)
        others = was is not None and value_of(was) | {"content": current} != head.payload.value()
        return _Missed(id_, head, conflict, base, *changes, not by_peers, others, warned)

    def _resolve(self, plan: Plan, missed: _Missed) -> Plan | Refusal:
        fact, change = plan.content, missed.by_peers
        offered = self.caller.recall_state.offered.get(missed.id) == missed.head.version
        is_repair = offered and change.is_kept_in(fact)
        # A model has read its delegate's answer. Code may be counting on from its own recall.
        numbers = change if self.automatic or self._only_listed(missed) else missed.whole
        may_repeat = self.automatic or is_repair or missed.only_own_runs
        if numbers.moves_the_same_number(fact, may_repeat=may_repeat):
            return self._refuse(missed, fact)
        left = [record.content for record in (plan.relies_on | plan.writes).values() if record]
        outcome = "\n".join(left)
        if not plan.writes:
            return plan
        new = plan.replaced[missed.id]
        if change.is_kept_in(outcome) and (new or not missed.has_other_fields):
            return plan
        if new and new.content != missed.base and self._may_merge(missed):
            merged = _merge(missed, new.content, close=False)
            if merged and change.is_kept_in(merged):
                return self._with_text(plan, new, merged)
        if self.has_model and not is_repair:
            return self._refuse(missed, fact, _repair(missed, fact))
        if not is_repair and change.is_contradicted_by(fact, outcome):
            return self._refuse(missed, fact)
        return plan.unconsolidated()

    def _only_listed(self, missed: _Missed) -> bool:
        """Whether the caller is code that has the record from a listing, and never recalled it."""
        ids = {missed.id}
        if predecessor := self.predecessors.get(missed.id):
            ids.add(self.store.records.item(predecessor.removal[0]))
        return not self.caller.is_model and ids.isdisjoint(self.caller.recall_state.recalled)

    def _may_merge(self, missed: _Missed) -> bool:
        """Not if the user's own merge function has had its say, or a model is to be asked."""
        records, option = self.store.records, self.caller.writer.on_stale_write
        choice = records.engine.policy.on_stale(records.label(missed.id), option)
        return choice == "merge" or (choice == "raise" and not self.has_model)

    def _with_text(self, plan: Plan, record: MemoryRecord, text: str) -> Plan:
        vector = self.store.embed([text])[0] or record.embedding
        merged = record.model_copy(update={"content": text, "embedding": vector})
        result = merged if plan.result and plan.result.id == record.id else plan.result
        replaced = plan.replaced | {record.id: merged}
        return replace(plan, replaced=replaced, result=result, merged=(record.id,))

    def _refuse(self, missed: _Missed, fact: str, repair: str | None = None) -> Refusal:
        """In terms of the fact's text. A model never sees the rest of a record."""
        head, records, seen = missed.head, self.store.records, missed.conflict.seen_version or 0
        label = records.label(missed.id)
        said = wording.moved(label, seen, head.version, head.writer, exists=True)
        if repair and (tool := self.caller.writer.tool):
            self.caller.recall_state.offered[missed.id] = head.version
            said = f"to keep both changes, {_instruction(tool, missed, fact, repair)}\n{said}"
        else:
            current = wording.clip(missed.current, repair_wording.WHOLE)
            said += f" {records.advice}{wording.quoted_block('What it says now', current)}"
        message, diff = f"{wording.REFUSED} {said}", missed.conflict.diff
        conflict = head.conflict(StaleView, message, seen, diff=diff, merged=repair)
        told = Repair("", seen, head.version, bool(repair), missed.warned)
        return Refusal(conflict, head, fact != missed.base, told if self.has_model else None)


def _merge(missed: _Missed, mine: str, *, close: bool) -> str | None:
    try:
        return str(merge(missed.base, missed.current, mine, close=close))
    except Unmergeable:
        return None


def _repair(missed: _Missed, fact: str) -> str | None:
    """A text that keeps both changes: the two merged or, if neither excludes the other, joined."""
    change = missed.by_peers
    if missed.base in ("", fact):
        return None
    texts = [_merge(missed, fact, close=True)]
    if not change.is_contradicted_by(fact, fact):
        texts.append(f"{missed.current.rstrip()}\n{fact}")
    # A longer one would be given as edits, which no memory tool of CrewAI takes.
    fits = repair_wording.WHOLE
    whole = [t for t in texts if t and len(json.dumps([t], ensure_ascii=False)) <= fits]
    return next(filter(change.is_kept_in, whole), None)


def _instruction(tool: Tool, missed: _Missed, fact: str, repair: str) -> str | None:
    """`save_to_memory` takes a list of facts, of which only this one is to be sent again."""
    sides = repair_wording.Sides(missed.current, fact, repair)
    for name, given in tool.arguments.items():
        if isinstance(given, list) and fact in given:
            listed = repair_wording.Sides(*([side] for side in sides))
            return repair_wording.instruction(listed, tool.name, {name: [fact]})
    return repair_wording.instruction(sides, tool.name, tool.arguments)


def _written_at(record: MemoryRecord, head: Head) -> float:
    """For a record that the ledger adopted, the ledger's time is only when it first noticed."""
    if head.version == 1 and head.writer == EXTERNAL.name:
        return record.created_at.replace(tzinfo=record.created_at.tzinfo or UTC).timestamp()
    return head.at or 0
