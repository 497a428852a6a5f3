"""Clean-up that survives a `KeyboardInterrupt`, which can strike between any two steps.

`finally` is not enough, since the interrupt can land inside it, or just before its `try`. So
whatever takes a lock or a connection follows three rules. The taking is inside the guarded work.
The clean-up is harmless at any stage, and when repeated. And if it is cut short, it runs again.
"""

from collections.abc import Callable, Generator
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar
from weakref import ref

P = ParamSpec("P")
T = TypeVar("T")


def finishing(work: Callable[[], T], clean_up: Callable[[], object]) -> T:
    """`try: work() finally: clean_up()`, wherever an interrupt lands."""
    try:
        try:
            return work()
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


class _Exit:
    """An `__exit__` that takes effect even if an interrupt comes before its first line.

    `with` looks the method up before it enters, and drops it on every way out. So we hand it an
    object that nothing else refers to, and close the block when that object goes.
    """

    def __get__(self, block: "Block[Any] | None", _: object) -> Callable[..., object]:
        if block is None:
            return Block._leave
        leave = partial(Block._leave, block)
        block._watch = ref(leave, lambda _: block.close())
        return leave


class Block(Generic[T]):
    """A context manager whose `close` is sure to run to its end. That may take two calls."""

    _watch: object = None

    def __enter__(self) -> T:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _leave(self, *_: object) -> None:
        self.close()
        self._watch = None

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _Exit()


class _Suspended(Block[T]):
    def __init__(self, steps: Generator[T, None, None]) -> None:
        self._steps = steps

    def __enter__(self) -> T:
        return next(self._steps)

    def close(self) -> None:
        self._steps.close()


def block(steps: Callable[P, Generator[T, None, None]]) -> Callable[P, Block[T]]:
    """`contextmanager`, for a generator that holds a lock and has no code after its `yield`."""

    @wraps(steps)
    def begin(*args: P.args, **kwargs: P.kwargs) -> Block[T]:
        return _Suspended(steps(*args, **kwargs))

    return begin
