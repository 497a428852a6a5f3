"""How a refusal ended: whether the refused change reached memory after all."""

from typing import NamedTuple

from ccs_core.protocol.changes import Delta, Lack
from ccs_core.protocol.records import Author
from ccs_core.protocol.statements import clauses, is_comparable, words
from ccs_core.protocol.values import ABSENT, Payload


class RefusedWrite(NamedTuple):
    id: str
    key: str
    op: str
    code: str
    author: Author
    at: float
    rested_on: int | None
    current_version: int
    payload: Payload

    @property
    def is_whole(self) -> bool:
        """Otherwise it holds an edit's new text, or a tool's arguments."""
        return self.code != "edit_mismatch" and self.op != "call"


class RefusedChange:
    """What a refused write was meant to do to `base`, while peers had made that into `theirs`."""

    def __init__(self, write: RefusedWrite, base: Payload, theirs: Payload) -> None:
        self.write = write
        sides = (base, theirs, write.payload)
        self._comparable = write.is_whole and all(map(is_comparable, sides))
        if not self._comparable:
            base = theirs = ABSENT
        self._own = Delta(base, write.payload if is_comparable(write.payload) else ABSENT)
        self._peers = Delta(base, theirs)

    def is_in(self, after: Payload, *, own_over: Payload | None = None) -> bool:
        """Whether `after` holds the change. `own_over` is what its writer replaced to make it.

        Where both sides changed one thing, no value can show that. So it is enough that the
        refused writer came back and changed that thing again: 6 is refused, and it writes 7.
        """
        own, peers = self._own, self._peers
        redone = own_over is not None and own_over.digest != after.digest
        if own.counts & peers.counts:
            return redone
        if after.digest == self.write.payload.digest:
            return True
        if not is_comparable(after):
            return redone
        value = clauses(after)
        if not self._comparable:
            sought = words(own.added) if self.write.code == "edit_mismatch" else set()
            return redone or (bool(sought) and sought <= words(value))
        lack = own.lacking(value, peers)
        if not lack or own_over is None or not redone:
            return not lack
        if own.removed & peers.removed or not own.before:
            decided = peers.added & clauses(own_over) - value
            return bool(decided) or len(lack.missing) < len(own.added)
        # Code that runs again may put in another time or number than it did at first.
        shapes = {one.shape for one in value - clauses(own_over)}
        return not lack.back and all(one.shape in shapes for one in lack.missing)

    def is_exactly_in(self, value: Payload) -> bool:
        """Whether to make the change to `value` would be to make it twice."""
        own = self._own
        if (
            not self._comparable
            or not own
            or own.counts & self._peers.counts
            or not is_comparable(value)
        ):
            return False
        return not own.lacking_exactly(clauses(value))

    def lacking(self, value: Payload) -> Lack:
        """Empty if there is no telling."""
        if not self._comparable or not is_comparable(value):
            return Lack([], [])
        return self._own.lacking(clauses(value), self._peers)

    def undoes_peers(self, value: Payload) -> bool:
        """Whether it is the refused value again, and drops more than a rival answer."""
        peers, own = self._peers, self._own
        is_rivalry = (
            peers.added.total() <= peers.removed.total() and not peers.removed - own.removed
        )
        return value.digest == self.write.payload.digest and not is_rivalry
