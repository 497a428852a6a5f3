"""Makes a stand-in pass for the object that it wraps, wherever Python goes by an object's class."""

from collections.abc import Callable
from functools import cache
from typing import Any

_SPECIAL = "len bool iter contains getitem repr str enter exit aenter aexit".split()  # noqa: SIM905


@cache
def passing_for(stand_in: type, wrapped: type) -> type:
    """A subclass for `isinstance`, `with`, `len` and the like. It forwards to `__wrapped__`."""
    names = [name for short in _SPECIAL if hasattr(wrapped, name := f"__{short}__")]
    members: dict[str, Any] = {name: _forward(name) for name in names}
    members["__class__"] = property(lambda _: wrapped)
    return type(stand_in.__name__, (stand_in,), members)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        result = getattr(self.__wrapped__, name)(*args)
        # `with storage as opened` must not hand out the unguarded one.
        return self if name == "__enter__" and result is self.__wrapped__ else result

    async def aenter(self: Any) -> Any:
        result = await self.__wrapped__.__aenter__()
        return self if result is self.__wrapped__ else result

    return aenter if name == "__aenter__" else method
