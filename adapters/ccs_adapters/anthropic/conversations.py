"""One view for each run of a tool runner, though a server has one tool object for them all."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ccs_adapters.anthropic.seams import Caller
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import file_news, mutex

_REMEMBERED_TURNS = 1000
_LABEL = "anthropic:{}"


class Conversations:
    """An app starts a runner for each message of a chat, with the messages so far. So the view is
    saved under the id of each turn's last command, which the next runner has among its messages.
    """

    def __init__(self, guard: Guard, name: str) -> None:
        self._guard, self._name = guard, name
        self._mutex = mutex()
        self._by_runner: WeakKeyDictionary[object, GuardedAgent] = WeakKeyDictionary()
        self._recent: OrderedDict[str, GuardedAgent] = OrderedDict()
        self._without_runner = guard.agent(name)
        self._turns: WeakKeyDictionary[GuardedAgent, str] = WeakKeyDictionary()

    def enter(self, caller: Caller | None) -> GuardedAgent:
        """The caller's agent, in the turn that the command is a part of. It blocks."""
        if caller is None:
            return self._without_runner
        agent = self._by_runner.get(caller.runner) or self._new(caller)
        with self._mutex:
            agent = self._by_runner.setdefault(caller.runner, agent)
            first, earlier = _turn_of(caller)[0], self._turns.get(agent)
            self._turns[agent] = first
        if first != earlier:
            agent.sent = _since_compaction(caller.messages)
            for turns in agent.all_turns():
                turns.begin()
        return agent

    def leave(
        self, caller: Caller | None, agent: GuardedAgent, *, is_heard: bool, answer: object = ""
    ) -> str | None:
        """After a turn's last command, returns the notice, if the result takes one. It blocks."""
        agent.tracker.handed_over(str(answer))
        if caller and caller.call_id != _turn_of(caller)[-1]:
            for turns in agent.all_turns():  # A turn's commands run in order, each on the last.
                turns.show({k: s for k, s in turns.pending.items() if s.wrote and not s.refused})
            return None
        notice = file_news(agent) if is_heard else None
        if caller and not self._guard.session:
            agent.checkpoint(_LABEL.format(caller.call_id))
        with self._mutex:
            self._recent[caller.call_id if caller else ""] = agent
            if len(self._recent) > _REMEMBERED_TURNS:
                self._recent.popitem(last=False)
        return notice

    def _new(self, caller: Caller) -> GuardedAgent:
        guard, this_turn = self._guard, _turn_of(caller)
        earlier = (id_ for ids in _turns_in(caller.messages) for id_ in ids[-1:])
        last = next((id_ for id_ in earlier if id_ not in this_turn), None)
        label = _LABEL.format(last) if last and not guard.session else None
        is_saved = bool(label and guard.core.engine.ledger.saved_views.marks(label).known)
        agent = guard.agent(self._name, resume=label if is_saved else None)
        with self._mutex:
            before = self._recent.get(last or next(reversed(self._recent), ""))
        if agent.files and before and before.files:
            agent.files.inherit(before.files)
        replies = sum(message.get("role") == "assistant" for message in caller.messages)
        if agent.files and not is_saved and (last or replies > 1):
            agent.files.may_delete_unread = False  # It may know a file from text that we never saw.
        if before and not last:
            _inherit_the_stale(agent, before)
        return agent


def _inherit_the_stale(agent: GuardedAgent, latest: GuardedAgent) -> None:
    """A runner with no commands among its messages may go on from the last one all the same."""
    for theirs in latest.all_turns():
        known = theirs.shown | theirs.pending
        stale = {
            key: known[key]._replace(told=head.version)
            for key, head in theirs.engine.keyspace.heads(known).items()
            if head.payload.exists and head.version != known[key].version
        }
        agent.turns_on(theirs.engine).show(stale)


def _turn_of(caller: Caller) -> list[str]:
    """A command that is run while its message still streams in is a turn of its own."""
    ids = next(_turns_in(caller.messages), [])
    return ids if caller.call_id in ids else [caller.call_id]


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
