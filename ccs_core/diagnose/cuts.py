"""What a writer that died, or ran out of tokens, leaves of a value; and how to make that whole."""

import json
import re
from typing import Any

from ccs_core.protocol.facts import is_blank, text_in
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.values import Payload

EMPTIED = "emptied"
BROKEN = "cut short, and is no longer JSON"
MID_LINE = "cut short in the middle of a line"
HALVED = "cut down to its first lines"
ELIDED = "cut short, with a remark in place of the rest"
NO_CHAT = "emptied of its conversation"

_WORTH = 20
"""A value with fewer characters, such as a flag or a status, is emptied in the normal course."""
_THE_REST = r"(?:the )?(?:rest|remainder|remaining|existing|previous|earlier|other)\b"
_ELISION = re.compile(
    rf"^[^\w\n]*{_THE_REST}.{{0,40}}\b(?:unchanged|the same|omitted|as before)[^\w\n]*$"
    rf"|^[^\w\n]*(?:\.\.\.|\u2026)[^\w\n]*{_THE_REST}[\w ]{{0,30}}[^\w\n]*$"
    r"|^[^\w\n]*(?:content )?truncated[^\w\n]*$",
    re.I | re.MULTILINE,
)


def cut(before: Payload, after: Payload) -> str | None:
    """How `after` falls short of `before`, if it looks like an accident."""
    if not (before.exists and after.exists) or len(before.data) < _WORTH:
        return None
    old, new = readable(before), readable(after)
    if not (isinstance(old, str) and isinstance(new, str)):
        return _cut_structure(old, new)
    if len(old.strip()) < _WORTH or len(new) >= len(old):
        return None
    if not new.strip() or (new.strip() in ("{}", "[]", "null") and is_json(old)):
        return EMPTIED
    if new.lstrip()[0] in "{[" and is_json(old) and not is_json(new):
        return BROKEN
    if _ELISION.search(new) and not _ELISION.search(old):
        return ELIDED
    if _stops_in_a_line(old, new):
        return MID_LINE
    return HALVED if old.startswith(new) and 2 * len(new) < len(old) else None


def readable(payload: Payload) -> Any:
    """A file's text, even if it ends inside a character; a record's content; or else the value."""
    value = payload.plain()
    if isinstance(value, bytes):
        return value if b"\0" in value.rstrip(b"\0") else _decoded(value)
    content = value.get("content") if isinstance(value, dict) else None
    text = content if isinstance(content, str) else text_of(payload)
    return value if text is None else text.rstrip("\0")


def rejoined(whole: str, stump: str, now: str) -> str:
    """`whole`, and after it each line of `now` that is new. `stump` is what the cut had left."""
    added = now.removeprefix(stump) if whole.startswith(stump) else now
    known, cut_line = set(map(str.strip, whole.splitlines())), stump.rpartition("\n")[2].strip()
    if any(line.startswith(cut_line) for line in known):
        known.add(cut_line)
    new = [
        line
        for line in added.splitlines(keepends=True)
        if not (line.strip() in known - {""} or _ELISION.match(line))
    ]
    if not (text := "".join(new).lstrip("\n")):
        return whole
    return whole + "\n" * (not whole.endswith("\n")) + text


def is_json(text: str) -> bool:
    """Or JSON Lines, by its first and last line."""
    lines = text.strip()
    first, last = lines.partition("\n")[0], lines.rpartition("\n")[2]
    for part in (text, last) if first.endswith(("}", "]")) else (text,):
        try:
            return isinstance(json.loads(part), dict | list)
        except (ValueError, RecursionError):
            continue
    return False


def _decoded(text: bytes) -> str:
    """A crash can leave zeros where the end of a file was."""
    return text.rstrip(b"\0").decode(errors="ignore")


def _stops_in_a_line(old: str, new: str) -> bool:
    """Its last line is the start of an old one, and more is gone than a few whole words."""
    start = new.rpartition("\n")[2]
    at = len(new) - len(start) if old.startswith(new) else f"\n{old}".find(f"\n{start}")
    if at < 0 or not start.strip() or len(rest := old[at + len(start) :]) < _WORTH:
        return False
    if start.rstrip()[-1] in ".!?\u3002" or rest[0] in "\r\n,;.":
        return False
    following = [line for line in rest.splitlines()[1:] if line.strip()][:8]
    in_a_word = start[-1].isalnum() and rest[0].isalnum()
    took_more = bool(following) and not all(line in new for line in following)
    return took_more or (in_a_word and old.startswith(new)) or len(rest) > 10 * _WORTH


def _cut_structure(old: Any, new: Any) -> str | None:
    had, has = _chat_in(old), _chat_in(new)
    if len(had) > max(len(has), 1) and any(m.get("role") != "system" and text_in(m) for m in had):
        added = [message for message in has if message not in had]
        if added and all(map(is_blank, added)):
            return NO_CHAT
    return EMPTIED if old and not new and new not in (0, False) else None


def _chat_in(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict):
        value = value.get("messages", value.get("history"))
    is_chat = isinstance(value, list) and all(isinstance(m, dict) and "content" in m for m in value)
    return list(value) if is_chat else []
