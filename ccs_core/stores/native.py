"""A framework's own store, whose methods stay in use: each is judged first, and then runs.

    def update(id, text):   # In the place of the framework's method.
        return store.save(id, text, lambda text: original(id, text))

The function is how the write-through applies that write, so the framework does all that it would
have done, and gets the merged value if there is one. Reads run as they are, and `saw` counts them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from ccs_core.concurrency import HomeLoop, Uncopied
from ccs_core.core import CoherenceAdapterCore
from ccs_core.ledger.model import Head, new_id
from ccs_core.protocol.records import Author
from ccs_core.protocol.values import ABSENT, Payload
from ccs_core.sources.source import MISSING, Source
from ccs_core.stores.claims import claim_storage, warn_of_a_rival
from ccs_core.stores.declared import After, DeclaredTools, Use
from ccs_core.stores.in_place import check_write, finish_write
from ccs_core.views.change import Change, Tool
from ccs_core.views.current import acting
from ccs_core.views.policy import StalePolicy
from ccs_core.views.view import writer_of
from ccs_core.views.writer import Writer

_VERSIONS = 32
"""How far back a value that was read is looked for."""


@dataclass
class _OwnCall:
    call: Callable[[Any], object]
    result: Any = None


class NativeStore(Source, Uncopied):
    """A subclass has `load`. It has `store` and `remove` to finish a write that was interrupted."""

    def __init__(
        self,
        kind: str,
        core: CoherenceAdapterCore | None,
        *,
        name: str | None = None,
        path: Path | None = None,
        server: str | None = None,
        part: str = "",
        on_stale_write: StalePolicy | None = None,
    ) -> None:
        """This blocks. The storage is as for `claim_storage`; `part` names one store in it."""
        self.core, name = claim_storage(kind, core, name=name, path=path, server=server)
        super().__init__(name + part, self.core.engine.policy.limits)
        self.engine = self.core.engine.through(self)
        self.engine.keyspace.share(self)
        self.wait_for = HomeLoop().wait_for
        """For the store's async methods."""
        self.on_stale_write = on_stale_write
        self._own = Writer(self.engine, Author("application", new_id()))
        warn_of_a_rival(self.name, self.core, self)

    @property
    def observes(self) -> bool:
        return self.engine.policy.observe_only

    def writer(self) -> Writer:
        """That of the calling agent, or else the store's own."""
        self.engine.keyspace.share(self)
        call = acting.get()
        return self._own if call is None else writer_of(call.view_on(self.engine))

    def head(self, item: str) -> Head:
        return self.engine.keyspace.head(self.key(item))

    def saw(
        self, values: Mapping[str, Any], *, searched: str | None = None, by: Writer | None = None
    ) -> None:
        """Count items as read, each at the version that had the value which its reader got.

        A value may be `MISSING`. `searched` says what was searched, if these are its hits.
        """
        writer, keyspace = by or self.writer(), self.engine.keyspace
        read = {self.key(item): self._payload(item, value) for item, value in values.items()}
        heads = self.engine.ledger.heads(read) if read else {}
        if moved := [key for key, head in heads.items() if head.payload.digest != read[key].digest]:
            heads |= keyspace.heads(moved)
        hits = [self._version_of(heads[key], payload) for key, payload in read.items()]
        writer.found(None if searched is None else self.prefix + searched, hits)

    def _version_of(self, head: Head, payload: Payload) -> Head:
        """Version 0 if we have never met the value. A write from it is then stale."""
        if head.payload.digest == payload.digest:
            return head
        older = self.engine.ledger.versions.newest_first(head.key, before=head.version)
        alike = (
            one.version for one in islice(older, _VERSIONS) if one.payload.digest == payload.digest
        )
        return Head(head.key, next(alike, 0), payload)

    def _payload(self, item: str, value: Any) -> Payload:
        return ABSENT if value is MISSING else self.engine.keyspace.encode(self.key(item), value)

    def save(
        self,
        item: str,
        value: Any,
        call: Callable[[Any], object] | None = None,
        *,
        force: bool = False,
        by: Writer | None = None,
    ) -> Any:
        """Write the item, or forget it if `value` is `MISSING`. Raises `Conflict`.

        Returns what `call` does, which is None if there was nothing to forget.
        """
        writer, own = by or self.writer(), _OwnCall(call) if call else None
        change = self.change(item, value, writer, force=force)
        change.given = own
        writer.commit([change])
        return own and own.result

    def change(self, item: str, value: Any, writer: Writer, *, force: bool = False) -> Change:
        op = "forget" if value is MISSING else "write"
        change = writer.change(self.key(item), op, value, force=force)
        change.on_stale_write = change.on_stale_write or self.on_stale_write
        if writer is self._own and change.caller_saw and not change.caller_saw.looked:
            change.caller_saw = None  # Unlike a model, code holds no value that it only wrote.
        return change

    def record(self, item: str) -> None:
        """The framework has changed the item by itself just now, and there is nothing to judge."""
        with self.engine.ledger.locks.hold([key := self.key(item)]):
            finish_write(self.writer(), key, False, whole=True)
        self._purge_if_gone(key)

    def _purge_if_gone(self, key: str) -> None:
        head = self.engine.ledger.head(key) if self.engine.policy.purge_on_forget else None
        if head and head.version and not head.payload.exists:
            self.engine.ledger.purge({key: head.version})

    def used_by_a_tool(self, item: str, use: Literal["read", "edit", "forget"]) -> DeclaredTools:
        """For `tool_call(..., uses=)`: the tool goes to the store itself, under our lock."""
        self.engine.keyspace.share(self)
        return _OneUse(self, self.key(item), use)

    def apply(self, item: str, value: Any, given: Any, *, again: bool) -> None:
        if isinstance(given, _OwnCall):
            given.result = given.call(value)
        else:
            super().apply(item, value, given, again=again)

    def items(self, prefix: str) -> Iterable[str]:
        """Those that have passed through a guard."""
        return map(self.item, self.engine.ledger.keys(self.prefix + prefix))


def value_of(head: Head) -> Any:
    return head.payload.value() if head.payload.exists else MISSING


class _OneUse(DeclaredTools):
    def __init__(self, store: NativeStore, key: str, use: str) -> None:
        super().__init__(store.engine, store.prefix)
        self._store, self._key, self._use = store, key, use

    def keys(self, call: Tool) -> dict[str, Use]:
        return {self._key: "read" if self._use == "read" else "edit"}

    def before(self, call: Tool, use: Use, writer: Writer, head: Head) -> After | None:
        if use == "read":
            return None
        forgets = self._use == "forget"
        check_write(writer, head, writer.change(head.key, self._use, force=not forgets))

        def after(failed: bool) -> None:
            finish_write(writer, head.key, failed, whole=forgets)
            self._store._purge_if_gone(head.key)

        return after
