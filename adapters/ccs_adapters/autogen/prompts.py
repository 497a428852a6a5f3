"""What the model gets: its conversation, what each memory holds now, and any notice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autogen_core.memory import MemoryQueryResult
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import (
    ChatCompletionClient,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)

from ccs_adapters.autogen import seams, snapshots
from ccs_adapters.autogen.guarded import GuardedMemory, Heads, found_in, versions
from ccs_core import LedgerError
from ccs_core.calls import GuardedAgent
from ccs_core.kit import Engine, log, offload, writer_of


@dataclass
class _Look:
    """One memory, as this turn last saw it."""

    memory: GuardedMemory
    heads: Heads | None = None
    """None if the memory failed to give a snapshot."""
    snapshot: snapshots.MemorySnapshot = field(default_factory=snapshots.MemorySnapshot)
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

    Snapshots are kept in `sent` and never in the context, so truncation can't lose one, and one
    that is no longer true can be taken out of any kind of context.
    """

    def __init__(
        self, agent: GuardedAgent, context: ChatCompletionContext, sent: snapshots.Sent
    ) -> None:
        super().__init__()
        self.system_messages: Sequence[SystemMessage] = ()
        self.client: ChatCompletionClient | None = None
        self.distrust_snapshots = False
        """Take them again even if no version that we know of has moved."""
        self.refused_keys: set[str] = set()
        """Those over which the last round's results hold a refusal, which tells of the change."""
        self._agent = agent
        self._context = context
        self._sent = sent
        self._conversation: list[LLMMessage] = []
        """As the turn began. Memories take their query from it."""
        self._looks: list[_Look] = []
        self._first_call = True

    @property
    def scatter_system_messages(self) -> bool:
        return self.client is None or seams.takes_scattered_system_messages(self.client)

    async def add_message(self, message: LLMMessage) -> None:
        await self._context.add_message(message)

    async def recall(self, memories: Sequence[GuardedMemory]) -> list[MemoryQueryResult]:
        """Take the turn's first snapshots, and return what each memory found."""
        results = []
        if memories:
            self._conversation = list(await self._context.get_messages())
        for memory in memories:
            look, found = None, MemoryQueryResult(results=[])
            if not self._agent.engine.policy.observe_only:
                look, found = await self._take(memory, self._looks)
            if look:
                self._looks.append(look)
            else:  # We change no prompt, or the memory does more than add messages.
                with self._agent.showing():
                    found = found_in(await memory.replace_snapshot(self._context))
                self._conversation = list(await self._context.get_messages())
            results.append(found)
        return results

    async def _take(
        self, memory: GuardedMemory, earlier: Sequence[_Look]
    ) -> tuple[_Look | None, MemoryQueryResult]:
        """The call is never joined: its reads count only if the snapshot reaches a prompt."""
        before = [message for look in earlier for message in look.snapshot.messages]
        with self._agent.tool_call("").current() as call:
            heads, snapshot, result = await memory.snapshot(self._conversation + before)
            await offload(memory.count_as_read, heads, found := found_in(result))
        if snapshot is None:
            return None, found
        look = _Look(memory, heads, snapshot)
        for turns, fork in call.forks():
            look.reads[turns.engine] = {key: seen.version for key, seen in fork.outcome().items()}
            snapshot.versions |= look.reads[turns.engine]
        return look, found

    async def get_messages(self) -> list[LLMMessage]:
        sent, chat = await self._with_snapshots()
        system, history = _texts(self.system_messages), seams.untruncated(self._context)
        woven = sent.woven_into(chat, fold=False)
        notice = await self._agent.abefore_model_call(
            system + _texts(woven),
            history=() if history == chat else _texts(history),
            fresh=system + _texts(sent.messages()),
            messages=(system, woven),
        )
        if notice:
            await self._add_notice(notice, chat, sent)
        return sent.woven_into(chat)

    async def _add_notice(self, notice: str, chat: list[LLMMessage], sent: snapshots.Sent) -> None:
        message, last = (
            UserMessage(content=notice, source=snapshots.SOURCE),
            chat[-1] if chat else None,
        )
        if not isinstance(last, FunctionExecutionResultMessage):
            chat.append(message)
            await self._context.add_message(message)
        elif any(last is kept for kept in seams.untruncated(self._context)[-1:]):
            snapshots.add_to_result(last, notice)
        else:  # The context hands out copies, and has no way to change a message.
            sent.add(None, [message], chat, inside=True)

    async def _with_snapshots(self) -> tuple[snapshots.Sent, list[LLMMessage]]:
        """Bring what the conversation has been sent up to date. Returns that, and the rest."""
        sent, first_call = self._sent, self._first_call
        self._first_call = False
        for gone in sent.latest.keys() - range(len(self._looks)):
            sent.take_out(gone)
        if not self._looks:
            return sent, list(await self._context.get_messages())
        if not first_call:
            await self._refresh()
        chat = list(await self._context.get_messages())
        for at, look in enumerate(self._looks):
            await self._show(at, look, chat, first_call)
        chat = await self._truncated()
        if cut_off := {piece.memory for piece in sent.pieces if piece.place_in(chat) is None}:
            sent.pieces = [piece for piece in sent.pieces if piece.memory not in cut_off]
            for at, look in enumerate(self._looks):
                if at in cut_off:  # Truncation has taken its place away.
                    self._place(at, look.snapshot.messages, chat if first_call else [], chat)
            chat = await self._truncated()
        if not chat and (chat := list(await self._context.get_messages())):
            log.warning("%r's memory doesn't fit its token limit.", self._agent.author.name)
            sent.latest, sent.pieces = {}, []
        else:
            await offload(self._count_as_read)
        return sent, chat

    async def _truncated(self) -> list[LLMMessage]:
        return list(await seams.leaving_room(self._context, self._sent.messages()).get_messages())

    async def _show(self, at: int, look: _Look, chat: list[LLMMessage], first_call: bool) -> None:
        """Add what is new in a memory to the end, or take out its snapshots and send a new one."""
        sent, new = self._sent, look.snapshot
        if (old := sent.latest.get(at, snapshots.MemorySnapshot())) is new:
            return
        added = await look.memory.news(old, new, sent.messages(at))
        # A peer's rewrite must come last, after all that the model wrote, unless a refusal does.
        is_news = added is not None or self._has_untold_change(old, look.heads or {})
        after_result = bool(chat) and isinstance(chat[-1], FunctionExecutionResultMessage)
        as_plain = first_call and self.scatter_system_messages
        inside = after_result and not as_plain and is_news and snapshots.is_text(new.messages)
        if added is None or not (inside or first_call):
            sent.take_out(at)
            added = new.messages
        if inside:
            sent.add(at, snapshots.as_users(added), chat, inside=True)
        else:  # Where plain AutoGen has it: after the turn's input.
            self._place(at, added, chat if first_call else self._conversation, chat)
        sent.latest[at] = new

    def _has_untold_change(self, old: snapshots.MemorySnapshot, heads: Heads) -> bool:
        moved = [head for key, head in heads.items() if head.version != old.versions.get(key, 0)]
        untold = {head.writer for head in moved if head.key not in self.refused_keys}
        return not moved or bool(untold - {self._agent.author.name})

    def _place(
        self,
        memory: int,
        messages: list[LLMMessage],
        before: list[LLMMessage],
        chat: list[LLMMessage],
    ) -> None:
        """Some clients raise on a second system message, so they get snapshots as the user's."""
        others = (*self.system_messages, *chat, *self._sent.messages())
        if not self.scatter_system_messages and any(isinstance(m, SystemMessage) for m in others):
            messages = snapshots.as_users(messages)
        self._sent.add(memory, messages, before)

    async def _refresh(self) -> None:
        """Retake the snapshots of memories that have changed."""
        for at, old in enumerate(self._looks):
            if self.distrust_snapshots or not await offload(old.is_current):
                self._looks[at] = await self._retake(old.memory, self._looks[:at])

    async def _retake(self, memory: GuardedMemory, earlier: Sequence[_Look]) -> _Look:
        """Plain AutoGen would not have asked the memory, so its failure doesn't end the turn."""
        try:
            look, _ = await self._take(memory, earlier)
        except LedgerError:
            raise
        except Exception as error:
            log.error("A memory failed to give a new snapshot: %r", type(error))
            self._agent.tell("A memory has changed, and can't be shown at the moment.")
            look = None
        return look or _Look(memory)

    def _count_as_read(self) -> None:
        with self._agent.showing() as call:
            for look in self._looks:
                for engine, read in look.reads.items():
                    writer_of(call.view_on(engine)).observations.read(read)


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
