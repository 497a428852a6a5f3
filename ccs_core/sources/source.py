"""What the write-through needs from a user's store."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal
from urllib.parse import quote

from ccs_core.ledger.model import new_id
from ccs_core.protocol.values import RESERVED
from ccs_core.protocol.wording import READ_AGAIN

MISSING: Final = object()
"""What `Source.load` returns for an item that isn't there. None is a value."""

OWN_STORE: Final = f"{RESERVED}store/"
"""Starts the keys of a framework-shaped store whose only storage is the ledger."""


_OUR_NAMES = ("store", "pins", "health")


class Source(ABC):
    """A store of named items. Once attached to a core, each item is the key `source.key(item)`.

    The methods block; for an async store, use `ccs_core.concurrency.wait_for`. They are called
    from any thread, and `store` and `remove` only under the item's lock.
    """

    advice: str = READ_AGAIN
    """The way out of a refusal, in terms of the tools that the model has for this store."""

    on_blind_write: Literal["allow", "raise"] = "allow"
    """What to do with a write over an item that was never read, unless the core says."""

    address: Mapping[str, str] | None = None
    """How another process can open the store, with no secret in it. See `addresses`."""

    replaces_atomically: bool = True
    """False if `store` deletes and then adds, so that a kill can leave the item absent."""

    writable: bool = True
    """False if this process can only look. Writes then wait in the ledger for one that can."""

    def __init__(self, name: str) -> None:
        """`name` identifies the physical storage: all who share the storage must share it."""
        self.name = name
        self.prefix = prefix_for(name)

    def key(self, item: str) -> str:
        return self.prefix + item

    def item(self, key: str) -> str:
        return key.removeprefix(self.prefix)

    @abstractmethod
    def load(self, item: str) -> Any:
        """What the store holds right now, past any cache, or `MISSING`."""

    @abstractmethod
    def store(self, item: str, value: Any) -> None:
        """Create or replace an item. `load` must then return an equal value; see `normalise`."""

    @abstractmethod
    def remove(self, item: str) -> None: ...

    @abstractmethod
    def items(self, prefix: str) -> Iterable[str]:
        """The names of the items that start with `prefix`."""

    def normalise(self, item: str, value: Any) -> Any:
        """The value as the store will give it back. Any other difference is an outside edit."""
        return value

    def rewritten(self, item: str, value: Any) -> None:  # noqa: B027
        """The item was written again with the same content, for which `store` is not called."""

    def tidy(self, item: str) -> None:  # noqa: B027
        """A write of the item was interrupted. Clear away what it left, without raising."""

    def label(self, item: str) -> str:
        """What to call the item when speaking to a model."""
        return item


def prefix_for(name: str) -> str:
    """What the keys of the storage with this name start with."""
    if name in _OUR_NAMES:  # A user's store may have such a name too, and must not share our keys.
        return f"{RESERVED}%{ord(name[0]):02X}{name[1:]}/"
    return f"{RESERVED}{quote(name, safe='~:@')}/"


def source_prefix(key: str) -> str:
    """The prefix of the source that the key would belong to; empty for an ordinary key."""
    return key[: key.find("/") + 1] if key.startswith(RESERVED) else ""


def in_memory_name(kind: str) -> str:
    """A name for a store that dies with its object. Retention drops its keys once it is idle."""
    return f"~{kind}-{new_id()}"
