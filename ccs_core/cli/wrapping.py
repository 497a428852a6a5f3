"""For `ccs run`: adding the line to a script's agents as they begin to run.

Each method where runs begin is patched once its module has been imported. The adapter is loaded
only at the first run, since parts of its framework may be halfway loaded until then.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from ccs_core.coverage.entrances import Entrances, installed
from ccs_core.forks import mutex
from ccs_core.log import warn_once

wrapped_with: set[str] = set()
"""The adapters whose line we have added."""
_under_way: set[int] = set()
_one_at_a_time = mutex()


def wrap_what_runs() -> None:
    patches: dict[str, list[Callable[[ModuleType], None]]] = {}
    for entrances in installed():
        for place, arguments in entrances.methods.items():
            module, _, path = place.partition(":")
            patches.setdefault(module, []).append(partial(_patch, entrances, path, arguments))
    sys.meta_path.insert(0, _AfterImport(patches))


class _AfterImport:
    def __init__(self, patches: dict[str, list[Callable[[ModuleType], None]]]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._patches else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: ModuleType) -> None:
            load(module)
            for patch in self._patches[name]:
                patch(module)

        vars(spec.loader)["exec_module"] = load_and_patch
        return spec


def _patch(entrances: Entrances, path: str, names: Sequence[str], module: ModuleType) -> None:
    owner, _, method = path.partition(".")
    kind = getattr(module, owner, None)
    if (original := getattr(kind, method, None)) is None:  # Another release, or a namesake.
        return
    positions = list(inspect.signature(original).parameters)

    @wraps(original)
    def begin(*args: Any, **kwargs: Any) -> Any:
        is_outermost = getattr(type(args[0]), method) is patched
        given, wrapped = dict(zip(positions, args, strict=False)) | kwargs, False
        for name in names:
            if given.get(name) is not None and (new := _wrap(entrances, given[name])) is not None:
                wrapped = True
                kwargs |= {name: new} if name in kwargs else {}
        if wrapped and is_outermost:  # The adapter may have put its own method in front.
            return getattr(args[0], method)(*args[1:], **kwargs)
        return original(*args, **kwargs)

    @wraps(original)
    async def abegin(*args: Any, **kwargs: Any) -> Any:
        return await begin(*args, **kwargs)

    patched = abegin if inspect.iscoroutinefunction(original) else begin
    setattr(kind, method, patched)


def _wrap(entrances: Entrances, target: object) -> Any:
    """None if it has the line already, or can't have it. The script goes on either way."""
    try:
        lacks_the_line = resolve_name(entrances.lacks_the_line)
        if not (lacks_the_line(target) or id(target) in _under_way):
            return None
        with _one_at_a_time:  # Another thread's run must wait until the line is all there.
            _under_way.add(id(target))
            try:
                coherent = import_module(entrances.adapter).coherent
                wrapped = coherent(target) if lacks_the_line(target) else target
            finally:
                _under_way.discard(id(target))
    except Exception as error:
        warn_once(f"ccs run can't watch this {type(target).__name__}: {error}")
        return None
    wrapped_with.add(entrances.adapter)
    return None if lacks_the_line(wrapped) else wrapped
