"""A memory's snapshots in one conversation, which may only grow at its end.

A snapshot stays where it was sent for as long as it is true. If a list gains an entry, the next
prompt has the old snapshot in its old place, and the new entry at the end. Only when something in
it is forgotten or replaced is a snapshot taken out, and a whole new one sent.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated

from autogen_core.models import (
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)
from pydantic import BaseModel, Field, SkipValidation

SOURCE = "memory"
"""The sender of the user messages that we add."""

_ADDED = "Added to the memory shown above:"


class MemorySnapshot(BaseModel):
    messages: list[LLMMessage] = []
    entries: list[str] = []
    """A hash of each result that the memory reported with them."""
    searched: bool = False
    """The memory looked at the conversation, so the messages may be only part of what it holds."""
    versions: dict[str, int] = {}
    """Of all that was read to make it."""

    def addition_to(self, old: "MemorySnapshot", *, only_added: bool) -> list[LLMMessage] | None:
        """What a model that has `old` still needs, or None if `old` is no longer true.

        `only_added` is the ledger's word that nothing has been forgotten or replaced since `old`.
        """
        if self.messages == old.messages and (only_added or not self.searched):
            return []
        if self.searched:
            return self.messages if only_added else None
        if not old.messages:
            return self.messages
        if lines := _inserted(old.messages, self.messages):
            return [self.messages[0].model_copy(update={"content": f"{_ADDED}\n{lines}"})]
        return self.messages if set(old.entries) < set(self.entries) else None


def _inserted(old: Sequence[LLMMessage], new: Sequence[LLMMessage]) -> str | None:
    """The lines that one text has gained at its end, or just before its last line."""
    if not (len(old) == len(new) == 1 and is_text([*old, *new])):
        return None
    before, after = (str(one[0].content).split("\n") for one in (old, new))
    kept = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))))
    last = before[kept:]
    if len(after) <= len(before) or len(last) > 1 or last not in ([], after[-1:]):
        return None
    return "\n".join(after[kept : len(after) - len(last)]).strip("\n")


def is_text(messages: Sequence[LLMMessage]) -> bool:
    return all(isinstance(message.content, str) for message in messages)


class Piece(BaseModel):
    """Messages that are in each prompt, at one place, and not in the agent's context."""

    memory: int | None
    """Its index among the agent's memories. None for a notice."""
    messages: list[LLMMessage]
    inside: bool = False
    """They are more text in the tool result `after`."""
    after: Annotated[LLMMessage | None, SkipValidation, Field(exclude=True)] = None
    """None for the start of the conversation."""
    repeats: int = 0
    """How many messages before `after` were equal to it."""
    saved_at: int = 0
    """In a saved state: how many messages come before it."""

    def place_in(self, messages: Sequence[LLMMessage]) -> int | None:
        """How many messages come before it, or None if `after` is not among them."""
        if self.after is None:
            return 0
        same = [at for at, message in enumerate(messages) if message is self.after]
        equal = same or [at for at, message in enumerate(messages) if message == self.after]
        return equal[min(self.repeats, len(equal) - 1)] + 1 if equal else None


class Sent(BaseModel):
    """What one conversation has been sent besides its own messages."""

    latest: dict[int, MemorySnapshot] = {}
    pieces: list[Piece] = []

    def add(
        self,
        memory: int | None,
        messages: list[LLMMessage],
        before: Sequence[LLMMessage],
        *,
        inside: bool = False,
    ) -> None:
        """Put messages at the end of `before`."""
        if messages:
            after = before[-1] if before else None
            repeats = sum(message == after for message in before[:-1])
            place = {"after": after, "repeats": repeats, "inside": inside}
            self.pieces.append(Piece(memory=memory, messages=messages, **place))  # type: ignore[arg-type]

    def take_out(self, memory: int) -> None:
        self.pieces = [piece for piece in self.pieces if piece.memory != memory]
        self.latest.pop(memory, None)

    def messages(self, memory: int | None = None) -> list[LLMMessage]:
        return [m for p in self.pieces if memory in (None, p.memory) for m in p.messages]

    def woven_into(self, chat: Sequence[LLMMessage], *, fold: bool = True) -> list[LLMMessage]:
        """The prompt. Without `fold`, what goes inside a tool result is a message after it."""
        if not self.pieces:
            return list(chat)
        places: dict[int | None, list[Piece]] = {}
        for piece in self.pieces:
            places.setdefault(piece.place_in(chat), []).append(piece)
        prompt: list[LLMMessage] = []
        for at in range(len(chat) + 1):
            prompt += chat[at - 1 : at]
            for piece in sorted(places.get(at, ()), key=lambda piece: not piece.inside):
                if fold and piece.inside and isinstance(prompt[-1], FunctionExecutionResultMessage):
                    prompt[-1] = prompt[-1].model_copy()
                    add_to_result(prompt[-1], "\n".join(str(m.content) for m in piece.messages))
                else:
                    prompt += piece.messages
        return prompt

    def saved(self, history: Sequence[LLMMessage]) -> str | None:
        for piece in self.pieces:
            if (place := piece.place_in(history)) is None:
                return None
            piece.saved_at = place
        return self.model_dump_json() if self.pieces else None

    @classmethod
    def loaded(cls, saved: str, history: Sequence[LLMMessage]) -> "Sent":
        """Empty if the app has cut the conversation short since."""
        sent = cls.model_validate_json(saved)
        for piece in sent.pieces:
            if piece.saved_at > len(history):
                return cls()
            piece.after = history[piece.saved_at - 1] if piece.saved_at else None
        return sent


def add_to_result(message: FunctionExecutionResultMessage, words: str) -> None:
    """The result itself is left alone: the app has it too, in an event and perhaps a summary."""
    *others, last = message.content
    message.content = [*others, last.model_copy(update={"content": f"{last.content}\n\n{words}"})]


def as_users(messages: Sequence[LLMMessage]) -> list[LLMMessage]:
    return [
        UserMessage(content=m.content, source=SOURCE) if isinstance(m, SystemMessage) else m
        for m in messages
        if m.content
    ]
