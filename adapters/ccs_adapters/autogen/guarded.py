"""What the guards of all kinds of memory share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from autogen_core.memory import Memory, MemoryQueryResult, UpdateContextResult
from autogen_core.model_context import ChatCompletionContext, UnboundedChatCompletionContext
from autogen_core.models import LLMMessage

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.entries import hash_of
from ccs_adapters.autogen.ordering import InOrder
from ccs_adapters.autogen.patch import Patch
from ccs_adapters.autogen.routed import who_is_acting
from ccs_adapters.autogen.snapshots import MemorySnapshot
from ccs_core import CoherenceAdapterCore
from ccs_core.kit import Head, Writer, setting, writer_of

T = TypeVar("T")
Heads = Mapping[str, Head]

_TRIES = 3
_inside: ContextVar[tuple[object, ...]] = ContextVar("ccs_autogen_inside", default=())


def unguarded(*things: object) -> AbstractContextManager[None]:
    """While we call an object's own method, what that calls on the object is not guarded again."""
    return setting(_inside, (*_inside.get(), *things))


def is_unguarded(thing: object) -> bool:
    return any(thing is inside for inside in _inside.get())


def callers_writer(core: CoherenceAdapterCore) -> Writer | None:
    call = who_is_acting(core)
    return None if call is None else writer_of(call.view_on(core.engine))


def writer_for(core: CoherenceAdapterCore) -> Writer:
    """Code outside any agent gets a new view each time: it is recorded, and never stale."""
    return callers_writer(core) or writer_of(core.agent("application"))


class _Scratch(UnboundedChatCompletionContext):
    """What a memory writes its snapshot to."""

    was_read = False

    async def get_messages(self) -> list[LLMMessage]:
        self.was_read = True
        return await super().get_messages()


class GuardedMemory(Patch, ABC):
    def __init__(self, memory: Memory, core: CoherenceAdapterCore, order: InOrder) -> None:
        self.memory = memory
        self.order = order
        self.core = core
        self.name: str | None = None
        """The user's name for the storage, if any."""
        self.adopt: Callable[[ChatCompletionContext], bool] | None = None
        """Set by `coherent(memory)`: guards the agent that is asking, from this turn on."""
        self._update_context = memory.update_context
        self._left: WeakKeyDictionary[object, tuple[MemorySnapshot, list[LLMMessage]]]
        self._left = WeakKeyDictionary()
        """For each real context that it wrote to: its last snapshot, and all its messages there."""
        self.install(memory, {"update_context": self.update_context})

    @abstractmethod
    def heads(self) -> Heads:
        """The current versions of all that the memory holds."""

    @abstractmethod
    def count_as_read(self, heads: Heads, found: MemoryQueryResult) -> None:
        """The calling agent has seen the memory at these versions."""

    def own_objects(self) -> tuple[object, ...]:
        return (self.memory,)

    def only_added(self, key: str, version: int) -> bool:
        """Whether the key is this memory's, and has lost nothing since that version."""
        return False

    async def look(self, fetch: Callable[[], Awaitable[T]]) -> tuple[Heads, T]:
        """Fetch from the memory, with versions that are never newer than what was fetched."""
        after = await self.order.run(self.heads)
        for _ in range(_TRIES):
            before = after
            with unguarded(*self.own_objects()):
                fetched = await self.order.watched(fetch)
            after = await self.order.run(self.heads)
            if versions(before) == versions(after):
                break
        return before, fetched

    async def snapshot(
        self, conversation: list[LLMMessage]
    ) -> tuple[Heads, MemorySnapshot | None, UpdateContextResult]:
        """The messages that the memory would add, or None if it rewrites the conversation."""

        async def fetch() -> tuple[bool, list[LLMMessage], UpdateContextResult]:
            scratch = _Scratch(conversation)
            result = await self._update_context(scratch)
            return scratch.was_read, await scratch.get_messages(), result

        heads, (searched, messages, result) = await self.look(fetch)
        if messages[: len(conversation)] != conversation:
            return heads, None, result
        snapshot = MemorySnapshot(
            messages=messages[len(conversation) :],
            entries=list(map(hash_of, found_in(result).results)),
            searched=searched,
            versions=versions(heads),
        )
        return heads, snapshot, result

    async def news(
        self, old: MemorySnapshot, new: MemorySnapshot, sent: Sequence[LLMMessage]
    ) -> list[LLMMessage] | None:
        """What to add to the messages that were `sent`, or None if those are no longer true."""

        def only_added() -> bool:
            moved = (item for item in old.versions.items() if item not in new.versions.items())
            return all(self.only_added(*item) for item in moved)

        added = new.addition_to(old, only_added=new.searched and await self.order.run(only_added))
        if added and new.searched:  # An earlier search may have found the same.
            return [m for m in added if all(m.content != other.content for other in sent)]
        return added

    async def update_context(self, model_context: ChatCompletionContext) -> Any:
        """For callers other than a wrapped `AssistantAgent`, which asks for a `snapshot`."""
        if is_unguarded(self.memory):
            return await self._update_context(model_context)
        if self.adopt and self.adopt(model_context):
            return (await self.snapshot(list(await model_context.get_messages())))[2]
        if who_is_acting(self.core) is None and self.adopt is None:
            return await self._update_context(model_context)
        if isinstance(model_context, _Scratch):  # It is a part of another memory.
            return await self._write_to(model_context)
        if self.core.engine.policy.observe_only:
            return await self.replace_snapshot(model_context)
        return await self._add_news(model_context)

    async def _add_news(self, context: ChatCompletionContext) -> UpdateContextResult:
        chat = list(await context.get_messages())
        old, left = self._left.get(context, (MemorySnapshot(), []))
        heads, new, result = await self.snapshot([m for m in chat if m not in left])
        if new is None:
            return await self.replace_snapshot(context)
        added = await self.news(old, new, left) if all(m in chat for m in left) else None
        if added is None:
            seams.drop(context, left)
            added, left = new.messages, []
        for message in added:
            await context.add_message(message)
        self._left[context] = new, [*left, *added]
        await self.order.run(self.count_as_read, heads, found_in(result))
        return result

    async def replace_snapshot(self, context: ChatCompletionContext) -> UpdateContextResult:
        """Let the memory write to a real context, in place of what it last put there."""
        if context in self._left and not self.core.engine.policy.observe_only:
            seams.drop(context, self._left[context][1])
        kept = list(await context.get_messages())
        result = await self._write_to(context)
        added = [message for message in await context.get_messages() if message not in kept]
        self._left[context] = MemorySnapshot(), added
        return result

    async def _write_to(self, context: ChatCompletionContext) -> UpdateContextResult:
        heads = await self.order.run(self.heads)
        with unguarded(*self.own_objects()):
            result = await self._update_context(context)
        await self.order.run(self.count_as_read, heads, found_in(result))
        return result


def found_in(result: UpdateContextResult | None) -> MemoryQueryResult:
    return MemoryQueryResult(results=result.memories.results if result else [])


def versions(heads: Heads) -> dict[str, int]:
    return {key: head.version for key, head in heads.items()}
