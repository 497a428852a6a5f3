"""The tool calls that a node carries out by hand, and our words in its answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from langchain_core.messages import ToolCall, ToolMessage

from ccs_adapters.langgraph.messages import tool_messages, with_text
from ccs_core import Conflict
from ccs_core.calls import ToolCall as GuardedCall
from ccs_core.kit import NOTICE

Made: TypeAlias = Mapping[str | None, GuardedCall]
"""The calls that have touched a store, by id."""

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

    def refusals(self, made: Made, conflict: Conflict) -> list[ToolMessage]:
        """An answer to each call, from a node that `conflict` has stopped."""
        refused = [c for c in self.calls if (at := made.get(c["id"])) and at.refusal]
        words = {call["id"]: _CUT_SHORT for call in self.calls}
        if refused or len(words) == 1:
            words[(refused or self.calls)[0]["id"]] = str(conflict)
        else:
            words[self.calls[-1]["id"]] += f" The refusal was:\n{conflict}"
        return [
            ToolMessage(words[c["id"]], name=c["name"], tool_call_id=c["id"], status="error")
            for c in self.calls
        ]

    def add_our_words(self, made: Made, find_writes: Callable[[], object]) -> None:
        """To the node's answers: a refusal that it hid, and remarks on the writes that passed."""
        if not (self._conflicts or self._remarks or made):
            return
        ids = {call["id"] for call in self.calls}
        answers = [one for one in tool_messages(find_writes()) if one.tool_call_id in ids]
        for answer in answers:
            if call := made.get(answer.tool_call_id):
                _add(answer, answers, [call.refusal], [call.take_remarks()])
        if answers:
            _add(answers[-1], answers, map(str, self._conflicts.values()), self._remarks)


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
