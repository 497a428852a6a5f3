"""One model's turns and tool calls in a graph, and how they meet what the graph's nodes saw."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol, Self

from langchain_core.messages import ToolMessage

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.graph_run import GraphRun
from ccs_adapters.langgraph.messages import tool_messages
from ccs_adapters.langgraph.positions import Position
from ccs_core import Conflict, View
from ccs_core.calls import GuardedAgent, ToolCall
from ccs_core.calls.turns import Turns
from ccs_core.kit import Engine, Payload, Seen, StockTool, mutex, normalised
from ccs_core.protocol.seen import join
from ccs_core.views.observations import Fork

_WORD = re.compile(r"[a-z]{3,}|\d+")


class Step(Protocol):
    """The task in which a model or a tool is called."""

    run: GraphRun
    position: Position
    writes: Any


class Conversation:
    def __init__(self, agent: GuardedAgent, *, hooked: bool, new: bool) -> None:
        self.agent = agent
        self.hooked = hooked
        """Its tool calls pass through our hook. Otherwise only the store hears of them."""
        self.refused: set[str] = set()
        self._new = new
        self._mutex = mutex()
        self._step: tuple[object, int | None] | None = None
        self._sees_model_calls = False
        self._calls: list[Call] = []

    def begin_turn(self, task: Step, engines: Iterable[Engine]) -> None:
        """The model is about to be called in `task`."""
        with self._mutex:
            self._sees_model_calls = True
            self._end_turn()
            for engine in engines:
                self.take_from_nodes(task, engine)

    def admit(self, call: "Call") -> None:
        """Where we see no model call, a tool call in a new step shows that there was one."""
        with self._mutex:
            step = call.task.position.invocation, call.task.position.step
            if step != self._step and not self._sees_model_calls:
                self._end_turn()
            self._step = step
            self._calls.append(call)

    def _end_turn(self) -> None:
        for call in self._calls:
            if not call.hooked:
                call.settle(call.task.writes)
        self._calls = []
        for turns in self.agent.all_turns():
            turns.begin()

    def take_from_nodes(self, task: Step, engine: Engine) -> None:
        """What nodes read before this task may be in the prompt, so the model's writes rest on it.

        What other agents read counts only where this one has seen nothing, and shares messages.
        """
        history = task.run.history_on(engine)
        marks = history.all_inherited(task.position)
        with self._mutex:
            known = engine.ledger.instance in self._ledgers()
            if not (marks or known or self.agent.saved):
                return
            turns = self.agent.turns_on(engine)
            if not known:
                turns.begin()
            stamp = task.run.stamp
            if stamp and stamp.is_lost(engine.ledger) and not self._new:
                turns.lose(warn=stamp.take_report(engine.ledger))
            held, shown, lent = turns.starting_point(), {}, {}
            for key, (seen, by_tool, source, _) in marks.items():
                mine = held.get(key)
                if not seen.looked or (mine and (by_tool or mine.version >= seen.version)):
                    continue
                seen = Seen(seen.version, looked=True, wrote=seen.wrote)
                if by_tool:
                    if not self._new:
                        lent[key] = seen
                elif seen.wrote:
                    # A model that reads the key by a tool has not seen a node's write to it.
                    if not (mine and history.was_read_by_a_tool(key)):
                        lent[key] = seen
                elif source is None or source.invocation is task.position.invocation:
                    shown[key] = seen
                else:
                    lent[key] = seen
            turns.show(shown)
            turns.show(lent, lasting=False)

    def _ledgers(self) -> set[str]:
        return {turns.engine.ledger.instance for turns in self.agent.all_turns()}

    def publish(self, call: "Call") -> None:
        """Make what a call has seen so far, and no more, count from the next turn on."""
        with self._mutex:
            for turns, _ in call.forks():
                ledger = turns.engine.ledger.instance
                old, new = call.published.get(ledger, {}), call.outcome(turns)
                changes = {k: new.get(k) for k in old.keys() | new if old.get(k) != new.get(k)}
                call.published[ledger] = new
                call.task.run.history_on(turns.engine).record(call.position, changes)
                if call in self._calls:  # Background work may outlive its turn.
                    joined: dict[str, Seen | None] = dict.fromkeys(changes.keys() | call.withheld)
                    for sibling in self._calls:
                        outcome = sibling.published.get(ledger, {})
                        for key in joined.keys() & outcome:
                            joined[key] = join(joined[key], outcome[key])
                    turns.revise(joined)
                self.refused.update(key for key, seen in new.items() if seen.refused)


class Call(ToolCall):
    """A tool call that knows its place in the graph."""

    def __init__(
        self,
        conversation: Conversation,
        task: Step,
        asked: Mapping[str, Any],
        *,
        hooked: bool,
        stock: StockTool | None = None,
    ) -> None:
        """`asked` is the model's tool call, of which an unhooked one may have only the id."""
        name, arguments = asked.get("name", ""), asked.get("args", "")
        super().__init__(conversation.agent, name, asked["id"], arguments, stock=stock)
        self.conversation = conversation
        self.task: Any = task
        self.hooked = hooked
        self.position = Position(
            id=self.id or "",
            parent=task.position,
            invocation=task.position.invocation,
            started=task.position.started,
            is_call=True,
        )
        self.asked_for: set[str] = set()
        """The keys that the tool got by name, as opposed to among the hits of a search."""
        self.found: set[str] = set()
        self.withheld: set[str] = set()
        self.published: dict[str, dict[str, Seen]] = {}
        self._failed = False
        self._admitted = False
        self._opening = mutex()
        self._open: set[str] = set()

    def view_on(self, engine: Engine) -> View:
        if engine.ledger.instance not in self._open:
            self.admit()
            with self._opening:
                self.conversation.take_from_nodes(self.task, engine)
                self._open.add(engine.ledger.instance)
        return super().view_on(engine)

    def views(self) -> list[View]:
        for engine in self.task.run.engines():
            self.view_on(engine)
        return super().views()

    def begin(self) -> Self:
        if self.agent.saved:
            self.view_on(self.engine)  # Loaded here, so that `core.current()` does no I/O.
        return super().begin()

    def report(self, key: str, conflict: Conflict | None) -> None:
        """With no hook to catch it, a conflict has to find its own way to the model."""
        if conflict and not self.hooked:
            seams.make_tool_error(conflict)
        super().report(key, conflict)

    def answers(self, result: object) -> list[ToolMessage]:
        """The call's own messages in a tool's result, or in a task's writes."""
        return [message for message in tool_messages(result) if message.tool_call_id == self.id]

    def note_result(self, result: object) -> None:
        if self.touched_memory:
            self.result = [message.content for message in self.answers(result)] or None

    def admit(self) -> None:
        with self._opening:
            if not self._admitted:
                self.conversation.admit(self)
                self._admitted = True

    def outcome(self, turns: Turns) -> dict[str, Seen]:
        fork = self._fork(turns)
        outcome = fork.outcome(delivered=not (self._failed or self.refusal))
        return {key: seen for key, seen in outcome.items() if key not in self.withheld}

    def own_reads(self, engine: Engine) -> dict[str, Seen]:
        ledger = engine.ledger.instance
        forks = (fork for turns, fork in self.forks() if turns.engine.ledger.instance == ledger)
        return {k: seen for fork in forks for k, seen in fork.outcome().items() if seen.looked}

    def _fork(self, turns: Turns) -> Fork:
        return next(fork for its_turns, fork in self.forks() if its_turns is turns)

    def settle(self, result: object, *, failed: bool = False) -> None:
        """The call has ended. A search, or a tool that reports an error, may read more than it
        says: that brings the model up to date only if the result shows the change.
        """
        self._failed = failed
        self.note_result(result)
        self.note_what_was_shown()
        messages = self.answers(result)
        erred = any(message.status == "error" for message in messages)
        for turns, fork in self.forks() if messages else ():
            reads = fork.outcome().keys() - fork.outcome(delivered=False).keys()
            hits = self.found - self.asked_for
            doubtful = reads if erred else reads & hits
            for key in doubtful - self.conversation.refused:
                model, read = fork.model_saw(key), fork.newest(key)
                payload = partial(turns.engine.ledger.payload, key)
                if model and read:
                    before, after = payload(model.version), payload(read.version)
                    if not _shows(str([m.content for m in messages]), before, after):
                        self.withheld.add(key)
                elif read and key in hits and _hides(result, payload(read.version)):
                    self.withheld.add(key)
        self.conversation.publish(self)


def _hides(result: object, value: Payload | None) -> bool:
    """Whether a result has not one word of a value that its tool's search came across."""
    if value is None or not value.exists or not value.data.isascii():  # We know only ASCII words.
        return False
    text, words = str(result).lower(), set(_words(value.plain()))
    return bool(words) and not any(word in text for word in words)


def _shows(text: str, before: Payload | None, after: Payload | None) -> bool:
    if before is None or after is None or not after.exists:
        return True
    words = set(_words(after.plain()))
    new = words - set(_words(before.plain()))
    telling = new if any(word.isalpha() for word in new) else words
    return not telling or not telling.isdisjoint(_WORD.findall(normalised(text)))


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _words(part)
    elif isinstance(value, str | int | float):
        yield from _WORD.findall(str(value).lower())
