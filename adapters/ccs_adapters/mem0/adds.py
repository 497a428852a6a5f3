"""One `add`. mem0 searches, asks its model for facts, and inserts those, with no lock.

That takes seconds, so we hold none either. What has happened meanwhile is put right at its end.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import urlencode

from ccs_adapters.mem0 import seams
from ccs_adapters.mem0.records import Records, item_of
from ccs_core import MISSING, CoherenceError, StaleView
from ccs_core.kit import (
    REFUSED,
    Author,
    Notes,
    Write,
    acting,
    is_repeated_in,
    log,
    name_loss,
    new_id,
    normalised,
    quote,
)

running: "ContextVar[Add | None]" = ContextVar("ccs_mem0_add", default=None)

_NO_FACTS = '{"memory": []}'
_AGAIN = "Add it again."
_TWINS = 16


class Add:
    """`begin` it, then `finish` or `fail` it. All three block."""

    def __init__(self, records: Records, messages: Any, options: Mapping[str, Any]) -> None:
        self._records, self._messages, self._scope = records, messages, seams.scope_of(options)
        self._infers = options.get("infer", True) and not options.get("memory_type")
        self._facts: list[str] | None = []
        self._id, self._added = new_id(), f"add {urlencode(self._scope)}"
        self._alive = records.engine.ledger.locks.join(f"\x1fadd {self._id}")

    def begin(self) -> None:
        self._writer = self._records.writer()
        self._refuse_what_was_forgotten()
        self._forgets = self._records.forgets_of(self._scope)
        self._deletes = self._records.deletes_in(self._scope)
        self._last_add = self._records.last(self._added)
        _listen_to(self._records.memory.llm)
        self._alive.try_lock()
        note = {"id": self._id, "scope": self._scope, "agent": self._writer.author.name}
        _begun(self._records).put(self._id, note)

    def _refuse_what_was_forgotten(self) -> None:
        """The calling model still has it in its prompt. Its user may say it again, so only once."""
        writer, ledger = self._writer, self._records.engine.ledger
        start = self._records.prefix + urlencode(self._scope) + "/"
        seen = {k: s for k, s in writer.observations.all().items() if k.startswith(start)}
        for status in ledger.statuses(seen) if seen and acting.get() else ():
            key, then = status.key, seen[status.key]
            if status.exists or status.version == then.version or not then.looked:
                continue
            old, head = ledger.payload(key, then.version), ledger.head(key)
            told = ledger.refusals.ids(key, writer.author, head.version)
            if old and not told and is_repeated_in(old, normalised(str(self._messages))):
                label = quote(self._records.engine.keyspace.label(key))
                words = f"{REFUSED} the memory {label} was deleted after you saw it. Leave it out."
                change = Write(
                    head,
                    self._records.engine.keyspace.encode(key, str(self._messages)),
                    "call",
                    then.version,
                )
                writer.refuse_or_trace(head.conflict(StaleView, words, then.version), [change])

    def on_reply(self, reply: Any) -> Any:
        """From mem0's model."""
        if self._infers:
            self._facts = seams.facts_in(reply)
            if self._is_forgotten() and not self._records.observes:
                return _NO_FACTS
        return reply

    def _is_forgotten(self) -> bool:
        return self._records.forgets_of(self._scope) != self._forgets

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        try:
            added = {item_of(one["id"], self._scope): one for one in result["results"]}
            for item in added:
                self._records.record(item)
            if self._is_forgotten():
                return result | {"results": self._undo(added)}
            self._name_dropped({one["memory"] for one in added.values()})
            return result | {"results": self._without_twins(added)}
        finally:
            self._end()

    def fail(self, error: BaseException) -> None:
        """The error may go to a thread or a task that nobody asks. Bad input goes unnamed."""
        try:
            if not isinstance(error, CoherenceError) and type(error).__name__ != "ValidationError":
                self._name(f"ended in {type(error).__name__}", self._messages)
        finally:
            self._end()

    def _undo(self, added: Mapping[str, dict[str, Any]]) -> list[dict[str, Any]]:
        records, what = self._records, f"An add for {urlencode(self._scope)}"
        if records.observes:
            said = f"{what} was under way during a delete_all, and stored its facts afterwards."
            fix = "Turn observe_only off: they are then dropped."
            name_loss(records.engine, self._writer.author, self._key(), said, fix)
            return list(added.values())
        for item in added:
            records.save(item, MISSING, force=True)
        records.erase(self._scope, [one["id"] for one in added.values()])
        log.warning("%s is not saved: that scope was deleted while it was under way.", what)
        return []

    def _name_dropped(self, saved: set[str]) -> None:
        if self._facts is None:
            self._name(
                "saved nothing: its model's reply was empty, or not the JSON asked for",
                self._messages,
            )
        if self._records.deletes_in(self._scope) != self._deletes:
            # A fact may be missing for that reason, and these messages may repeat it.
            return self._records.erase(self._scope, ())
        for fact in dict.fromkeys(self._facts or ()):
            if fact not in saved and not self._twins(fact):
                self._name("dropped a fact that could not be embedded or inserted", fact)
        return None

    def _without_twins(self, added: Mapping[str, dict[str, Any]]) -> list[dict[str, Any]]:
        """mem0 skips a fact that it has, but two adds that overlap both find it missing."""
        records = self._records
        if not (added and self._infers) or records.observes:
            return list(added.values())
        with records.engine.ledger.locks.hold([self._key()]):
            overlapped = records.last(self._added) != self._last_add
            records.mark(self._added)
            twins = [item for item, one in added.items() if overlapped and self._is_twin(one)]
            for item in twins:
                records.save(item, MISSING, force=True)
        return [one for item, one in added.items() if item not in twins]

    def _is_twin(self, one: dict[str, Any]) -> bool:
        twins = self._twins(one["memory"])
        mine = _metadata(twins.pop(one["id"], {}))
        return any(_metadata(other) == mine for other in twins.values())

    def _twins(self, text: str) -> dict[str, dict[str, Any]]:
        filters = self._scope | {"hash": seams.hash_of(text)}
        found = seams.listed(self._records.memory, filters, _TWINS)
        return {id_: payload for id_, payload in found.items() if payload.get("data") == text}

    def _name(self, what_happened: str, value: Any) -> None:
        said, author = f"An add for {urlencode(self._scope)} {what_happened}.", self._writer.author
        value = (
            None if self._records.engine.policy.purge_on_forget else value
        )  # No delete finds it.
        name_loss(
            self._records.engine, author, self._key(), said, _AGAIN, value=value, kind="failed-save"
        )

    def _key(self, name: str = "add") -> str:
        return self._records.key(item_of(name, self._scope))

    def _end(self) -> None:
        try:
            _begun(self._records).drop(self._id)
        finally:
            self._alive.leave()


def _listen_to(llm: Any) -> None:
    """At each add, since an app may give its memory another model."""
    if not isinstance(ask := llm.generate_response, partial) or ask.func is not _ask:
        llm.generate_response = partial(_ask, ask)


def _ask(original: Any, *args: Any, **kwargs: Any) -> Any:
    reply, add = original(*args, **kwargs), running.get()
    return add.on_reply(reply) if add and kwargs.get("response_format") else reply


def name_the_dead(records: Records) -> None:
    """An add holds a lock of its own for as long as its process lives."""
    notes = _begun(records)
    for _, note in notes.newest(1000):
        alive = records.engine.ledger.locks.join(f"\x1fadd {note['id']}")
        try:
            if alive.try_lock() and notes.get(note["id"]):
                notes.drop(note["id"])
                scope, author = note["scope"], Author(note["agent"], note["id"])
                said = f"An add for {urlencode(scope)} was under way when its process ended."
                key = records.key(item_of("add", scope))
                name_loss(records.engine, author, key, said, _AGAIN, kind="failed-save")
        finally:
            alive.leave()


def _begun(records: Records) -> Notes:
    return Notes(records.engine.ledger.database, f"add {records.name}")


def _metadata(payload: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in payload.items() if not name.endswith("ated_at")}
