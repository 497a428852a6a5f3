"""Makes a stand-in pass for the object that it wraps, wherever Python goes by an object's class."""

from collections.abc import Callable
from functools import cache
from typing import Any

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
