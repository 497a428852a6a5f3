"""ADK's contents and events in the kit's terms."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from google.adk.events import Event
from google.genai import types

from ccs_core.kit import Asked, Said


def calls_in(
    events: Sequence[Event], branch: str | None, tools: Collection[str], session: str
) -> list[Asked]:
    """Those that an agent on this branch is shown."""
    shown = [
        e for e in events if not (branch and e.branch) or f"{branch}.".startswith(f"{e.branch}.")
    ]
    ran = {r.id for event in shown for r in event.get_function_responses() if r.name in tools}
    calls = (call for event in shown for call in event.get_function_calls())
    return [Asked(call.id, call.name or "", ran=call.id in ran, scope=session) for call in calls]


def spoken(contents: Sequence[types.Content]) -> dict[tuple[int, int], Said]:
    """By the position of the content, and of the part in it."""
    return {
        (at, place): said
        for at, content in enumerate(contents)
        for place, part in enumerate(content.parts or ())
        if (said := _said(content.role, part))
    }


def _said(role: str | None, part: types.Part) -> Said | None:
    if result := part.function_response:
        response = result.response or {}
        is_wrapped = response.keys() - {"notice"} == {"result"}  # As ADK does to all but a dict.
        return Said("tool", list(response.values()) if is_wrapped else response)
    if call := part.function_call:
        return Said("assistant", [call.name, call.args])
    if part.text and not part.thought:
        return Said("assistant" if role == "model" else "user", part.text)
    return None


def with_words(
    contents: Sequence[types.Content], words: Mapping[tuple[int, int], str]
) -> list[types.Content]:
    """Copies, so that the session's events have none of them."""
    changed = list(contents)
    for (at, place), text in sorted(words.items(), reverse=True):
        parts = list(changed[at].parts or ())
        if result := parts[place].function_response:
            response: dict[str, Any] = {**(result.response or {}), "notice": text}
            result = result.model_copy(update={"response": response})
            parts[place] = parts[place].model_copy(update={"function_response": result})
        elif changed[at].role == "model":
            changed.insert(at + 1, types.UserContent(text))
        else:
            parts.insert(place + 1, types.Part(text=text))
        changed[at] = changed[at].model_copy(update={"parts": parts})
    return changed
