"""What we keep on each agent, team, memory and canvas that is guarded in place."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from ccs_core import InvalidInput

LOOKED, ASSIGNING = "_ccs_looked", "_ccs_assigning"
"""Where a `ListMemory` has the functions that hear of uses of its `content`."""


class Patch:
    """What we keep on an object that we have patched. Its methods stand in for the object's."""

    installed = frozenset({"_ccs", LOOKED, ASSIGNING})
    replaced: Mapping[str, Any] = {}
    """What the user had set on the instance under those names."""
    pickled = False

    def install(self, thing: object, methods: Mapping[str, Callable[..., Any]]) -> None:
        self._thing, own = thing, vars(thing)
        self.replaced = {**self.replaced, **{n: own[n] for n in methods.keys() & own.keys()}}
        self.installed |= frozenset(methods)
        own.update(methods, _ccs=self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Patch":
        """For a method of ours that is held elsewhere, as by a tool."""
        clone = "__deepcopy__" in vars(self._thing) and copy.deepcopy(self._thing, memo)
        if isinstance(patch := patch_on(clone), Patch):
            return patch
        raise InvalidInput(
            f"A copy of this {type(self._thing).__name__} would act on the original. "
            "Copy it before wrapping it with coherent(...)."
        )


def patch_on(thing: object) -> Any:
    return getattr(thing, "__dict__", {}).get("_ccs")
