"""`coverage`: what the line guards in a graph."""

import inspect
from functools import partial
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from ccs_adapters.langgraph import held_stores, seams
from ccs_adapters.langgraph.file_tools import backends_in, is_on_disk, is_served, stock_tool
from ccs_adapters.langgraph.graph import AnyGraph, Wrapping, wrapping_of
from ccs_adapters.langgraph.hooks import CoherenceMiddleware
from ccs_adapters.langgraph.parts import Parts, function_of, parts_of
from ccs_adapters.langgraph.state_files import file_channels
from ccs_adapters.langgraph.store import GuardedStore
from ccs_adapters.langgraph.threads import takes_turns
from ccs_core import InvalidInput
from ccs_core.kit import GIVEN_STORE, Coverage, Entry, Survey, quote, stock

_PACKAGES = ("langgraph", "langchain", "langsmith", "langmem", "deepagents", "trustcall")
_WRAP_THE_STORE = "store = coherent(store)"


def coverage(target: AnyGraph | BaseStore) -> Coverage:
    """Each piece of shared state and each tool: guarded, or else with the line that would be."""
    if isinstance(target, BaseStore):
        return Coverage(f"the {target.__class__.__name__}", [_store(target, None, GIVEN_STORE)])
    if not isinstance(target, Pregel):
        kind = type(target).__name__
        raise InvalidInput(f"coverage takes a compiled graph, an agent or a store, not {kind}.")
    return survey_of(target, parts_of(target), target.checkpointer)


def lacks_the_line(graph: AnyGraph) -> bool:
    return wrapping_of(graph) is None


def survey_of(graph: AnyGraph, parts: Parts, saver: object) -> Coverage:
    wrapping = wrapping_of(graph)
    middleware = (one._guard for one in parts.middleware if isinstance(one, CoherenceMiddleware))
    guard = wrapping.guard if wrapping else next(middleware, None)
    describe = partial(_describe, graph, wrapping)
    name, kinds = f"the graph {quote(graph.get_name())}", (BaseStore, Pregel)
    survey = Survey(name, "graph", guard, _PACKAGES, kinds, describe)
    wrap_it = partial(Entry, status="unguarded", fix=survey.line)
    for tool, owner in parts.tools:
        own = wrapping_of(owner)
        _add_tool(survey, tool, own.guard if own else guard if owner is graph else None)
    for what, function in parts.code:
        survey.code(what, function)
    if graph.store is not None or survey.uses_given_store:
        if isinstance(graph.store, GuardedStore) or wrapping:
            survey.add(_guarded_store(graph))
        else:
            survey.add(wrap_it(GIVEN_STORE))
    for store in parts.stores:
        if not _is_own(graph, store):
            survey.add(_store(store, wrapping, f"a {store.__class__.__name__}"), store, weak=True)
    if saver:
        what = "each thread's checkpoints"
        if not (wrapping and takes_turns(graph)):
            survey.add(wrap_it(what))
        elif wrapping.guard.takes_turns:
            survey.add(Entry(what, "guarded", "runs on one thread take turns"))
        else:
            fix = "graph = coherent(graph, take_turns=True)"
            survey.add(Entry(what, "unknown", "runs may overlap, as you have asked", fix))
    for channel in file_channels(graph.channels):
        what = f"the state's {channel}"
        survey.add(Entry(what, "guarded", "parallel changes merge") if wrapping else wrap_it(what))
    return survey.result()


def _guarded_store(graph: AnyGraph) -> Entry:
    given = graph.store.__class__.__name__ if graph.store is not None else "whichever a run brings"
    return Entry(GIVEN_STORE, "guarded", given)


def _is_own(graph: AnyGraph, store: object) -> bool:
    return store is graph.store or store is getattr(graph.store, "__wrapped__", None)


def _describe(graph: AnyGraph, wrapping: Wrapping | None, thing: Any, name: str) -> Entry | None:
    if isinstance(thing, Pregel):
        what = f"the graph {quote(thing.get_name())}"
        if wrapping_of(thing):
            return None
        return Entry(what, "unknown", "it is not wrapped", f"{name} = coherent({name})")
    found = _store(thing, wrapping, f"the store {name}")
    return _guarded_store(graph) if found.guarded and _is_own(graph, thing) else found


def _store(store: BaseStore, wrapping: Wrapping | None, what: str) -> Entry:
    routed = wrapping and id(store) in wrapping.twins and held_stores.is_routed(store)
    if routed or isinstance(store, GuardedStore):
        return Entry(what, "guarded")
    return Entry(what, "unguarded", "code that holds it goes around the guard", _WRAP_THE_STORE)


def _add_tool(survey: Survey, tool: BaseTool, guard: Any) -> None:
    function, known, elsewhere = function_of(tool), stock_tool(tool), []
    is_deep_agents = inspect.isfunction(function) and function.__module__.startswith("deepagents.")
    if is_deep_agents and (backend := getattr(seams.owner_of(function), "backend", None)):
        backends = [one for _, one in backends_in(backend) if not is_on_disk(one)]
        elsewhere = [_backend(survey, one) for one in backends]
        survey.may_have_file_tools = True
        if tool.name == "execute" and any(hasattr(b, "execute") for _, b in backends_in(backend)):
            return survey.unseen_tool(tool.name, guard, "can change any file")
    if known:
        return survey.file_tool(tool.name, guard, known, elsewhere)
    if is_deep_agents:
        return survey.known_tool(tool.name, guard, elsewhere)
    if is_served(function):
        return survey.unseen_tool(tool.name, guard, "runs on an MCP server")
    owner = seams.owner_of(function) if inspect.isfunction(function) else tool
    if stock.is_a(owner, "langchain", "ShellTool", "ShellToolMiddleware"):
        return survey.unseen_tool(tool.name, guard, "can change any file")
    return survey.tool(tool.name, function, tool.args, guard)


def _backend(survey: Survey, backend: Any) -> Entry:
    """One of a deep agent's that is not on a disk."""
    if stock.is_a(backend, "deepagents", "StateBackend"):
        return survey.by_the_line("the state's files", "parallel changes merge")
    if stock.is_a(backend, "deepagents", "StoreBackend"):
        return survey.by_the_line("the files in the store")
    what = f"the files in a {type(backend).__name__}"
    return Entry(what, "unknown", "we can't see into it", survey.declaring_any("write_file"))
