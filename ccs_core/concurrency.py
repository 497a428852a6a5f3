"""Who is calling, and how async callers use our one, blocking implementation."""

import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar
from weakref import WeakValueDictionary, ref

from ccs_core.forks import in_forked_child

if TYPE_CHECKING:  # asyncio is slow to import, and sync users never need it.
    from asyncio import AbstractEventLoop, Lock

    from ccs_core.workers import Workers

P = ParamSpec("P")
T = TypeVar("T")

_caller: ContextVar[object | None] = ContextVar("ccs_caller", default=None)
_loop: "ContextVar[AbstractEventLoop | None]" = ContextVar("ccs_loop", default=None)
_undo: ContextVar[list[Callable[[], object]] | None] = ContextVar("ccs_undo", default=None)


def running_loop() -> "AbstractEventLoop | None":
    asyncio = sys.modules.get("asyncio.events")
    return asyncio._get_running_loop() if asyncio else None


def caller() -> object:
    """The task that is running, or that we are working for; otherwise the thread."""
    events = sys.modules.get("asyncio.events")
    loop = events and events._get_running_loop()
    task = sys.modules["asyncio"].current_task(loop) if loop else _caller.get()
    return task or threading.current_thread()


class setting(Generic[T]):  # Named as the function that it stands for, like `suppress`.
    """Give a context variable a value for the length of a `with` block."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)


def on_behalf_of(who: object) -> AbstractContextManager[None]:
    """Have blocking work judged as `who`'s: a `caller()`, or any weakly referable token."""
    return setting(_caller, who)


class Uncopied:
    """Frameworks copy agents and their tools. The copies still share this one object."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Scoped:
    """For `with` and `async with` alike. A subclass has only to define `__exit__`."""

    __exit__: Callable[..., None]

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        await offload(self.__exit__, *error)


class PerCaller(Generic[T]):
    """A mapping in which a thread or task finds its own entry first, and else the shared one."""

    __slots__ = ("__weakref__", "_own", "shared")

    def __init__(self, shared: dict[str, T] | None = None) -> None:
        self.shared = shared or {}
        # A weak dictionary in all but name: the real one would double the cost of a look-up.
        self._own: dict[ref[object], dict[str, T]] = {}

    def own(self) -> dict[str, T]:
        who = caller()
        found = self._own.get(ref(who))
        if found is None:
            found = self._own.setdefault(ref(who, partial(_drop_caller, ref(self))), {})
        return found

    def get(self, key: str) -> T | None:
        own = self._own.get(ref(caller())) if self._own else None
        found = own.get(key) if own else None
        return self.shared.get(key) if found is None else found


class FirstComeFirstServed:
    """A lock for each event loop. Taking one that is free doesn't yield."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[int, Lock] = WeakValueDictionary()

    def lock(self) -> "Lock":
        import asyncio

        return self._locks.setdefault(id(asyncio.get_running_loop()), asyncio.Lock())


def _drop_caller(mapping: ref[PerCaller[Any]], gone: ref[object]) -> None:
    if (alive := mapping()) is not None:
        alive._own.pop(gone, None)


def offload(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
    """Run blocking work off the event loop. A cancellation waits for it to settle.

    The caller is noted now rather than at the `await`, since `wait_for` and `gather` move the
    coroutine to a task of its own, which would then own what was read.
    """
    context = copy_context()
    context.run(_caller.set, caller())
    return _settle(context, partial(work, *args, **kwargs))


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async twin of a blocking method."""

    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return offload(method, *args, **kwargs)

    call.__name__ = f"a{method.__name__}"
    return call


def keep_off_loop(chore: Callable[[], object]) -> None:
    """Do a chore now, or in the background if that would block an event loop."""
    if running_loop() is None:
        chore()
    else:
        with suppress(RuntimeError):  # The interpreter is exiting, and has its own last chores.
            workers().submit(chore)


def if_cancelled(undo: Callable[[], object]) -> None:
    """Take something back if the result of this offloaded work never reaches its caller."""
    if (steps := _undo.get()) is not None:
        steps.append(undo)


async def _settle(context: Context, work: Callable[[], T]) -> T:
    import asyncio

    loop = asyncio.get_running_loop()
    undo: list[Callable[[], object]] = []
    context.run(_loop.set, loop)
    context.run(_undo.set, undo)

    async def wait_out(future: "asyncio.Future[Any]") -> None:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()

    future = loop.run_in_executor(workers(), context.run, work)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        await wait_out(future)
        for step in reversed(undo):
            await wait_out(loop.run_in_executor(workers(), context.run, step))
        raise
    return future.result()


def wait_for(awaitable: Awaitable[T]) -> T:
    """From blocking code, wait for a user's async code: on the loop that offloaded us, if any."""
    loop = _loop.get()
    if running_loop() is not None:
        return workers().submit(copy_context().run, _wait_on, None, awaitable).result()
    return _wait_on(loop if loop and loop.is_running() else None, awaitable)


class HomeLoop:
    """Runs one store's coroutines for blocking code. Its client may work on only one event loop.

    That is the application's, once a call has come from there, and else one of our own.
    """

    def __init__(self) -> None:
        self._home: AbstractEventLoop | None = None

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        home = self._home = _loop.get() or running_loop() or self._home
        if home is None or home is running_loop() or not home.is_running():
            home = _own_loop()
        return _wait_on(home, awaitable)


def _wait_on(loop: "AbstractEventLoop | None", awaitable: Awaitable[T]) -> T:
    import asyncio

    async def run() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(run(), loop).result() if loop else asyncio.run(run())


@cache
def _own_loop() -> "AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ccs-loop", daemon=True).start()
    return loop


def awaited(result: Any) -> Any:
    """What a user's function returned, whether it is sync or async."""
    return wait_for(result) if isinstance(result, Awaitable) else result


@cache
def workers() -> "Workers":
    """Not the loop's default pool: our workers wait for stores that need that pool themselves."""
    from ccs_core.workers import Workers

    return Workers()


@in_forked_child
def _leave_workers_to_the_parent() -> None:
    if workers.cache_info().currsize:
        workers().disown()
    workers.cache_clear()
    _own_loop.cache_clear()
