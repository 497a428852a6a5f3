"""Running a function tool as a guarded call. Tools are shared, so only copies are changed."""

import asyncio
import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from operator import is_
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)

from ccs_adapters.openai_agents import inside, items, native, seams
from ccs_adapters.openai_agents.approvals import ApprovedCall
from ccs_adapters.openai_agents.file_tools import served_tool
from ccs_adapters.openai_agents.runs import Copy, Member, RunnerRun, run_of
from ccs_core import CoherenceError
from ccs_core.calls import Guard, ToolCall
from ccs_core.kit import acting, conflict_in, keep_off_loop, offload

_GUARDRAIL = "ccs"
_UNSEEN = CoherenceError("A guardrail kept the tool's result from the model.")


@dataclass
class _OpenCall:
    member: Member
    call: ToolCall
    entry: inside.Inside
    error: Exception | None = None
    delivered: bool = False
    approved: ApprovedCall | None = None
    result: object = None

    def finish(self) -> None:
        self.call.finish(self.error if self.delivered else self.error or _UNSEEN)
        if self.approved:
            failed = self.error or self.call.refusal
            self.approved.end(self.result, ran=False if failed else self.delivered or None)


_open: dict[object, _OpenCall] = {}
"""By the `ToolContext` that a call's guardrails and hooks share, and by its `ToolCall`."""


def guarded(
    tools: list[Tool], agent: Agent[Any], guard: Guard, wrapper: RunContextWrapper[Any]
) -> list[Tool]:
    run = run_of(wrapper)
    run.turn = agent, guard
    pausing = filter(seams.may_pause, tools)
    run.pausing_tools = {name for tool in pausing for name in (tool.name, _kind(tool))}
    earlier, run.copies = run.copies, {}
    return [
        _lasting_copy(tool, run, earlier.get(id(tool)))
        if isinstance(tool, FunctionTool)
        else native.guarded(tool, guard, run)
        for tool in tools
    ]


async def finish(context: object) -> None:
    """Join a function tool's fork, once the user's guardrails have had their say."""
    if opened := _take(context):
        if opened.approved:
            await offload(opened.finish)
        else:
            await opened.call.afinish(opened.error if opened.delivered else opened.error or _UNSEEN)
        await opened.member.checkpoint()
        opened.call.note_if_without_memory()


def _kind(tool: Tool) -> str:
    return getattr(tool, "type", tool.name)


def _lasting_copy(tool: FunctionTool, run: RunnerRun, last: Copy | None) -> FunctionTool:
    """That of the last turn, unless the tool has changed: a copy checks its whole schema again."""
    guardrails = (*(tool.tool_input_guardrails or ()), *(tool.tool_output_guardrails or ()))
    parts = [tool, *vars(tool).values(), *guardrails]
    if last is None or len(parts) != len(last.parts) or not all(map(is_, parts, last.parts)):
        last = Copy(parts, _copy_of(tool, run))
        last.twin.params_json_schema = tool.params_json_schema
    run.copies[id(tool)] = last
    return last.twin


def _copy_of(tool: FunctionTool, run: RunnerRun) -> FunctionTool:
    """Only a guardrail runs after the approval, and in the task that the tool descends from."""
    twin, theirs = copy.copy(tool), tool.tool_output_guardrails or []
    first: ToolInputGuardrail[Any] = ToolInputGuardrail(partial(_begin, run, tool), _GUARDRAIL)
    last: ToolOutputGuardrail[Any] = ToolOutputGuardrail(partial(_answer, theirs), _GUARDRAIL)
    twin.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), first]
    twin.tool_output_guardrails = [*theirs, last]
    if seams.has_sdk_invoker(tool):
        seams.watch_failures(twin, _note, _words_for)
    else:
        twin.on_invoke_tool = _surviving_conflicts(tool.on_invoke_tool)
    return twin


async def _begin(
    run: RunnerRun, tool: FunctionTool, data: ToolInputGuardrailData
) -> ToolGuardrailFunctionOutput:
    context, name = data.context, tool.name
    asked = {
        "type": "function_call",
        "call_id": context.tool_call_id,
        "name": context.tool_name,
        "arguments": context.tool_arguments,
    }
    member = await run.caller(map(items.label_of, [asked]), context)
    member.calls = member.calls or [asked]  # The run has been resumed for this call.
    stock = served_tool(tool) if member.view.has_files else None
    call = member.view.tool_call(
        name, context.tool_call_id, context.tool_arguments, run=context, stock=stock
    )
    approved = None
    if tool.needs_approval and seams.is_approved(context, context.tool_call_id):
        approved = ApprovedCall(run.turn[1], member.view, items.label_of(asked), name)
        if (result := await approved.begin(run)) is not None:
            return ToolGuardrailFunctionOutput.reject_content(result)
    if (await call.abegin()).refusal:
        if approved:
            await offload(approved.end, None, ran=False)
        return ToolGuardrailFunctionOutput.reject_content(await call.afinish() or "")
    call.make_current()  # Never reset: the task, and its context, end with the call.
    inside.watch_for_inner_runs(call)
    entry = inside.enter(inside.Inside(run, call_ids=seams.call_ids(context)))
    _open[call] = _open[context] = _OpenCall(member, call, entry, approved=approved)
    if task := asyncio.current_task():
        task.add_done_callback(lambda _: _abandon(context))
    return ToolGuardrailFunctionOutput.allow()


def _take(context: object) -> _OpenCall | None:
    if opened := _open.pop(context, None):
        opened.entry.open = False
    return opened and _open.pop(opened.call)


def _abandon(context: object) -> None:
    """No hook ends a call that fails the run, is cancelled, or pauses for an approval."""
    if opened := _take(context):
        opened.delivered = False
        keep_off_loop(opened.finish)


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
            _note(acting.get(), error)  # `context` may be a narrowed copy.
            return words

    return run


async def _answer(
    theirs: list[ToolOutputGuardrail[Any]], data: ToolOutputGuardrailData
) -> ToolGuardrailFunctionOutput:
    """Put the refusal, if any, in the place of the result. The SDK would hide its text."""
    opened = _open.get(data.context)
    if opened is None:  # An agent tool that continues after an approval runs no input guardrails.
        return ToolGuardrailFunctionOutput.allow()
    opened.delivered, opened.result, opened.call.result = True, data.output, data.output
    await opened.call.ajudge(opened.error)
    call, raised = opened.call, opened.error and _words_for(opened.error)
    if not (raised or call.refusal):
        return ToolGuardrailFunctionOutput.allow()
    words = raised or call.with_refusal(data.output)
    for guardrail in theirs:  # A refusal quotes stored text, which the user may want screened.
        verdict = await guardrail.run(replace(data, output=words))
        if verdict.behavior["type"] != "allow":
            return verdict
    return ToolGuardrailFunctionOutput.reject_content(words)
