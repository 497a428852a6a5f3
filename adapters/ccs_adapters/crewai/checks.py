"""Whether a planned save rests on a stale recall, or would bring back a forgotten fact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from ccs_adapters.crewai import forgetting
from ccs_adapters.crewai.backends import Vector, within
from ccs_adapters.crewai.jobs import Job
from ccs_adapters.crewai.plans import Plan
from ccs_adapters.crewai.records import value_of
from ccs_adapters.crewai.stale import Predecessor, Refusal, StaleRecall
from ccs_core import StaleView
from ccs_core.kit import REFUSED, Head, Write, normalised, quote, stale

_MAX_EMBEDDED = 256
"""How many forgotten facts are embedded for one save. Any more are matched by their text only."""


class _Moved(NamedTuple):
    seen: int
    successor: str | None
    """The id of the record that holds the fact now; None if it was forgotten."""


@dataclass(frozen=True)
class _OldVersion:
    """A version of a record that has been replaced or forgotten."""

    record: MemoryRecord
    version: int
    by_meaning: bool
    """A similar text counts as the same fact."""


def _comparable(text: str) -> str:
    """A text with no words, such as an emoji, stands for itself."""
    return normalised(text) or f" {text.strip()} "


class Checks:
    """Made before the storage's lock is taken, since it may call the embedder."""

    def __init__(self, memory: Memory, job: Job) -> None:
        store, caller, save = job.store, job.caller, job.save
        self._store, self._caller, self._save = store, caller, save
        self._records = store.records
        self._threshold = memory.consolidation_threshold
        self._root = memory.root_scope
        self._changes = self._read_changes()
        forgets, moved = self._changes
        predecessors = dict(self._find_predecessors(moved))
        self._old_versions = list(self._find_old_versions(forgets, moved))
        known = job.known_writes()
        self._stale = StaleRecall(store, caller, save.automatic, job.has_model, known, predecessors)
        self._later = [entry for entry in forgets if entry.number > save.asked_after]
        texts = list(dict.fromkeys(f.record.content for f in self._old_versions if f.by_meaning))
        texts = texts[:_MAX_EMBEDDED]
        self._vectors = dict(zip(texts, store.embed(texts) if texts else [], strict=True))

    def outdated(self) -> bool:
        return self._read_changes() != self._changes

    def _read_changes(self) -> tuple[list[forgetting.Forget], dict[str, _Moved]]:
        seen = self._store.seen_by(self._caller)
        moved = {
            id_: _Moved(seen[id_], self._records.successor(head))
            for id_, head in self._records.heads(seen).items()
            if head.version != seen[id_]
        }
        return forgetting.since(self._store, self._save.begun_after), moved

    def _find_old_versions(
        self, forgets: Sequence[forgetting.Forget], moved: dict[str, _Moved]
    ) -> Iterator[_OldVersion]:
        found = [(id_, seen, successor is None) for id_, (seen, successor) in moved.items()]
        # A caller that is still waiting may as well have spoken just after the forget.
        queued = self._save.key is not None
        for entry in reversed(forgets):
            found += [(id_, version, queued) for id_, version in entry.removed.items()]
        for id_, version, by_meaning in found:
            record = self._records.at_version(id_, version)
            if record is not None and self._same_subject(record):
                yield _OldVersion(record, version, by_meaning)

    def _find_predecessors(self, moved: dict[str, _Moved]) -> Iterator[tuple[str, Predecessor]]:
        for id_, (seen, successor) in moved.items():
            if successor and successor != id_ and (record := self._records.at_version(id_, seen)):
                key = self._records.key(id_)
                yield successor, Predecessor(record.content, (key, seen, seen + 1))

    def _same_subject(self, record: MemoryRecord) -> bool:
        """The same words about another user, by their scope or their source, are another fact."""
        scope, source = record.scope, self._save.options["source"]
        if source and record.source and source != record.source:
            return False
        own = (self._save.options["scope"] or "").strip("/")
        if not own:
            return within(scope, self._root) or within(scope, self._save.options["root_scope"])
        own = f"{(self._save.options['root_scope'] or '').rstrip('/')}/{own}"
        return within(scope, own) or within(own, scope)

    def review(self, plan: Plan, heads: dict[str, Head]) -> Plan | Refusal:
        """The plan to commit, if any. `heads` has each record that it writes or relies on."""
        outcome = self._stale.resolve(plan, heads)
        if isinstance(outcome, Refusal):
            return self._with_fact(outcome, plan)
        return self._revives_old_fact(outcome, heads) or outcome

    def _revives_old_fact(self, plan: Plan, heads: dict[str, Head]) -> Refusal | None:
        if not plan.writes:
            return None
        for former in self._old_versions:
            if self._repeats(plan, former):
                head = self._records.head(former.record.id)
                if head.version != former.version and not self._is_restored(former, head):
                    conflict = stale(self._records.engine, former.version, head)
                    return self._with_fact(Refusal(conflict, head), plan, former.version)
        for entry in self._later:
            for record in filter(None, plan.writes.values()):
                if entry.criteria.record_ids is None and entry.criteria.asks_for(record):
                    conflict = StaleView(
                        f"{REFUSED} {quote(entry.by)} had such memories forgotten while this one "
                        "was waiting to be saved. Save it again only if it is still wanted.",
                        key=heads[record.id].key,
                        writer=entry.by,
                    )
                    refusal = self._with_fact(Refusal(conflict, heads[record.id]), plan)
                    purged = self._records.engine.policy.purge_on_forget
                    return refusal._replace(kept=()) if purged else refusal
        return None

    @staticmethod
    def _is_restored(former: _OldVersion, head: Head) -> bool:
        return head.payload.exists and head.payload.value()["content"] == former.record.content

    def _repeats(self, plan: Plan, former: _OldVersion) -> bool:
        old, id_ = former.record.content, former.record.id
        if id_ in plan.replaced:
            return False  # Judged by its version.
        if _comparable(old) == _comparable(plan.content):
            return True
        if not former.by_meaning:
            return False
        if _comparable(old) in _comparable(plan.content):
            return True
        # A peer may have replaced the record by a new one, which this plan would now overwrite.
        unseen = [r for r in plan.relies_on.values() if r.id in plan.replaced]
        vectors: list[Vector] = [plan.fact.embedding or ()]
        vectors += [r.embedding or () for r in unseen if not self._has_seen(r.id)]
        return self._store.closeness(vectors, self._vectors.get(old)) >= self._threshold

    def _has_seen(self, id_: str) -> bool:
        return self._caller.seen(self._records.key(id_)) is not None

    def _with_fact(self, refusal: Refusal, plan: Plan, rested_on: int | None = None) -> Refusal:
        """Keeps the caller's fact under the record that stood in its way."""
        head, rested_on = refusal.head, rested_on or refusal.conflict.seen_version
        id_ = self._records.item(head.key)
        self._caller.recall_state.must_show.add(id_)
        mine = plan.replaced.get(id_) or plan.inserted
        if mine is None:
            like = plan.result or plan.relies_on[id_]
            mine = like.model_copy(update={"content": plan.content})
        payload = self._records.engine.keyspace.encode(head.key, value_of(mine))
        return refusal._replace(kept=[Write(head, payload, "write", rested_on)])
