"""What makes a guarded twin pass for the store inside it."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

from langgraph.store.base import BaseStore

_SETTINGS = ("supports_ttl", "ttl_config")


class Twin:
    """`isinstance`, attributes, `len` and `with` all find the inner store."""

    _inner: BaseStore

    def __new__(cls, inner: BaseStore, *_: object) -> Self:
        special = tuple(name for name in _SPECIAL if hasattr(type(inner), name))
        kind: type = cls
        twin: Self = object.__new__(_with_special(kind, special) if special else kind)
        twin._inner = inner
        return twin

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._inner.__class__

    @property
    def supports_ttl(self) -> bool:
        return self._inner.supports_ttl

    @property
    def ttl_config(self) -> Any:
        return self._inner.ttl_config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        ours = name.startswith("_") or (hasattr(type(self), name) and name not in _SETTINGS)
        if ours or not hasattr(self._inner, name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._inner, name, value)

    def __copy__(self) -> Self:
        return self  # A shallow copy of a store shares its items.


def _enter(twin: Any) -> Any:
    entered = twin._inner.__enter__()
    return twin if entered is twin._inner else entered


async def _aenter(twin: Any) -> Any:
    entered = await twin._inner.__aenter__()
    return twin if entered is twin._inner else entered


_SPECIAL: dict[str, Callable[..., Any]] = {
    "__enter__": _enter,
    "__exit__": lambda twin, *error: twin._inner.__exit__(*error),
    "__aenter__": _aenter,
    "__aexit__": lambda twin, *error: twin._inner.__aexit__(*error),
    "__len__": lambda twin: len(twin._inner),
}


@cache
def _with_special(kind: type, names: tuple[str, ...]) -> Any:
    """Python looks for these on the class, and a twin must lack those that its store lacks."""
    return type(kind.__name__, (kind,), {name: _SPECIAL[name] for name in names})
