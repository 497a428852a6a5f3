"""What a node has seen: its own reads first, and else what it inherits."""

from collections.abc import Callable, Mapping
from functools import partial

from ccs_adapters.langgraph.history import History
from ccs_adapters.langgraph.positions import Position
from ccs_core.kit import LostView, Observations, Payload, Repair, Seen


class NodeObservations(Observations):
    """Nothing is copied in, so a node that only reads never pays for the run's past."""

    def __init__(
        self,
        history: History,
        position: Position,
        tool: Observations | None,
        model: str | None,
        lost: Callable[[], LostView | None],
    ) -> None:
        """`tool` is the view of the tool call that invoked the node's graph, if one did.

        `model` names the model whose tool calls the node answers by hand, if it does.
        `lost` asks the ledger, and so waits for a write that needs it.
        """
        super().__init__(save=partial(history.record, position))
        self._find_lost = lost
        self._history = history
        self._position = position
        self._tool = tool
        self._model = model
        self._read: set[str] = set()

    def all(self) -> dict[str, Seen]:
        marks = self._history.all_inherited(self._position)
        return {key: mark.seen for key, mark in marks.items()} | super().all()

    def caller_saw(self, key: str) -> Seen | None:
        own = super().caller_saw(key)
        if own is None:
            mark = self._history.inherited(self._position, key)
            return self._with_repair(key, mark.seen._replace(refused=False)) if mark else None
        below = self._history.below(self._position, key)
        by_a_child = below and below.wrote and below.version > own.version
        return self._with_repair(key, below if below and by_a_child else own)

    def _with_repair(self, key: str, seen: Seen) -> Seen:
        """A repair is its model's, so it counts only in a node that writes for that model."""
        repair = None
        if self._model:
            repair = self._history.repair(self._model, key)
        elif self._tool and (its := self._tool.newest(key)):
            repair = its.repair
        return seen if seen.repair == repair else seen._replace(repair=repair)

    def lost_for(self, key: str) -> LostView | None:
        if self._tool:
            return self._tool.lost_for(key)
        return self._find_lost() if self.caller_saw(key) is None else None

    def peeked(self, key: str) -> bool:
        return key in self._read

    def model_saw(self, key: str) -> Seen | None:
        """A resumed node runs again from its start, so its second read is only a peek.

        The answer to its `interrupt()` may rest on the first, and so may a replayed result.
        """
        history, saw = self._history, self.caller_saw(key)
        if saw and not saw.wrote:
            mark = None if super().caller_saw(key) else history.inherited(self._position, key)
            reader = mark.source if mark else self._position
            shown = history.read_before_pause(self._position).get(key)
            earlier = [shown, reader and history.replayed(reader, key)]
            if older := [seen for seen in earlier if seen and seen.version < saw.version]:
                return self._with_repair(key, min(older, key=lambda seen: seen.version))
        return self._tool.model_saw(key) if self._tool else None

    def read(self, versions: Mapping[str, int]) -> None:
        super().read(versions)
        self._read.update(versions)
        if self._tool:
            self._tool.read(versions)

    def wrote(
        self, key: str, previous: int, version: int, *, whole: bool, draft: Payload | None = None
    ) -> None:
        super().wrote(key, previous, version, whole=whole, draft=draft)
        repair = self._history.repair(self._model, key) if self._model else None
        if self._model and repair and version > repair.over:
            self._history.keep_repair(self._model, key, None)
        if self._tool:
            self._tool.wrote(key, previous, version, whole=whole, draft=draft)

    def refused(self, key: str, current: int, repair: Repair | None = None) -> None:
        if self._model and repair:
            self._history.keep_repair(self._model, key, repair)
        elif self._tool:
            self._tool.refused(key, current, repair)
        if seen := self.caller_saw(key):
            self._history.record(self._position, {key: seen._replace(refused=True, told=current)})

    def told(self, versions: Mapping[str, int]) -> None:
        known = {key: self.caller_saw(key) for key in versions}
        self._set({key: seen._replace(told=versions[key]) for key, seen in known.items() if seen})

    def has_read(self, key: str) -> bool:
        return key in self._read or self._history.below(self._position, key) is not None

    def own_reads(self) -> dict[str, Seen]:
        return {key: seen for key, seen in super().all().items() if key in self._read}

    def pause(self) -> None:
        self._history.pause(self._position, self.own_reads())
