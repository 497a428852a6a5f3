"""mem0: `memory = coherent(memory)`, for a `Memory` or an `AsyncMemory`.

It is a store, with no model loop. Inside a guarded tool call it acts for the calling agent, and
elsewhere as one view of its own.
"""

from ccs_core import MissingDependency

try:
    from ccs_adapters.mem0.wrap import coherent, coverage
except ImportError as error:
    raise MissingDependency.for_extra("mem0", error) from error

__all__ = ["coherent", "coverage"]
