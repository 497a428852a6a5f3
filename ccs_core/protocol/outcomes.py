"""How a refusal ended: whether the refused change reached memory after all."""

from collections import Counter

from ccs_core.protocol.changes import Delta, Lack, Statements
from ccs_core.protocol.merge import Unmergeable
from ccs_core.protocol.records import RefusedWrite
from ccs_core.protocol.repair import propose
from ccs_core.protocol.statements import Statement, clauses, is_comparable, words
from ccs_core.protocol.values import ABSENT, Payload


class RefusedChange:
    """What a refused write was meant to do to `base`, while peers had made that into `theirs`."""

    def __init__(self, write: RefusedWrite, base: Payload, theirs: Payload) -> None:
        self.write = write
        self._sides = sides = (base, theirs, write.payload)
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
        both_counted = own.counts & peers.counts
        if both_counted and not redone:
            return False
        if after.digest == self.write.payload.digest:
            return True
        if not is_comparable(after):
            return redone
        value = clauses(after)
        if not self._comparable:
            sought = words(own.added) if self.write.code == "edit_mismatch" else set()
            return redone or (bool(sought) and sought <= words(value))
        if not own:
            return redone or own.is_in_order(value)
        # Another writer's near words are more likely another fact: "latex" for "penicillin".
        lack = own.lacking_exactly(value) if own_over is None else own.lacking(value, peers)
        if both_counted:
            now = _counted(value, both_counted)
            then = _counted(clauses(own_over or ABSENT), both_counted)
            return now != then and all(one.shape in both_counted for one in lack.missing)
        if not lack or own_over is None or not redone:
            return not lack
        if own.removed & peers.removed or not own.before:
            decided = peers.added & clauses(own_over) - value
            return bool(decided) or len(lack.missing) < len(own.added)
        # Code that runs again may put in another time or number than it did at first.
        shapes = {one.shape for one in value - clauses(own_over)}
        return not lack.back and all(one.shape in shapes for one in lack.missing)

    def is_exactly_in(self, value: Payload) -> bool:
        """Whether `value` already holds the change, word for word."""
        own = self._own
        if not (self._comparable and is_comparable(value)) or own.counts & self._peers.counts:
            return False
        return bool(own) and not own.lacking_exactly(clauses(value))

    def lacking(self, value: Payload) -> Lack:
        """Empty if there is no telling."""
        if not self._comparable or not is_comparable(value):
            return Lack([], [])
        return self._own.lacking(clauses(value), self._peers)

    def merges(self) -> bool:
        try:
            return self._comparable and propose(*self._sides) is not None
        except Unmergeable:
            return False

    def undoes_peers(self, value: Payload) -> bool:
        """Whether it is the refused value again, and drops more than a rival answer."""
        peers = self._peers
        if value.digest != self.write.payload.digest or not peers:
            return False
        one_answer = max(peers.removed.total(), self._own.added.total())
        return self.merges() or peers.added.total() > one_answer


def _counted(value: Statements, shapes: set[Statement]) -> Statements:
    return Counter({one: times for one, times in value.items() if one.shape in shapes})
