"""Running each tool as a guarded call. The user's tools are shared, so only copies are changed."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from agents import (
    Agent,
    ApplyPatchResult,
    ApplyPatchTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    RunContextWrapper,
    ShellTool,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)

from ccs_adapters.openai_agents import items, seams
from ccs_adapters.openai_agents.runs import LOOKBACK, Member, run_of
from ccs_core import CoherenceError, InvalidInput
from ccs_core.calls import Guard, ToolCall
from ccs_core.calls.tool_call import conflict_in
from ccs_core.views.current import acting

_GUARDRAIL = "ccs"
_EXECUTORS = {CustomTool: "on_invoke_tool", LocalShellTool: "executor", ShellTool: "executor"}
_UNSEEN = CoherenceError("A guardrail kept the tool's result from the model.")


@dataclass
class _OpenCall:
    member: Member
    call: ToolCall
    error: Exception | None = None
    delivered: bool = False


_open: WeakKeyDictionary[object, _OpenCall] = WeakKeyDictionary()
"""By `ToolContext`, which a call's guardrails and hooks share."""


def guarded(
    tools: list[Tool], agent: Agent[Any], guard: Guard, wrapper: RunContextWrapper[Any]
) -> list[Tool]:
    pausing = [tool for tool in tools if seams.may_pause(tool)]
    run_of(wrapper).pausing_tools = {name for tool in pausing for name in (tool.name, _kind(tool))}
    return list(map(_Turn(agent, guard, wrapper).copy_of, tools))


async def finish(context: object) -> None:
    """Join a function tool's fork, once the user's guardrails have had their say."""
    if opened := _open.pop(context, None):
        await opened.call.afinish(opened.error if opened.delivered else opened.error or _UNSEEN)
        await opened.member.checkpoint(opened.member.labels)


def _kind(tool: Tool) -> str:
    return getattr(tool, "type", tool.name)


@dataclass(frozen=True)
class _Turn:
    agent: Agent[Any]
    guard: Guard
    wrapper: RunContextWrapper[Any]

    def copy_of(self, tool: Any) -> Any:
        if isinstance(tool, FunctionTool):
            return self._function_tool(tool)
        twin = copy.copy(tool)
        if type(tool) is ApplyPatchTool:
            failed = partial(ApplyPatchResult, "failed")
            steps = ("create_file", "update_file", "delete_file")
            editor = {s: self._around(tool.name, getattr(tool.editor, s), failed) for s in steps}
            twin.editor = SimpleNamespace(**editor)
        elif (slot := _EXECUTORS.get(type(tool))) and getattr(tool, slot):
            setattr(twin, slot, self._around(tool.name, getattr(tool, slot), str))
        elif tool.name in self.guard.effects:
            raise InvalidInput(
                f"effects= names {tool.name!r}, but a {type(tool).__name__} can't be stopped "
                "before it runs. Gate a function tool instead."
            )
        else:
            return tool
        return twin

    async def _member(self, labels: Iterable[str]) -> Member:
        return await run_of(self.wrapper).member(self.agent, self.guard, labels)

    def _function_tool(self, tool: FunctionTool) -> FunctionTool:
        """Only a guardrail runs after the approval and in the task that the tool descends from."""
        twin, theirs = copy.copy(tool), tool.tool_output_guardrails or []
        twin.tool_input_guardrails = [
            *(tool.tool_input_guardrails or ()),
            ToolInputGuardrail(partial(self._begin, tool.name), _GUARDRAIL),
        ]
        last: ToolOutputGuardrail[Any] = ToolOutputGuardrail(partial(_answer, theirs), _GUARDRAIL)
        twin.tool_output_guardrails = [*theirs, last]
        if seams.has_sdk_invoker(tool):
            seams.watch_failures(twin, _note, _words_for)
        else:
            twin.on_invoke_tool = _surviving_conflicts(tool.on_invoke_tool)
        return twin

    async def _begin(self, name: str, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context = data.context
        label = items.label(context.tool_call_id, context.tool_name, context.tool_arguments)
        member = await self._member([label])
        member.labels = member.labels or [label]  # The run has been resumed for this call.
        call = await member.view.tool_call(name, context.tool_call_id).abegin()
        if call.refusal:
            return ToolGuardrailFunctionOutput.reject_content(await call.afinish() or "")
        call.make_current()  # Never reset: the task, and its context, end with the call.
        _open[context] = _OpenCall(member, call)
        return ToolGuardrailFunctionOutput.allow()

    def _around(
        self, name: str, execute: Callable[..., Any], refused: Callable[[str], object]
    ) -> Callable[..., Any]:
        """For the kinds of tool that have no guardrails."""

        async def run(*arguments: Any) -> Any:
            call_ids = seams.call_ids(self.wrapper)[::-1][:LOOKBACK]
            member, result = await self._member(map(items.label, call_ids)), None
            async with member.view.tool_call(name) as call:
                if not call.refusal:
                    result = execute(*arguments)
                    result = await result if inspect.isawaitable(result) else result
            await member.checkpoint(member.labels)
            return refused(call.with_refusal(result)) if call.refusal else result

        return run


def _note(context: object, error: Exception) -> None:
    if opened := _open.get(context):
        opened.error = error


def _words_for(error: Exception) -> str | None:
    conflict = conflict_in(error)
    return str(conflict) if conflict else None


def _surviving_conflicts(invoke: Callable[..., Any]) -> Callable[..., Any]:
    """A hand-built `FunctionTool` has no error handling, so a conflict would end the run."""

    @wraps(invoke)
    async def run(context: Any, arguments: str) -> Any:
        try:
            return await invoke(context, arguments)
        except Exception as error:
            if (words := _words_for(error)) is None:
                raise
            for opened in list(_open.values()):  # `context` may be a narrowed copy.
                if opened.call is acting.get():
                    opened.error = error
            return words

    return run


async def _answer(
    theirs: list[ToolOutputGuardrail[Any]], data: ToolOutputGuardrailData
) -> ToolGuardrailFunctionOutput:
    """Put the refusal, if any, in the place of the result. The SDK would hide its text."""
    opened = _open.get(data.context)
    if opened is None:  # An agent tool that continues after an approval runs no input guardrails.
        return ToolGuardrailFunctionOutput.allow()
    opened.delivered = True
    call, raised = opened.call, opened.error and _words_for(opened.error)
    if not (raised or call.refusal):
        return ToolGuardrailFunctionOutput.allow()
    words = raised or call.with_refusal(data.output)
    for guardrail in theirs:  # A refusal quotes stored text, which the user may want screened.
        verdict = await guardrail.run(replace(data, output=words))
        if verdict.behavior["type"] != "allow":
            return verdict
    return ToolGuardrailFunctionOutput.reject_content(words)
