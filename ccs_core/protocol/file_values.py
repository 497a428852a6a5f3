"""The text of a file, whether it is on a disk or is a record in a store, as a deep agent's is."""

import re
from typing import Any

from ccs_core.protocol.values import Payload

_FIELDS = {"content", "encoding", "created_at", "modified_at"}


def is_file_record(payload: Payload) -> bool:
    """As in {"content": "…", "encoding": "utf-8", "created_at": "…", "modified_at": "…"}."""
    is_likely = payload.kind == "json" and b'"modified_at"' in payload.data
    return is_likely and text_of(payload) is not None


def text_of(payload: Payload | None) -> str | None:
    """None for what is absent, binary or no file."""
    value = payload.plain() if payload and payload.kept else None
    if isinstance(value, dict) and value.get("encoding") != "base64" and value.keys() <= _FIELDS:
        value = value.get("content")
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            return "\n".join(value)
    if isinstance(value, bytes) and b"\0" not in value:  # In a legacy encoding.
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str) else None


def with_text(like: Payload, text: str) -> Any:
    """The plain value of a file such as `like` that holds `text`."""
    if not isinstance(record := like.plain(), dict):
        return text
    return record | {"content": text.split("\n") if isinstance(record["content"], list) else text}


def without_comments(text: str) -> str:
    """As loaders put a Markdown file into a prompt."""
    return re.sub(r"<!--.*?(-->|\Z)", "", text, flags=re.DOTALL)


def shared_lines(theirs: str, mine: str) -> str:
    """What a writer had in mind who saw only a part of `theirs`, as far as `mine` shows that."""
    kept = set(map(str.strip, mine.split("\n")))
    return "".join(line for line in theirs.splitlines(keepends=True) if line.strip() in kept)
