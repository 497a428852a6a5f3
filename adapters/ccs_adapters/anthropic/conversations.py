"""One view for each run of a tool runner, though a server has one tool object for them all."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ccs_adapters.anthropic.seams import Caller
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import mutex

_REMEMBERED_CALLS = 10_000


class Conversations:
    def __init__(self, guard: Guard, name: str) -> None:
        self._guard, self._name = guard, name
        self._mutex = mutex()
        self._by_runner: WeakKeyDictionary[object, GuardedAgent] = WeakKeyDictionary()
        self._by_call: OrderedDict[str, GuardedAgent] = OrderedDict()
        self._without_runner = guard.agent(name)
        self._turns: WeakKeyDictionary[GuardedAgent, str] = WeakKeyDictionary()
        self._latest: GuardedAgent | None = None

    def enter(self, caller: Caller | None) -> tuple[GuardedAgent, bool]:
        """The caller's agent, and whether this is the last command of its turn. It blocks."""
        with self._mutex:
            if caller is None:
                return self._without_runner, True
            agent = self._by_runner.get(caller.runner) or self._new(caller)
            self._by_runner[caller.runner] = self._by_call[caller.call_id] = self._latest = agent
            if len(self._by_call) > _REMEMBERED_CALLS:
                self._by_call.popitem(last=False)
            # A call that is run while its message still streams in is a turn of its own.
            ids = next(_turns_in(caller.messages), [])
            ids = ids if caller.call_id in ids else [caller.call_id]
            if self._turns.get(agent) != ids[0]:
                self._turns[agent], agent.sent = ids[0], _since_compaction(caller.messages)
                for turns in agent.all_turns():
                    turns.begin()
            return agent, caller.call_id == ids[-1]

    def _new(self, caller: Caller) -> GuardedAgent:
        """An app starts a runner for each message of a chat, with the messages so far."""
        agent = self._guard.agent(self._name)
        ids = (id_ for turn in _turns_in(caller.messages) for id_ in reversed(turn))
        earlier = next((self._by_call[i] for i in ids if i in self._by_call), None)
        if earlier and caller.call_id not in self._by_call:
            agent.inherit(earlier)
        elif self._latest:  # It may be that chat, with only its text kept. What is stale stays so.
            for theirs in self._latest.all_turns():
                known = theirs.shown | theirs.pending
                heads = theirs.engine.keyspace.heads(known)
                stale = {k: seen for k, seen in known.items() if heads[k].version != seen.version}
                told = {k: seen._replace(told=heads[k].version) for k, seen in stale.items()}
                agent.turns_on(theirs.engine).show(told)
        return agent


def _blocks(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    content = message.get("content")
    blocks = () if content is None or isinstance(content, str) else content
    return [block if isinstance(block, Mapping) else vars(block) for block in blocks]


def _turns_in(messages: Sequence[Mapping[str, Any]]) -> Iterator[list[str]]:
    """The ids of each message's commands, the newest message first."""
    for message in reversed(messages):
        uses = (block for block in _blocks(message) if block.get("type") == "tool_use")
        if ids := [use["id"] for use in uses if use.get("name") == "memory"]:
            yield ids


def _since_compaction(messages: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
    """The model is sent nothing from before a summary that the server has made."""
    for at in reversed(range(len(messages))):
        if any(block.get("type") == "compaction" for block in _blocks(messages[at])):
            return messages[at:]
    return messages
