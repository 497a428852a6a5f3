"""One conversation's or subagent's view of one root. Each hook is a process, so it is all saved."""

import hashlib

from ccs_adapters.claude_code.loading import past_the_limit, without_stamp
from ccs_adapters.claude_code.tools import FileCall
from ccs_core.calls import Guard
from ccs_core.calls.file_news import file_news
from ccs_core.files.managed import ManagedFiles
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol.diff import diff
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.records import EXTERNAL, Version
from ccs_core.protocol.seen import Repair, Seen, Sight, after_read
from ccs_core.protocol.values import ABSENT, Payload, encode
from ccs_core.protocol.wording import NOTICE, quote, quoted_block
from ccs_core.stores.in_place import check_write, record_write
from ccs_core.views.observations import Observations
from ccs_core.views.open_refusals import LedgerPast
from ccs_core.views.sights import sight_after
from ccs_core.views.unsaved import change_of
from ccs_core.views.writer import Writer

_LEASE_SECONDS = 30
_BATCHES = "batches"


class _ModelObservations(Observations):
    def refused(self, key: str, current: int, repair: Repair | None = None) -> None:
        super().refused(key, current)
        if repair and (seen := self.newest(key)):
            self._set({key: seen._replace(repair=repair)})


class Conversation:
    def __init__(self, files: ManagedFiles, session: str, subagent: str | None) -> None:
        self.files = files
        self._engine, self._ledger = files.engine, files.engine.ledger
        self._session = f"claude-code:{session}" + (f":{subagent}" if subagent else "")
        # Roots may share a ledger, and each tells of its own files only.
        self._session += f":{files.folder.name}"
        name = f"claude {session[:8]}" + (f" agent {subagent[:8]}" if subagent else "")
        self._agent = Guard(core=files.core, session=self._session).agent(name, run=session)
        self.turns = self._agent.turns_on(self._engine)
        self._token = hashlib.sha256(self._session.encode()).hexdigest()[:16]
        self._notes_name = f"{name}\x1fcalls"
        self._loaded_name = f"{name}\x1floaded"
        self._notes = self._ledger.saved_views.load(self._session, self._notes_name)
        """The version that each call under way began at, and whether batch ends are reported."""

    def before(self, key: str, call: FileCall) -> None:
        """Raises `Conflict` if the call must not run."""
        if call.use == "read":
            head = self._engine.keyspace.head(key)
            if head.payload.exists:
                self._note({key: Seen(head.version)})
            else:  # The Read is going to fail, and say so.
                self._read(key, head.version, miss=True)
            return
        with self._ledger.locks.hold([key]):
            head = self._engine.keyspace.head(key)
            self._pass_over_stamp(head)
            writer = self._writer(call)
            if head.unfinished:
                raise InvalidInput(f"An interrupted write of {call.path} can't be finished yet.")
            seen = writer.observations.caller_saw(key)
            read = None if self._is_repair(call, seen, head) else seen
            basis = (read and self._ledger.payload(key, read.version)) or head.payload
            op, content = call.proposal(basis.plain())
            # An edit of a file that was never read rests on nothing that could be out of date.
            is_edit = call.use == "edit"
            unread = is_edit and (seen is None or not self.loaded().get(key, seen).looked)
            change = writer.change(key, op, content, force=unread and not (seen and seen.wrote))
            change.asked = change.asked._replace(rereads=is_edit)
            change.model_knows = None if is_edit else change.model_knows
            # No lock outlives this process, so a lease keeps peers off until the tool has run.
            self._note({key: Seen(head.version, wrote=True)})
            other = self._ledger.leases.take(key, self._token, writer.author.name, _LEASE_SECONDS)
            head = head._replace(lease=other and "another's", lease_holder=other and other.holder)
            try:
                check_write(writer, head, change)
            except BaseException:
                self._end_call(key)
                raise
            finally:
                self._save_view(writer, key)

    def _is_repair(self, call: FileCall, seen: Seen | None, head: Head) -> bool:
        """Whether the call, made on the file as it is now, makes the change that was refused."""
        repair = seen.repair if seen and _may_repair(seen, head.version) else None
        refused = repair and self._ledger.refusals.write(repair.refusal)
        if not refused or (result := call.result(head.payload.plain())) is None:
            return False
        change = change_of(LedgerPast(self._ledger), refused)
        return change.is_exactly_in(encode(result, self.files.limits))

    def after(self, key: str, call: FileCall) -> str | None:
        """Record what the call did. Returns words for the model if it left out a change."""
        begun = self._notes.get(key)
        try:
            if call.use == "read":
                self._after_read(key, call, (begun or self._engine.keyspace.head(key)).version)
                return None
            with self._ledger.locks.hold([key]):
                before = self._ledger.payload(key, begun.version if begun else 0) or ABSENT
                warning = self._record(key, call, begun.version if begun else None)
                now = self._ledger.head(key).payload
            too_long = past_the_limit(self.files.name(key), now.plain(), before.plain())
            return "\n".join(filter(None, [warning, too_long, *self._agent.remarks.take()])) or None
        finally:
            self._end_call(key)

    def end_turn(self, *, batch: bool) -> str | None:
        """The model is about to be called. Returns the notice of changed files, if any."""
        for key in self._notes.keys() - {_BATCHES}:  # The user declined these, or they failed.
            self._end_call(key)
        if batch and _BATCHES not in self._notes:
            self._note({_BATCHES: Seen(0)})
        self.turns.begin()
        self.pass_over_stamps()
        return file_news(self._agent, [self.files])

    def pass_over_stamps(self) -> None:
        self.files.catch_up(seen := self.turns.starting_point())
        for status in self._ledger.statuses(seen):
            if status.version != seen[status.key].version:
                self._pass_over_stamp(self._ledger.head(status.key))

    def _pass_over_stamp(self, head: Head) -> None:
        """A version that differs only in its `modified:` stamp makes nobody stale."""
        seen = self.turns.shown.get(head.key)
        old = seen and seen.version != head.version and self._ledger.payload(head.key, seen.version)
        if seen and old and old != head.payload and _unstamped(old) == _unstamped(head.payload):
            self.turns.show({head.key: seen._replace(version=head.version)})

    def loaded(self) -> dict[str, Seen]:
        """The versions that were in the first prompt. They are `looked` once a Read follows."""
        return self._ledger.saved_views.load(self._session, self._loaded_name)

    def note_loaded(self, versions: dict[str, Seen]) -> None:
        self._ledger.saved_views.save(self._session, self._loaded_name, versions)

    def sight_of(self, head: Head, shown: str, before: Seen | None) -> Sight | None:
        return sight_after(self._engine, head, before, [shown])

    def trace_read(self, key: str, version: int, sight: Sight | None, **detail: bool) -> None:
        author, trace = self._agent.author, self._ledger.trace
        trace.add(event("read", author, key, version, None, **detail))
        if not detail.get("miss"):
            part = {"partial": True} if sight else {}
            trace.add(
                event("shown", author, key, version, None, via="client", reached=True, **part)
            )

    def _after_read(self, key: str, call: FileCall, version: int) -> None:
        head = Head(key, version, self._ledger.payload(key, version) or ABSENT)
        text = None if key.endswith(".ipynb") else text_of(head.payload)  # It is shown as cells.
        before = self.turns.pending.get(key) or self.turns.shown.get(key)
        self._read(key, version, self.sight_of(head, call.shown(text), before) if text else None)
        if (loaded := self.loaded().get(key)) and not loaded.looked:
            self.note_loaded({key: loaded._replace(looked=True)})

    def _read(self, key: str, version: int, sight: Sight | None = None, **detail: bool) -> None:
        seen = {key: after_read(None, version, sight)}
        # The model sees a result when its batch ends, but older versions never say when that is.
        self.turns.collect(seen) if _BATCHES in self._notes else self.turns.show(seen)
        self.trace_read(key, version, sight, **detail)

    def _record(self, key: str, call: FileCall, begun: int | None) -> str | None:
        head, writer = self._ledger.head(key), self._writer(call)
        begun = head.version if begun is None else begun
        found = self._engine.keyspace.load(key)
        before = self._ledger.payload(key, begun) or ABSENT
        meant = None if found == before else call.result(before.plain())
        mine = found if meant is None else encode(meant, self.files.limits)
        mine = found if _same_text(mine, found) else mine
        since = [*self._ledger.newest_first(key, after=begun)][::-1] if head.version > begun else []
        # A watcher or a reader may have met the content first, and taken it for an outside edit.
        early = next((v for v in since if v.writer == EXTERNAL.name and v.payload == mine), None)
        peers = [v for v in since if early is None or v.version < early.version]
        whole = call.use == "write"
        if early is not None:
            previous = peers[-1].version if peers else begun
            writer.observations.wrote(key, previous, early.version, whole=whole and not peers)
        elif not peers:  # If a formatter or the user changed it further, that is the next version.
            repaired = _may_repair(writer.observations.caller_saw(key), head.version)
            record_write(writer, head, mine, whole=whole or repaired)
        elif not head.unfinished:
            record_write(writer, head, found, whole=False)
        self._engine.keyspace.head(key)
        self._save_view(writer, key)
        overwritten = whole and peers and (early is not None or found == mine != head.payload)
        return self._warn(key, begun, peers[-1]) if overwritten else None

    def _warn(self, key: str, begun: int, lost: Version) -> str:
        author = self._agent.author
        self._ledger.trace.add(event("overwrote", author, key, lost.version, begun))
        before = self._ledger.payload(key, begun) or ABSENT
        changes = diff(before, lost.payload).text if lost.payload.exists else "It was deleted."
        return (
            f"{NOTICE} {quote(lost.writer)} changed {quote(self.files.name(key))} while your "
            f"Write was waiting, and your Write replaced that (version {lost.version}, kept in "
            "the history). Read the file again and put the change back."
        ) + quoted_block("The change", changes)

    def _writer(self, call: FileCall) -> Writer:
        observations = _ModelObservations(self.turns.starting_point())
        tool = self._agent.tool_call(call.tool, None, call.inputs)
        return Writer(self._engine, self._agent.author, observations, tool=tool)

    def _save_view(self, writer: Writer, key: str) -> None:
        """Save it now, since a batch's writes run in order and each may build on the last."""
        seen = writer.observations.newest(key)
        if seen is None or seen == self.turns.shown.get(key):
            return
        waiting, shown = self.turns.pending.get(key), self.turns.shown.get(key)
        if _BATCHES in self._notes and shown and seen.repair not in (None, shown.repair):
            self.turns.collect({key: seen})  # The model hears of a refusal when the batch ends.
            return
        self.turns.show({key: seen})
        if waiting and waiting.version > seen.version:
            self.turns.collect({key: waiting})

    def _end_call(self, key: str) -> None:
        if (note := self._notes.get(key)) is not None:
            if note.wrote:
                self._ledger.leases.release(key, self._token)
            self._note({key: None})

    def _note(self, changes: dict[str, Seen | None]) -> None:
        self._ledger.saved_views.save(self._session, self._notes_name, changes)
        self._notes = {k: v for k, v in (self._notes | changes).items() if v is not None}


def _may_repair(seen: Seen | None, version: int) -> bool:
    """Whether a refusal has shown the model how its change goes into this version."""
    return bool(seen and seen.repair and seen.repair.offered and seen.repair.over == version)


def _same_text(meant: Payload, found: Payload) -> bool:
    """A tool may trim the white space at the ends of the lines that it writes."""
    if found.kind != "text" or meant.kind != "text":
        return meant == found
    first, second = (
        [line.rstrip() for line in without_stamp(p.plain()).rstrip().split("\n")]
        for p in (meant, found)
    )
    return first == second


def _unstamped(payload: Payload) -> object:
    return without_stamp(payload.plain()) if payload.kind == "text" else payload
