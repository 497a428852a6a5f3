"""An item's value as a store's own `load` gave it, so that a tool's change can be taken back.

The ledger's copy would not do: it turns a `defaultdict` into a dict, other code may hold the very
object that the tool changed, and of a set it has only a hash.
"""

from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.unkept import Unkept
from ccs_core.protocol.values import Limits, Payload, encode
from ccs_core.sources.source import MISSING, Source


class Snapshot:
    def __init__(self, source: Source, item: str) -> None:
        self._source, self._item = source, item
        self._value = source.load(item)
        self._copy = MISSING if self._value is MISSING else deepcopy(self._value)

    def put_back(self) -> None:
        """Undo a change that was made in place, and then one that replaced the value."""
        if self._value is MISSING:
            self._source.remove(self._item)
        else:
            self._source.store(self._item, _refilled(self._value, self._copy))


def _refilled(value: Any, content: Any) -> Any:
    if value == content:
        return value
    if isinstance(value, dict | set):
        value.clear()
        value.update(content)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(content)
    elif getattr(value, "__dict__", None):
        _refilled(vars(value), vars(content))
    else:
        return content
    return value


def picture(payload: Payload, limits: Limits) -> Payload:
    """A value that the ledger only hashes, as JSON that can be compared, if it is small enough."""
    if isinstance(payload, Unkept):
        with suppress(InvalidInput, RecursionError):
            return encode(_as_json(payload.original), limits)
    return payload


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, Mapping):
        return {str(name): _as_json(part) for name, part in value.items()}
    if isinstance(value, Collection):
        return list(map(_as_json, value))
    fields = {k: part for k, part in getattr(value, "__dict__", {}).items() if k[0] != "_"}
    return _as_json(fields) if fields else str(value)
