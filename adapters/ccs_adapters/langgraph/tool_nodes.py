"""A node that carries out a model's tool calls by hand.

Providers reject a conversation in which a call has no result. So if such a node is refused, the
refusal becomes the result, as in a `ToolNode`, and the run goes back to the node that asked.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import Runnable
from langgraph.channels import LastValue
from langgraph.pregel import Pregel
from langgraph.types import Command, RetryPolicy

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.messages import unanswered
from ccs_adapters.langgraph.open_calls import OpenCalls
from ccs_adapters.langgraph.runs import Task
from ccs_core import Conflict

_RETURNS = 3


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

    def open_calls(self, task: Task, state: object) -> OpenCalls | None:
        """Those in the node's input that no `ToolNode` of the graph has a tool for."""
        for channel, calls, messages in _calls_in(state):
            calls = [call for call in calls if call["name"] not in self._taken]
            if messages is not None and task.position.has_siblings:  # Which may answer the others.
                calls = [call for call in calls if call["name"] == task.name]
            if calls and channel in self._channels:
                return OpenCalls(channel, calls, messages)
        return None

    def in_place_of_node(
        self, task: Task, config: seams.Config, error: Exception, conflict: Conflict
    ) -> Runnable[Any, Any] | None:
        """What to run so that the calls are answered. None if that isn't up to us."""
        found, graph = task.open_calls, task.graph
        if found is None or graph.loop.writes_of(task.position.id):  # An edge was refused.
            return None
        if self._node.error_handler_node or seams.will_retry(self._policies, config, error):
            return None
        answers: list[Any] = found.refusals(task.calls, conflict)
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
