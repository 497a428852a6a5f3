"""Pydantic AI: `agent = coherent(agent)`, or `Agent(..., capabilities=[Coherence()])`."""

from ccs_core import MissingDependency

try:
    from ccs_adapters.pydantic_ai.capability import Coherence
    from ccs_adapters.pydantic_ai.covered import coverage
    from ccs_adapters.pydantic_ai.wrap import coherent, memory_tools
except ImportError as error:
    raise MissingDependency.for_extra("pydantic-ai", error) from error

__all__ = ["Coherence", "coherent", "coverage", "memory_tools"]
