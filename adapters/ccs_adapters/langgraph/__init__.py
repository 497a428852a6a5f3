"""LangGraph: guard a compiled graph, an agent or a store against stale writes."""

from ccs_core import MissingDependency

try:
    import langchain  # noqa: F401
    import langgraph.pregel  # noqa: F401
except ImportError as error:
    raise MissingDependency.for_extra("langgraph", error) from error

from ccs_adapters.langgraph.covered import coverage
from ccs_adapters.langgraph.hooks import CoherenceMiddleware
from ccs_adapters.langgraph.ledger_store import CCSStore
from ccs_adapters.langgraph.tools import memory_tools
from ccs_adapters.langgraph.wrap import coherent

__all__ = ["CCSStore", "CoherenceMiddleware", "coherent", "coverage", "memory_tools"]
