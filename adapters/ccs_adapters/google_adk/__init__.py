"""Google ADK: `runner = coherent(runner)`, or `App(..., plugins=[CoherencePlugin()])`.

The `plugin` has both seams. A `Run` holds its session's turn and its agents' views. A tool changes
a working copy of the `state`, which is judged when the tool ends and stored with ADK's own event.
"""

from ccs_core import MissingDependency

try:
    from ccs_adapters.google_adk.covered import coverage
    from ccs_adapters.google_adk.plugin import CoherencePlugin
    from ccs_adapters.google_adk.wrap import coherent, memory_tools
except ImportError as error:
    raise MissingDependency.for_extra("google-adk", error) from error

__all__ = ["CoherencePlugin", "coherent", "coverage", "memory_tools"]
