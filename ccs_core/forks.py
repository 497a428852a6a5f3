"""A fork copies the whole process and only one of its threads, so what the others held is stuck."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar
from weakref import ref

F = TypeVar("F", bound=Callable[[], object])
Mutex: TypeAlias = AbstractContextManager[object]

_mutexes: set[ref[Any]] = set()


def in_forked_child(reset: F) -> F:
    """Have every forked child call this first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    return reset


def mutex() -> Mutex:
    """A re-entrant lock that is free in a forked child. All our mutexes are these."""
    lock = threading.RLock()
    _mutexes.add(ref(lock, _mutexes.discard))
    return lock


@in_forked_child
def _free_mutexes() -> None:
    for known in _mutexes.copy():
        if (lock := known()) is not None and not lock._is_owned():
            lock._at_fork_reinit()  # As `logging` does for its own.


@in_forked_child
def _abandon_imports() -> None:
    """We import much at first use. The child would wait for ever on another thread's import."""
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, known in list(locks.items()):
        if getattr(known(), "owner", None) not in (None, threading.get_ident()):
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]
