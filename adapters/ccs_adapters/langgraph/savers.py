"""Which storage a checkpointer is on. Two threads of one name are one thread only if that is."""

import inspect
from pathlib import Path
from typing import Any
from weakref import finalize

from langgraph.checkpoint.memory import InMemorySaver

from ccs_adapters.langgraph import postgres
from ccs_adapters.langgraph.storage import sqlite_file
from ccs_core import InvalidInput
from ccs_core.kit import new_id, wait_for

_ON_A_SERVER = ("postgres", "redis", "mongodb", "mysql")
_known: dict[int, str | Path | None] = {}
"""By the id of each checkpointer, while it lives."""


def storage_of(saver: Any, session: str | None) -> tuple[str | Path, str | None]:
    """With what to call it in a warning, if it is on a server. This blocks."""
    if id(saver) not in _known:
        _known.setdefault(id(saver), _identify(saver))
        finalize(saver, _known.pop, id(saver), None)
    kind = type(saver).__name__.removeprefix("Async")
    on_a_server = any(_is_a(name, saver) for name in _ON_A_SERVER)
    return _known[id(saver)] or f"{kind}/{session or ''}", f"A {kind}" if on_a_server else None


def _is_a(kind: str, saver: object) -> bool:
    return any(f"langgraph.checkpoint.{kind}" in base.__module__ for base in type(saver).__mro__)


def _identify(saver: Any) -> str | Path | None:
    if isinstance(saver, InMemorySaver):
        return new_id()
    if _is_a("sqlite", saver):
        # An async one connects only then. A sync one's `setup` is unsafe outside the saver's lock.
        if inspect.iscoroutinefunction(saver.setup):
            wait_for(saver.setup())
        return sqlite_file(saver) or new_id()
    if _is_a("postgres", saver):
        try:  # Without the host and the port, which each host may spell in its own way.
            address, with_search_path = postgres.names_of(saver)
        except InvalidInput:
            return None
        return f"postgres:{address.rpartition(':')[2]}{with_search_path.removeprefix(address)}"
    return None
