"""The CrewAI adapter: `crew = coherent(crew)`."""

from importlib import import_module

from ccs_core import MissingDependency

try:
    import_module("crewai")
except ImportError as error:
    raise MissingDependency.for_extra("crewai", error) from error

try:
    from ccs_adapters.crewai.api import coherent, memory_tools, retry_saves, undo_forget, unsaved
except ImportError as error:
    raise MissingDependency(
        f"This release of CrewAI can't be guarded ({error}). "
        "The adapter supports crewai>=1.15.3,<2."
    ) from error

__all__ = ["coherent", "memory_tools", "retry_saves", "undo_forget", "unsaved"]
