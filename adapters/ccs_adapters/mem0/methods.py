"""The guarded methods. Each has the signature of mem0's own, since apps give them to agents."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, update_wrapper, wraps
from inspect import iscoroutinefunction, signature
from typing import Any

from mem0 import AsyncMemory

from ccs_adapters.mem0 import seams
from ccs_adapters.mem0.adds import Add, running
from ccs_adapters.mem0.records import Records
from ccs_core.kit import caller, offload, on_behalf_of, setting


class _Caller:
    def __init__(self) -> None:
        self.thread = caller()


_in_this_context: ContextVar[_Caller | None] = ContextVar("ccs_mem0_caller", default=None)


def guarded_methods(records: Records) -> dict[str, Any]:
    memory = records.memory
    ours = _AsyncMethods(records) if isinstance(memory, AsyncMemory) else _Methods(records)
    return {name: _like(getattr(memory, name), getattr(ours, name)) for name in seams.METHODS}


def _like(original: Any, guarded: Callable[..., Any]) -> Callable[..., Any]:
    parameters = signature(original)

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        parameters.bind(*args, **kwargs)
        return dict(zip(parameters.parameters, args, strict=False)) | kwargs

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        """A server's pool gives each request a new context, on a thread that served others."""
        who = _in_this_context.get()
        if who is None or who.thread is not caller():
            _in_this_context.set(who := _Caller())
        with on_behalf_of(who):
            return guarded(**by_name(args, kwargs))

    async def acall(who: object, /, *args: Any, **kwargs: Any) -> Any:
        return await guarded(who, **by_name(args, kwargs))

    return update_wrapper(_ForItsCaller(acall), original) if iscoroutinefunction(original) else call


class _ForItsCaller(partial[Any]):
    """Notes the task that makes the call: `gather` and `wait_for` would await it in another.

    As a `partial`, it still counts as a coroutine function.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.func(caller(), *args, **kwargs)


class _Methods:
    def __init__(self, records: Records) -> None:
        self._records = records

    def get(self, **given: Any) -> Any:
        hit = self._records.plain("get", **given)
        self._records.found([hit] if hit else [], None)
        return hit

    def search(self, **given: Any) -> Any:
        return self._found(self._records.plain("search", **given), given)

    def get_all(self, **given: Any) -> Any:
        return self._found(self._records.plain("get_all", **given), given)

    def _found(self, result: dict[str, Any], given: dict[str, Any]) -> Any:
        self._records.found(result["results"], given.get("filters") or {})
        return result

    def add(self, messages: Any, **given: Any) -> Any:
        add = Add(self._records, messages, given)
        try:
            add.begin()
            with setting(running, add):
                result = self._records.plain("add", messages, **given)
        except BaseException as error:
            add.fail(error)
            raise
        return add.finish(result)

    def update(self, memory_id: str, text: Any = None, data: Any = None, **changes: Any) -> Any:
        return self._records.update(memory_id, data if text is None else text, **changes)

    def delete(self, memory_id: str) -> Any:
        return self._records.delete(memory_id)

    def delete_all(self, **ids: Any) -> Any:
        finish = partial(self._records.plain, "delete_all", **ids)
        scope = seams.scope_of(ids)
        return self._records.delete_all(scope, finish) if scope else finish()

    def reset(self) -> Any:
        return self._records.delete_all({}, partial(self._records.plain, "reset"))


class _AsyncMethods:
    """What asks a model or only reads stays on the loop, and can be cancelled as before."""

    def __init__(self, records: Records) -> None:
        self._records, self._blocking = records, _Methods(records)
        for name in ("update", "delete", "delete_all", "reset"):
            setattr(self, name, partial(_as, work=getattr(self._blocking, name)))

    def _plain(self, method: str, *args: Any, **given: Any) -> Any:
        return getattr(type(memory := self._records.memory), method)(memory, *args, **given)

    async def get(self, who: object, /, **given: Any) -> Any:
        hit = await self._plain("get", **given)
        await _as(who, work=partial(self._records.found, [hit] if hit else [], None))
        return hit

    async def search(self, who: object, /, **given: Any) -> Any:
        result = await self._plain("search", **given)
        return await _as(who, work=partial(self._blocking._found, result, given))

    async def get_all(self, who: object, /, **given: Any) -> Any:
        result = await self._plain("get_all", **given)
        return await _as(who, work=partial(self._blocking._found, result, given))

    async def add(self, who: object, /, messages: Any, **given: Any) -> Any:
        add = Add(self._records, messages, given)
        try:
            await offload(add.begin)
            with setting(running, add):
                result = await self._plain("add", messages, **given)
        except BaseException as error:
            await offload(add.fail, error)
            raise
        return await _as(who, work=partial(add.finish, result))


async def _as(who: object, /, *, work: Callable[..., Any], **given: Any) -> Any:
    def run() -> Any:
        with on_behalf_of(who):
            return work(**given)

    return await offload(run)
