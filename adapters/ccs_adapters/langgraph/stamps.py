"""Telling whether the ledger still has what a thread has read.

A run that saves any read raises a counter in the ledger, and stamps the thread's checkpoints with
it. A later run that finds the ledger behind the stamp, or finds another ledger, has lost its view.
A thread that never read anything has no stamp, and so nothing to lose.
"""

from ccs_adapters.langgraph import loops
from ccs_core.calls import Guard
from ccs_core.kit import Ledger, LostView, mutex

# A stamp has each ledger's counter under that ledger's id, and these.
_TURN = "turn"
"""The input for which the thread last read anything."""
_LOST, _REPORTED = "lost ", "reported "
"""Before a ledger's id. The first holds the `_TURN` as it was when the loss was found."""


class Stamp:
    """That of one top-level invocation, with all that it runs."""

    def __init__(self, loop: loops.Loop, guard: Guard, thread: str) -> None:
        self._loop = loop
        self._guard = guard
        self._session = f"langgraph:{thread}"
        self._found = loop.stamp
        self._now = dict(loop.stamp)
        self._mutex = mutex()
        self._checked: set[str] = set()
        self._raised: set[str] = set()
        self._of_nodes: dict[str, LostView] = {}

    def is_lost(self, ledger: Ledger) -> bool:
        """Once it is, it stays so: the old values remain in the thread's messages."""
        with self._mutex:
            if self._found and ledger.id not in self._checked:
                if _LOST + ledger.id not in self._found and self._is_behind(ledger):
                    self._put({_LOST + ledger.id: self._found[_TURN]})
                self._checked.add(ledger.id)
            return _LOST + ledger.id in self._now

    def for_node(self, ledger: Ledger, name: str, *, for_model: bool) -> LostView | None:
        """A node's reads count only until the thread's next input, unless it acts for a model."""
        if not self.is_lost(ledger):
            return None
        if not for_model and self._now[_LOST + ledger.id] != self._loop.turn:
            return None
        with self._mutex:
            lost = self._of_nodes.get(ledger.id)
            if lost is None:
                lost = LostView(name, ledger.url, warned=not self.take_report(ledger))
                self._of_nodes[ledger.id] = lost
        lost.warn()
        if for_model:  # Such a node runs once for each turn of its model.
            lost.begin_turn()
        return lost

    def take_report(self, ledger: Ledger) -> bool:
        """True for the first who asks, in all the thread's runs."""
        with self._mutex:
            first = _REPORTED + ledger.id not in self._now
            self._put({_REPORTED + ledger.id: "yes"})
            return first

    def saved_on(self, ledger: Ledger) -> None:
        """The run has saved a read or a write."""
        with self._mutex:
            if ledger.id not in self._raised:
                self.is_lost(ledger)
                count = ledger.saved_views.count_up(self._session)
                # The graph's own ledger is always named, to tell a further ledger from a new one.
                own = self._guard.core.engine.ledger
                named = {} if own.id in self._now or self.is_lost(own) else {own.id: "0"}
                self._put({**named, ledger.id: str(count), _TURN: self._loop.turn})
                self._raised.add(ledger.id)

    def _is_behind(self, ledger: Ledger) -> bool:
        if ledger.id in self._found:
            return ledger.saved_views.count(self._session) < int(self._found[ledger.id])
        return self._guard.core.engine.ledger.id not in self._found

    def _put(self, changes: dict[str, str]) -> None:
        self._now |= changes
        self._loop.put_stamp(dict(self._now))
