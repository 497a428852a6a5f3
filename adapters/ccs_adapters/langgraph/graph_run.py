"""What one top-level invocation shares among all its graphs, nodes and tool calls."""

import hashlib
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.memory import InMemorySaver

from ccs_adapters.langgraph import loops
from ccs_adapters.langgraph.history import History, Saving
from ccs_adapters.langgraph.stamps import Stamp
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import Acting, Author, Engine, Observations, new_id, offload, writer_of

_in_memory_savers: WeakKeyDictionary[object, str] = WeakKeyDictionary()


class Authors:
    """The nodes and agents of a top-level invocation, whose refusals stay open until it ends."""

    def __init__(self) -> None:
        self.agents: list[GuardedAgent] = []
        self._nodes: set[tuple[Engine, Author]] = set()

    def add(self, engine: Engine, node: Author) -> None:
        self._nodes.add((engine, node))

    def end(self) -> None:
        for engine, node in list(self._nodes):
            if engine.open_refusals.of(node):
                engine.open_refusals.end(node)
        for agent in self.agents:
            agent.end_run()

    async def aend(self) -> None:
        refused = any(engine.open_refusals.of(node) for engine, node in list(self._nodes))
        if refused or any(agent.with_open_refusals() for agent in self.agents):
            await offload(self.end)


class GraphRun:
    """A top-level invocation, or one inside a tool call, with all its subgraphs."""

    def __init__(
        self,
        loop: loops.Loop,
        guard: Guard,
        path: str,
        outer: "GraphRun | None",
        tool: Acting | None,
    ) -> None:
        self.tool = tool
        """The tool call on whose behalf this run's nodes act."""
        own_id = new_id() if loop.thread is None else label_for(loop.thread)
        self.id: str = outer.id if outer else own_id
        self.thread: str | None = outer.thread if outer else _thread(loop, guard)
        self.resumed: bool = outer.resumed if outer else loop.resumed
        self.authors: Authors = outer.authors if outer else Authors()
        if outer is None:
            loop.at_end(self.authors.end, self.authors.aend)
        self.conversations: dict[str, Any] = {}
        """Each graph's model, by the graph's path."""
        self._histories: dict[str, tuple[Engine, History]] = {}
        self._saving = None
        self.stamp: Stamp | None = outer.stamp if outer else None
        if self.thread:
            self.stamp = self.stamp or Stamp(loop, guard, self.thread)
            session = f"langgraph:{self.thread}{label_for(path)}"
            is_new = not loop.has_history
            self._saving = Saving(session, loop.turn, self.resumed, is_new, self.stamp)

    def history_on(self, engine: Engine) -> History:
        if engine.ledger.instance not in self._histories:
            outer = self.outer_on(engine)
            history = History(engine.ledger, self._saving, outer.all() if outer else {})
            self._histories.setdefault(engine.ledger.instance, (engine, history))
        return self._histories[engine.ledger.instance][1]

    def engines(self) -> list[Engine]:
        """One for each ledger that the run has touched."""
        return [engine for engine, _ in list(self._histories.values())]

    def outer_on(self, engine: Engine) -> Observations | None:
        return writer_of(self.tool.view_on(engine)).observations if self.tool else None


def _thread(loop: loops.Loop, guard: Guard) -> str | None:
    """A name for the thread, if a later run can go on with it."""
    if not loop.saver or loop.thread is None:
        return None
    scope = guard.session
    if isinstance(loop.saver, InMemorySaver):
        scope = _in_memory_savers.setdefault(loop.saver, new_id())
    return label_for(f"{scope}/{loop.thread}" if scope else loop.thread)


def label_for(name: Any) -> str:
    """Thread ids and node names can be anything, and a ledger's labels can't."""
    text = str(name)
    if len(text) <= 120 and text.isprintable():
        return text
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
