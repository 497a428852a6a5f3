"""One turn of an `AssistantAgent`: from the messages that it is handed to its reply."""

from collections.abc import Sequence

from autogen_core.model_context import ChatCompletionContext
from autogen_core.tools import ToolResult, Workbench

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.prompts import Prompts
from ccs_adapters.autogen.snapshots import Sent
from ccs_adapters.autogen.tools import Calls, GuardedWorkbench
from ccs_core.calls import GuardedAgent, ToolCall
from ccs_core.kit import REFUSED

SPARE_ROUNDS = 6
"""Enough to read again and write again, three times over."""


class Turn:
    """Rounds spent on getting over a refusal don't count against `max_tool_iterations`.

    With the default of one round, the refusal would otherwise become the agent's reply.
    """

    def __init__(self, agent: GuardedAgent, context: ChatCompletionContext, sent: Sent) -> None:
        self.agent = agent
        self.prompts = Prompts(agent, context, sent)
        self.over = False
        self.recalled = False
        self._rounds = seams.ToolRounds(0, 0)
        self._calls = Calls()
        self._recovering = False
        self._refused = False
        self._refused_keys: set[str] = set()
        self._progressed = False

    def workbenches(self, workbenches: Sequence[Workbench]) -> list[Workbench]:
        return [GuardedWorkbench(w, self.agent, self._calls, self._ended) for w in workbenches]

    def rounds(self, allowed: int) -> seams.ToolRounds:
        self._rounds = seams.ToolRounds(allowed, SPARE_ROUNDS)
        return self._rounds

    def _ended(self, call: ToolCall, result: ToolResult) -> None:
        # A tool in another process, such as an MCP server's, can only refuse in words.
        if call.refusal or (result.is_error and REFUSED in result.to_text()):
            self._refused = True
            seen = (item for _, fork in call.forks() for item in fork.outcome().items())
            self._refused_keys.update(key for key, its in seen if its.refused)
        elif self._recovering and not result.is_error:
            unread = (fork.outcome(delivered=False) for _, fork in call.forks())
            self._progressed |= call.name in self.agent.effects or any(unread)

    def end_round(self) -> None:
        self._recovering = self._refused or (self._recovering and not self._progressed)
        self.prompts.distrust_snapshots = self._refused
        self.prompts.refused_keys, self._refused_keys = self._refused_keys, set()
        self._refused = self._progressed = False
        if self._recovering and not self.agent.engine.policy.observe_only:
            self._rounds.add_one()
