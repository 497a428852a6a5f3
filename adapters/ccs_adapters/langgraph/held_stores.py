"""A store that a node, a tool or a back end holds itself, and not by way of the graph.

Inside a guarded node, its calls go to its guarded twin. Anywhere else they are as they were.
A store may have no `__dict__`, so the way to hear its calls is a subclass.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from langgraph.store.base import BaseStore
from langgraph.store.base.batch import AsyncBatchedBaseStore

from ccs_core.kit import setting

Twins = Mapping[int, BaseStore]
"""By the id of the store that each guards."""
_twins: ContextVar[Twins | None] = ContextVar("ccs_langgraph_twins", default=None)
_NOTHING_TO_SET = nullcontext()
_QUEUED = ("aget", "asearch", "aput", "adelete", "alist_namespaces")
"""`AsyncBatchedBaseStore` hands these to a task of its own, where we could not tell the caller."""


def routed_to(twins: Twins) -> AbstractContextManager[None]:
    return setting(_twins, {**(_twins.get() or {}), **twins}) if twins else _NOTHING_TO_SET


def unrouted() -> AbstractContextManager[None]:
    """For a twin's own calls of its store."""
    return setting(_twins, None)


def route(store: BaseStore) -> None:
    if not is_routed(store):
        with suppress(TypeError):  # Its class takes no subclass. `coverage` then names it.
            object.__setattr__(store, "__class__", _routed(type(store)))


def is_routed(store: BaseStore) -> bool:
    return "_ccs_routed" in vars(type(store))


def _twin_of(store: BaseStore) -> BaseStore | None:
    twins = _twins.get()
    return twins.get(id(store)) if twins else None


@cache
def _routed(plain: Any) -> type:
    def to_the_twin(name: str) -> Any:
        @wraps(getattr(plain, name))
        def call(self: BaseStore, *args: Any, **kwargs: Any) -> Any:
            if (twin := _twin_of(self)) is None:
                return getattr(plain, name)(self, *args, **kwargs)
            return getattr(twin, name)(*args, **kwargs)

        @wraps(getattr(plain, name))
        async def acall(self: BaseStore, *args: Any, **kwargs: Any) -> Any:
            return await call(self, *args, **kwargs)

        return acall if name.startswith("a") else call

    def reduce(self: BaseStore, protocol: int) -> tuple[Any, ...]:
        """A copy or a pickle is of the plain class."""
        make, arguments, *rest = plain.__reduce_ex__(self, protocol)
        return make, tuple(plain if one is type(self) else one for one in arguments), *rest

    queued = [n for n in _QUEUED if getattr(plain, n) is getattr(AsyncBatchedBaseStore, n)]
    body = {name: to_the_twin(name) for name in ("batch", "abatch", *queued)}
    body |= {name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")}
    body |= {"__slots__": (), "__reduce_ex__": reduce, "_ccs_routed": True}
    body["__class__"] = property(lambda _: plain)
    made: type = type(plain)(plain.__name__, (plain,), body)
    return made
