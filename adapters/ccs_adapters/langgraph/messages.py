"""Finding tool calls and their results among a graph's values, and adding words to a result."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.types import Command


def unanswered(messages: object) -> list[ToolCall]:
    """The calls at the end of a conversation that have no result yet."""
    answered = set()
    for message in reversed(messages) if isinstance(messages, list) else [messages]:
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def tool_messages(result: object) -> Iterator[ToolMessage]:
    """Those in a tool's result, or in a task's writes."""
    if isinstance(result, ToolMessage):
        yield result
    elif isinstance(result, Command):
        yield from tool_messages(result.update)
    elif isinstance(result, dict):
        yield from tool_messages(list(result.values()))
    elif isinstance(result, list | tuple | deque):
        for part in result:
            yield from tool_messages(part)


def with_text(content: str | Sequence[Any], text: str) -> str | list[Any]:
    """A message's content, of either kind, with a paragraph added."""
    if isinstance(content, str):
        return f"{content}\n\n{text}" if content else text
    return [*content, {"type": "text", "text": text}]
