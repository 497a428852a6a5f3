"""Around each tool call, native or ReAct.

A refusal is returned, never raised: ReAct would run a raising tool six times.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from crewai.utilities.string_utils import sanitize_tool_name

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.file_tools import stock_tool
from ccs_adapters.crewai.runs import AgentRun, Request, requested, running
from ccs_core.calls import Guard, ToolCall
from ccs_core.kit import acting, setting

_GUARDED_PREFIX = "coherent:"
"""Starts a guarded run's cache keys. An entry from an unguarded run may hold shared memory."""

_sanitized = lru_cache(maxsize=256)(sanitize_tool_name)


def _run_to_guard() -> AgentRun | None:
    """None also inside a tool, where a call to another tool is part of the same call."""
    run, call = running.get(), acting.get()
    return None if run and isinstance(call, ToolCall) and call.agent is run.agent else run


def _declared_name(run: AgentRun, name: str, tool: Any) -> str:
    """The options may name a tool as the model, its author or its MCP server does."""
    by_spelling = {_sanitized(given): given for given in run.agent.declared_tools()}
    spellings = map(_sanitized, filter(None, (name, seams.name_on_server(tool))))
    return next((by_spelling[s] for s in spellings if s in by_spelling), _sanitized(name))


def check_declared(guard: Guard, target: Any, *, complete: bool) -> None:
    """An agent's MCP servers and apps give their tools only when it runs."""
    owners = seams.tool_owners(target)
    spelled = {_sanitized(name): name for tools in guard.stores for name in tools.uses}
    tools = (tool for owner in owners for tool in getattr(owner, "tools", None) or ())
    named = (
        (spelled.get(_sanitized(name), name), tool.args_schema.model_json_schema()["properties"])
        for tool in tools
        for name in filter(None, (tool.name, seams.name_on_server(tool)))
    )
    remote = any(getattr(owner, kind, None) for owner in owners for kind in ("mcps", "apps"))
    guard.check_tools(named, complete=complete and not remote)


@contextmanager
def _tool_call(run: AgentRun, name: str, tool: Any, arguments: Any) -> Iterator[ToolCall]:
    name = _declared_name(run, name, tool)
    stock = stock_tool(tool) if run.agent.has_files else None
    call = run.agent.tool_call(name, None, arguments, run=run.kickoff.inputs, stock=stock)
    try:
        yield call
    finally:
        if request := requested.get():
            request.touched_memory |= call.touched_memory or bool(call.refusal)
            request.refusal = call.refusal


def _call(name: str, tool: Any, arguments: Any, work: Callable[[], Any]) -> Any:
    if (run := _run_to_guard()) is None:
        return work()
    result = None
    with _tool_call(run, name, tool, arguments) as call, call:
        if not call.refusal:
            result = call.result = work()
    return call.with_refusal(result) if call.refusal else result


def invoke(original: Any, tool: Any, /, input: Any, *args: Any, **kwargs: Any) -> Any:
    return _call(tool.name, tool, input, partial(original, tool, input, *args, **kwargs))


async def ainvoke(original: Any, tool: Any, /, input: Any, *args: Any, **kwargs: Any) -> Any:
    if (run := _run_to_guard()) is None:
        return await original(tool, input, *args, **kwargs)
    if not inspect.iscoroutinefunction(tool.func):  # Older releases drop the context on the way.
        return await asyncio.to_thread(tool.invoke, input, *args, **kwargs)
    result = None
    with _tool_call(run, tool.name, tool, input) as call:
        async with call:
            if not call.refusal:
                result = call.result = await original(tool, input, *args, **kwargs)
    return call.with_refusal(result) if call.refusal else result


def _call_natively(name: str, function: Any, /, **arguments: Any) -> Any:
    return _call(name, function, arguments, partial(function, **arguments))


def _guard_instances(functions: dict[str, Any], tools_handler: Any) -> None:
    """An executor's native functions and its tool cache. Both act as before in an unguarded run."""
    for name, function in list(functions.items()):
        if getattr(function, "func", None) is not _call_natively:
            functions[name] = partial(_call_natively, name, function)
    seams.wrap_cache_entries(tools_handler, _CacheEntries)


def executor_request(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if running.get():  # The deprecated executor passes its functions as an argument.
        functions = {} if "available_functions" in kwargs else seams.native_functions(executor)
        _guard_instances(functions, executor.tools_handler)
    return tool_request(original, executor, *args, **kwargs)


def tool_request(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (run := running.get()) is None:
        return original(*args, **kwargs)
    _guard_instances(kwargs.get("available_functions", {}), kwargs.get("tools_handler"))
    with setting(requested, request := Request()):
        return _apply_refusal(run, request, original(*args, **kwargs))


async def atool_request(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (run := running.get()) is None:
        return await original(*args, **kwargs)
    _guard_instances({}, kwargs.get("tools_handler"))
    with setting(requested, request := Request()):
        return _apply_refusal(run, request, await original(*args, **kwargs))


def _apply_refusal(run: AgentRun, request: Request, outcome: Any) -> Any:
    if request.refusal:
        seams.allow_repeat(run.owner)
        seams.clear_result_as_answer(outcome, run.owner, request.refusal)
    return outcome


def _is_enforcing() -> bool:
    run = running.get()
    return run is not None and not run.agent.engine.policy.observe_only


class _CacheEntries(dict[str, Any]):
    """The tool cache's entries. A guarded run adds none for a call that touched shared memory."""

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(_GUARDED_PREFIX + key if _is_enforcing() else key, default)

    def __setitem__(self, key: str, output: Any) -> None:
        if not _is_enforcing():
            super().__setitem__(key, output)
        elif (request := requested.get()) and not request.touched_memory:
            super().__setitem__(_GUARDED_PREFIX + key, output)
