"""What a value says, and the one normal form in which texts are compared word for word."""

import re
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

from ccs_core.protocol.values import Payload

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_NO_TEXT = re.compile(r"(?:.{0,60}summary.{0,60}[:\]]\s*)?(?:None|null)?", re.IGNORECASE)
_NUMBER_OR_WORD = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[^\W_]+")


def normalised(text: str) -> str:
    """Only the words and numbers, to tell whether two texts are one fact, or one holds the other.

    Case, punctuation, spacing and JSON escapes make no difference, and a number's sign does. Each
    end has a space, so that `in` matches whole words: "Budget: -5!" is " budget -5 ".
    """
    words = _NUMBER_OR_WORD.findall(normalize("NFKC", unescaped(text)).casefold())
    return f" {' '.join(words)} " if words else ""


def tokens_in(text: str) -> int:
    """An estimate that needs no tokenizer: one token for every four bytes."""
    return -(-len(text.encode(errors="replace")) // 4)


def lines_of(payload: Payload) -> list[str]:
    """What a value says, a line at a time. For a framework's record, that is its content."""
    return [] if payload.kind == "bytes" else list(lines_in(payload.plain()))


def lines_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for item in [value["content"]] if value.get("content") else value.values():
            yield from lines_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from lines_in(item)
    elif value is not None:
        yield from filter(None, map(str.strip, str(value).splitlines()))


def text_in(item: Any) -> str:
    """What an item of a chat history says."""
    if isinstance(item, dict):
        item = [item[name] for name in ("content", "text", "output") if name in item]
    if isinstance(item, list):
        return "\n".join(filter(None, map(text_in, item)))
    return item if isinstance(item, str) else ""


def is_blank(item: Any) -> bool:
    """A message with no text, or only with a summary's heading. An image or a call is none."""
    if isinstance(item, list):
        return all(map(is_blank, item))
    if not isinstance(item, dict):
        return item is None or (isinstance(item, str) and bool(_NO_TEXT.fullmatch(item.strip())))
    said = [item[name] for name in ("content", "text", "encrypted_content") if name in item]
    return bool(said) and is_blank(said) and not item.get("tool_calls")


def unescaped(text: str) -> str:
    """With JSON's escapes resolved, since a prompt often holds text inside JSON."""
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text)
