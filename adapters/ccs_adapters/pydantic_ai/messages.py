"""Pydantic AI's messages in the kit's terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    BaseToolReturnPart,
    ModelMessage,
    SystemPromptPart,
    TextContent,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ccs_core.kit import Asked, Said


def asked(call: ToolCallPart, messages: Sequence[ModelMessage]) -> Asked:
    """The call is in the last response, which may be from the run that this one resumes."""
    response = next((one for one in reversed(messages) if one.kind == "response"), None)
    return _asked(call, response.run_id if response else None, ran=False)


def _asked(call: ToolCallPart, run: str | None, *, ran: bool) -> Asked:
    return Asked(call.tool_call_id, call.tool_name, call.args_as_dict(), ran, scope=run)


def calls_in(messages: Sequence[ModelMessage], tools: Collection[str]) -> list[Asked]:
    parts = [part for message in messages for part in message.parts]
    results = (part for part in parts if isinstance(part, ToolReturnPart))
    ran = {r.tool_call_id for r in results if r.outcome == "success" and r.tool_name in tools}
    return [
        _asked(part, message.run_id, ran=part.tool_call_id in ran)
        for message in messages
        for part in message.parts
        if isinstance(part, ToolCallPart)
    ]


def system_prompts(messages: Sequence[ModelMessage]) -> list[str]:
    return [p.content for m in messages for p in m.parts if isinstance(p, SystemPromptPart)]


def spoken(messages: Sequence[ModelMessage]) -> dict[tuple[int, int], Said]:
    """By the position of the message, and of the part in it."""
    return {
        (at, place): said
        for at, message in enumerate(messages)
        for place, part in enumerate(message.parts)
        if (said := _said(message.kind, part))
    }


def _said(kind: str, part: Any) -> Said | None:
    if isinstance(part, SystemPromptPart | ThinkingPart):
        return None
    if isinstance(part, BaseToolReturnPart):
        return Said("tool", part.content_items(mode="jsonable"), part.tool_call_id)
    if isinstance(part, ToolCallPart):
        return Said("assistant", [part.tool_name, part.args_as_dict()], part.tool_call_id)
    content = getattr(part, "content", None)
    if isinstance(content, list):
        content = [one.content if isinstance(one, TextContent) else one for one in content]
    return Said("user" if kind == "request" else "assistant", content) if content else None


def with_words(
    messages: Sequence[ModelMessage], words: Mapping[tuple[int, int], str]
) -> list[ModelMessage]:
    """Copies, so that the app's history has none of them."""
    changed: list[Any] = list(messages)
    for (at, place), text in sorted(words.items(), reverse=True):
        parts = list(changed[at].parts)
        if isinstance(part := parts[place], ToolReturnPart):
            said = f"{part.model_response_str(wrap_if_error=False)}\n{text}"
            parts[place] = replace(part, content=[said, *part.files] if part.files else said)
        elif changed[at].kind == "request":
            parts.insert(place + 1, UserPromptPart(text))
        changed[at] = replace(changed[at], parts=parts)
    return changed
