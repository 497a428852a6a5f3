"""What the guards of all kinds of memory share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from autogen_core.memory import Memory, MemoryQueryResult, UpdateContextResult
from autogen_core.model_context import ChatCompletionContext, UnboundedChatCompletionContext
from autogen_core.models import LLMMessage

from ccs_adapters.autogen import seams
from ccs_core import CoherenceAdapterCore, Conflict, View
from ccs_core.concurrency import offload, setting
from ccs_core.ledger.model import Head
from ccs_core.views.current import acting
from ccs_core.views.writer import Writer

T = TypeVar("T")
Heads = Mapping[str, Head]

_TRIES = 3
_inside: ContextVar[tuple[object, ...]] = ContextVar("ccs_autogen_inside", default=())


def unguarded(*things: object) -> AbstractContextManager[None]:
    """While we call an object's own method, what that calls on the object is not guarded again."""
    return setting(_inside, (*_inside.get(), *things))


def is_unguarded(thing: object) -> bool:
    return any(thing is inside for inside in _inside.get())


def calling_view(core: CoherenceAdapterCore) -> View | None:
    call = acting.get()
    return None if call is None else call.view_on(core.engine)


def object_to(writer: Writer, conflict: Conflict) -> None:
    """From inside a change's `derive`: refuse the change, unless the core only observes."""
    if not writer.engine.policy.observe_only:
        raise conflict
    writer.object_to(conflict)


def writing_view(core: CoherenceAdapterCore) -> View:
    """Code outside any agent gets a new view each time: it is recorded, and never stale."""
    return calling_view(core) or core.agent("application")


class GuardedMemory(seams.Patch, ABC):
    def __init__(self, memory: Memory, core: CoherenceAdapterCore) -> None:
        self.memory = memory
        self.core = core
        self.name: str | None = None
        """The user's name for the storage, if any."""
        self.adopt: Callable[[ChatCompletionContext], bool] | None = None
        """Set by `coherent(memory)`: guards the agent that is asking, from this turn on."""
        self._update_context = memory.update_context
        self._left: WeakKeyDictionary[object, list[LLMMessage]] = WeakKeyDictionary()
        self.install(memory, {"update_context": self.update_context})

    @abstractmethod
    def heads(self) -> Heads:
        """The current versions of all that the memory holds."""

    @abstractmethod
    def count_as_read(self, heads: Heads, found: MemoryQueryResult) -> None:
        """The calling agent has seen the memory at these versions."""

    def own_objects(self) -> tuple[object, ...]:
        return (self.memory,)

    async def look(self, fetch: Callable[[], Awaitable[T]]) -> tuple[Heads, T]:
        """Fetch from the memory, with versions that are never newer than what was fetched."""
        after = await offload(self.heads)
        for _ in range(_TRIES):
            before = after
            with unguarded(*self.own_objects()):
                fetched = await fetch()
            after = await offload(self.heads)
            if versions(before) == versions(after):
                break
        return before, fetched

    async def snapshot(
        self, conversation: list[LLMMessage]
    ) -> tuple[Heads, list[LLMMessage] | None, MemoryQueryResult]:
        """The messages that the memory would add, or None if it rewrites the conversation."""

        async def fetch() -> tuple[list[LLMMessage], UpdateContextResult]:
            scratch = UnboundedChatCompletionContext(conversation)
            result = await self._update_context(scratch)
            return await scratch.get_messages(), result

        heads, (messages, result) = await self.look(fetch)
        only_added = messages[: len(conversation)] == conversation
        found = MemoryQueryResult(results=result.memories.results if result else [])
        return heads, messages[len(conversation) :] if only_added else None, found

    async def update_context(self, model_context: ChatCompletionContext) -> Any:
        """For callers other than a wrapped `AssistantAgent`, which asks for a `snapshot`."""
        if is_unguarded(self.memory):
            return await self._update_context(model_context)
        if self.adopt and self.adopt(model_context):
            conversation = list(await model_context.get_messages())
            return UpdateContextResult(memories=(await self.snapshot(conversation))[2])
        if acting.get() is None and self.adopt is None:
            return await self._update_context(model_context)
        return await self.replace_snapshot(model_context)

    async def replace_snapshot(self, context: ChatCompletionContext) -> UpdateContextResult:
        """Let the memory write to a real context, in place of what it last put there."""
        if not self.core.engine.policy.observe_only:
            seams.drop(context, self._left.get(context, ()))
        before = set(map(id, kept := list(await context.get_messages())))
        heads = await offload(self.heads)
        with unguarded(*self.own_objects()):
            result = await self._update_context(context)
        after = await context.get_messages()
        self._left[context] = [m for m in after if id(m) not in before and m not in kept]
        if result:
            await offload(self.count_as_read, heads, result.memories)
        return result


def versions(heads: Heads) -> dict[str, int]:
    return {key: head.version for key, head in heads.items()}
