"""The CrewAI adapter: `crew = coherent(crew)`.

CrewAI's memory has no versions, and a save is a search, a model's plan and several writes with no
lock across them. `coherent` puts a guarded storage under each memory (`storage.py`), which makes
each record a versioned key of the ledger (`records.py`).

Who is acting is kept in context variables (`runs.py`, `flows.py`). Each task of an agent gets a
view, which its model calls and tool calls share (`model_calls.py`, `tool_calls.py`). CrewAI builds
and copies its objects as it runs, so we get there through the process-wide patches in `patches.py`.
They call straight through for anything unguarded.

Say that Ana recalls "Budget 100", Bob saves "Budget 90", and Ana saves "Budget 70".

1. Her recall notes the record's version in her view (`recalls.py`).
2. Her save runs CrewAI's own pipeline with the writes held back, which gives a plan (`plans.py`).
3. Under the storage's lock, we check the plan (`saves.py`). If a record moved while the planner
   was thinking, we plan again. If it moved since her recall, `stale.py` decides: here both changed
   one number, so she is refused and told the current text. Otherwise the plan commits whole.

A background save stays in the ledger until it is stored (`journal.py`). Forgets are logged, so that
a late save can't bring a fact back (`forgetting.py`, `checks.py`).
"""

from importlib import import_module

from ccs_core import MissingDependency

try:
    import_module("crewai")
except ImportError as error:
    raise MissingDependency.for_extra("crewai", error) from error

try:
    from ccs_adapters.crewai.api import coherent, memory_tools, retry_saves, undo_forget, unsaved
    from ccs_adapters.crewai.covered import coverage
except ImportError as error:
    raise MissingDependency(
        f"This release of CrewAI can't be guarded ({error}). "
        "The adapter supports crewai>=1.15.3,<2."
    ) from error

__all__ = ["coherent", "coverage", "memory_tools", "retry_saves", "undo_forget", "unsaved"]
