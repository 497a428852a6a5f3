"""AutoGen: `team = coherent(team)`."""

from ccs_core import MissingDependency

try:
    from ccs_adapters.autogen.covered import coverage
    from ccs_adapters.autogen.tools import memory_tools
    from ccs_adapters.autogen.wrap import coherent
except ImportError as error:
    raise MissingDependency.for_extra("autogen", error) from error

__all__ = ["coherent", "coverage", "memory_tools"]
