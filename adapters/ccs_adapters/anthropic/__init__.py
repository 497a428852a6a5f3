"""The Anthropic SDK's memory tool: `tool = coherent(tool)`.

The tool goes on doing the work. `guarded` holds each command's files for as long as it runs, and
refuses one that would lose something. `conversations` says whose view the command is judged by.
"""

from ccs_core import MissingDependency

try:
    import anthropic.tools.memory  # noqa: F401
except ImportError as error:
    raise MissingDependency.for_extra("anthropic", error) from error

from ccs_adapters.anthropic.wrap import coherent, coverage

__all__ = ["coherent", "coverage"]
