"""The user's code in a compiled graph, and the stores and graphs that this code holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from ccs_adapters.langgraph import seams
from ccs_core.kit import quote, reachable

_HOOKS = ("wrap_model_call", "awrap_model_call")


@dataclass
class Parts:
    """Those of a graph, its subgraphs, and the graphs that its nodes and tools invoke."""

    tools: list[tuple[BaseTool, Pregel[Any, Any, Any, Any]]] = field(default_factory=list)
    """Those of a `ToolNode`, each with the graph that is invoked to run it."""
    code: list[tuple[str, object]] = field(default_factory=list)
    """Every other function, with what to call it."""
    stores: list[BaseStore] = field(default_factory=list)
    invoked: list[Pregel[Any, Any, Any, Any]] = field(default_factory=list)
    middleware: list[object] = field(default_factory=list)


def parts_of(graph: Pregel[Any, Any, Any, Any]) -> Parts:
    parts, graphs = Parts(), {id(graph): graph}
    waiting, stores = [graph], {}
    for invoked in waiting:
        known = len(parts.code)
        functions = list(_functions_in(invoked, invoked, parts))
        for tool in reachable([code for _, code in parts.code[known:]], _is_wanted):
            if isinstance(tool, BaseTool) and all(tool is not other for other, _ in parts.tools):
                functions.append(function_of(tool))  # A node calls it by hand.
                parts.code.append((f"the tool {quote(tool.name)}", functions[-1]))
        for held in reachable(functions, _is_wanted):
            if isinstance(held, BaseStore):
                stores[id(held)] = held
            elif isinstance(held, Pregel) and id(held) not in graphs:
                waiting.append(graphs.setdefault(id(held), held))
    parts.stores, parts.invoked = list(stores.values()), waiting[1:]
    return parts


def function_of(tool: BaseTool) -> object:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _is_the_frameworks(function: object) -> bool:
    """Their own middleware has no state but the graph's, and their back ends'."""
    owner = type(getattr(function, "__self__", None)).__module__
    return owner.startswith(("deepagents.", "langchain.agents.middleware.", "ccs_")) and not (
        owner.endswith(".types")  # A decorator has made it of the user's function.
    )


def _is_wanted(thing: object) -> bool:
    return issubclass(type(thing), BaseStore | Pregel | BaseTool)


def _functions_in(
    graph: Pregel[Any, Any, Any, Any], invoked: Pregel[Any, Any, Any, Any], parts: Parts
) -> Iterator[object]:
    for name, node in graph.nodes.items():
        bound = getattr(node.node, "original", node).bound
        found: list[tuple[str, object]] = []
        if isinstance(bound, Pregel):
            yield from _functions_in(bound, invoked, parts)
        elif tools := seams.tool_node_in(bound):
            parts.tools += [(tool, invoked) for tool in tools.tools_by_name.values()]
            yield from map(function_of, tools.tools_by_name.values())
        elif seams.is_agent_model(name, bound):
            handlers = seams.model_handlers(bound)
            for one in reachable(handlers, lambda it: issubclass(type(it), AgentMiddleware)):
                parts.middleware.append(one)
                own = (
                    h for h in _HOOKS if getattr(type(one), h) is not getattr(AgentMiddleware, h)
                )
                found += [(f"the middleware {quote(one.name)}", getattr(one, next(own, _HOOKS[0])))]
        elif function := seams.function_in(bound):
            found = [(f"the node {quote(name)}", function)]
        found = [(what, code) for what, code in found if not _is_the_frameworks(code)]
        parts.code += found
        yield from (function for _, function in found)
