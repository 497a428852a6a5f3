"""Runs on one thread take turns. Of two from one checkpoint, only the later is kept."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, nullcontext
from functools import cache, wraps
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from ccs_adapters.langgraph import savers, seams
from ccs_adapters.langgraph.graph import wrapping_of
from ccs_core import ConversationBusy
from ccs_core.kit import ConversationLock, offload, quote

_INSIDE = "One was started from inside the other. Give the inner run a thread_id of its own."


def take_turns(graph: Pregel[Any, Any, Any, Any]) -> None:
    """By a subclass, since `with_config` and `copy` keep only a graph's class and fields."""
    if not takes_turns(graph):
        graph.__class__ = _taking_turns(type(graph))


def takes_turns(graph: Pregel[Any, Any, Any, Any]) -> bool:
    return hasattr(type(graph), "_ccs_takes_turns")


def _thread_of(graph: Any, config: Any) -> tuple[object, object, str] | None:
    """None for a run that is a part of another, or is not saved."""
    wrapping = wrapping_of(graph)
    return seams.saved_thread(graph, config) if wrapping and wrapping.guard.takes_turns else None


async def _alock(graph: Any, config: Any) -> ConversationLock | None:
    wrapping = wrapping_of(graph)
    if wrapping is None or not (wrapping.before_first_run or _thread_of(graph, config)):
        return None
    async with wrapping.arrivals.lock():  # So that messages keep their order.
        await wrapping.guard.aopen()
        return await offload(_lock, graph, config)


def _lock(graph: Any, config: Any) -> ConversationLock | None:
    """This blocks."""
    if wrapping := wrapping_of(graph):
        wrapping.first_run(graph, config)
    if wrapping is None or (found := _thread_of(graph, config)) is None:
        return None
    saver, thread, namespace = found
    storage, server = savers.storage_of(saver, wrapping.guard.session)
    name, label = f"{namespace}/{thread}", f"the thread {quote(str(thread))}"
    return wrapping.guard.conversation(storage, name, label, server=server)


def _resumes(given: object) -> bool:
    return given is None or (isinstance(given, Command) and given.resume is not None)


def _check_pause(lock: ConversationLock, then: StateSnapshot, now: StateSnapshot) -> None:
    """A resume that has waited must not answer a question that its sender never saw."""
    asked_anew = then.interrupts and then.interrupts != now.interrupts
    if now.next and (then.config != now.config or asked_anew):
        raise ConversationBusy(
            f"Another run took {lock.label} past the pause that this one was to resume, and it is "
            "now paused somewhere else. Look at its state, then decide again."
        )


def _is_inside(lock: ConversationLock, given: object) -> bool:
    """An app may answer an interrupt while it is still reading the stream. That loses nothing."""
    if (outer := lock.enclosing()) and not (outer.paused_at and _resumes(given)):
        outer.overtaken = _INSIDE
    return outer is not None


@cache
def _taking_turns(plain: Any) -> Any:
    @wraps(plain.stream)
    def stream(self: Any, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        chunks, lock = plain.stream(self, input, config, **options), _lock(self, config)
        if lock is None or _is_inside(lock, input):
            yield from chunks
            return
        try:
            lock.enter()
            if not lock.try_take():
                then = self.get_state(config) if _resumes(input) and lock.waits else None
                lock.wait()
                if then:
                    _check_pause(lock, then, self.get_state(config))
            with closing(chunks):
                for chunk in chunks:
                    if lock.overtaken:
                        lock.name_overlap()
                    lock.pause()
                    yield chunk
                    lock.resume()
                    if lock.gave_way and not lock.try_take():
                        lock.wait()
        finally:
            lock.release()

    @wraps(plain.astream)
    async def astream(
        self: Any, input: Any, config: Any = None, **options: Any
    ) -> AsyncIterator[Any]:
        lock = await _alock(self, config)
        chunks = plain.astream(self, input, config, **options)
        if lock is None or _is_inside(lock, input):
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
            return
        try:
            lock.enter()
            if not await lock.atry_take():
                then = await self.aget_state(config) if _resumes(input) and lock.waits else None
                await lock.await_turn()
                if then:
                    _check_pause(lock, then, await self.aget_state(config))
            async with aclosing(chunks):
                async for chunk in chunks:
                    if lock.overtaken:
                        await offload(lock.name_overlap)
                    lock.pause()
                    yield chunk
                    lock.resume()
                    if lock.gave_way and not await lock.atry_take():
                        await lock.await_turn()
        finally:
            await lock.arelease()

    @wraps(plain.bulk_update_state)
    def bulk_update_state(self: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        with _lock(self, config) or nullcontext():
            return plain.bulk_update_state(self, config, *args, **kwargs)

    @wraps(plain.abulk_update_state)
    async def abulk_update_state(self: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        async with await _alock(self, config) or nullcontext():
            return await plain.abulk_update_state(self, config, *args, **kwargs)

    methods: list[Any] = [stream, astream, bulk_update_state, abulk_update_state]
    body = {method.__name__: method for method in methods}
    body |= {name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(plain)(plain.__name__, (plain,), {**body, "_ccs_takes_turns": True})
