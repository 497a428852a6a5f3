"""What a `@task`'s or a subgraph's result rests on, when a resumed run replays it.

    facts = store.get(...)           # At first version 1. After the resume, version 2.
    new = rewrite(facts).result()    # Not run again, so this is still made from version 1.
    store.put(..., new)              # Current by version, yet it must keep what 2 added.

So as a task starts a child, what it has read so far is saved under the child's name.
"""

from collections.abc import Mapping
from typing import Protocol

from ccs_adapters.langgraph.loops import Child
from ccs_core.kit import Seen, keep_off_loop, mutex


class ChildReads(Protocol):
    """Where those reads are saved, on one ledger."""

    def read_before(self, child: str) -> Mapping[str, Seen]: ...
    def save_read_before(self, child: str, read: Mapping[str, Seen]) -> None: ...


class Replays:
    """Those of one task's children, on all ledgers."""

    def __init__(self) -> None:
        self._mutex = mutex()
        self._unsettled: list[tuple[Child, ChildReads, Mapping[str, Seen]]] = []
        self._made_from: dict[tuple[ChildReads, str], Seen] = {}

    @property
    def unsettled(self) -> bool:
        return bool(self._unsettled)

    def starts(self, child: Child, history: ChildReads, read: Mapping[str, Seen]) -> None:
        if read:
            self._unsettled.append((child, history, read))
            keep_off_loop(self.settle)

    def made_from(self, history: ChildReads, key: str) -> Seen | None:
        """The oldest read of the key that a replayed result rests on."""
        self.settle()
        return self._made_from.get((history, key))

    def settle(self) -> None:
        """Sort the children into the replayed and the fresh, as far as that can be told by now."""
        with self._mutex:
            for entry in self._unsettled.copy():
                child, history, read = entry
                first = history.read_before(child.name)
                replayed = bool(first) and child.is_replayed()
                if replayed is None:
                    continue
                self._unsettled.remove(entry)
                if replayed:
                    for key, seen in first.items():
                        older = self._made_from.get((history, key), seen)
                        self._made_from[history, key] = min(older, seen, key=lambda s: s.version)
                else:
                    history.save_read_before(child.name, read)
