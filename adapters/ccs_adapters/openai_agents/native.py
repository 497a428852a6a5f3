"""Guarding the local tools that have no guardrails: custom, shell and apply-patch tools."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import finalize

from agents import ApplyPatchResult, ApplyPatchTool, CustomTool, LocalShellTool, ShellTool

from ccs_adapters.openai_agents import items, seams
from ccs_adapters.openai_agents.approvals import ApprovedCall
from ccs_adapters.openai_agents.file_tools import arguments_of, patch_tool
from ccs_adapters.openai_agents.items import LOOKBACK
from ccs_adapters.openai_agents.runs import RunnerRun, run_of
from ccs_core import InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import offload

_copies: dict[int, tuple[list[int], Any]] = {}
"""By the original's id, with the ids of its settings. The SDK resumes only the very same tool."""


def guarded(tool: Any, guard: Guard, run: RunnerRun) -> Any:
    kind = type(tool)  # A subclass may have behaviour that a copy would lose.
    if kind is CustomTool:
        twin = copy.copy(tool)
        twin.on_invoke_tool = _around(tool.name, tool.on_invoke_tool, str, run)
        return twin
    if kind is ApplyPatchTool or (kind in (ShellTool, LocalShellTool) and tool.executor):
        return _lasting_copy(tool)
    if tool.name in guard.effects:
        raise InvalidInput(
            f"effects= names {tool.name!r}, but a {kind.__name__} can't be stopped before it "
            "runs. Gate a function tool instead."
        )
    return tool


def _lasting_copy(tool: Any) -> Any:
    settings = list(map(id, vars(tool).values()))
    if id(tool) not in _copies:
        finalize(tool, _copies.pop, id(tool), None)
    elif _copies[id(tool)][0] == settings:
        return _copies[id(tool)][1]
    twin = copy.copy(tool)
    if isinstance(tool, ApplyPatchTool):
        failed = partial(ApplyPatchResult, "failed")
        steps = ("create_file", "update_file", "delete_file")
        around = partial(_around, tool.name, refused=failed, editor=tool.editor)
        editor = {step: around(getattr(tool.editor, step)) for step in steps}
        twin.editor = SimpleNamespace(original=tool.editor, **editor)
    else:
        twin.executor = _around(tool.name, tool.executor, str)
    _copies[id(tool)] = settings, twin
    return twin


def _around(
    name: str,
    execute: Callable[..., Any],
    refused: Callable[[str], object],
    run: RunnerRun | None = None,
    editor: object = None,
) -> Callable[..., Any]:
    """Without `run`, it is that of the request."""

    async def guarded_execute(request: Any, *more: Any) -> Any:
        wrapper = getattr(request, "ctx_wrapper", request)
        labels = map(items.label, seams.call_ids(wrapper)[::-1][:LOOKBACK])
        its_run = run or run_of(wrapper)
        member, result, approved = await its_run.caller(labels, wrapper), None, None
        call_id = getattr(request, "tool_call_id", None)
        call_id = call_id or getattr(getattr(request, "data", None), "call_id", None)
        if call_id and seams.is_approved(wrapper, call_id):
            approved = ApprovedCall(its_run.turn[1], member.view, items.label(call_id), name)
            if (earlier := await approved.begin(its_run)) is not None:
                return earlier
        arguments, stock, ran = more[0] if more else {}, None, None
        if editor is not None:
            arguments = arguments_of(request)
            stock = patch_tool(editor) if member.view.has_files else None
        try:
            async with member.view.tool_call(name, None, arguments, stock=stock) as call:
                if not call.refusal:
                    result = execute(request, *more)
                    result = await result if inspect.isawaitable(result) else result
                    call.result = result
            ran = not call.refusal
        except Exception:
            ran = False
            raise
        finally:
            if approved:
                await offload(approved.end, result, ran=ran)
        await member.checkpoint()
        return refused(call.with_refusal(result)) if call.refusal else result

    return guarded_execute
