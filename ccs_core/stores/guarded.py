"""`guard_store`: the guard around a dict, a table, or any other store of the user's own."""

import os
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ccs_core.concurrency import Uncopied, keep_off_loop, twin
from ccs_core.core import CoherenceAdapterCore, check_core, is_open, require_one_ledger
from ccs_core.forks import mutex
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Record
from ccs_core.protocol.values import ABSENT, check_label
from ccs_core.stores.claims import claim_storage, warn_of_a_rival
from ccs_core.stores.functions import Functions, FunctionSource, Item, item_of, name_of
from ccs_core.stores.in_place import record_write
from ccs_core.stores.tools import StoreTools
from ccs_core.views.current import acting
from ccs_core.views.view import View, writer_of

_mutex = mutex()
_unnamed: "WeakValueDictionary[object, GuardedStore]" = WeakValueDictionary()
"""By a mapping's id, or by the `load` function. Guarding either again gives the same store."""


def guard_store(
    mapping: MutableMapping[Any, Any] | None = None,
    /,
    *,
    load: Callable[[Any], Any] | None = None,
    store: Callable[[Any, Any], object] | None = None,
    remove: Callable[[Any], object] | None = None,
    keys: Callable[[], Any] | None = None,
    core: CoherenceAdapterCore | None = None,
    name: str | None = None,
    path: str | os.PathLike[str] | None = None,
) -> "GuardedStore":
    """Guard a mapping, or a store behind three functions, which may be sync or async.

    `load(item)` returns the value or `MISSING`, `store(item, value)` creates or replaces it, and
    `remove(item)` deletes it. They are called from any thread. `keys()` lists the items.

    All who share a store must give the same `name`, or the `path` of its file or folder.
    """
    check_core(core)
    if name is not None:
        check_label("A store's name", name)
    if isinstance(mapping, MutableMapping) and not (load or store or remove or keys):
        functions = Functions.of(mapping)
    elif mapping is None and callable(load) and callable(store) and callable(remove):
        functions = Functions(load, store, remove, keys)
    else:
        raise InvalidInput(
            "guard_store takes either a mutable mapping, or all of the functions load=, store= "
            "and remove=."
        )
    if name is not None or path is not None:
        return GuardedStore(functions, core, name, None if path is None else Path(path))
    if not isinstance(mapping, dict):
        warn_once(
            "guard_store was given no name= or path=, so this store's versions and history last "
            "only as long as this process, and other processes take no turns with it."
        )
    identity = functions[:3] if mapping is None else id(mapping)
    with _mutex:
        first = _unnamed.get(identity)
        if first is None or not is_open(first.core):
            first = _unnamed[identity] = GuardedStore(functions, core, None, None)
            return first
    if core:
        require_one_ledger("This store", first.core.engine, core.engine)
    again = GuardedStore(functions, core or first.core, first._source.name, None)
    again._first = first
    return again


class GuardedStore(Uncopied):
    """Inside a guarded tool call it acts for the calling agent, and elsewhere as one view.

    The methods are a `View`'s, with an item in place of a key. Each has an async twin.
    """

    def __init__(
        self,
        functions: Functions,
        core: CoherenceAdapterCore | None,
        name: str | None,
        path: Path | None,
    ) -> None:
        self.core, name = claim_storage("store", core, name=name, path=path)
        shared = self.core.engine
        self._source = FunctionSource(name, functions, shared.ledger, shared.policy.limits)
        self._engine = shared.through(self._source)
        self._engine.keyspace.share(self._source)
        self._own_view = View(replace(writer_of(self.core.agent("store")), engine=self._engine))
        self._first: GuardedStore | None = None
        """Never read. It keeps the store that gave this one its name in `_unnamed`."""
        warn_of_a_rival(name, self.core, self._source)
        keep_off_loop(self._recover)

    def _recover(self) -> None:
        with suppress(Exception):  # The store may not be set up yet. An item's next use sees to it.
            self._engine.keyspace.finish(self._source)

    def key(self, item: Item) -> str:
        """The item's key in the ledger, for `effects=`, `core.restore` and the `ccs` commands."""
        return self._source.key(name_of(item))

    def read(self, item: Item) -> Record:
        """The current value. An absent item has `exists=False` and `value=None`."""
        return self._named(self._view().read(self.key(item)))

    def write(self, item: Item, value: Any, *, force: bool = False) -> Record:
        """Raises `StaleView`, with the repair in `merged`, if the item has moved since its read."""
        return self._stored(self._view().write(self.key(item), value, force=force))

    def update(self, item: Item, fn: Callable[[Any], Any]) -> Record:
        """Store `fn(current value)`, with None for an absent item. `fn` runs again after a race."""
        return self._stored(self._view().update(self.key(item), fn))

    def append(self, item: Item, value: Any) -> Record:
        """Add text to text, or anything to a list. Never stale."""
        return self._stored(self._view().append(self.key(item), value))

    def append_line(self, item: Item, line: str) -> Record:
        """Add a line of its own, whether or not the text's last line was ended. Never stale."""
        return self._stored(self._view().append_line(self.key(item), line))

    def edit(self, item: Item, old: str, new: str) -> Record:
        """Replace the one `old` in the current text. Raises `EditMismatch` if there isn't one."""
        return self._stored(self._view().edit(self.key(item), old, new))

    def forget(self, item: Item, *, purge: bool = False, force: bool = False) -> Record:
        """Remove the item. `purge` also erases its old and refused values from the ledger."""
        return self._stored(self._view().forget(self.key(item), purge=purge, force=force))

    def keys(self, prefix: str = "") -> list[Any]:
        """The items that exist, in order. Listing an item is not reading it."""
        keys = self._view().keys(self._source.prefix + prefix)
        return [item_of(self._source.item(key)) for key in keys]

    def history(self, item: Item) -> list[Record]:
        """The versions that retention has kept, oldest first."""
        self._engine.keyspace.head(self.key(item))
        return list(map(self._named, self.core.history(self.key(item))))

    def found(self, hits: Iterable[Any]) -> dict[Any, Record]:
        """Count a search's hits as read. Show the records that this returns: an index may lag."""
        keys = {self.key(item): item for item in hits}
        heads = self._engine.keyspace.heads(keys)
        writer_of(self._view()).found(self._source.prefix, [heads[key] for key in keys])
        return {item: self._named(heads[key].record()) for key, item in keys.items()}

    def tools(
        self,
        *,
        reads: Mapping[str, Any] | None = None,
        writes: Mapping[str, Any] | None = None,
        edits: Mapping[str, Any] | None = None,
    ) -> StoreTools:
        """For `coherent(..., stores=)`: tool name → how a call of that tool names its item.

        That is an argument's name, `store.key(item)` for a fixed item, or a function of the
        tool's arguments. `edits` work from the current value, and so are never stale.
        """
        return StoreTools(self._engine, self._source, reads or {}, writes or {}, edits or {}, self)

    aread = twin(read)
    awrite = twin(write)
    aupdate = twin(update)
    aappend = twin(append)
    aappend_line = twin(append_line)
    aedit = twin(edit)
    aforget = twin(forget)
    akeys = twin(keys)
    ahistory = twin(history)
    afound = twin(found)

    def __repr__(self) -> str:
        return f"<GuardedStore {self._source.name!r} on {self.core.url}>"

    def _view(self) -> View:
        self._engine.keyspace.share(self._source)
        call = acting.get()
        return self._own_view if call is None else call.view_on(self._engine)

    def _named(self, record: Record) -> Record:
        return replace(record, key=item_of(self._source.item(record.key)))

    def _stored(self, record: Record) -> Record:
        """A store may give a value back in another form. That is our write, and no peer's."""
        ledger, key = self._engine.ledger, record.key
        with ledger.locks.hold([key]):
            head, found = ledger.head(key), self._engine.keyspace.load(key)
            if head.version != record.version or head.unfinished or found == head.payload:
                return self._named(record)
            kept = record_write(writer_of(self._view()), head, found, whole=False).record()
        before = next(ledger.versions.newest_first(key, before=record.version), None)
        alike = str(kept.value or "").strip() == str(record.value or "").strip()
        if found == (before.payload if before else ABSENT) and not alike:
            raise InvalidInput(
                f"The store {self._source.name!r} took a write of {self._named(record).key!r}, yet "
                f"load shows no change. Does it commit? The write is version {record.version}."
            )
        return self._named(kept)
