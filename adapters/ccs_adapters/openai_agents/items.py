"""Reading the SDK's input items, which are dictionaries in the Responses format."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ccs_core.kit import Mark, clip

_QUOTED_CHARS = 2000
_CHARS_PER_ITEM = 600


def field(item: object, name: str) -> Any:
    if isinstance(item, (dict, Mapping)):  # `dict` first: the abstract class is slow to test for.
        return item.get(name)
    return getattr(item, name, None)


def text_of(item: object) -> str:
    """The words of a message or a tool result, or a call's name and arguments."""
    get = item.get if isinstance(item, dict) else partial(field, item)
    if get("type") == "function_call":
        return f"{get('name')}({get('arguments')})"
    body = get("content") or get("output") or ""
    if isinstance(body, list):
        return "\n".join(str(field(part, "text") or field(part, "stdout") or "") for part in body)
    return str(body)


def is_call(item: object) -> bool:
    return bool(field(item, "call_id")) and str(field(item, "type")).endswith("_call")


def answers(item: object) -> str | None:
    """If the item is a tool's result, the id of its call."""
    return field(item, "call_id") if str(field(item, "type")).endswith("_call_output") else None


def places_of_calls(history: Sequence[object], call_ids: Collection[object]) -> list[int]:
    """Where these calls last stood, with the reasoning that the API wants in front of them."""
    last = {field(item, "call_id"): at for at, item in enumerate(history) if is_call(item)}
    places = {at for call_id, at in last.items() if call_id in call_ids}
    for at in list(places):
        while at and is_call(history[at]):
            at -= 1
        if is_reasoning(history[at]):
            places.add(at)
    return sorted(places)


def label(call_id: str, name: str = "", arguments: str = "") -> str:
    """The name of what is saved for a tool call. It gives away nothing of the arguments."""
    digest = hashlib.sha256(json.dumps([call_id, name, arguments]).encode())
    return f"call-{digest.hexdigest()[:32]}"


def label_of(call: object) -> str:
    """Some providers number their calls afresh in each chat, so the id alone is not enough."""
    if field(call, "type") == "function_call":
        return label(field(call, "call_id"), field(call, "name"), field(call, "arguments"))
    return label(field(call, "call_id"))


def mark(item: object) -> Mark:
    """What stays the same while the runner stores, loads and normalises an item."""
    kind, call_id = field(item, "type") or "message", field(item, "call_id")
    about = ascii((kind, field(item, "role"), call_id))
    return Mark.of(about, text_of(item), unique=bool(call_id))


def is_reasoning(item: object) -> bool:
    return bool(field(item, "type") == "reasoning")


def with_words(before: list[Any], words: str) -> list[Any]:
    """Our words after the last item: inside it, if it is a tool's result that can hold text."""
    item = before[-1] if before else {}
    output, kind = field(item, "output"), field(item, "type")
    by_program = field(field(item, "caller"), "type") == "program"  # Which parses the result.
    if not answers(item) or by_program or isinstance(output, Mapping):
        return [*before, {"role": "user", "content": words}]
    if kind == "shell_call_output":
        *earlier, last = output or [{"stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
        output = [*earlier, {**last, "stdout": f"{last.get('stdout') or ''}\n{words}"}]
    elif isinstance(output, list):
        output = [*output, {"type": "input_text", "text": words}]
    else:
        output = f"{output}\n{words}" if output else words
    return [*before[:-1], {**item, "output": output}]


def transcript(items: Iterable[object]) -> str:
    """The messages and calls among the items, one a line. The newest win if there are too many."""
    lines = [
        f"{field(item, 'role') or 'tool call'}: {clip(text_of(item), _CHARS_PER_ITEM)}"
        for item in items
        if field(item, "role") or field(item, "type") == "function_call"
    ]
    skipped = 0
    while sum(map(len, lines[skipped:])) > _QUOTED_CHARS:
        skipped += 1
    return "\n".join([f"({skipped} earlier items)", *lines[skipped:]] if skipped else lines)


LOOKBACK = 64
"""How many of the latest tool calls are searched for something saved."""
