"""The capability: both seams, and one view for each conversation."""

from asyncio import Lock
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any, Self, Unpack

import pydantic_ai
from pydantic_ai import RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolCallPart, post_compaction_window
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import DeferredToolRequests

from ccs_adapters.pydantic_ai import messages
from ccs_adapters.pydantic_ai.covered import LINE, agents_from, announce_agent, coherence_of
from ccs_adapters.pydantic_ai.file_tools import stock_tool
from ccs_adapters.pydantic_ai.memory import Memories
from ccs_core.calls import Guard, GuardOptions
from ccs_core.kit import Participant, offload, require_supported

_HOOKS = ("for_run", "wrap_run", "prepare_model_request", "wrap_tool_execute")
_RUN_HERE = ("function", "unapproved")


class Coherence(AbstractCapability[Any]):
    """Guards the agent or the run that it is given to. It takes the options of `coherent`."""

    is_part = False
    """Its agent was wrapped only because another one runs it."""
    _part: Participant
    _memories: Memories
    _catching_up: Lock
    _is_caught_up: bool

    def __init__(self, **options: Unpack[GuardOptions]) -> None:
        parts = {AbstractCapability: _HOOKS}
        require_supported("pydantic-ai-slim", pydantic_ai.__version__, "2.81", "3", parts)
        self.guard = Guard(**options)
        self._met = set[int]()

    def add_to(self, agent: Any) -> None:
        """A built agent takes no more capabilities, but each run does, and all begin in `iter`."""
        begin = agent.iter

        @wraps(begin)
        def iter_guarded(*args: Any, capabilities: Any = None, **kwargs: Any) -> Any:
            given = list(capabilities or ())
            ours = [] if any(isinstance(one, Coherence) for one in given) else [self]
            return begin(*args, capabilities=[*given, *ours], **kwargs)

        vars(agent).update({"iter": iter_guarded, LINE: self})

    def _meet(self, agent: Any) -> None:
        """Unwrapped, an agent that a tool runs would act with its caller's view."""
        for other in agents_from(agent)[1:]:
            if coherence_of(other) is None:
                its = copy(self)
                its.guard, its.is_part = self.guard.without_session(), True
                its.add_to(other)
        announce_agent(agent, self.guard)
        self._met.add(id(agent))

    @classmethod
    def get_serialization_name(cls) -> None:
        """A spec can't hold a core or a store."""

    def get_ordering(self) -> CapabilityOrdering:
        """So that it sees the prompt as it is sent, and others see a refusal as the result."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy(self)
        name = (ctx.agent and ctx.agent.name) or "agent"
        own._part = Participant(self.guard, name, run=ctx.run_id, conversation=ctx.conversation_id)
        own._memories, own._catching_up, own._is_caught_up = Memories(self.guard), Lock(), False
        return own

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        if id(ctx.agent) not in self._met:
            await offload(self._meet, ctx.agent)
        self._history, paused = list(ctx.messages), False
        try:
            result = await handler()
            paused = isinstance(result.output, DeferredToolRequests)
            return result
        finally:
            await self._part.aend(paused=paused)

    async def _catch_up(self, ctx: RunContext[Any]) -> None:
        """At the run's first step, which is a tool call if it resumes after an approval."""
        async with self._catching_up:
            if not self._is_caught_up:
                tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}
                own = [name for name, tool in tools.items() if tool.tool_def.kind in _RUN_HERE]
                calls = messages.calls_in(self._history, own)
                await self._part.acatch_up(calls, continued=bool(self._history))
                await self._memories.open(ctx, self._part.view)
                self._is_caught_up = True

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._catch_up(ctx)
        sent = request_context.messages
        hidden = len(sent) - len(window := post_compaction_window(sent))
        parts = request_context.model_request_parameters.instruction_parts or ()
        instructions = [*(part.content for part in parts), *messages.system_prompts(window)]
        spoken = {at: said for at, said in messages.spoken(sent).items() if at[0] >= hidden}
        words = await self._part.abrief(instructions, list(spoken.values()))
        places = list(spoken)
        added = messages.with_words(sent, {places[at]: text for at, text in words.items()})
        return replace(request_context, messages=added) if words else request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await self._part.aanswered(list(messages.spoken([response]).values()))
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Any,
    ) -> Any:
        await self._catch_up(ctx)
        part, asked = self._part, messages.asked(call, ctx.messages)
        stock = await stock_tool(ctx, tool_def) if part.view.has_files else None
        uses = await self._memories.used_by(ctx, tool_def, args)
        running, result = part.tool_call(asked, run=ctx, stock=stock, uses=uses), None
        try:
            if not (await running.abegin()).refusal:
                with running.current():
                    result = await handler(args)
        except BaseException as error:
            refusal = await part.afinish(asked, running, error)
            if refusal and isinstance(error, Exception):
                return refusal  # Not a `ModelRetry`: a second one would end the run.
            raise
        running.result = result.return_value if isinstance(result, ToolReturn) else result
        return await part.afinish(asked, running) or result
