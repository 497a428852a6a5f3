"""One model's view of one ledger, turn by turn."""

from collections.abc import Mapping

from ccs_core.forks import mutex
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.seen import Seen, join
from ccs_core.views.engine import Engine
from ccs_core.views.lease import Fences
from ccs_core.views.lost import LostView

PENDING = "\x1fpending"

NOTHING = "\x1fnothing"
"""Resume from this to start empty, whatever the session has saved."""


class Turns:
    """`shown` is what the model had seen at its last call, and every tool call starts from it.

    What those calls see waits in `pending` until the next model call, when their results reach
    the model. So no call can make a sibling look fresh, even if they run one after the other.
    """

    def __init__(self, engine: Engine, name: str, session: str | None, resume: str | None) -> None:
        self.engine = engine
        self.fences = Fences()
        self._name = name
        self._session = session
        self._mutex = mutex()
        self._lent: dict[str, Seen] = {}
        self.shown: dict[str, Seen] = {}
        self.pending: dict[str, Seen] = {}
        self.overheard: dict[str, Seen] = {}
        """What other agents have seen in a chat that this one's model gets too. It isn't saved."""
        self.lost: LostView | None = None
        self.found = False
        """The ledger knows the session or the checkpoint that the view started from."""
        if (start := resume or session) and start != NOTHING:
            saved = engine.ledger.saved_views
            self.found, lost = saved.marks(start, name)
            if self.found:
                self.shown = saved.load(start, name)
                self.pending = saved.load(start, name + PENDING)
                self.lost = LostView(name, engine.ledger.url) if lost else None
                self.begin_run()
        if resume and session:
            self._copy_to(session, marking_empty=False)

    def lose(self, *, warn: bool = True, sure: bool = True) -> None:
        """The model has seen more than the ledger knows of. That is saved with the view.

        If that is only likely, the warning waits until it costs a write.
        """
        with self._mutex:
            if self.lost is None:
                ledger = self.engine.ledger
                if self._session:
                    ledger.saved_views.mark(self._session, self._name, empty=False, lost=True)
                self.lost = LostView(self._name, ledger.url, warned=not warn)
                if sure:
                    self.lost.warn()

    def begin_run(self) -> None:
        with self._mutex:
            for table in (self.shown, self.pending):
                unread = [key for key, seen in table.items() if not seen.looked]
                table.update({key: table[key]._replace(earlier_run=True) for key in unread})

    def starting_point(self) -> dict[str, Seen]:
        with self._mutex:
            read = {key: seen for key, seen in self.overheard.items() if seen.looked}
            return read | self.shown | self._lent

    def collect(self, outcome: Mapping[str, Seen]) -> None:
        """Take in what a tool call saw."""
        with self._mutex:
            self.revise({key: join(self.pending.get(key), seen) for key, seen in outcome.items()})

    def revise(self, outcome: Mapping[str, Seen | None]) -> None:
        """Replace what was collected for these keys, for adapters that can't see a call end."""
        with self._mutex:
            try:
                self._change(PENDING, outcome)
            except LedgerError as error:
                # The tool's writes stand, so it must not fail now. `begin` saves this, or raises.
                log.warning("A view was not saved after its tool call: %s", error)
                _update(self.pending, outcome)

    def begin(self) -> None:
        """The model is about to see the results of its calls."""
        with self._mutex:
            self._lent = {}
            if self.lost:
                self.lost.begin_turn()
            heard = {key: seen._replace(refused=False) for key, seen in self.pending.items()}
            self._change("", self._with_repairs(heard))
            self._change(PENDING, dict.fromkeys(self.pending))

    def show(self, changes: Mapping[str, Seen], *, lasting: bool = True) -> None:
        """The model sees this in its coming prompt: for good, or in that prompt only."""
        with self._mutex:
            if not lasting:
                self._lent.update(self._with_repairs(changes))
                return
            # Being shown a key supersedes what earlier calls saw of it.
            changes = self._with_repairs(changes)
            self._change(PENDING, dict.fromkeys(self.pending.keys() & changes))
            self._change("", changes)

    def _with_repairs(self, changes: Mapping[str, Seen]) -> dict[str, Seen]:
        """Only a write settles a refusal, so it outlasts each way of being shown the key."""
        kept = dict(changes)
        for key, seen in changes.items():
            waiting = self.pending.get(key)
            old = waiting if waiting and (waiting.repair or waiting.wrote) else self.shown.get(key)
            if old and old.repair and not (seen.repair or seen.wrote):
                kept[key] = seen._replace(repair=old.repair)
        return kept

    def checkpoint(self, label: str) -> None:
        self._copy_to(label, marking_empty=True)

    def _copy_to(self, label: str, *, marking_empty: bool) -> None:
        with self._mutex:
            saved = self.engine.ledger.saved_views
            empty = marking_empty and not (self.shown or self.pending)
            saved.mark(label, self._name, empty=empty, lost=self.lost is not None)
            for part, table in (("", self.shown), (PENDING, self.pending)):
                gone = dict.fromkeys(saved.load(label, self._name + part))
                saved.save(label, self._name + part, {**gone, **table})

    def _change(self, part: str, changes: Mapping[str, Seen | None]) -> None:
        table = self.pending if part else self.shown
        changes = {key: seen for key, seen in changes.items() if table.get(key) != seen}
        if self._session:
            self.engine.ledger.saved_views.save(self._session, self._name + part, changes)
        _update(table, changes)


def _update(table: dict[str, Seen], changes: Mapping[str, Seen | None]) -> None:
    for key, seen in changes.items():
        if seen is None:
            table.pop(key, None)
        else:
            table[key] = seen
