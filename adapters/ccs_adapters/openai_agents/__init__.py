"""Guards agents and sessions of the OpenAI Agents SDK."""

from ccs_core import MissingDependency

try:
    import agents  # noqa: F401
except ImportError as error:
    raise MissingDependency.for_extra("openai-agents", error) from error

from ccs_adapters.openai_agents.covered import coverage
from ccs_adapters.openai_agents.wrap import coherent, memory_tools

__all__ = ["coherent", "coverage", "memory_tools"]
