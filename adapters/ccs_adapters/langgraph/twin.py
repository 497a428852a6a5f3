"""What makes a guarded twin pass for the store inside it."""

from typing import Any, Self

from langgraph.store.base import BaseStore

from ccs_core.kit import passing_for

_SETTINGS = ("supports_ttl", "ttl_config")


class Twin:
    """`isinstance`, attributes, `len` and `with` all find the inner store."""

    _inner: BaseStore
    __wrapped__: BaseStore

    def __new__(cls, inner: BaseStore, *_: object) -> Self:
        ours: type = cls
        twin: Self = object.__new__(passing_for(ours, inner.__class__))
        twin._inner = twin.__wrapped__ = inner
        return twin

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
