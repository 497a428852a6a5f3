"""What a node has seen: its own reads first, and else what it inherits."""

from collections.abc import Mapping
from functools import partial

from ccs_adapters.langgraph.history import History
from ccs_adapters.langgraph.positions import Position
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import Payload
from ccs_core.views.observations import Observations


class NodeObservations(Observations):
    """Nothing is copied in, so a node that only reads never pays for the run's past."""

    def __init__(self, history: History, position: Position, tool: Observations | None) -> None:
        """`tool` is the view of the tool call that invoked the node's graph, if one did."""
        super().__init__(save=partial(history.record, position))
        self._history = history
        self._position = position
        self._tool = tool
        self._read: set[str] = set()

    def all(self) -> dict[str, Seen]:
        marks = self._history.all_inherited(self._position)
        return {key: mark.seen for key, mark in marks.items()} | super().all()

    def basis(self, key: str) -> Seen | None:
        own = super().basis(key)
        if own is None:
            mark = self._history.inherited(self._position, key)
            return mark.seen._replace(refused=False) if mark else None
        below = self._history.below(self._position, key)
        return below if below and below.wrote and below.version > own.version else own

    def behind(self, key: str) -> Seen | None:
        """A node runs again from its start after `interrupt()`, so its second read is a peek.

        The answer that it is resumed with may rest on the first.
        """
        shown = self._history.read_before_pause(self._position).get(key)
        basis = self.basis(key)
        if shown and basis and shown.version < basis.version and not basis.wrote:
            return shown
        return self._tool.behind(key) if self._tool else None

    def read(self, versions: Mapping[str, int]) -> None:
        super().read(versions)
        self._read.update(versions)
        if self._tool:
            self._tool.read(versions)

    def wrote(
        self, key: str, previous: int, version: int, *, whole: bool, draft: Payload | None = None
    ) -> None:
        super().wrote(key, previous, version, whole=whole, draft=draft)
        if self._tool:
            self._tool.wrote(key, previous, version, whole=whole, draft=draft)

    def refused(self, key: str, current: int) -> None:
        if seen := self.basis(key):
            self._history.record(self._position, {key: seen._replace(refused=True, told=current)})

    def told(self, versions: Mapping[str, int]) -> None:
        known = {key: self.basis(key) for key in versions}
        self._set({key: seen._replace(told=versions[key]) for key, seen in known.items() if seen})

    def has_read(self, key: str) -> bool:
        return key in self._read or self._history.below(self._position, key) is not None

    def pause(self) -> None:
        own = super().all()
        self._history.pause(self._position, {key: own[key] for key in self._read & own.keys()})
