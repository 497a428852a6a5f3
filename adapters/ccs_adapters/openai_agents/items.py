"""Reading the SDK's input items, which are dictionaries in the Responses format."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from ccs_core.protocol.wording import clip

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
        return "\n".join(field(part, "text") or field(part, "stdout") or "" for part in body)
    return str(body)


def is_call(item: object) -> bool:
    return bool(field(item, "call_id")) and str(field(item, "type")).endswith("_call")


def label(call_id: str, name: str = "", arguments: str = "") -> str:
    """The name of what is saved for a tool call. It gives away nothing of the arguments."""
    digest = hashlib.sha256(json.dumps([call_id, name, arguments]).encode())
    return f"call-{digest.hexdigest()[:32]}"


def label_of(call: object) -> str:
    """Some providers number their calls afresh in each chat, so the id alone is not enough."""
    if field(call, "type") == "function_call":
        return label(field(call, "call_id"), field(call, "name"), field(call, "arguments"))
    return label(field(call, "call_id"))


def identity(item: object) -> tuple[object, ...]:
    """What stays the same while the runner normalises an item."""
    kind = field(item, "type") or "message"
    return kind, field(item, "role"), field(item, "call_id"), hash(text_of(item))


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
    return "\n".join([f"({skipped} earlier items)"] * bool(skipped) + lines[skipped:])
