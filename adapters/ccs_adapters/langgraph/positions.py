"""Where in a run something happened, and whether that could have reached another place."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from langgraph.types import Send

from ccs_adapters.langgraph.loops import Scheduled
from ccs_adapters.langgraph.messages import unanswered
from ccs_adapters.langgraph.replays import Replays


class Order(IntEnum):
    CONCURRENT = 0
    EARLIER = 1
    """In an earlier step on another branch, so that it may have come by way of the state."""
    UPSTREAM = 2


@dataclass(eq=False, kw_only=True)
class Position:
    """A node's task, a `@task` or a tool call."""

    id: str
    parent: "Position | None"
    invocation: Hashable
    """The invocation of the graph or subgraph that it belongs to."""
    started: float
    step: int | None = None
    """Only nodes have steps. Whatever else one parent starts is ordered by time."""
    checkpoint: str = ""
    is_call: bool = False
    has_siblings: bool = False
    has_children: bool = False
    rerun: bool = False
    """In the step at which a paused run was resumed."""
    cached: bool = False
    """Its result will go into the graph's cache."""
    replays: Replays | None = None
    bit: int = 0
    upstream: int | None = None
    """The bits of the nodes that led to this one. Unknown unless the graph is wrapped."""
    chain: "tuple[Position, ...]" = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.chain = (*self.parent.chain, self) if self.parent else (self,)
        if self.parent:
            self.parent.has_children = True


def order(source: Position, at: float, reader: Position) -> Order:
    """How what `source` saw at the time `at` stands to `reader`."""
    for theirs, mine in zip(source.chain, reader.chain, strict=False):
        if theirs is mine:
            continue
        if theirs.is_call and mine.is_call:
            return Order.CONCURRENT
        if theirs.step is None or mine.step is None or theirs.invocation != mine.invocation:
            return Order.UPSTREAM if at <= mine.started else Order.CONCURRENT
        if theirs.step >= mine.step:
            return Order.CONCURRENT
        on_my_branch = mine.upstream is None or mine.upstream & theirs.bit
        return Order.UPSTREAM if on_my_branch else Order.EARLIER
    return Order.UPSTREAM  # One of them is a part of the other.


class Wiring:
    """Which tasks led to which, from what each really triggered: edges, `Command`s and `Send`s."""

    def __init__(self) -> None:
        self.step: int | None = None
        self.current: dict[str, tuple[int, int]] = {}
        """Task id → its own bit, and the bits of all that led to it."""
        self.askers: dict[str | None, str] = {}
        """Tool call id → the node whose model made the call."""
        self._tasks: Sequence[Scheduled] = ()
        self._count = 0
        self._channels: dict[str, int] = {}

    def advance(self, step: int, tasks: Sequence[Scheduled]) -> None:
        sent: dict[tuple[str, int], int] = {}
        for task in self._tasks:
            bit, upstream = self.current[task.id]
            for channel, value in task.writes:
                if isinstance(value, Send):
                    packet = value.node, id(value.arg)
                    sent[packet] = sent.get(packet, 0) | bit | upstream
                else:
                    self._channels[channel] = self._channels.get(channel, 0) | bit | upstream
                    for call in () if task.pushed else unanswered(value):
                        self.askers.setdefault(call["id"], task.name)
        everything = (1 << self._count) - 1
        self.step, self._tasks, self.current = step, tasks, {}
        for task in tasks:
            upstream = sent.get((task.name, id(task.input)), 0)
            for channel in task.triggers:
                upstream |= self._channels.get(channel, 0)
            if task.triggers:  # Any further trigger is a join, which may still be filling up.
                self._channels.pop(task.triggers[0], None)
            self.current[task.id] = 1 << self._count, upstream or everything
            self._count += 1
