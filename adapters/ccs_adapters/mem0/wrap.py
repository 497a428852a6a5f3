"""`coherent`: put guarded methods on the object, in front of its class's own."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import iscoroutinefunction, signature
from typing import Any, TypeVar

from mem0 import AsyncMemory, Memory

from ccs_adapters.mem0 import seams
from ccs_adapters.mem0.adds import Add, name_the_dead, running
from ccs_adapters.mem0.records import Records
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import (
    Coverage,
    Entry,
    StalePolicy,
    announce,
    check_label,
    keep_off_loop,
    offload,
    quote,
    require_one_ledger,
    setting,
    twin,
)

T = TypeVar("T")

_GUARD = "_ccs_records"


def coherent(
    memory: T,
    *,
    core: CoherenceAdapterCore | None = None,
    name: str | None = None,
    on_stale_write: StalePolicy | None = None,
) -> T:
    """Guard a `Memory` or an `AsyncMemory` in place, and return it.

    `name` tells its vector store from another of the same kind, with the same collection, on
    another server. All who share the store must pass the same name.
    """
    seams.check()
    _check("coherent", memory)
    guard = Guard(core=core, on_stale_write=on_stale_write) if core or on_stale_write else None
    if name is not None:
        check_label("name=", name)
    if records := getattr(memory, _GUARD, None):
        if core:
            require_one_ledger("This memory", records.engine, core.engine)
        records.on_stale_write = on_stale_write or records.on_stale_write
        return memory
    records = Records(memory, core, name, on_stale_write)
    methods = _AsyncMethods(records) if isinstance(memory, AsyncMemory) else _Methods(records)
    for method in seams.METHODS:
        vars(memory)[method] = _like(getattr(memory, method), getattr(methods, method))
    llm = vars(memory)["llm"]
    llm.generate_response = partial(_ask_the_model, llm.generate_response)
    setattr(memory, _GUARD, records)
    keep_off_loop(partial(name_the_dead, records))
    announce(guard or Guard(core=records.core), coverage(memory))
    return memory


def coverage(memory: object) -> Coverage:
    """Whether the memory is guarded, and if not, the line that would guard it."""
    _check("coverage", memory)
    what = f"the mem0 collection {quote(vars(memory)['collection_name'])}"
    if lacks_the_line(memory):
        note = "an update can undo a peer's text or delete"
        return Coverage(what, [Entry(what, "unguarded", note, "memory = coherent(memory)")])
    return Coverage(what, [Entry(what, "guarded")])


def lacks_the_line(memory: object) -> bool:
    return not hasattr(memory, _GUARD)


def _check(function: str, memory: object) -> None:
    if not isinstance(memory, Memory | AsyncMemory):
        raise InvalidInput(
            f"{function} takes mem0's Memory or AsyncMemory, not a {type(memory).__name__}. For "
            "the hosted MemoryClient, put guard_store in front of its get, update and delete."
        )


def _like(original: Any, guarded: Callable[..., Any]) -> Callable[..., Any]:
    """With the original's signature, since apps hand these to agents as tools. All go by name."""
    parameters = signature(original)

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(parameters.parameters, args, strict=False)) | kwargs

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        parameters.bind(*args, **kwargs)
        return guarded(**by_name(args, kwargs))

    @wraps(original)
    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return acall if iscoroutinefunction(original) else call


def _ask_the_model(original: Any, *args: Any, **kwargs: Any) -> Any:
    reply, add = original(*args, **kwargs), running.get()
    return add.on_reply(reply) if add and kwargs.get("response_format") else reply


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
            setattr(self, name, twin(getattr(self._blocking, name)))

    def _plain(self, method: str, *args: Any, **given: Any) -> Any:
        return getattr(type(memory := self._records.memory), method)(memory, *args, **given)

    async def get(self, **given: Any) -> Any:
        hit = await self._plain("get", **given)
        await offload(self._records.found, [hit] if hit else [], None)
        return hit

    async def search(self, **given: Any) -> Any:
        return await offload(self._blocking._found, await self._plain("search", **given), given)

    async def get_all(self, **given: Any) -> Any:
        return await offload(self._blocking._found, await self._plain("get_all", **given), given)

    async def add(self, messages: Any, **given: Any) -> Any:
        add = Add(self._records, messages, given)
        try:
            await offload(add.begin)
            with setting(running, add):
                result = await self._plain("add", messages, **given)
        except BaseException as error:
            await offload(add.fail, error)
            raise
        return await offload(add.finish, result)
