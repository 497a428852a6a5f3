"""The one path that every write takes: read the heads, judge, commit, and if they moved, again."""

import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ccs_core.ledger.model import Commit, Head, Moved, Write
from ccs_core.ledger.trace import event
from ccs_core.protocol.errors import (
    Conflict,
    LedgerError,
    OutcomeUnknown,
    StaleView,
    VersionConflict,
)
from ccs_core.protocol.records import CURRENT, Author, Event
from ccs_core.protocol.values import ABSENT, check_key, require_positive
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.sources.source import MISSING
from ccs_core.views.engine import Engine
from ccs_core.views.judge import SUPERSEDE, Change, Verdict, fenced, judge, stale
from ccs_core.views.lease import Fences
from ccs_core.views.observations import Observations

log = logging.getLogger("ccs")

_TRIES = 100
_TRIES_BEFORE_QUEUEING = 2
_jitter = random.SystemRandom()


@dataclass(slots=True)
class Conditions:
    """What a transaction saw besides the keys that it writes."""

    reads: Mapping[str, int] = field(default_factory=dict)
    listings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reacquired: Mapping[str, int] | None = None
    """`Fences.reacquired` as it was when the transaction began."""


@dataclass(frozen=True)
class Writer:
    engine: Engine
    author: Author
    observations: Observations = field(default_factory=Observations)
    fences: Fences = field(default_factory=Fences)
    report: Callable[[str, Conflict | None], None] | None = None
    """Hears how each key's write ended, even if the caller swallows the error."""
    on_read: Callable[[Head], None] | None = None

    def change(self, key: str, op: str, value: object = MISSING, **details: Any) -> Change:
        """Check and copy the caller's input, and note what it rests on."""
        check_key(key, self.engine.policy.limits)
        if details.get("ttl") is not None:
            require_positive("ttl", details["ttl"])
        lease = self.fences.lease_on(key)
        return Change(
            key,
            op,
            ABSENT if value is MISSING else self.engine.keyspace.encode(key, value),
            basis=self.observations.basis(key),
            behind=self.observations.behind(key),
            lease=lease._token if lease else None,
            **details,
        )

    def commit(
        self,
        changes: Sequence[Change],
        conditions: Conditions | None = None,
        *,
        purge: bool = False,
    ) -> dict[str, Head]:
        """Apply all the changes, one for each key, or none. Returns the new heads."""
        conditions = conditions or Conditions()
        keys = {change.key for change in changes} | set(conditions.reads)
        limits = self.engine.policy.limits
        if len(keys) > limits.commit_keys:
            raise limits.exceeded("commit_keys", f"A commit of {len(keys):,} keys")
        begun = self.fences.reacquired if conditions.reacquired is None else conditions.reacquired
        reacquired = {key: begun.get(key, 0) for key in keys}
        with ExitStack() as queue:
            guess = None if conditions.reads or conditions.listings else self._guess(changes)
            for tries in range(_TRIES):
                if tries == _TRIES_BEFORE_QUEUEING:  # Losers take turns, so that none starves.
                    queue.enter_context(self.engine.ledger.locks.hold(keys, purpose="update"))
                heads, guess = guess or self.engine.keyspace.heads(keys), None
                verdicts = [judge(self.engine, change, heads[change.key]) for change in changes]
                writes = [
                    _write(change, verdict, heads[change.key])
                    for change, verdict in zip(changes, verdicts, strict=True)
                ]
                if conflict := self._conflict(verdicts, conditions, reacquired, heads):
                    self.refuse(conflict, writes)
                try:
                    after = self._commit(changes, verdicts, writes, conditions)
                    break
                except Moved:
                    if tries > _TRIES_BEFORE_QUEUEING:
                        time.sleep(_jitter.uniform(0, 0.001 * tries))
            else:
                self.refuse(_too_busy(self.engine, next(iter(keys), "")), writes)
        self._observe(changes, verdicts, writes)
        if purge or self.engine.policy.purge_on_forget:
            gone = {key: head.version for key, head in after.items() if not head.payload.exists}
            if any(gone.values()) or (purge and gone):
                self._purge(gone)
        return after

    def _purge(self, tombstones: Mapping[str, int]) -> None:
        try:
            self.engine.ledger.purge(tombstones)
        except LedgerError as error:  # The commit stands, whatever the error says.
            cause = str(error).removesuffix(" Nothing was written.")
            message = f"Forgotten, but perhaps not erased: purge it again. {cause}"
            raise OutcomeUnknown(message) from None

    def _guess(self, changes: Sequence[Change]) -> dict[str, Head] | None:
        """Spare a plain write its read, if the head that it rests on is at hand and lets it pass.

        The commit checks the head again, so a guess can only cost a retry.
        """
        if len(changes) == 1:
            (change,) = changes
            head = self.engine.ledger.last_known(change.key)
            plain = change.op == "write" and change.expected is None and not change.behind
            if plain and head and change.basis and change.basis.version == head.version:
                unleased = change.lease is None and head.lease is None
                if unleased and not head.expired and change.payload.digest != head.payload.digest:
                    return {head.key: head}
        return None

    def _conflict(
        self,
        verdicts: Sequence[Verdict],
        conditions: Conditions,
        reacquired: Mapping[str, int],
        heads: Mapping[str, Head],
    ) -> Conflict | None:
        for key, count in reacquired.items():
            if self.fences.reacquired[key] != count:
                why = "was reacquired after this write began. Start again from the fresh value."
                return fenced(self.engine, heads[key], why)
        for verdict in verdicts:
            if verdict.conflict:
                return verdict.conflict
        for key, version in conditions.reads.items():
            if heads[key].version != version:
                return stale(self.engine, version, heads[key])
        for prefix, listed in conditions.listings.items():
            if differing := set(listed) ^ set(self.engine.keyspace.keys(prefix)):
                return StaleView(
                    f"{REFUSED} the keys under {quote(prefix)} changed after you listed them, "
                    f"{quote(min(differing))} among them. List them again, then decide again.",
                    key=min(differing),
                )
        return None

    def _commit(
        self,
        changes: Sequence[Change],
        verdicts: Sequence[Verdict],
        writes: Sequence[Write],
        conditions: Conditions,
    ) -> dict[str, Head]:
        if not writes and not conditions.listings:
            return {}  # The heads were one consistent cut, and all that was read still held.
        commit = Commit(
            self.author,
            writes,
            conditions.reads,
            conditions.listings,
            {change.key: change.lease for change in changes if change.lease},
            list(map(self._event, changes, verdicts, writes)),
        )
        return self.engine.keyspace.commit(commit)

    def _event(self, change: Change, verdict: Verdict, write: Write) -> Event:
        marks = {
            "blind": write.rested_on is None,
            "forced": change.force,
            "stale": bool(verdict.overlooked) or (change.force and _is_behind(write)),
            "merged": verdict.merged,
            "unchanged": not write.changes,
        }
        kind = "write" if write.payload.exists else "forget"
        detail: dict[str, object] = {name: True for name, applies in marks.items() if applies}
        if marks["stale"]:
            detail["over"] = write.over.version
        if write.standing != CURRENT:
            detail["role"], detail["superseded_by"] = write.standing
        return event(
            kind, self.author, write.key, write.version, write.rested_on, op=change.op, **detail
        )

    def _observe(
        self, changes: Sequence[Change], verdicts: Sequence[Verdict], writes: Sequence[Write]
    ) -> None:
        for change, verdict, write in zip(changes, verdicts, writes, strict=True):
            self.observations.wrote(
                write.key,
                write.over.version,
                write.version,
                whole=not (change.derive or verdict.merged or change.op == SUPERSEDE),
                draft=change.payload if verdict.merged else None,
            )
            if self.report:
                self.report(write.key, None)

    def object_to(self, conflict: Conflict, writes: Sequence[Write] = ()) -> None:
        """`refuse`, unless the core only observes: then trace it, and let the caller go on."""
        if not self.engine.policy.observe_only:
            self.refuse(conflict, writes)
        versions = (conflict.current_version, conflict.seen_version)
        self.engine.ledger.trace.add(
            event("would-refuse", self.author, conflict.key, *versions, code=conflict.code)
        )

    def refuse(self, conflict: Conflict, writes: Sequence[Write] = ()) -> NoReturn:
        """Keep the values, then log, trace and raise the refusal."""
        ledger, key = self.engine.ledger, conflict.key
        seen, current = conflict.seen_version, conflict.current_version
        log.warning(
            "Refused %r on %r (%s): saw version %s, found version %s by %r.",
            *(self.author.name, key, conflict.code, seen, current, conflict.writer),
        )
        if self.report:
            self.report(key, conflict)
        if writes:
            ledger.refusals.keep(self.author, conflict.code, writes)
        ledger.trace.add(event("refusal", self.author, key, current, seen, code=conflict.code))
        ledger.trace.flush()
        if current is not None:
            self.observations.refused(key, current)
        raise conflict


def _is_behind(write: Write) -> bool:
    return write.rested_on not in (None, write.over.version)


def _write(change: Change, verdict: Verdict, head: Head) -> Write:
    if change.derive is not None:
        standing = head.standing if change.standing == CURRENT else change.standing
        return Write(head, verdict.payload, change.op, head.version, head.ttl, standing=standing)
    seen = change.behind or change.basis
    rested_on = change.expected if change.expected is not None else seen.version if seen else None
    ttl = head.ttl if change.op == SUPERSEDE else change.ttl
    return Write(head, verdict.payload, change.op, rested_on, ttl, standing=change.standing)


def _too_busy(engine: Engine, key: str) -> Conflict:
    return VersionConflict(
        f"{REFUSED} {quote(engine.keyspace.label(key))} changed under each of {_TRIES} tries. "
        "Try again later.",
        key=key,
    )
