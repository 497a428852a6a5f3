"""One writer's change, and whether some other value holds it.

Say "milk" became "milk, eggs". The change adds the clause "eggs". "milk, eggs, tea" holds it
exactly, "milk and eggs" holds it in other words, and "milk, tea" lacks it.
"""

from collections import Counter
from typing import NamedTuple

from ccs_core.protocol.statements import Statement, clauses, words
from ccs_core.protocol.values import Payload

Statements = Counter[Statement]


class Lack(NamedTuple):
    """What of a change a value doesn't hold."""

    missing: list[Statement]
    """The change added these."""
    back: list[Statement]
    """The change removed these."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.back)


class Delta:
    """The change from one value to another."""

    def __init__(self, before: Payload, after: Payload) -> None:
        self.before, self.after = clauses(before), clauses(after)
        self.added, self.removed = self.after - self.before, self.before - self.after

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)

    @property
    def counts(self) -> set[Statement]:
        """The shapes of the statements in which it may have counted something."""
        replaced = {one.shape for one in self.removed}
        return {one.shape for one in self.added if one.shape in replaced or one.is_quantity}

    def is_in_order(self, value: Statements) -> bool:
        """Whether the value has what the change moved in its new order."""
        if list(self.before) == list(self.after):
            return True
        return [s for s in value if s in self.after] == [s for s in self.after if s in value]

    def lacking_exactly(self, value: Statements) -> Lack:
        added, removed = value - self.before, self.before - value
        return Lack(list(self.added - added), list(self.removed - removed))

    def lacking(self, value: Statements, other: "Delta") -> Lack:
        """Allows for other words, and for a number that has moved on to a third value.

        `other` is a second writer's change, whose words must not pass for this one's.
        """
        missing, back = self.lacking_exactly(value)
        if not missing:
            return Lack(missing, back)
        new = value - self.before - other.added
        moved_on = {one.shape for one in new} & {one.shape for one in self.removed}
        said, theirs, old = words(value - self.before), words(other.added), words(self.before)

        def is_reworded(one: Statement) -> bool:
            own = words(Counter([one])) - theirs
            telling = own - old or own
            numbers = {word for word in telling if word[-1].isdigit()}
            return 2 * len(telling & said) > len(telling) and numbers <= said

        missing = [one for one in missing if not (one.shape in moved_on or is_reworded(one))]
        return Lack(missing, back)
