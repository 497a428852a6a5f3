"""A stale call of a declared tool runs, and is judged by what it left in the store.

Only the tool knows what it will make of its arguments: `remember(user, fact)` may replace a value
or add to it. Ana read "milk", and Bob made it "milk, eggs":

    the tool leaves "milk, eggs, tea"   it has kept Bob's change, so it stands
    the tool leaves "milk, tea"         Bob's value is put back, and Ana gets the repair
"""

import json
from collections.abc import Mapping
from typing import Any, Self

from ccs_core.ledger.model import Head
from ccs_core.log import log
from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import READ_AGAIN, REFUSED
from ccs_core.sources.write_through import ON_TRIAL
from ccs_core.stores.functions import FunctionSource
from ccs_core.stores.in_place import as_change, check_write, record_write
from ccs_core.stores.snapshot import Snapshot, picture
from ccs_core.views.change import Change
from ccs_core.views.judge import judge
from ccs_core.views.stale import base_of, blind_conflict
from ccs_core.views.writer import Writer


class Trial:
    """Lives under the item's lock, from before the tool runs until `end`."""

    def __init__(self, writer: Writer, source: FunctionSource, head: Head, arguments: str) -> None:
        self._writer, self._source, self._head, self._arguments = writer, source, head, arguments
        self._limits = writer.engine.policy.limits
        self._before = picture(head.payload, self._limits)
        self._snapshot = Snapshot(source, source.item(head.key))
        if head.payload.kept and not writer.engine.policy.observe_only:
            writer.engine.ledger.applies.mark([head], {head.key: ON_TRIAL})

    @classmethod
    def begin(
        cls,
        writer: Writer,
        source: FunctionSource,
        head: Head,
        arguments: Mapping[str, Any],
        *,
        replaces: bool,
    ) -> Self | None:
        """None if the call is not stale. Raises `Conflict` if it must not run, as under a lease."""
        as_text = json.dumps(dict(arguments), default=str)
        change = writer.change(head.key, "call", as_text, force=not replaces)
        if saw := change.caller_saw:
            in_doubt = saw.version != head.version or saw.repair is not None
        else:
            in_doubt = bool(change.lost or blind_conflict(writer.engine, head))
        if replaces and in_doubt and change.lease == head.lease:
            return cls(writer, source, head, as_text)
        check_write(writer, head, change)
        return None

    def end(self, found: Payload, *, failed: bool) -> None:
        """Let what the tool left stand, or take it back and merge or refuse it."""
        writer, head, engine = self._writer, self._head, self._writer.engine
        if found == head.payload:
            engine.ledger.applies.mark([head])
            if failed:
                return
        change = as_change(writer, head, found)
        verdict = judge(engine, change, head)
        objection = verdict.conflict or verdict.unenforced_conflict
        if not (objection or verdict.merged):
            record_write(writer, head, found, whole=not failed)
        elif self._worked_from_the_current_value(change):
            record_write(writer, head, found, whole=False)
        elif objection and engine.policy.observe_only:
            record_write(writer, head, found, whole=not failed, stale=True)
        else:
            with self._source.traffic.gap():
                self._put_back(found)
                self._write_again(change)

    def _write_again(self, change: Change) -> None:
        """The tool has said that it saved, so its model must hear of any failure from us."""
        writer, head = self._writer, self._head
        try:
            if not (change.payload.kept or head.payload.kept):  # The arguments are all we can keep.
                check_write(writer, head, writer.change(head.key, "call", self._arguments))
            writer.commit([change])
        except Conflict:
            raise
        except Exception as error:
            log.error("A stale write of %r was taken back, and then failed: %r", head.key, error)
            failure = Conflict(f"{REFUSED} the write failed. {READ_AGAIN}", key=head.key)
            if writer.report:
                writer.report(head.key, failure)
            raise failure from error

    def _worked_from_the_current_value(self, change: Change) -> bool:
        from ccs_core.protocol.tool_edits import adds_to, builds_on  # Slow to import.

        head, after = self._head, picture(change.payload, self._limits)
        base = change.caller_saw and base_of(self._writer.engine, head.key, change.caller_saw)
        arguments = json.loads(self._arguments)
        if base is None:
            return adds_to(self._before, after, arguments)
        return builds_on(base, self._before, after, arguments)

    def _put_back(self, found: Payload) -> None:
        head = self._head
        if found == head.payload:
            return
        if head.payload.kept:  # Then the next access does it, should we fail.
            self._writer.engine.ledger.applies.mark([head], {head.key: found.digest})
        try:
            self._snapshot.put_back()
        except Exception as error:
            log.error("A stale write of %r is not taken back yet: %r", head.key, type(error))
