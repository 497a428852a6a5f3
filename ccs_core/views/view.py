"""`View`: one agent's window on shared memory."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, get_args

from ccs_core.concurrency import awaited, offload, twin
from ccs_core.ledger.model import Head
from ccs_core.protocol import edits, errors, seen
from ccs_core.protocol.records import CURRENT, Notice, Record, Role, Standing, State, Version
from ccs_core.protocol.values import check_key, encode, past_limit
from ccs_core.sources.source import MISSING
from ccs_core.views.change import SUPERSEDE
from ccs_core.views.lease import Lease, Opening
from ccs_core.views.policy import require_one_of
from ccs_core.views.transactions import Snapshot, Transaction
from ccs_core.views.writer import TRACED_HITS, Writer


class View:
    """Reads are always current. A write is refused if the key changed since this view saw it.

    Get one from `core.agent(...)` or `core.current()`. Each method has an async twin.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._engine = writer.engine
        self._observations = writer.observations

    @property
    def name(self) -> str:
        return self._writer.author.name

    def __repr__(self) -> str:
        return f"<View {self.name!r} on {self._engine.ledger.url}>"

    def read(self, key: str, *, at_least: int = 0) -> Record:
        """The current value. `at_least` is a version that the caller knows to exist."""
        check_key(key, self._engine.policy.limits)
        if at_least != 0:
            _check_version("at_least", at_least)
        head = self._engine.keyspace.head(key)
        if head.version < at_least:
            raise errors.VersionConflict(
                f"{key!r} is at version {head.version} in {self._engine.ledger.url}, not yet "
                f"{at_least}. Is that a replica, or another ledger?",
                key=key,
                seen_version=at_least,
                current_version=head.version,
            )
        return self._writer.observe(head).record()

    def reacquire(self, key: str) -> Record:
        """Read afresh, and fence this view's lease on the key and its writes under way."""
        check_key(key, self._engine.policy.limits)
        self._writer.fences.raise_fence(key)
        return self.read(key)

    def keys(self, prefix: str = "") -> list[str]:
        """The keys that exist, in order. Listing a key is not reading it."""
        check_key(prefix, self._engine.policy.limits, prefix=True)
        return self._writer.keys(prefix)

    def state(self, key: str) -> State:
        check_key(key, self._engine.policy.limits)
        head, lease = self._engine.keyspace.head(key), self._writer.fences.lease_on(key)
        leased = lease is not None and lease._token == head.lease
        return seen.state(self._observations.caller_saw(key), head.version, leased=leased)

    def notices(self) -> list[Notice]:
        """The keys that peers have moved since this view saw them. Each change is told once."""
        notices = pending_notices(self._writer, self._observations.all())
        self._observations.told({notice.key: notice.version for notice in notices})
        return notices

    def write(
        self,
        key: str,
        value: Any,
        *,
        force: bool = False,
        ttl: float | None = None,
        role: Role = "current",
        supersedes: str | None = None,
    ) -> Record:
        """Raises `StaleView` if the key has moved. After `ttl` seconds the key is forgotten.

        The key named by `supersedes` becomes historical in the same commit, and points here.
        """
        writer, standing = self._writer, CURRENT
        if role != standing.role:
            require_one_of("role", role, *get_args(Role))
            standing = Standing(role)
        changes = [writer.change(key, "write", value, force=force, ttl=ttl, standing=standing)]
        if supersedes is not None and supersedes != key:
            past = Standing("historical", key)
            changes.append(writer.change(supersedes, SUPERSEDE, force=force, standing=past))
        return writer.commit(changes)[key].record()

    def write_cas(self, key: str, value: Any, expected_version: int) -> Record:
        """Raises `VersionConflict` unless the key is at that version; 0 means "is absent"."""
        _check_version("expected_version", expected_version)
        return self._change(key, "write", value, expected=expected_version)

    def update(self, key: str, fn: Callable[[Any], Any]) -> Record:
        """Store `fn(current value)`, with None for an absent key. `fn` runs again after a race."""

        def derive(current: Version) -> Any:
            return awaited(fn(current.payload.value()))

        return self._change(key, "update", derive=derive)

    def append(self, key: str, value: Any) -> Record:
        """Add text to text, or an item or a list of items to a list. Never stale."""
        addition = encode(value, self._engine.policy.limits).plain()
        return self._change(key, "append", derive=partial(edits.appended, addition=addition))

    def append_line(self, key: str, line: str) -> Record:
        """Add a line of its own, whether or not the text's last line was ended. Never stale."""
        return self._change(key, "append", derive=partial(edits.line_appended, line=line))

    def edit(self, key: str, old: str, new: str) -> Record:
        """Replace the one `old` in the current text. Raises `EditMismatch` if there isn't one."""
        check_key(key, self._engine.policy.limits)
        derive = partial(edits.edited, old=old, new=new, label=self._engine.keyspace.label(key))
        return self._change(key, "edit", new, derive=derive)

    def forget(self, key: str, *, purge: bool = False, force: bool = False) -> Record:
        """Write a tombstone. `purge` also erases the key's old and refused values."""
        change = self._writer.change(key, "forget", force=force)
        return self._writer.commit([change], purge=purge)[key].record()

    def lease(self, key: str, ttl: float = 30) -> Lease:
        """Keep others from writing the key. Raises `LeaseUnavailable` at once if it is taken."""
        check_key(key, self._engine.policy.limits)
        return Lease(self._engine, self._writer.author, self._writer.fences, key, ttl)

    def safe_forget_then_write(self, key: str, value: Any, lease: Lease | None) -> Record:
        """Replace a value in one commit, with no absence in between for a write to be lost in."""
        if not isinstance(lease, Lease) or self._writer.fences.lease_on(key) is not lease:
            raise errors.ForgetWriteOrderViolation(
                f"Replacing {key!r} needs this view's lease on it."
            )
        keyspace = self._engine.keyspace
        try:
            record = self._change(key, "replace", value)
        except errors.Fenced as lost:
            raise _LeaseLost(str(lost), key=key, current_version=lost.current_version) from None
        if keyspace.source_of(key) and not keyspace.load(key).exists:
            # Leave the write unfinished, so that the absence isn't taken for an outside forget.
            self._engine.ledger.applies.mark([Head(key, record.version)])
            self._writer.trace("lost-under-tombstone", key, record.version)
            raise errors.LostWriteUnderTombstone(
                f"The store acknowledged {key!r} yet shows it absent. The ledger keeps the value "
                f"as version {record.version}, and applies it again at the next access."
            )
        return record

    def snapshot(self, keys: Iterable[str] | None = None, *, prefix: str | None = None) -> Snapshot:
        """One consistent cut of the given keys, or of all that start with `prefix`."""
        limits = self._engine.policy.limits
        if prefix is not None and keys is None:
            check_key(prefix, limits, prefix=True)
            return Snapshot(self._writer, self._engine.keyspace.heads_under(prefix), prefix)
        if prefix is not None or keys is None or isinstance(keys, str):
            raise errors.InvalidInput("A snapshot takes either a list of keys or prefix=.")
        keys = list(keys)
        for key in keys:
            check_key(key, limits)
        return Snapshot(self._writer, self._engine.keyspace.heads(set(keys)), None)

    def transaction(self) -> Transaction:
        """Use it in `with` or `async with`. Raises `Conflict` at the end if any read has moved."""
        return Transaction(self._writer)

    def atomic_publish(
        self, values: Mapping[str, Any], *, force: bool = False
    ) -> dict[str, Record]:
        """Write all the keys or, if one is refused, none."""
        limits = self._engine.policy.limits
        if len(values) > limits.commit_keys:
            raise past_limit(limits, "commit_keys", f"A commit of {len(values):,} keys")
        changes = [self._writer.change(k, "write", v, force=force) for k, v in values.items()]
        return {key: head.record() for key, head in self._writer.commit(changes).items()}

    aread = twin(read)
    areacquire = twin(reacquire)
    akeys = twin(keys)
    astate = twin(state)
    anotices = twin(notices)
    awrite = twin(write)
    awrite_cas = twin(write_cas)
    aupdate = twin(update)
    aappend = twin(append)
    aappend_line = twin(append_line)
    aedit = twin(edit)
    aforget = twin(forget)
    asafe_forget_then_write = twin(safe_forget_then_write)
    aatomic_publish = twin(atomic_publish)
    atransaction = transaction

    def alease(self, key: str, ttl: float = 30) -> Opening[Lease]:
        return Opening(offload(self.lease, key, ttl))

    def asnapshot(
        self, keys: Iterable[str] | None = None, *, prefix: str | None = None
    ) -> Opening[Snapshot]:
        return Opening(offload(self.snapshot, keys, prefix=prefix))

    def _change(self, key: str, op: str, value: object = MISSING, **details: Any) -> Record:
        return self._writer.commit([self._writer.change(key, op, value, **details)])[key].record()


class _LeaseLost(errors.Fenced, errors.ForgetWriteOrderViolation):
    """A lease that ran out is both a fence and, for `safe_forget_then_write`, no lease."""


def trace_search(view: View, scope: str, hits: Collection[str]) -> None:
    """Trace a search without reading its hits. A released example imports this from here."""
    view._writer.trace("search", scope, found=len(hits), hits=list(hits)[:TRACED_HITS])


def writer_of(view: View) -> Writer:
    """For adapters: the view's author, observations and write path."""
    return view._writer


def pending_notices(writer: Writer, observed: Mapping[str, seen.Seen]) -> list[Notice]:
    """Find and trace the changes that `observed` has not been told of, in one query."""
    ledger, notices = writer.engine.ledger, []
    statuses = ledger.statuses(observed)
    if expired := [status.key for status in statuses if status.expired]:
        writer.engine.keyspace.heads(expired)
        statuses = ledger.statuses(observed)
    for status in sorted(statuses):
        held = observed[status.key]
        if seen.needs_notice(held, status.version) and not status.unfinished:
            key, version = status.key, status.version
            notices.append(Notice(key, held.version, version, status.exists, status.writer))
            writer.trace("notice", key, version, held.version)
    return notices


def _check_version(name: str, version: object) -> None:
    if isinstance(version, bool) or not isinstance(version, int) or not 0 <= version < 2**63:
        raise errors.InvalidInput(f"{name} must be a version number (0, 1, 2, …), not {version!r}.")
