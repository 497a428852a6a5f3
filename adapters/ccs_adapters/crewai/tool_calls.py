"""Around each tool call, native or ReAct.

A refusal is returned, never raised: ReAct would run a raising tool six times.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from crewai.utilities.string_utils import sanitize_tool_name

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import Request, Run, requested, running, setting
from ccs_core.calls import ToolCall
from ccs_core.views.current import acting

_OWN_ENTRIES = "coherent:"
"""Keeps us from cache entries that were made unguarded, which may hold shared memory."""


def _run_to_guard() -> Run | None:
    """None also inside a tool, where a call to another tool is part of the same call."""
    run, call = running.get(), acting.get()
    return None if run and isinstance(call, ToolCall) and call.agent is run.agent else run


@contextmanager
def _tool_call(run: Run, name: str, arguments: Any) -> Iterator[ToolCall]:
    # The options may name a tool as its author did, or as the model sees it.
    name = sanitize_tool_name(name)
    named = [*run.agent.effects, *(tool for files in run.agent.files for tool in files.uses)]
    declared = (given for given in named if sanitize_tool_name(given) == name)
    call = run.agent.tool_call(next(declared, name), None, arguments)
    try:
        yield call
    finally:
        if request := requested.get():
            request.touched_memory |= call.touched_memory or bool(call.refusal)
            request.refusal = call.refusal


def _call(name: str, arguments: Any, tool: Callable[[], Any]) -> Any:
    if (run := _run_to_guard()) is None:
        return tool()
    result = None
    with _tool_call(run, name, arguments) as call, call:
        if not call.refusal:
            result = tool()
    return call.with_refusal(result) if call.refusal else result


def invoke(original: Any, tool: Any, /, input: Any, *args: Any, **kwargs: Any) -> Any:
    return _call(tool.name, input, partial(original, tool, input, *args, **kwargs))


async def ainvoke(original: Any, tool: Any, /, input: Any, *args: Any, **kwargs: Any) -> Any:
    if (run := _run_to_guard()) is None:
        return await original(tool, input, *args, **kwargs)
    result = None
    with _tool_call(run, tool.name, input) as call:
        async with call:
            if not call.refusal:
                result = await original(tool, input, *args, **kwargs)
    return call.with_refusal(result) if call.refusal else result


def _guarded(functions: Mapping[str, Any]) -> dict[str, Any]:
    def guarded(name: str, /, **arguments: Any) -> Any:
        return _call(name, arguments, partial(functions[name], **arguments))

    return {name: partial(guarded, name) for name in functions}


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


def _settled(run: Run, request: Request, outcome: Any) -> Any:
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
