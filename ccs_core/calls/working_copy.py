"""A run's copy of shared state: a dict that tools read and set with no I/O.

Frameworks hand tools such a copy, and save it later. So what a tool does to it is noted, and judged
once the tool has ended, before its model hears the result. A write rests on what its tool read:

    the tool set the key without reading it    on what the model had seen, as any write does
    it read what is still in the copy          on the version that the copy last had from the store
    a parallel tool has replaced that since    on the version that the copy had at the read

Only JSON data is guarded. Any other value is left to the framework.
"""

import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakSet

from ccs_core.calls.copy_writes import commit_all, take_back
from ccs_core.calls.tool_call import ToolCall
from ccs_core.concurrency import caller
from ccs_core.forks import mutex
from ccs_core.sources.source import MISSING
from ccs_core.stores.native import NativeStore, value_of
from ccs_core.views.current import acting
from ccs_core.views.view import writer_of

_UNREAD, _CURRENT, _REFUSED = object(), object(), {"refused": True}
_DATA = (str, int, float, list, tuple, dict)


class _Read(NamedTuple):
    handed: Any
    """The very object, which the tool may change in place."""
    value: Any
    stored: Any


class _Set(NamedTuple):
    call: ToolCall
    name: str
    value: Any
    rests_on: Any


class WorkingCopy(dict[str, Any]):
    """`watch` a call before its tool runs. Afterwards `close` it, `settle`, and `catch_up`.

    Only `settle` and `take_back` block, and may run on another thread than the framework's.
    """

    def __init__(
        self, values: Mapping[str, Any], store: NativeStore, item_of: Callable[[str], str | None]
    ) -> None:
        """`item_of` gives a key's item in the store, or None if the key is not to be guarded."""
        super().__init__(values)
        self.store, self.item_of = store, item_of
        self.stored = {name: _kept(value) for name, value in values.items()}
        """What the store had when the copy was last in step with it."""
        self.known: dict[str, Any] = {}
        """For each key that any code has read: what the store had then, or has from us since."""
        self.read_outside: dict[str, object] = {}
        """The keys that code other than a tool has read, and the task or thread that did."""
        self.passed: dict[str, set[int]] = {}
        """For each key, the versions that tools have made."""
        self.delegated: set[tuple[str, int]] = set()
        """The ledger's keys and versions that agents have written while they ran as tools."""
        self._reads: dict[object, dict[str, _Read]] = {}
        self._written: dict[object, set[str]] = {}
        self._sets: deque[_Set] = deque()
        self._instead: dict[str, Any] = {}
        """What the store has in the place of writes that were refused or merged."""
        self._failed: WeakSet[ToolCall] = WeakSet()
        self._settling = mutex()

    def guards(self, name: str, value: Any) -> bool:
        return self.item_of(name) is not None and (value is MISSING or is_json(value))

    def peek(self, name: str) -> Any:
        """The value or `MISSING`, and no read."""
        return super().get(name, MISSING)

    def is_changed(self, name: str) -> bool:
        """Whether the copy has a value that has not been settled."""
        return not _same(self.peek(name), self.stored.get(name, MISSING))

    def is_in_use(self, name: str) -> bool:
        """Whether a tool has read or written it, and is yet to be settled."""
        waiting = {one.name for one in self._sets.copy()}
        others = [waiting, self._instead, *self._reads.values(), *self._written.values()]
        return any(name in names for names in others)

    def watch(self, call: ToolCall) -> None:
        self._reads[call], self._written[call] = {}, set()

    def is_watching(self, call: object) -> bool:
        return call in self._reads

    def written_by(self, call: ToolCall) -> set[str]:
        return self._written[call]

    @property
    def is_unsettled(self) -> bool:
        return bool(self._sets)

    def close(self, call: ToolCall, *, failed: bool = False) -> set[str]:
        """The tool has ended. Returns the keys that it wrote; none, if it `failed`."""
        for name, read in list(self._reads.get(call, {}).items()):
            if not _same(read.handed, read.value) and self.guards(name, read.handed):
                self._note_write(call, name, read.handed)
        for name, read in self._reads.pop(call, {}).items():
            if name not in self._written[call]:
                self._sets.append(_Set(call, name, _UNREAD, self._rests_on(name, read)))
        written = self._written.pop(call, set())
        if failed:
            self._failed.add(call)
        return set() if failed else written

    def settle(self) -> None:
        """Judge and commit the writes so far, in order. A call hears of its refusals by itself."""
        with self._settling:
            while self._sets:
                call = self._sets[0].call
                batch = list(next(groupby(self._sets.copy(), attrgetter("call")))[1])
                try:
                    if call not in self._failed:
                        self._settle(call, batch)
                finally:
                    for _ in batch:  # Only now, so that `catch_up` leaves their keys alone.
                        self._sets.popleft()

    def _settle(self, call: ToolCall, batch: list[_Set]) -> None:
        store = self.store
        writer = writer_of(call.view_on(store.engine))
        items = {one.name: self.item_of(one.name) or "" for one in batch}
        read = {
            items[name]: self.stored.get(name, MISSING) if rests_on is _CURRENT else rests_on
            for _, name, _, rests_on in reversed(batch)
            if rests_on is not _UNREAD
        }
        store.saw(read, by=writer)
        written = {one.name: one.value for one in batch if one.value is not _UNREAD}
        changes = {n: store.change(items[n], value, writer) for n, value in written.items()}
        changes = {name: one for name, one in changes.items() if one.payload.kept or store.writable}
        self.stored |= {name: written[name] for name in written.keys() - changes.keys()}
        if not changes:
            return
        keys = [change.key for change in changes.values()]
        before = store.engine.keyspace.heads(keys)
        after = commit_all(call, writer, list(changes.values()), before, self.delegated)
        heads = after or store.engine.keyspace.heads(keys)
        for name, change in changes.items():
            head = heads[change.key]
            if after and head.version > before[head.key].version:
                self.passed.setdefault(name, set()).add(head.version)
            if after and name in self.known:
                self.known[name] = value_of(head)
            if head.payload.digest == change.payload.digest:
                self.stored[name] = written[name]
                self._instead.pop(name, None)
            else:
                self.stored[name] = _REFUSED  # So that a write which builds on it is stale too.
                self._instead[name] = value_of(head)

    def take_back(self, names: Iterable[str]) -> None:
        """The framework will never store what has passed for these keys."""
        for name in list(names):
            take_back(self.store, self.item_of(name) or "", self.passed.pop(name, ()))

    def catch_up(self, values: Mapping[str, Any] | None = None) -> None:
        """Take in what `settle` found, and `values`, which the store has now.

        A key with a write that is yet to be settled stays as it is.
        """
        waiting = {one.name for one in self._sets.copy() if one.value is not _UNREAD}
        for name, value in {**(values or {}), **self._instead}.items():
            if name in waiting or _same(value, self.stored.get(name, MISSING)):
                continue
            if name in self._instead or (self.guards(name, value) and not self.is_changed(name)):
                self.take(name, value)

    def take(self, name: str, value: Any) -> None:
        """The store has this now, whatever the copy has."""
        self.stored[name] = _kept(value)
        self._instead.pop(name, None)
        if value is MISSING:
            super().pop(name, None)
        elif not _same(self.peek(name), value):
            super().__setitem__(name, value)

    def _note_read(self, name: str) -> None:
        value, reads = self.peek(name), self._reads.get(acting.get())
        if not self.is_changed(name):
            self.known[name] = self.stored.get(name, MISSING)
        if reads is None:
            self.read_outside[name] = caller()
        elif name not in reads and self.guards(name, value):
            reads[name] = _Read(value, _kept(value), self.stored.get(name, MISSING))

    def _rests_on(self, name: str, read: _Read) -> Any:
        return _CURRENT if self.peek(name) is read.handed else read.stored

    def _note_write(self, call: Any, name: str, value: Any) -> bool:
        """False if it would go over a parallel tool's write, which others must go on seeing."""
        read = self._reads[call].get(name)
        rests_on = self._rests_on(name, read) if read else _UNREAD
        self._written[call].add(name)
        self._sets.append(_Set(call, name, _kept(value), rests_on))
        clashes = read is not None and rests_on is not _CURRENT and not self.store.observes
        if read and not clashes:
            self._reads[call][name] = read._replace(handed=value, value=_kept(value))
        return not clashes

    def __setitem__(self, name: str, value: Any) -> None:
        call = acting.get()
        is_watched = call in self._reads and self.guards(name, value)
        if is_watched and not self._note_write(call, name, value):
            return
        if value is MISSING:
            super().pop(name, None)
        else:
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        if self.peek(name) is MISSING:
            raise KeyError(name)
        self[name] = MISSING

    def __getitem__(self, name: str) -> Any:
        self._note_read(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        found = super().__contains__(name)
        if not found and isinstance(name, str):
            self._note_read(name)
        return found

    def get(self, name: str, default: Any = None) -> Any:
        self._note_read(name)
        return super().get(name, default)

    def read_all(self) -> None:
        """Only a tool's counts: frameworks copy the whole state for ends of their own."""
        for name in list(self) if acting.get() in self._reads else ():
            self._note_read(name)

    def items(self) -> Any:
        self.read_all()
        return super().items()

    def copy(self) -> dict[str, Any]:
        return dict(self.items())

    def update(self, *others: Any, **values: Any) -> None:
        for name, value in dict(*others, **values).items():
            self[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        """Copied or pickled, it is a plain dict."""
        return dict, (dict(super().items()),)


def is_json(value: Any) -> bool:
    """Whether every store gives the value back as it is, or with lists for its tuples."""
    with suppress(RecursionError):
        return _is_json(value)
    return False


def _is_json(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return all(type(name) is str and _is_json(part) for name, part in value.items())
    if kind in (list, tuple):
        return all(map(_is_json, value))
    return value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value))


def _kept(value: Any) -> Any:
    return deepcopy(value) if is_json(value) else value


def _same(one: Any, other: Any) -> bool:
    if one is other or not isinstance(one, _DATA):
        return one is other
    with suppress(Exception):  # Anything may be inside, such as an array that has no truth.
        if one == other:
            return isinstance(one, bool) == isinstance(other, bool)
        return not isinstance(one, str) and json.loads(json.dumps(one)) == json.loads(
            json.dumps(other)
        )
    return False
