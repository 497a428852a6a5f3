"""A tool that edits a memory. AutoGen has no delete, so it looks, clears and adds the rest again.

Such a tool works from the current entries, even if its model has missed a change, so its `clear`
passes. But it may have looked and then written its model's outdated list. So when the call ends,
each entry that the model never saw and that the tool did not add again is put back, unless the tool
made its result from what it read. `provenance` tells the two apart.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from autogen_core.memory import MemoryContent

from ccs_adapters.autogen.entries import words
from ccs_adapters.autogen.provenance import left_out_on_purpose


@dataclass
class Edit:
    """What one tool call has done with one memory."""

    known: set[str]
    """The words of each entry that the model had been shown when it asked for the call."""
    given: set[str]
    """The words of each value in the call's arguments."""
    read: set[str] = field(default_factory=set)
    """The words of each entry that the tool has found, by `content` or by `query`."""
    listed: list[MemoryContent] | None = None
    """What the tool last found in `ListMemory.content`."""
    cleared: set[str] = field(default_factory=set)
    """The words of each entry that it cleared. To add one again brings back nothing."""
    unseen: Sequence[MemoryContent] = ()
    """What its last `clear` took that the model had not seen."""
    read_before: frozenset[str] = frozenset()
    """`read` as it was at that `clear`."""
    owed: Sequence[MemoryContent] = ()
    """What it had dropped by an earlier `clear`."""
    only_if_it_adds: bool = False
    """`unseen` came from its model's own calls just before, so a bare `clear` means them too."""
    added: list[str] = field(default_factory=list)

    def dropped(self) -> list[MemoryContent]:
        if self.only_if_it_adds and not self.added:
            return self._not_added(self.owed)
        if not self._not_added([*self.owed, *self.unseen]):
            return []
        unseen = set(map(words, self.unseen))
        meant = left_out_on_purpose(unseen, self.read_before, self.added, self.given)
        return self._not_added([*self.owed, *(e for e in self.unseen if words(e) not in meant)])

    def _not_added(self, entries: Sequence[MemoryContent]) -> list[MemoryContent]:
        return [entry for entry in entries if not any(words(entry) in t for t in self.added)]


@dataclass
class Edits:
    """One tool call's, by memory."""

    own: dict[str, dict[int, str]]
    """By key, each version that the calls of this turn wrote, and the words that it added."""
    by_memory: dict[object, Edit] = field(default_factory=dict)


edits: ContextVar[Edits | None] = ContextVar("ccs_autogen_edits", default=None)
