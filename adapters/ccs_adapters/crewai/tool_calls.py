"""Around each tool call, native or ReAct.

A refusal is returned, never raised: ReAct would run a raising tool six times.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from crewai.utilities.string_utils import sanitize_tool_name

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import CrewRun, Request, requested, running
from ccs_core.calls import ToolCall
from ccs_core.concurrency import setting
from ccs_core.views.current import acting

_OWN_ENTRIES = "coherent:"
"""Keeps us from cache entries that were made unguarded, which may hold shared memory."""


_sanitized = lru_cache(maxsize=256)(sanitize_tool_name)


def _run_to_guard() -> CrewRun | None:
    """None also inside a tool, where a call to another tool is part of the same call."""
    run, call = running.get(), acting.get()
    return None if run and isinstance(call, ToolCall) and call.agent is run.agent else run


def _declared_name(run: CrewRun, name: str, tool: Any) -> str:
    """The options may name a tool as the model, its author or its MCP server does."""
    declared = run.agent.declared_tools()
    if not declared:
        return _sanitized(name)
    by_spelling = {sanitize_tool_name(given): given for given in declared}
    spellings = map(sanitize_tool_name, filter(None, (name, seams.name_on_server(tool))))
    return next((by_spelling[s] for s in spellings if s in by_spelling), sanitize_tool_name(name))


@contextmanager
def _tool_call(run: CrewRun, name: str, tool: Any, arguments: Any) -> Iterator[ToolCall]:
    call = run.agent.tool_call(_declared_name(run, name, tool), None, arguments)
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
            result = work()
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
                result = await original(tool, input, *args, **kwargs)
    return call.with_refusal(result) if call.refusal else result


def _call_natively(name: str, function: Any, /, **arguments: Any) -> Any:
    return _call(name, function, arguments, partial(function, **arguments))


def _guarded(functions: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: f if getattr(f, "func", None) is _call_natively else partial(_call_natively, name, f)
        for name, f in functions.items()
    }


def native_functions(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    schemas, functions, *rest = converted = original(*args, **kwargs)
    return (schemas, _guarded(functions), *rest) if running.get() else converted


def tool_request(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (run := running.get()) is None:
        return original(*args, **kwargs)
    if "available_functions" in kwargs:  # A planning agent may have built these before `coherent`.
        kwargs["available_functions"] = _guarded(kwargs["available_functions"])
    with setting(requested, request := Request()):
        return _settled(run, request, original(*args, **kwargs))


async def atool_request(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (run := running.get()) is None:
        return await original(*args, **kwargs)
    with setting(requested, request := Request()):
        return _settled(run, request, await original(*args, **kwargs))


def _settled(run: CrewRun, request: Request, outcome: Any) -> Any:
    if request.refusal:
        seams.allow_repeat(run.owner)
        seams.not_the_answer(outcome, run.owner, request.refusal)
    return outcome


def _minds_cache() -> bool:
    run = running.get()
    return run is not None and not run.agent.engine.policy.observe_only


def cache_read(original: Any, cache: Any, /, tool: str, input: str) -> Any:
    return original(cache, _OWN_ENTRIES + tool if _minds_cache() else tool, input)


def cache_add(original: Any, cache: Any, /, tool: str, input: str, output: Any) -> None:
    if not _minds_cache():
        original(cache, tool, input, output)
    elif (request := requested.get()) and not request.touched_memory:
        original(cache, _OWN_ENTRIES + tool, input, output)
