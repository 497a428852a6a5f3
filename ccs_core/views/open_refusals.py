"""Follow each refusal of this process to its end: repaired, overridden on purpose, or unsaved."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from ccs_core.forks import mutex
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.records import Author, RefusedWrite
from ccs_core.protocol.values import Payload
from ccs_core.views.unsaved import SETTLED, change_of, unsaved, way_back

if TYPE_CHECKING:
    from ccs_core.protocol.changes import Lack

_KEYS = 4096
_WRITES = 8
"""A refusal is given up on once its writer has written the key so often without settling it."""

How = Literal["repaired", "overridden"]


class Ending(NamedTuple):
    """What a write did about its writer's earlier refusals."""

    lacks_own: "Lack | None" = None
    """What it leaves out of a refused change, the first time that it does."""
    resent: RefusedWrite | None = None
    """It is this refused value again, although that undoes a peer's change."""


class LedgerPast:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def payload(self, key: str, version: int) -> Payload | None:
        return self._ledger.payload(key, version)

    def steps(self, key: str, *, after: int) -> list[tuple[int, Author, bool]]:
        return self._ledger.versions.since(key, after)


def all_unsaved(ledger: Ledger) -> list[RefusedWrite]:
    settled = {one.detail.get("refusal") for one in ledger.trace.events(kind=SETTLED)}
    return unsaved(LedgerPast(ledger), ledger.refusals.writes(skip=settled))


class OpenRefusals:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._past = LedgerPast(ledger)
        self._mutex = mutex()
        self._open: dict[tuple[Author, str], dict[str, int]] = {}
        """For each refusal's id, how many of its writer's writes have passed since."""

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, author: Author, key: str, id_: str) -> None:
        with self._mutex:
            self._open.setdefault((author, key), {}).setdefault(id_, 0)
            oldest = [next(iter(self._open))] if len(self._open) > _KEYS else []
        self._give_up(oldest)

    def wrote(self, author: Author, write: Write) -> Ending:
        """The write has been committed, so nothing here may make it look failed."""
        with self._mutex:
            waiting = self._open.pop((author, write.key), None)
        if not waiting:
            return Ending()
        lacks_own, resent, left = None, None, {}
        with suppress(LedgerError):
            for kept in filter(None, map(self._ledger.refusals.write, waiting)):
                if self._ledger.tombstones(kept.key, after=kept.rested_on or kept.current_version):
                    continue
                change = change_of(self._past, kept)
                if write.changes and change.undoes_peers(write.payload):
                    resent = kept
                if change.is_in(write.payload, own_over=write.over.payload):
                    self._trace(author, kept, write.version, "overridden" if resent else "repaired")
                    continue
                left[kept.id] = waiting[kept.id] + 1
                if left[kept.id] == 1 and change.merges():  # Otherwise it has chosen to give way.
                    lacks_own = change.lacking(write.payload) or lacks_own
        if left:
            with self._mutex:
                self._open.setdefault((author, write.key), {}).update(left)
            self._give_up([(author, write.key)] if min(left.values()) >= _WRITES else [])
        return Ending(lacks_own, resent)

    def decided_again(self, author: Author, keys: Iterable[str]) -> None:
        """A transaction has run again and read these keys, so what it no longer writes is no loss.

        That holds for a write that fell with its transaction, and not for one that was stale.
        """
        waiting = self.of(author)
        with suppress(LedgerError):
            ids = (id_ for key in keys for id_ in waiting.get(key, ()))
            kept = filter(None, map(self._ledger.refusals.write, ids))
            self.settle(author, [one.id for one in kept if one.rested_on == one.current_version])

    def settled_by(self, agent: str) -> set[object]:
        """The ids of the refusals that this agent has settled, in any process."""
        events = self._ledger.trace.events(kind=SETTLED)
        return {event.detail.get("refusal") for event in events if event.agent == agent}

    def settle(self, author: Author, ids: Iterable[str], version: int | None = None) -> None:
        """These refused changes have arrived by another way, such as under another key."""
        for kept in filter(None, map(self._ledger.refusals.write, ids)):
            with self._mutex:
                waiting = self._open.get((kept.author, kept.key), {})
                if waiting.pop(kept.id, None) is not None and not waiting:
                    del self._open[kept.author, kept.key]
            self._trace(author, kept, version, "repaired")
        self._ledger.trace.flush()

    def of(self, author: Author) -> dict[str, list[str]]:
        """Key → the ids of the author's refusals that are still open."""
        with self._mutex:
            return {key: list(ids) for (who, key), ids in self._open.items() if who == author}

    def end(self, author: Author | None = None) -> None:
        """This writer's run is over, or everyone's: log each change that is still unsaved."""
        with self._mutex:
            over = [place for place in self._open if author in (None, place[0])]
        self._give_up(over)

    def _give_up(self, places: Iterable[tuple[Author, str]]) -> None:
        failure = None
        for place in places:
            with self._mutex:
                ids = self._open.pop(place, {})
            try:
                if failure:  # Each try would wait out the timeout again.
                    raise failure
                left = unsaved(self._past, filter(None, map(self._ledger.refusals.write, ids)))
            except LedgerError as error:
                failure = error
                key = place[1]
                log.warning(
                    "There is no telling whether %r's refused write was saved: %s", key, error
                )
                continue
            for kept in left:
                log.warning(
                    "Unsaved: a change by %r to %r was refused and never reached memory. %s",
                    *(kept.author.name, kept.key, way_back(kept)),
                )

    def _trace(self, author: Author, kept: RefusedWrite, version: int | None, how: How) -> None:
        self._ledger.trace.add(event(SETTLED, author, kept.key, version, refusal=kept.id, how=how))
