"""What `from_checkpoint` builds is guarded as the crew, flow or agent that was saved."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any

from crewai import Flow, Memory

from ccs_adapters.crewai import seams
from ccs_core.calls import Guard
from ccs_core.kit import is_open, marker_path, mutex

_REMEMBERED = 1024
_guards: OrderedDict[object, Guard] = OrderedDict()
"""By an id that a checkpoint keeps. The original is often gone by the time of the restore."""
_mutex = mutex()


def _identity(thing: Any) -> object:
    return (
        (thing.name or type(thing).__name__, thing.flow_id) if isinstance(thing, Flow) else thing.id
    )


def remember(thing: Any, guard: Guard) -> None:
    with _mutex, suppress(AttributeError):
        _guards[identity := _identity(thing)] = guard
        _guards.move_to_end(identity)
        if len(_guards) > _REMEMBERED:
            _guards.popitem(last=False)


def is_marked(memory: Memory) -> bool:
    """Whether its storage is guarded elsewhere. An unguarded handle on it would lose writes."""
    path = seams.location(seams.storage_of(memory))
    return path is not None and marker_path(path).exists()


def guard_for(restored: Any) -> Guard | None:
    guard = _guards.get(_identity(restored))
    return guard if guard and is_open(guard.core) else None
