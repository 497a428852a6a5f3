"""Memories of entries, as sources. An entry has no id, so a memory is versioned as a whole."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from autogen_core.memory import ListMemory, Memory

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.entries import from_entry, to_entry, words
from ccs_adapters.autogen.guarded import unguarded
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.calls import Guard
from ccs_core.concurrency import wait_for
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import new_id
from ccs_core.protocol.records import Version
from ccs_core.sources.marker import claim, marker_path
from ccs_core.sources.source import MISSING, Source, in_memory_name

ITEM = "entries"


class Intent:
    """The caller's own call of the memory, for the source to make in place of a replay."""

    def __init__(self, key: str, call: Callable[[], Awaitable[None]]) -> None:
        self.key = key
        self.call = call
        self.value: Any = None
        """What the key holds once the call is made. Set just before the commit."""
        self.made = False


intent: ContextVar[Intent | None] = ContextVar("ccs_autogen_intent", default=None)


class EntriesSource(Source):
    advice = "Look at what the memory holds now, then decide again."

    def __init__(self, memory: Memory, name: str) -> None:
        super().__init__(name)
        self.memory = memory

    @abstractmethod
    def with_entry(self, current: Version, entry: Any) -> Any:
        """The key's value once the entry is added."""

    @abstractmethod
    def replay(self, value: Any) -> None:
        """Store a value that no call in this process is waiting on."""

    def store(self, item: str, value: Any) -> None:
        if not self._made_for_caller(value):
            with unguarded(self.memory):
                self.replay(value)

    def remove(self, item: str) -> None:
        if not self._made_for_caller(MISSING):
            with unguarded(self.memory):
                wait_for(self.memory.clear())

    def _made_for_caller(self, value: Any) -> bool:
        waiting = intent.get()
        if not waiting or waiting.made or (waiting.key, waiting.value) != (self.key(ITEM), value):
            return False
        waiting.made = True
        wait_for(waiting.call())
        return True

    def items(self, prefix: str) -> Iterable[str]:
        return [ITEM] if ITEM.startswith(prefix) and self.load(ITEM) is not MISSING else []

    def label(self, item: str) -> str:
        return str(getattr(self.memory, "name", None) or "memory")


class ListSource(EntriesSource):
    """The value is the whole list, so any change to it is seen, however it was made."""

    memory: ListMemory

    def load(self, item: str) -> Any:
        return list(map(to_entry, self.memory.content)) or MISSING

    def with_entry(self, current: Version, entry: Any) -> Any:
        return [*(current.payload.plain() or ()), entry]

    def replay(self, value: Any) -> None:
        if not isinstance(value, list):
            raise InvalidInput(f"A ListMemory holds a list, not a {type(value).__name__}.")
        held = {repr(to_entry(content)): content for content in self.memory.content}
        self.memory.content = [held.get(repr(entry)) or from_entry(entry) for entry in value]


class JournalSource(EntriesSource):
    """For a memory that can only be searched. Each version of the key is one `add` or `clear`.

    Such a memory can't say what it holds, so it is taken to agree with the ledger, except after
    an interrupted write: a `clear` is then made again, and an `add` unless a search finds it.
    """

    def __init__(self, memory: Memory, name: str, ledger: Ledger) -> None:
        super().__init__(memory, name)
        self._ledger = ledger

    def load(self, item: str) -> Any:
        key = self.key(item)
        head = self._ledger.head(key)
        if not head.version:
            return {"id": "whatever it held before it was guarded"}
        payload = head.payload
        if head.unfinished and not (payload.exists and self._has_arrived(payload.plain())):
            if not head.held:
                return MISSING
            earlier = (version.payload for version in reversed(self._ledger.history(key)))
            payload = next((found for found in earlier if found.digest == head.held), payload)
        return payload.plain() if payload.exists else MISSING

    def _has_arrived(self, value: Any) -> bool:
        try:
            content = from_entry(value["added"])
        except (KeyError, TypeError, InvalidInput):
            return True  # There is nothing to add again.
        try:
            with unguarded(self.memory):
                found = wait_for(self.memory.query(content))
        except Exception:
            return False  # An entry twice is better than none.
        return words(content) in map(words, found.results)

    def with_entry(self, current: Version, entry: Any) -> Any:
        return {"id": new_id(), "added": entry}

    def replay(self, value: Any) -> None:
        if not (isinstance(value, dict) and "added" in value):
            raise InvalidInput("Only a version that added an entry can be put back in this memory.")
        wait_for(self.memory.add(from_entry(value["added"])))


def source_for(
    memory: Memory, guard: Guard, name: str | None
) -> tuple[CoherenceAdapterCore, EntriesSource]:
    """The memory's source, attached to the core that guards its storage."""
    core = guard.core
    if _is_plain_list(memory):
        assert isinstance(memory, ListMemory)
        return core, core.engine.attach(ListSource(memory, in_memory_name("list")))
    chroma = seams.chroma_config(memory)
    if name is None and chroma is not None:
        if chroma.client_type == "persistent":
            marker = marker_path(Path(chroma.persistence_path))
            core, place = claim(marker, "chroma", guard.given_core)
        else:
            place = f"chroma:{chroma.host}:{chroma.port}"
        name = f"{place}/{chroma.tenant}/{chroma.database}/{chroma.collection_name}"
    name = name or _remote_name(memory) or in_memory_name("memory")
    return core, core.engine.attach(JournalSource(memory, name, core.engine.ledger))


def is_in_process(memory: Memory) -> bool:
    return _is_plain_list(memory) or seams.is_a(memory, "TextCanvasMemory")


def _is_plain_list(memory: Memory) -> bool:
    kind = type(memory)
    return kind.add is ListMemory.add and kind.clear is ListMemory.clear


def _remote_name(memory: Any) -> str | None:
    if seams.is_a(memory, "RedisMemory"):
        config, url = memory.config, urlsplit(memory.config.redis_url)
        return f"redis:{url.hostname}:{url.port or 6379}{url.path}/{config.index_name}"
    if seams.is_a(memory, "Mem0Memory"):
        store = (memory.config or {}).get("vector_store", {}).get("config", {})
        place = [str(store.get(part, "")) for part in ("host", "port", "path", "collection_name")]
        return "/".join(["mem0", *([] if memory.is_cloud else place), memory.user_id])
    return None
