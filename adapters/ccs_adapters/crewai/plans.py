"""Have CrewAI plan a save without carrying it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.backends import within
from ccs_adapters.crewai.storage import Storage
from ccs_adapters.crewai.store import Store

_LIMIT_FACTORS = (1, 10, 200)


@dataclass
class Plan:
    """What CrewAI's pipeline decided for one fact."""

    fact: MemoryRecord
    """The fact as a record of its own, whether or not the plan inserts it."""
    result: MemoryRecord | None
    """What `remember` returns."""
    inserted: MemoryRecord | None = None
    replaced: dict[str, MemoryRecord | None] = field(default_factory=dict)
    """Record id → what it becomes; None to delete it."""
    relies_on: dict[str, MemoryRecord] = field(default_factory=dict)
    """The records, as the planner saw them, that must not have moved when the plan commits."""
    clashes: bool = False
    """An earlier fact of the batch has a claim on one of those records, so this one must wait."""
    unseen: set[str] = field(default_factory=set)
    """The replaced records whose new text keeps a peer's change that the caller hasn't seen."""
    merged: tuple[str, ...] = ()
    """Those of them whose new text is our merge, and not the planner's."""

    @property
    def content(self) -> str:
        return self.fact.content

    def unconsolidated(self) -> "Plan":
        """Store the fact beside the similar records, and leave those as they are."""
        return Plan(self.fact, result=self.fact, inserted=self.fact)

    @property
    def writes(self) -> dict[str, MemoryRecord | None]:
        return ({self.inserted.id: self.inserted} if self.inserted else {}) | self.replaced


class _DryRunStorage(Storage):
    """Answers searches from the storage, and holds writes back."""

    def __init__(self, store: Store, source: str | None) -> None:
        super().__init__(store)
        self._source = source
        self.found: dict[str, MemoryRecord] = {}
        self.updated: dict[str, MemoryRecord] = {}

    def search(self, query_embedding: list[float], *args: Any, **kwargs: Any) -> Any:
        scope, limit = kwargs["scope_prefix"], kwargs.pop("limit")
        for factor in _LIMIT_FACTORS:  # Others' records must not crowd out the saver's own.
            found = super().search(query_embedding, *args, limit=limit * factor, **kwargs)
            hits = [(record, score) for record, score in found if self._may_change(record, scope)]
            if len(hits) >= limit or len(found) < limit * factor:
                break
        # Searches run side by side. All must plan on one copy, which is the one we check.
        return [(self.found.setdefault(record.id, record), score) for record, score in hits[:limit]]

    def _may_change(self, record: MemoryRecord, scope: str | None) -> bool:
        """A fact merged into someone else's record would be lost to whoever saved it.

        That is a private record of another source, or one in /user/10 found by a search of /user/1.
        """
        own = not record.private or record.source == (self._source or None)
        return self._guarded.observe_only or (own and within(record.scope, scope))

    def update(self, record: MemoryRecord) -> None:
        if not self._guarded.observe_only:
            old = self.found[record.id]  # The pipeline forgets to carry these two over.
            record.private, record.source = old.private, old.source
        self.updated[record.id] = record

    def save(self, records: list[MemoryRecord]) -> None:
        """Each is also its item's result."""

    def delete(self, *args: Any, **kwargs: Any) -> int:
        return 0


class _FullTextPlanner:
    """CrewAI shows its planner the start of each record, so a rewrite would drop the rest."""

    def __init__(self, llm: Any, dry_run: _DryRunStorage) -> None:
        self._llm = llm
        self._dry_run = dry_run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def call(self, messages: list[dict[str, Any]], *args: Any, **kwargs: Any) -> Any:
        *earlier, last = messages
        prompt = last["content"]
        for record in list(self._dry_run.found.values()):
            prompt = seams.with_full_text(prompt, record)
        return self._llm.call([*earlier, last | {"content": prompt}], *args, **kwargs)


def make_plans(
    memory: Memory, store: Store, contents: Sequence[str], options: Mapping[str, Any]
) -> list[Plan]:
    dry_run = _DryRunStorage(store, options["source"])
    planner = seams.planner_of(memory)
    if not store.observe_only:
        planner = _FullTextPlanner(planner, dry_run)
    items = [{"content": content, **options} for content in contents]
    plans: list[Plan] = []
    claimed: dict[str, set[str]] = {}
    for item in seams.plan_saves(memory, dry_run, planner, items):
        inserted = item.result_record if item.plan.insert_new else None
        plan = Plan(inserted or seams.record_of(item), item.result_record, inserted)
        uses = _uses(item, dry_run.found)
        # The pipeline carries out only the first action on a record, and drops the others.
        for id_, use in uses.items():
            earlier = claimed.setdefault(id_, set())
            if earlier and (use == "update" or earlier != {use}):
                plan.clashes = True
            elif use != "keep":
                plan.replaced[id_] = dry_run.updated[id_] if use == "update" else None
            earlier.add(use)
            plan.relies_on[id_] = dry_run.found[id_]
        plans.append(plan)
    return plans


def _uses(item: Any, found: Mapping[str, MemoryRecord]) -> dict[str, str]:
    uses: dict[str, str] = {}
    for action in item.plan.actions:
        writes = action.action == "delete" or (action.action == "update" and action.new_content)
        if writes and action.record_id in found:
            uses.setdefault(action.record_id, action.action)
    if not item.plan.insert_new and "update" not in uses.values():
        # "It is already there" holds only while those records stay as they are.
        for record in item.similar_records:
            uses.setdefault(record.id, "keep")
    return uses
