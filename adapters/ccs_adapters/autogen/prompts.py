"""What the model gets: its conversation, one current snapshot of each memory, and any notice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autogen_core.memory import MemoryQueryResult
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import (
    LLMMessage,
    SystemMessage,
    UserMessage,
)

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.guarded import GuardedMemory, Heads, versions
from ccs_core import LedgerError
from ccs_core.calls import GuardedAgent
from ccs_core.concurrency import offload
from ccs_core.log import log
from ccs_core.views.engine import Engine
from ccs_core.views.view import writer_of

SOURCE = "memory"
"""The sender of the user messages that we add."""


@dataclass
class Snapshot:
    memory: GuardedMemory
    heads: Heads | None = None
    """None if the memory failed to give a snapshot."""
    messages: list[LLMMessage] = field(default_factory=list)
    reads: dict[Engine, dict[str, int]] = field(default_factory=dict)
    """All that was read to make it, which for a memory of the user's own can be any key."""

    def is_current(self) -> bool:
        return (
            self.heads is not None
            and versions(self.memory.heads()) == versions(self.heads)
            and all(versions(e.keyspace.heads(read)) == read for e, read in self.reads.items())
        )


class Prompts(ChatCompletionContext):
    """Stands in for an agent's context for one turn. Each `get_messages` is for a model call.

    Snapshots are never stored in the context, so old ones can't pile up, be saved or be loaded.
    """

    def __init__(self, agent: GuardedAgent, context: ChatCompletionContext) -> None:
        super().__init__()
        self.system_messages: Sequence[SystemMessage] = ()
        self.scatter_system_messages = True
        self.distrust_snapshots = False
        """Take them again even if no version that we know of has moved."""
        self._agent = agent
        self._context = context
        self._conversation: list[LLMMessage] = []
        """As the turn began. Memories take their query from it."""
        self._snapshots: list[Snapshot] = []
        self._after: LLMMessage | None = None
        """The message that the snapshots follow."""
        self._just_taken = False

    async def add_message(self, message: LLMMessage) -> None:
        await self._context.add_message(message)

    async def recall(self, memories: Sequence[GuardedMemory]) -> list[MemoryQueryResult]:
        """Take the turn's first snapshots, and return what each memory found."""
        results = []
        if memories:
            self._conversation = list(await self._context.get_messages())
        for memory in memories:
            snapshot, found = None, MemoryQueryResult(results=[])
            if not self._agent.engine.policy.observe_only:
                snapshot, found = await self._take(memory, self._snapshots)
            if snapshot:
                self._snapshots.append(snapshot)
            else:  # We change no prompt, or the memory does more than add messages.
                with self._agent.showing():
                    result = await memory.replace_snapshot(self._context)
                self._conversation = list(await self._context.get_messages())
                found = result.memories if result else found
            results.append(found)
        self._just_taken = True
        return results

    async def _take(
        self, memory: GuardedMemory, earlier: Sequence[Snapshot]
    ) -> tuple[Snapshot | None, MemoryQueryResult]:
        """The call is never joined: its reads count only if the snapshot reaches a prompt."""
        with self._agent.tool_call("").current() as call:
            heads, messages, found = await memory.snapshot(self._conversation + _joined(earlier))
            await offload(memory.count_as_read, heads, found)
        reads = {
            turns.engine: {key: seen.version for key, seen in fork.outcome().items()}
            for turns, fork in call.forks()
        }
        return None if messages is None else Snapshot(memory, heads, messages, reads), found

    async def get_messages(self) -> list[LLMMessage]:
        messages, shown = await self._with_snapshots()
        system, history = _texts(self.system_messages), seams.untruncated(self._context)
        notice = await self._agent.abefore_model_call(
            system + _texts(messages),
            history=() if history == messages else _texts(history),
            fresh=system + _texts(shown) if shown else system,
        )

        if notice:
            messages.append(UserMessage(content=notice, source=SOURCE))
            await self._context.add_message(messages[-1])
        return messages

    async def _with_snapshots(self) -> tuple[list[LLMMessage], list[LLMMessage]]:
        """The prompt, and those of its messages that are snapshots."""
        if not self._snapshots:
            return list(await self._context.get_messages()), []
        fresh = self._just_taken or await self._refresh()
        self._just_taken = False
        shown = self._snapshots
        messages = list(await seams.leaving_room(self._context, _joined(shown)).get_messages())
        if not messages and (messages := list(await self._context.get_messages())):
            log.warning("%r's memory doesn't fit its token limit.", self._agent.author.name)
            shown = []
        if fresh:
            self._after = messages[-1] if messages else None
        place = self._place_in(messages)
        messages[place:place] = self._acceptable(_joined(shown), messages)
        if shown:
            await offload(self._count_as_read, shown)
        return messages, _joined(shown)

    async def _refresh(self) -> bool:
        """Retake the snapshots of memories that have changed. True if any reads differently."""
        before = _joined(self._snapshots)
        for at, old in enumerate(self._snapshots):
            if self.distrust_snapshots or not await offload(old.is_current):
                self._snapshots[at] = await self._retake(old.memory, self._snapshots[:at])
        return _joined(self._snapshots) != before

    async def _retake(self, memory: GuardedMemory, earlier: Sequence[Snapshot]) -> Snapshot:
        """Plain AutoGen would not have asked the memory, so its failure doesn't end the turn."""
        try:
            snapshot, _ = await self._take(memory, earlier)
        except LedgerError:
            raise
        except Exception as error:
            log.error("A memory failed to give a new snapshot: %r", type(error))
            self._agent.tell("A memory has changed, and can't be shown at the moment.")
            snapshot = None
        return snapshot or Snapshot(memory)

    def _count_as_read(self, snapshots: Sequence[Snapshot]) -> None:
        with self._agent.showing() as call:
            for snapshot in snapshots:
                for engine, read in snapshot.reads.items():
                    writer_of(call.view_on(engine)).observations.read(read)

    def _place_in(self, messages: Sequence[LLMMessage]) -> int:
        """Where the snapshots were taken, or the start if truncation has dropped that place."""
        same = [at for at, message in enumerate(messages) if message is self._after]
        equal = same or [at for at, message in enumerate(messages) if message == self._after]
        return equal[-1] + 1 if equal else 0

    def _acceptable(
        self, snapshots: list[LLMMessage], others: Sequence[LLMMessage]
    ) -> list[LLMMessage]:
        """Some clients raise on a second system message, so they get snapshots as the user's."""
        taken = any(isinstance(m, SystemMessage) for m in (*self.system_messages, *others))
        if self.scatter_system_messages or not taken:
            return snapshots
        return [
            UserMessage(content=m.content, source=SOURCE) if isinstance(m, SystemMessage) else m
            for m in snapshots
            if m.content
        ]


def _joined(snapshots: Sequence[Snapshot]) -> list[LLMMessage]:
    return [message for snapshot in snapshots for message in snapshot.messages]


def _texts(messages: Sequence[LLMMessage]) -> list[str]:
    texts = []
    for message in messages:
        content: Any = message.content
        if isinstance(content, str):
            texts.append(content)
        elif message.type == "FunctionExecutionResultMessage":
            texts += [result.content for result in content]
        else:
            parts = [getattr(part, "arguments", part) for part in content]
            texts.append("\n".join([part for part in parts if isinstance(part, str)]))
    return texts
