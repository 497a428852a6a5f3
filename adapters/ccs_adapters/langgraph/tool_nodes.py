"""A node that carries out a model's tool calls by hand.

Providers reject a conversation in which a call has no result. So if such a node is refused, the
refusal becomes the result, as in a `ToolNode`, and the run goes back to the node that asked.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import Runnable
from langgraph.channels import LastValue
from langgraph.pregel import Pregel
from langgraph.types import Command, RetryPolicy

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.messages import tool_messages, unanswered, with_text
from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.wording import NOTICE

if TYPE_CHECKING:
    from ccs_adapters.langgraph.runs import Task

_RETURNS = 3
_CUT_SHORT = (
    "No result: the step that ran this turn's calls stopped when one of them was refused. "
    "Calls before that one took effect, and later ones did not run."
)


class OpenCalls:
    """The calls that one run of a node is to answer. To the write path it stands for the tool."""

    def __init__(self, channel: str, calls: list[ToolCall], messages: list[Any] | None) -> None:
        """`messages` is the conversation, unless the node was sent its calls alone."""
        self.run = None
        self.channel = channel
        self.calls = calls
        self.messages = messages
        self.name = calls[0]["name"] if len(calls) == 1 else ""
        self.arguments = calls[0]["args"] if len(calls) == 1 else {}
        self._conflicts: dict[str, Conflict] = {}
        self._remarks: dict[str, None] = {}

    def remark(self, words: str) -> None:
        self._remarks[f"{NOTICE} {words}"] = None

    def report(self, key: str, conflict: Conflict | None) -> None:
        if conflict is None:
            self._conflicts.pop(key, None)
        else:
            self._conflicts[key] = conflict

    def refusals(self, task: "Task", conflict: Conflict) -> list[ToolMessage]:
        """An answer to each call, from a node that `conflict` has stopped."""
        refused = [c for c in self.calls if (at := task.calls.get(c["id"])) and at.refusal]
        words = {call["id"]: _CUT_SHORT for call in self.calls}
        if refused or len(words) == 1:
            words[(refused or self.calls)[0]["id"]] = str(conflict)
        else:
            words[self.calls[-1]["id"]] += f" The refusal was:\n{conflict}"
        return [
            ToolMessage(words[c["id"]], name=c["name"], tool_call_id=c["id"], status="error")
            for c in self.calls
        ]

    def add_our_words(self, task: "Task") -> None:
        """To the node's answers: a refusal that it hid, and remarks on the writes that passed."""
        if not (self._conflicts or self._remarks or task.calls):
            return
        ids = {call["id"] for call in self.calls}
        writes = task.graph.loop.writes_of(task.position.id)
        answers = [message for message in tool_messages(writes) if message.tool_call_id in ids]
        for answer in answers:
            if call := task.calls.get(answer.tool_call_id):
                _add(answer, answers, [call.refusal], [call.take_remarks()])
        if answers:
            _add(answers[-1], answers, map(str, self._conflicts.values()), self._remarks)


class ToolAnswers:
    """For one node of a compiled graph."""

    def __init__(
        self, graph: Pregel[Any, Any, Any, Any], node: Any, policies: Sequence[RetryPolicy]
    ) -> None:
        self._node = node
        self._policies = policies
        self._channels = graph.channels
        tool_nodes = (seams.tool_node_in(other.bound) for other in graph.nodes.values())
        self._taken = {name for tools in tool_nodes if tools for name in tools.tools_by_name}

    def open_calls(self, task: "Task", state: object) -> OpenCalls | None:
        """Those in the node's input that no `ToolNode` of the graph has a tool for."""
        for channel, calls, messages in _calls_in(state):
            calls = [call for call in calls if call["name"] not in self._taken]
            if messages is not None and task.position.has_siblings:  # Which may answer the others.
                calls = [call for call in calls if call["name"] == task.name]
            if calls and channel in self._channels:
                return OpenCalls(channel, calls, messages)
        return None

    def in_place_of_node(
        self, task: "Task", config: seams.Config, error: Exception, conflict: Conflict
    ) -> Runnable[Any, Any] | None:
        """What to run so that the calls are answered. None if that isn't up to us."""
        found, graph = task.open_calls, task.graph
        if found is None or graph.loop.writes_of(task.position.id):  # An edge was refused.
            return None
        if self._node.error_handler_node or seams.will_retry(self._policies, config, error):
            return None
        answers: list[Any] = found.refusals(task, conflict)
        if isinstance(self._channels[found.channel], LastValue):
            answers = [*(found.messages or ()), *answers]
        update, asker = {found.channel: answers}, graph.wiring.askers.get(found.calls[0]["id"])
        graph.returns[task.name] += 1
        if asker and not task.position.has_siblings and graph.returns[task.name] <= _RETURNS:
            return seams.returning(self._node, Command(update=update, goto=asker), edges=False)
        return seams.returning(self._node, update, edges=True)


def _calls_in(state: Any) -> Iterator[tuple[str, list[ToolCall], list[Any] | None]]:
    sent = state if isinstance(state, list) else [state]
    if sent and all(isinstance(call, dict) and call.get("type") == "tool_call" for call in sent):
        yield "messages", sent, None
        return
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    for channel, messages in fields.items():
        if isinstance(messages, list) and (calls := unanswered(messages)):
            yield channel, calls, messages


def _add(
    answer: ToolMessage,
    answers: Sequence[ToolMessage],
    refusals: Iterable[str | None],
    remarks: Iterable[str | None],
) -> None:
    for refusal in filter(None, refusals):
        if not any(refusal in other.text for other in answers):
            answer.content, answer.status = with_text(answer.content, refusal), "error"
    for remark in filter(None, remarks):
        answer.content = with_text(answer.content, remark)
