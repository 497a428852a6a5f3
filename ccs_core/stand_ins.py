"""Making a guarded object pass for the plain one: by its class, and when it is copied."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from ccs_core.log import warn_once

_SPECIAL = "len bool iter aiter contains getitem str enter exit aenter aexit".split()  # noqa: SIM905


@cache
def passing_for(stand_in: type, wrapped: type) -> Any:
    """A subclass for `isinstance`, `with`, `len` and the like. It forwards to `__wrapped__`.

    It has only those special methods that `wrapped` has, and keeps a `repr` of the stand-in's own.
    """
    names = [name for short in _SPECIAL if hasattr(wrapped, name := f"__{short}__")]
    if "__repr__" in vars(stand_in):
        names.remove("__str__")
    else:
        names.append("__repr__")
    members: dict[str, Any] = {name: _forward(name) for name in names}
    members["__class__"] = property(lambda _: wrapped)
    return type(stand_in.__name__, (stand_in,), members)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        result = getattr(self.__wrapped__, name)(*args)
        return self if result is self.__wrapped__ else result  # Never hand out the unguarded one.

    async def aenter(self: Any) -> Any:
        result = await self.__wrapped__.__aenter__()
        return self if result is self.__wrapped__ else result

    return aenter if name == "__aenter__" else method


def patch_in_place(
    thing: Any, attributes: Mapping[str, Any], guard: Callable[[Any], object]
) -> None:
    """Put ours in front of the class's own. They are bound to `thing`, so no copy gets them.

    A deep copy is passed to `guard`. A shallow copy or a pickle is the plain object.
    """
    replaced = {name: vars(thing)[name] for name in attributes.keys() & vars(thing).keys()}
    kind, ours = type(thing), {*attributes, "__deepcopy__", "__reduce_ex__"}

    def plain_state() -> dict[str, Any]:
        return {name: one for name, one in vars(thing).items() if name not in ours} | replaced

    def deep_copy(memo: dict[int, Any]) -> Any:
        clone = memo[id(thing)] = object.__new__(kind)
        vars(clone).update(deepcopy(plain_state(), memo))
        guard(clone)
        return clone

    def reduce(_protocol: int) -> tuple[Any, ...]:
        warn_once(f"A pickle or a shallow copy of a {kind.__name__} is not guarded. Wrap it too.")
        return object.__new__, (kind,), plain_state()

    vars(thing).update(attributes, __deepcopy__=deep_copy, __reduce_ex__=reduce)
