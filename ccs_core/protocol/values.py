"""Keys and values: what we accept, and the bytes that stand for a value in a ledger."""

import hashlib
import json
import sys
from dataclasses import dataclass, fields
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ccs_core.protocol.errors import InvalidInput, LimitExceeded

RESERVED = "ccs:"
"""Starts the keys that stand for records of a framework's store. Plain listings omit them."""

_MODEL = "model:"
UNKEPT = f"{_MODEL}unkept"
"""The kind of the note that stands for a value known by its hash. Any release reads it as JSON."""

USE_JSON = "Use text, bytes, JSON data or one pydantic model."
_written_models: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Input past one of these is refused with `LimitExceeded`."""

    key_bytes: int = 1024
    value_bytes: int = 16 * 1024 * 1024
    nesting: int = 200
    commit_keys: int = 10_000

    def __post_init__(self) -> None:
        for limit in fields(self):
            require_positive(f"Limits.{limit.name}", getattr(self, limit.name))


def past_limit(limits: Limits, name: str, what: str) -> LimitExceeded:
    return LimitExceeded(f"{what} is past the limit {name}={getattr(limits, name):,}.")


class Payload(NamedTuple):
    """An encoded value. Two payloads hold the same content when their digests are equal."""

    kind: str
    data: bytes
    digest: str

    @property
    def exists(self) -> bool:
        return bool(self.digest)

    @property
    def kept(self) -> bool:
        """False if the ledger has only the value's hash, and a note. See `unkept`."""
        return self.kind != UNKEPT

    @property
    def structured(self) -> bool:
        return self.kind == "json" or self.kind.startswith(_MODEL)

    def plain(self) -> Any:
        """A new copy of the value, with a pydantic model as its JSON."""
        if not self.digest:
            return None
        if self.kind == "bytes":
            return self.data
        text = self.data.decode("utf-8", "surrogatepass")
        return text if self.kind == "text" else _parse(text)[0]

    def value(self) -> Any:
        """A new copy of the value. A model whose class is unknown here comes back as JSON."""
        if ":" in self.kind and (model := _find_model(self.kind.removeprefix(_MODEL))):
            try:
                return model.model_validate_json(self.data)
            except ValueError:  # The class has changed since; the data is still the user's.
                pass
        return self.plain()


ABSENT = Payload("absent", b"", "")
PURGED = Payload("purged", b"", "")


def require_positive(name: str, number: object) -> None:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < 1e15:
        raise InvalidInput(f"{name} must be a positive number, not {number!r}.")


_DEFAULTS = Limits()


def check_key(key: object, limits: Limits, *, prefix: bool = False) -> None:
    if type(key) is str and 0 < len(key) <= limits.key_bytes and key.isascii() and "\0" not in key:
        return
    if not isinstance(key, str):
        raise InvalidInput(f"A key must be text, not {type(key).__name__}.")
    if not key and not prefix:
        raise InvalidInput("A key can't be empty.")
    try:
        size = len(key[: limits.key_bytes + 1].encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"The key {key[:80]!a} is not valid Unicode.") from None
    if size > limits.key_bytes:
        raise past_limit(limits, "key_bytes", f"The key {key[:40]!r}…")
    if "\0" in key:
        raise InvalidInput(f"The key {key[:80]!r} has a NUL character.")


def check_label(what: str, label: object) -> None:
    """Names and sessions are stored beside keys, and follow the same rules."""
    try:
        check_key(label, _DEFAULTS)
    except InvalidInput as error:
        raise type(error)(f"{what} follows the rules for keys. {error}") from None


def encode(value: object, limits: Limits) -> Payload:
    """Copy a value into a payload, or say why it would not come back as it was given."""
    if isinstance(value, str):
        _check_size(len(value), limits)
        return _payload("text", utf8(value), limits)
    if isinstance(value, bytes | bytearray | memoryview):
        return _payload("bytes", bytes(value), limits)
    kind = "json"
    if _is_model(type(value)):
        kind, value = _dump_model(value)
    _check_json(value, limits)
    try:
        return _payload(kind, utf8(_compact(value)), limits, utf8(canonical(value)))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The value can't be stored as JSON: {error}.") from None


_parse = json.JSONDecoder().raw_decode  # We wrote the text, so nothing surrounds the value.
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
canonical = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.value_bytes:
        raise past_limit(limits, "value_bytes", "The value's size")


def _payload(kind: str, data: bytes, limits: Limits, content: bytes | None = None) -> Payload:
    _check_size(len(data), limits)
    return Payload(kind, data, digest_of(kind, data if content is None else content))


def digest_of(kind: str, content: bytes) -> str:
    digest = hashlib.sha256(kind.encode() + b"\0")
    digest.update(content)
    return digest.hexdigest()[:32]


def _check_json(value: object, limits: Limits) -> None:
    """Walk level by level, so that a cycle or a much repeated list meets a limit early."""
    level, size = [value], 0
    for _ in range(limits.nesting + 1):
        below: list[object] = []
        for item in level:
            if isinstance(item, str):
                size += len(item)
            elif isinstance(item, dict):
                for name in item:
                    if not isinstance(name, str):
                        raise InvalidInput(f"JSON field names must be text, not {name!r}.")
                    size += len(name) + 1
                below.extend(item.values())
            elif isinstance(item, list | tuple):
                size += len(item)
                below.extend(item)
            elif item is not None and not isinstance(item, int | float):
                raise InvalidInput(
                    f"A value of type {type(item).__name__} can't be stored. {USE_JSON}"
                )
            _check_size(size, limits)
        if not below:
            return
        level = below
    raise past_limit(limits, "nesting", "The value's depth (does it contain itself?)")


def _is_model(cls: object) -> bool:
    pydantic = sys.modules.get("pydantic")  # Nobody has a model before pydantic is imported.
    return pydantic is not None and isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)


def _dump_model(model: Any) -> tuple[str, Any]:
    cls = type(model)
    name = f"{cls.__module__}:{cls.__qualname__}"
    _written_models[name] = cls
    for by_alias in (True, False):
        try:
            text = model.model_dump_json(by_alias=by_alias, round_trip=True)
            if cls.model_validate_json(text).model_dump() == model.model_dump():
                return _MODEL + name, json.loads(text)
        except ValueError:
            continue
    raise InvalidInput(f"This {cls.__name__} can't be stored: it would not come back from JSON.")


def _find_model(name: str) -> Any:
    """Look among loaded classes only: a ledger's content never causes an import."""
    found: Any = _written_models.get(name)
    if found is None:
        module, _, path = name.partition(":")
        found = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
    return found if _is_model(found) else None
