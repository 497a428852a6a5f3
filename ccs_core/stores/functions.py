"""A user's own `load`, `store` and `remove` functions as a source."""

import json
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ccs_core.concurrency import HomeLoop
from ccs_core.ledger.ledger import Ledger
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.values import Limits, Payload
from ccs_core.sources.source import MISSING, Source
from ccs_core.stores.traffic import traffic_on

Item: TypeAlias = str | int | tuple[str | int, ...]

_NOT_TEXT = "#"
"""Starts the name of an item that isn't text: the user 42 is `#42`, and the user "42" is `42`."""


def name_of(item: object) -> str:
    parts = item if isinstance(item, tuple) else (item,)
    if not all(isinstance(part, str | int) for part in parts):
        raise InvalidInput(f"An item is named by text, a whole number or a tuple, not {item!r}.")
    if isinstance(item, str) and not item.startswith(_NOT_TEXT):
        return item
    return _NOT_TEXT + json.dumps(item, ensure_ascii=False)


def item_of(name: str) -> Any:
    item = json.loads(name[1:]) if name.startswith(_NOT_TEXT) else name
    return tuple(item) if isinstance(item, list) else item


class Functions(NamedTuple):
    load: Callable[[Any], Any]
    store: Callable[[Any, Any], object]
    remove: Callable[[Any], object]
    keys: Callable[[], Any] | None

    @classmethod
    def of(cls, mapping: MutableMapping[Any, Any]) -> "Functions":
        def load(item: Item) -> Any:  # Looking up a missing key would add it to a `defaultdict`.
            with suppress(KeyError):
                if item in mapping:
                    return mapping[item]
            return MISSING

        return cls(load, mapping.__setitem__, lambda item: mapping.pop(item, None), mapping.keys)


class FunctionSource(Source):
    def __init__(self, name: str, functions: Functions, ledger: Ledger, limits: Limits) -> None:
        super().__init__(name, limits)
        self._functions = functions
        self._ledger = ledger
        self._loop = HomeLoop()
        self.traffic = traffic_on(name)

    def _call(self, function: str, *arguments: Any) -> Any:
        """The user's own error is raised, so that the user's `except` still catches it."""
        try:
            result = getattr(self._functions, function)(*arguments)
            return self._loop.wait_for(result) if isinstance(result, Awaitable) else result
        except Exception as error:
            note = f"In {function}({str(arguments[:1])[1:-2]}) of the guarded store {self.name!r}."
            if function == "load" and isinstance(error, LookupError | TypeError):
                note += " For an absent item, it has to return ccs_core.MISSING."
            error.add_note(note)
            raise

    def load(self, item: str) -> Any:
        with suppress(Exception):  # A tool may be halfway through writing the store's file.
            return self._call("load", item_of(item))
        with self.traffic.gap():
            return self._call("load", item_of(item))

    def store(self, item: str, value: Any) -> None:
        self._call("store", item_of(item), value)

    def remove(self, item: str) -> None:
        self._call("remove", item_of(item))
        if self.load(item) is None:
            warn_once(f"load of {self.name!r} returns None for an absent item. Return MISSING.")

    def items(self, prefix: str) -> Iterable[str]:
        """Without a `keys` function, we know only the items that have passed through a guard."""
        if self._functions.keys is None:
            known = (key.removeprefix(self.prefix) for key in self._ledger.keys(self.prefix))
            names = [name for name in known if name.startswith(prefix) and self.is_whole(name)]
            return [name for name in names if self.load(name) is not MISSING]
        found = (item for item in list(self._call("keys")) if isinstance(item, str | int | tuple))
        return [name for name in map(name_of, found) if name.startswith(prefix)]

    def label(self, item: str) -> str:
        return str(item_of(item))

    def encode(self, item: str, value: Any, limits: Limits) -> Payload:
        return self._versioned(item, super().encode(item, value, limits))

    def payload(self, item: str, limits: Limits) -> Payload:
        return self._versioned(item, super().payload(item, limits))

    def _versioned(self, item: str, payload: Payload) -> Payload:
        """A hash that could miss a change would guard nothing."""
        if why := getattr(payload, "blind_to", None):
            raise InvalidInput(
                f"The value of {self.label(item)!r} in {self.name!r} can't be versioned: {why}. "
                "Use text, bytes, JSON data or a pydantic model, and MISSING for an absent item."
            )
        return payload
