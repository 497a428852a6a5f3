"""What the write-through needs from a user's store."""

import re
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal
from urllib.parse import quote

from ccs_core.ledger.model import new_id
from ccs_core.ledger.retention import IN_MEMORY
from ccs_core.log import log
from ccs_core.protocol.records import Version
from ccs_core.protocol.unkept import Unkept, encode_any
from ccs_core.protocol.values import ABSENT, RESERVED, Limits, Payload, digest_of, utf8
from ccs_core.protocol.wording import READ_AGAIN

MISSING: Final = object()
"""What `Source.load` returns for an item that isn't there. None is a value."""

OWN_STORE: Final = f"{RESERVED}store/"
"""Starts the keys of a framework-shaped store whose only storage is the ledger."""


_OUR_NAMES = ("store", "pins", "health")
_DEFAULT_LIMITS = Limits()
_CUT = "…#"
_SHORTENED = re.compile(f"(.*){_CUT}([0-9a-f]{{32}})", re.DOTALL)
_UNFIT = re.compile("[\0\ud800-\udfff]")
_LONG_NAMES = 2 * _DEFAULT_LIMITS.commit_keys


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

    holds_files: bool = False
    """Its items are files: they merge by their format, and are often shown a page at a time."""

    def __init__(self, name: str, limits: Limits = _DEFAULT_LIMITS) -> None:
        """`name` identifies the physical storage: all who share the storage must share it.

        `limits` are the core's. They decide which names `key` shortens.
        """
        self.name = name
        self.prefix = prefix_for(name)
        self._key_bytes = limits.key_bytes
        self._long_names: OrderedDict[str, str] = OrderedDict()
        self._warned: list[str] = []  # Which a copy of the source shares.

    def key(self, item: str) -> str:
        """A name that no key could hold is cut short, and ends in its hash: `start…#9f2c…`."""
        key = self.prefix + item
        if key.isascii() and len(key) <= self._key_bytes and "\0" not in key:
            return key
        if len(utf8(key)) <= self._key_bytes and not _UNFIT.search(key):
            return key
        ending = _CUT + _name_hash(item)
        room = max(0, self._key_bytes - len(utf8(self.prefix + ending)))
        start = utf8(_UNFIT.split(item[:room])[0])[:room].decode(errors="ignore")
        return self.prefix + self._remember(start + ending, item)

    def item(self, key: str) -> str:
        """A shortened name that this process hasn't met is looked for in the store.

        If the store has no such item the name stays short, and `knows` is False.
        """
        name = key.removeprefix(self.prefix)
        if _CUT not in name or not (short := _SHORTENED.fullmatch(name)):
            return name
        if (item := self._long_names.get(name)) is not None:
            return item
        for item in self.items(short[1]):
            if _name_hash(item) == short[2]:
                self._remember(name, item)
                return item
        return name

    def knows(self, key: str) -> bool:
        """Whether `item` has the key's whole name, without which it can't be stored."""
        return _CUT not in key or self.is_whole(self.item(key))

    @staticmethod
    def is_whole(name: str) -> bool:
        return not _SHORTENED.fullmatch(name)

    def _remember(self, short: str, item: str) -> str:
        self._long_names[short] = item
        self._long_names.move_to_end(short)
        if len(self._long_names) > _LONG_NAMES:
            self._long_names.popitem(last=False)
        return short

    def copies_of(self, item: str, last: Version) -> Iterable[str]:
        """The items that have come to hold what `item` held last, if the store can tell."""
        return ()

    def encode(self, item: str, value: Any, limits: Limits) -> Payload:
        """A value on its way into the store. One that the ledger can't keep is hashed."""
        return self._encode(item, self.normalise(item, value), limits)

    def payload(self, item: str, limits: Limits) -> Payload:
        """What `load` finds, encoded."""
        found = self._encode(item, self.load(item), limits)
        if isinstance(found, Unkept) and found != self._encode(item, self.load(item), limits):
            # No two loads agree, as with a running clock. Each would pass for an outside edit.
            found = Unkept.of(found.original, "0" * 32, "The value differs each time it is loaded")
            found.restless = True
        return found

    def _encode(self, item: str, value: Any, limits: Limits) -> Payload:
        payload = ABSENT if value is MISSING else encode_any(value, limits)
        if not (payload.kept or self._warned):
            self._warned.append(item)
            log.warning(
                "%r in %r is versioned by its hash, as any like it will be: stale writes are "
                "refused, but it has no history and is never merged. %s",
                *(item[:80], self.name, payload.plain()["not kept"]),
            )
        return payload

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

    def apply(self, item: str, value: Any, given: Any, *, again: bool) -> None:
        """Make the store hold `value`, which may be `MISSING`. `again` if it does so already.

        Override this to use `given`: the value as its writer passed it, or whatever an adapter has
        put in `Change.given`, such as the writer's own call. An interrupted write has none.
        """
        if value is MISSING:
            self.remove(item)
        else:
            (self.rewritten if again else self.store)(item, value)

    def normalise(self, item: str, value: Any) -> Any:
        """The value as the store will give it back. Any other difference is an outside edit."""
        return value

    def rewritten(self, item: str, value: Any) -> None:  # noqa: B027
        """The item was written again with the same content, for which `store` is not called."""

    def tidy(self, item: str) -> None:  # noqa: B027
        """A write of the item was interrupted. Clear away what it left, without raising."""

    def aside(self, item: str) -> object:
        """Where `store` will keep the item's content, if it replaces one that is past a limit."""
        return None

    def label(self, item: str) -> str:
        """What to call the item when speaking to a model."""
        return item


def _name_hash(item: str) -> str:
    return digest_of("name", utf8(item))


def prefix_for(name: str) -> str:
    """What the keys of the storage with this name start with."""
    if name in _OUR_NAMES:  # A user's store may have such a name too, and must not share our keys.
        return f"{RESERVED}%{ord(name[0]):02X}{name[1:]}/"
    return f"{RESERVED}{quote(name, safe='~:@')}/"


def source_prefix(key: str) -> str:
    """The prefix of the source that the key would belong to; empty for an ordinary key."""
    return key[: key.find("/") + 1] if key.startswith(RESERVED) else ""


def is_in_memory(name: str) -> bool:
    return prefix_for(name).startswith(IN_MEMORY)


def in_memory_name(kind: str) -> str:
    """A name for a store that dies with its object. Retention drops its keys once it is idle."""
    return f"~{kind}-{new_id()}"
