"""The one path that every write takes: read the heads, judge, commit, and if they moved, again."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

from ccs_core.ledger.model import NOTHING, Commit, Head, Moved, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol import errors
from ccs_core.protocol.records import CURRENT, Author, Event, Standing, Version
from ccs_core.protocol.seen import Repair, Seen
from ccs_core.protocol.values import ABSENT, check_key, past_limit, require_positive
from ccs_core.protocol.wording import REFUSED, quote
from ccs_core.sources.source import MISSING
from ccs_core.views.change import SUPERSEDE, Asked, Change, Tool, Verdict
from ccs_core.views.engine import Engine
from ccs_core.views.judge import fenced, judge
from ccs_core.views.lease import Fences
from ccs_core.views.observations import Observations
from ccs_core.views.policy import StalePolicy
from ccs_core.views.stale import is_file, merged_remark, stale

TRACED_HITS = 20

_TRIES = 100
_key_of = attrgetter("key")


class Conditions(NamedTuple):
    """What a transaction saw besides the keys that it writes."""

    reads: Mapping[str, int] = NOTHING
    listings: Mapping[str, Sequence[str]] = NOTHING
    reacquired: Mapping[str, int] | None = None
    """`Fences.reacquired` as it was when the transaction began."""


_UNCONDITIONAL = Conditions()


class _Judged(NamedTuple):
    change: Change
    verdict: Verdict
    write: Write


@dataclass(frozen=True)
class Writer:
    engine: Engine
    author: Author
    observations: Observations = field(default_factory=Observations)
    fences: Fences = field(default_factory=Fences)
    report: Callable[[str, errors.Conflict | None], None] | None = None
    """Hears how each key's write ended, even if the caller swallows the error."""
    on_read: Callable[[Head], None] | None = None
    on_stale_write: StalePolicy | None = None
    """The adapter's choice, which comes before the core's."""
    tool: Tool | None = None

    def observe(self, head: Head) -> Head:
        """Count a head as read."""
        self.observations.read({head.key: head.version})
        if self.on_read:
            self.on_read(head)
        if head.payload.digest:
            self.engine.ledger.trace.add(event("read", self.author, head.key, head.version))
        else:
            self.trace("read", head.key, head.version, miss=True)
        return head

    def found(
        self, scope: str | None, hits: Sequence[Head], *, complete: tuple[str, ...] = ()
    ) -> None:
        """Count a search of the keys under `scope`, and its hits as read. None is for a listing.

        A search that leaves out nothing under the prefixes `complete` has also shown the absence
        of what the view knew there.
        """
        keys = [self.observe(head).key for head in hits]
        if scope is not None:
            self.trace("search", scope, found=len(keys), hits=keys[:TRACED_HITS])
        if complete:
            known = {key for key in self.observations.all() if key.startswith(complete)}
            unlisted = known.difference(keys)
            for head in self.engine.keyspace.heads(unlisted).values() if unlisted else ():
                if not head.payload.exists:
                    self.observe(head)

    def keys(self, prefix: str) -> list[str]:
        keys = self.engine.keyspace.keys(prefix)
        self.trace("list", prefix, found=len(keys))
        return keys

    def trace(self, kind: str, *key_and_versions: Any, **detail: Any) -> None:
        self.engine.ledger.trace.add(event(kind, self.author, *key_and_versions, **detail))

    def change(
        self,
        key: str,
        op: str,
        value: object = MISSING,
        *,
        derive: Callable[[Version], Any] | None = None,
        expected: int | None = None,
        force: bool = False,
        ttl: float | None = None,
        standing: Standing = CURRENT,
    ) -> Change:
        """Check and copy the caller's input, and note what it rests on."""
        check_key(key, self.engine.policy.limits)
        if ttl is not None:
            require_positive("ttl", ttl)
        payload = ABSENT if value is MISSING else self.engine.keyspace.encode(key, value)
        if self.tool and derive is None and expected is None and not force:
            self.observations.before_overwrite(key, payload)
        saw, model_saw = self.observations.caller_saw(key), self.observations.model_saw(key)
        lease = self.fences.lease_on(key)
        token = lease._token if lease else None
        change = Change(
            key, op, payload, derive, expected, force, ttl, standing, saw, model_saw, token
        )
        change.given = value
        change.caught = self.observations.caught(key, saw)
        change.on_stale_write = self.on_stale_write
        change.lost = self.observations.lost_for(key)
        if self.tool:
            rereads = not model_saw and self.observations.peeked(key)
            change.asked = Asked(self.tool, rereads, self.author)
            change.model_knows = self.observations.model_knows(key)
            change.sent = self.observations.sent()
            change.overheard = self.observations.overheard(key)
        return change

    def conflict_of(self, change: Change, head: Head) -> errors.Conflict | None:
        """What `commit` would raise for the change over this head. Nothing is written or kept."""
        return judge(self.engine, change, head).conflict

    def commit(
        self,
        changes: Sequence[Change],
        conditions: Conditions = _UNCONDITIONAL,
        *,
        purge: bool = False,
    ) -> dict[str, Head]:
        """Apply all the changes, one for each key, or none. Returns the new heads."""
        engine, keys = self.engine, {*map(_key_of, changes), *conditions.reads}
        if len(keys) > engine.policy.limits.commit_keys:
            raise past_limit(engine.policy.limits, "commit_keys", f"A commit of {len(keys):,} keys")
        begun = conditions.reacquired
        if begun is None:
            begun = self.fences.counts(keys)
        heads = None if conditions.reads or conditions.listings else self._guess(changes)
        turn = None
        try:
            for tries in range(_TRIES):
                if turn is None and not heads and engine.queue.is_due(keys, tries):
                    turn = engine.queue.turn(keys)
                    turn.wait()
                heads, began = heads or engine.keyspace.heads(keys), time.monotonic()
                judged = self._judge(changes, conditions, begun, heads)
                try:
                    after = self._commit(judged, conditions)
                    break
                except Moved:
                    heads = None
                    engine.queue.lost(keys, tries, time.monotonic() - began)
            else:
                self.refuse(_too_busy(engine, next(iter(keys), "")), [j.write for j in judged])
            if turn:  # Here too, so that an interrupt in one of the two leaves the other.
                turn.close()
        finally:
            if turn:
                turn.close()
        for change, verdict, write in judged:
            whole = not (change.derive or verdict.merged or change.op == SUPERSEDE)
            if change.op == "append" and not (write.over.payload.exists or change.caller_saw):
                whole = is_file(engine, after[write.key])  # Which is never written unread.
            draft = change.payload if verdict.merged else None
            self.observations.wrote(
                write.key, write.over.version, write.version, whole=whole, draft=draft
            )
            if self.report:
                self.report(write.key, None)
            if verdict.merged and self.tool:
                self.tool.remark(verdict.remark or merged_remark(engine, write.over))
            self.follow_up(write, change.caller_saw)
        if conditions.reads and engine.open_refusals:
            engine.open_refusals.decided_again(self.author, conditions.reads)
        if purge or engine.policy.purge_on_forget:
            gone = {key: head.version for key, head in after.items() if not head.payload.exists}
            if any(gone.values()) or (purge and gone):
                self._purge(gone)
        return after

    def follow_up(self, write: Write, saw: Seen | None) -> None:
        """After a write: settle its writer's refusals, and tell of a change that it left out."""
        engine, told = self.engine, saw.repair if saw else None
        if not (told or engine.open_refusals):
            return
        from ccs_core.views.answers import undoes_peers
        from ccs_core.views.repairs import lacking_remark

        if told:  # It may have been refused in another process, or in another run.
            engine.open_refusals.add(self.author, write.key, told.refusal)
        lacks_own, resent = engine.open_refusals.wrote(self.author, write)
        if lacks_own and self.tool:
            self.tool.remark(lacking_remark(engine, write.key, lacks_own))
        if resent:
            lost = (resent.current_version, resent.rested_on)
        elif told and told.warned and write.changes and undoes_peers(engine, told, write):
            lost = (told.over, told.since)
        else:
            return
        self.trace("overrode", write.key, *lost, by=write.version)

    def _purge(self, tombstones: Mapping[str, int]) -> None:
        try:
            self.engine.ledger.purge(tombstones)
        except errors.LedgerError as error:  # The commit stands, whatever the error says.
            cause = str(error).removesuffix(" Nothing was written.")
            message = f"Forgotten, but perhaps not erased: purge it again. {cause}"
            raise errors.OutcomeUnknown(message) from None

    def _guess(self, changes: Sequence[Change]) -> dict[str, Head] | None:
        """Spare a plain write its read, if the head that it rests on is at hand and lets it pass.

        The commit checks the head again, so a guess can only cost a retry.
        """
        if len(changes) == 1:
            (change,) = changes
            head = self.engine.ledger.last_known(change.key)
            plain = change.op == "write" and change.expected is None and not change.model_saw
            saw = change.caller_saw
            if plain and head and saw and saw.version == head.version and not saw.repair:
                unleased = change.lease is None and head.lease is None
                if unleased and not head.expired and change.payload.digest != head.payload.digest:
                    return {head.key: head}
        return None

    def _judge(
        self,
        changes: Sequence[Change],
        conditions: Conditions,
        begun: Mapping[str, int],
        heads: Mapping[str, Head],
    ) -> list[_Judged]:
        """Raises the first `Conflict`, with all the values kept."""
        judged, conflict, repair = [], None, None
        for change in changes:
            head = heads[change.key]
            verdict = judge(self.engine, change, head)
            judged.append(_Judged(change, verdict, _write(change, verdict, head)))
            if conflict is None:
                conflict, repair = verdict.conflict, verdict.repair
        for key, count in self.fences.counts(heads).items():
            if count != begun.get(key, 0):
                why = "was reacquired after this write began. Start again from the fresh value."
                conflict, repair = fenced(self.engine, heads[key], why), None
                break
        if conflict is None and (conditions.reads or conditions.listings):
            conflict = self._unmet(conditions, heads)
        if conflict is not None:
            self.refuse(conflict, [one.write for one in judged], repair)
        return judged

    def _unmet(self, conditions: Conditions, heads: Mapping[str, Head]) -> errors.Conflict | None:
        for key, version in conditions.reads.items():
            if heads[key].version != version:
                return stale(self.engine, version, heads[key])
        for prefix, listed in conditions.listings.items():
            if differing := set(listed) ^ set(self.engine.keyspace.keys(prefix)):
                return errors.StaleView(
                    f"{REFUSED} the keys under {quote(prefix)} changed after you listed them, "
                    f"{quote(min(differing))} among them. List them again, then decide again.",
                    key=min(differing),
                )
        return None

    def _commit(self, judged: Sequence[_Judged], conditions: Conditions) -> dict[str, Head]:
        if not judged and not conditions.listings:
            return {}  # The heads were one consistent cut, and all that was read still held.
        writes, leases, events = [], {}, []
        for change, verdict, write in judged:
            write.given = change.given
            writes.append(write)
            events.append(_event(self.author, change, verdict, write))
            if change.lease:
                leases[change.key] = change.lease
        commit = Commit(self.author, writes, conditions.reads, conditions.listings, leases, events)
        return self.engine.keyspace.commit(commit)

    def refuse_while_deriving(self, conflict: errors.Conflict) -> None:
        """`refuse_or_trace`, from inside a change's `derive`. The commit keeps the value."""
        if not self.engine.policy.observe_only:
            raise conflict
        self.refuse_or_trace(conflict)

    def refuse_or_trace(
        self, conflict: errors.Conflict, writes: Sequence[Write] = (), repair: Repair | None = None
    ) -> None:
        """`refuse`, unless the core only observes: then trace it, and let the caller go on."""
        if not self.engine.policy.observe_only:
            self.refuse(conflict, writes, repair)
        versions = (conflict.current_version, conflict.seen_version)
        self.trace("would-refuse", conflict.key, *versions, code=conflict.code)

    def refuse(
        self, conflict: errors.Conflict, writes: Sequence[Write] = (), repair: Repair | None = None
    ) -> NoReturn:
        """Keep the values, then log, trace and raise the refusal."""
        ledger, key = self.engine.ledger, conflict.key
        seen, current = conflict.seen_version, conflict.current_version
        log.warning(
            "Refused %r on %r (%s): saw version %s, found version %s by %r.",
            *(
                self.author.name,
                key,
                conflict.code,
                "none" if seen is None else seen,
                current,
                conflict.writer,
            ),
        )
        if self.report:
            self.report(key, conflict)
        ids = ledger.refusals.keep(self.author, conflict.code, writes) if writes else []
        for id_, write in zip(ids, writes, strict=True):
            self.engine.open_refusals.add(self.author, write.key, id_)
            if repair and write.key == key and not repair.refusal:
                repair = repair._replace(refusal=id_)
        if repair and repair.offered:
            from ccs_core.views.answers import peers_counted

            counted = peers_counted(self.engine, key, repair)
            self.observations.offer(key, repair, conflict._offer if counted else None)
        self.trace("refusal", key, current, seen, code=conflict.code)
        ledger.trace.flush()
        if current is not None:
            self.observations.refused(key, current, repair)
        raise conflict


def _event(author: Author, change: Change, verdict: Verdict, write: Write) -> Event:
    detail: dict[str, object] = {"op": change.op}
    if write.rested_on is None:
        detail["blind"] = True
    if change.force:
        detail["forced"] = True
    forced_over = change.force and write.rested_on not in (None, write.over.version)
    if verdict.unenforced_conflict or forced_over:
        detail |= {"stale": True, "over": write.over.version}
    if verdict.merged:
        detail["merged"] = True
    if not write.changes:
        detail["unchanged"] = True
    if write.standing != CURRENT:
        detail["role"], detail["superseded_by"] = write.standing
    kind = "write" if write.payload.digest else "forget"
    return event(kind, author, write.key, write.version, write.rested_on, **detail)


def _write(change: Change, verdict: Verdict, head: Head) -> Write:
    if change.derive is not None:
        standing = head.standing if change.standing == CURRENT else change.standing
        return Write(head, verdict.payload, change.op, head.version, head.ttl, standing=standing)
    seen = None if verdict.upsert else change.model_saw or change.caller_saw
    known = (change.expected, verdict.rested_on, seen.version if seen else None)
    rested_on = next((version for version in known if version is not None), None)
    ttl = head.ttl if change.op == SUPERSEDE else change.ttl
    return Write(head, verdict.payload, change.op, rested_on, ttl, standing=change.standing)


def _too_busy(engine: Engine, key: str) -> errors.Conflict:
    return errors.VersionConflict(
        f"{REFUSED} {quote(engine.keyspace.label(key))} changed under each of {_TRIES} tries. "
        "Try again later.",
        key=key,
    )
