"""Copies of what we have patched. The patches are bound to the original, so they stay behind."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.patch import patch_on
from ccs_core.kit import log

_OURS = ("__deepcopy__", "__reduce_ex__", "dump_component")


def allow(thing: object, guard_copy: Callable[[Any], None]) -> None:
    """`copy` and `pickle` look for these two methods on the instance first."""
    vars(thing)["__reduce_ex__"] = partial(_pickled, thing)
    if not hasattr(type(thing), "__deepcopy__"):
        vars(thing)["__deepcopy__"] = partial(_deep_copy, thing, guard_copy)


def _deep_copy(thing: object, guard_copy: Callable[[Any], None], memo: dict[int, Any]) -> object:
    # The second half of `deepcopy`, which has no public name.
    clone = copy._reconstruct(thing, memo, *_without_patches(thing, 4))  # type: ignore[attr-defined]
    guard_copy(clone)
    return clone


def _pickled(thing: object, protocol: int) -> tuple[Any, ...]:
    """A pickle must load where there is no ledger, and so holds the plain object."""
    if (patch := patch_on(thing)) and not patch.pickled:
        patch.pickled = True
        log.warning(
            "A pickle or a shallow copy of a %s is not guarded. Wrap it with coherent(...).",
            type(thing).__name__,
        )
    return _without_patches(thing, protocol)


def _without_patches(thing: Any, protocol: int) -> tuple[Any, ...]:
    kind: Any = type(thing)
    make, arguments, *rest = kind.__reduce_ex__(thing, max(protocol, 2))
    if arguments == (kind,) and make.__name__ == "__newobj__":
        kind = seams.own_class(thing)
        make, arguments = kind.__new__, (kind,)
    if rest and isinstance(state := rest[0], dict):
        patch = patch_on(thing)
        ours = {*_OURS, *(patch.installed if patch else ())}
        rest[0] = {name: value for name, value in state.items() if name not in ours}
        rest[0] |= patch.replaced if patch else {}
    return make, arguments, *rest
