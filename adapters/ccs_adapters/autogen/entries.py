"""A `MemoryContent` as the ledger keeps it, and back."""

import base64
import hashlib
import math
from typing import Any

from autogen_core import Image
from autogen_core.memory import MemoryContent, MemoryMimeType

from ccs_core import InvalidInput
from ccs_core.kit import normalised

_BINARY_KEPT = 64 * 1024
_DEPTH = 32


def to_entry(content: MemoryContent) -> Any:
    """Plain text stays a string. This never fails, since the memory itself takes anything."""
    if not isinstance(content, MemoryContent):
        return {"mime_type": "", "metadata": None, "content": _as_json(content)}
    body, mime = content.content, content.mime_type
    mime = mime.value if isinstance(mime, MemoryMimeType) else mime
    if isinstance(body, str) and mime == MemoryMimeType.TEXT.value and not content.metadata:
        return body
    entry = {"mime_type": mime, "metadata": _as_json(content.metadata)}
    if not isinstance(body, bytes | Image):
        return entry | {"content": _as_json(body)}
    if isinstance(body, Image):
        kind, data = "image", body.to_base64()
    else:
        kind, data = "bytes", base64.b64encode(body).decode()
    if len(data) > _BINARY_KEPT:
        kind, data = "sha256", hashlib.sha256(data.encode()).hexdigest()
    return entry | {kind: data}


def from_entry(entry: Any) -> MemoryContent:
    if isinstance(entry, str):
        return MemoryContent(content=entry, mime_type=MemoryMimeType.TEXT)
    if "sha256" in entry:
        raise InvalidInput("The ledger keeps only the hash of a large image or binary entry.")
    body = entry.get("content")
    if "image" in entry:
        body = Image.from_base64(entry["image"])
    elif "bytes" in entry:
        body = base64.b64decode(entry["bytes"])
    known = {mime.value: mime for mime in MemoryMimeType}
    mime = known.get(entry["mime_type"], entry["mime_type"])
    return MemoryContent(content=body, mime_type=mime, metadata=entry["metadata"])


def hash_of(content: MemoryContent) -> str:
    return hashlib.sha256(_text([to_entry(content)]).encode()).hexdigest()[:16]


def words(content: object) -> str:
    """An entry's text, or any value's, `normalised`."""
    body = getattr(content, "content", content)
    return "" if isinstance(body, bytes | Image) else normalised(_text(body))


def _as_json(value: object, depth: int = 0) -> Any:
    if isinstance(value, dict) and depth < _DEPTH:
        return {str(name): _as_json(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple) and depth < _DEPTH:
        return [_as_json(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if type(value) in (str, int, float, bool, type(None)) else _text(value)


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:  # It is too deep, or a number too long.
        return f"<{type(value).__name__}>"
