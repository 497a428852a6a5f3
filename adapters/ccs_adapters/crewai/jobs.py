"""A save under way, which follows each refused fact until it reaches memory.

The core follows a refusal on one key. A fact may instead arrive as a new record, or by a retry.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai import journal
from ccs_adapters.crewai.peer_change import PeerChange
from ccs_adapters.crewai.plans import Plan
from ccs_adapters.crewai.runs import Writes, finished_runs, tool_writes
from ccs_adapters.crewai.stale import Refusal, VersionStep
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import Conflict, kit
from ccs_core.calls import ToolCall
from ccs_core.kit import acting


@dataclass
class Job:
    """Its defaults come from the caller's thread, where it is made when the save is queued."""

    store: Store
    caller: Caller
    save: journal.Save
    background: ToolCall | None = None
    has_model: bool = field(default_factory=lambda: isinstance(acting.get(), ToolCall))
    """A model is waiting for the result, and can be told of a refusal."""
    finished: list[Writes] = field(default_factory=lambda: list(finished_runs.get() or ()))
    written: set[VersionStep] = field(default_factory=tool_writes)
    thread: object = field(default_factory=kit.caller)
    stored: list[MemoryRecord] = field(default_factory=list)
    refusal: Conflict | None = None

    def known_writes(self) -> frozenset[VersionStep]:
        """What the crews and delegates that the caller waited for wrote, as far as it knows."""
        by_model = self.caller.is_model
        return frozenset(
            step for run in self.finished for step in run.known_to_caller(by_model=by_model)
        )

    def refuse(self, fact: str, refusal: Refusal) -> None:
        writer, conflict = self.caller.writer, refusal.conflict
        open_refusals = writer.engine.open_refusals
        id_ = self.save.options.get(journal.REFUSAL)  # A retry's value has been kept already.
        with suppress(Conflict):
            writer.refuse(conflict, [] if id_ else refusal.kept, refusal.repair)
        if id_ is None and refusal.kept:
            id_ = next(reversed(open_refusals.of(writer.author).get(conflict.key, [])), None)
        if not refusal.retryable:  # Nobody is to put a forgotten or outdated fact back.
            open_refusals.settle(writer.author, [id_] if id_ else [])
        elif not self.has_model:
            journal.refused(self.store, self.caller, self.save, fact, conflict, id_)
        elif id_:
            self.caller.recall_state.refusals.add(id_)

    def settle(self, stored: Sequence[Plan]) -> None:
        """Close the earlier refusals that these plans have answered."""
        store, caller, save = self.store, self.caller, self.save
        author, records = caller.writer.author, store.records
        retried = save.options.get(journal.REFUSAL)
        arrived = [retried] if stored and retried else []
        if new := "\n".join(plan.inserted.content for plan in stored if plan.inserted):
            # The core lets go of a refusal when its run ends, which the automatic save can outlast.
            waiting = caller.recall_state.refusals.copy()
            for key, ids in records.engine.open_refusals.of(author).items():
                if key.startswith(records.prefix):
                    waiting.update(ids)
            arrived += [id_ for id_ in waiting if _contains_refused_fact(new, store, id_)]
        if arrived:
            caller.recall_state.refusals.difference_update(arrived)
            records.engine.open_refusals.settle(author, arrived)
        # A program that has looked again and saved again has made up its mind about these records.
        replaced = (records.key(i) for plan in stored for i in plan.replaced.keys() - plan.unseen)
        if not save.automatic and (keys := set(filter(caller.seen, replaced))):
            journal.drop(store, caller, lambda agent, key: agent == save.agent and key in keys)


def _contains_refused_fact(text: str, store: Store, refusal: str) -> bool:
    kept = store.records.engine.ledger.refusals.write(refusal)
    if kept is None or not (kept.payload.exists and kept.payload.kept):
        return False
    base = store.records.at_version(store.records.item(kept.key), kept.rested_on or 0)
    refused = kept.payload.value()["content"]
    return PeerChange([(base.content if base else "", refused)], refused).is_kept_in(text)
