"""Memories of entries, as sources. An entry has no id, so a memory is versioned as a whole."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from autogen_core.memory import ListMemory, Memory, MemoryContent

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.entries import from_entry, to_entry, words
from ccs_adapters.autogen.guarded import unguarded
from ccs_adapters.autogen.ordering import InOrder, call_memory
from ccs_core import MISSING, CoherenceAdapterCore, InvalidInput, Limits
from ccs_core.calls import Guard
from ccs_core.kit import Engine, Payload, Source, Version, claim_storage, new_id, warn_of_a_rival

ITEM = "entries"
_SERVER_SETTINGS = ("host", "url", "redis_url", "mongo_uri", "connection_string", "api_key")
"""Any of these in mem0's vector store says that it is on a server."""
_UNKNOWN = {"id": "whatever it held before it was guarded"}


class Intent:
    """The caller's own call of the memory, for the source to make in place of a replay."""

    def __init__(self, call: Callable[[], Awaitable[Any]]) -> None:
        self.call = call
        self.value: Any = None
        """What the key holds once the call is made. Set just before the commit."""
        self.made = False
        self.result: Any = None


class EntriesSource(Source):
    advice = "Look at what the memory holds now, then decide again."

    def __init__(self, memory: Memory, name: str, engine: Engine) -> None:
        super().__init__(name, engine.policy.limits)
        self.memory = memory
        self.order = InOrder()
        self._ledger = engine.ledger

    @abstractmethod
    def held(self, since: int = 0) -> list[MemoryContent]:
        """The entries that we know it to hold: at least those added after version `since`."""

    def only_added(self, since: int) -> bool:
        return not self._ledger.tombstones(self.key(ITEM), after=since)

    @abstractmethod
    def with_entry(self, current: Version, entry: Any) -> Any:
        """The key's value once the entry is added."""

    def apply(self, item: str, value: Any, given: Any, *, again: bool) -> None:
        """`store` and `remove` are for a value that no call in this process is waiting on."""
        if isinstance(given, Intent) and given.value == value and not (given.made or again):
            given.made = True
            given.result = call_memory(given.call)
        else:
            super().apply(item, value, given, again=again)

    def remove(self, item: str) -> None:
        self._call("clear")

    def _call(self, method: str, *args: Any) -> Any:
        async def call() -> Any:
            with unguarded(self.memory):
                return await getattr(self.memory, method)(*args)

        return call_memory(call)

    def items(self, prefix: str) -> Iterable[str]:
        return [ITEM] if ITEM.startswith(prefix) and self.load(ITEM) is not MISSING else []

    def label(self, item: str) -> str:
        return str(getattr(self.memory, "name", None) or "memory")


class ListSource(EntriesSource):
    """The value is the whole list, so any change to it is seen, however it was made."""

    memory: ListMemory

    def load(self, item: str) -> Any:
        return list(map(to_entry, self.held())) or MISSING

    def held(self, since: int = 0) -> list[MemoryContent]:
        with unguarded(self.memory):
            return list(self.memory.content)

    def only_added(self, since: int) -> bool:
        earlier = self._ledger.payload(self.key(ITEM), since)
        entries = earlier and (earlier.plain() or [])
        return entries is not None and list(map(to_entry, self.held()[: len(entries)])) == entries

    def purge(self, entries: Sequence[Any], before: int) -> None:
        """Each version is the whole list, so an entry is in all of them since it was added."""
        key, versions = self.key(ITEM), []
        for _, version, payload, *_ in self._ledger.newest_first(key):
            held = payload.plain() if version < before else None
            if isinstance(held, list) and any(entry in held for entry in entries):
                versions.append(version)
        self._ledger.purge_versions(key, versions)

    def remove(self, item: str) -> None:
        self._assign([])

    def _assign(self, content: list[MemoryContent]) -> None:
        with unguarded(self.memory):
            self.memory.content = content

    def with_entry(self, current: Version, entry: Any) -> Any:
        return [*(current.payload.value() or ()), entry]

    def store(self, item: str, value: Any) -> None:
        if not isinstance(value, list):
            raise InvalidInput(f"A ListMemory holds a list, not a {type(value).__name__}.")
        held = {repr(to_entry(content)): content for content in self.held()}
        self._assign([held.get(repr(entry)) or from_entry(entry) for entry in value])


class JournalSource(EntriesSource):
    """For a memory that can only be searched. Each version of the key is one `add` or `clear`.

    Such a memory can't say what it holds, so it is taken to agree with the ledger, except after
    an interrupted write: a `clear` is then made again, and an `add` unless a search finds it.
    """

    def load(self, item: str) -> Any:
        payload = self.payload(item, Limits())
        return payload.plain() if payload.exists else MISSING

    def payload(self, item: str, limits: Limits) -> Payload:
        key = self.key(item)
        head = self._ledger.head(key)
        if not head.version:
            return self.encode(item, _UNKNOWN, Limits())
        payload = head.payload
        if head.unfinished and not (payload.exists and self._has_arrived(payload.plain())):
            if not head.source_digest:
                return self.encode(item, MISSING, limits)
            earlier = (version.payload for version in self._ledger.newest_first(key))
            held = (found for found in earlier if found.digest == head.source_digest)
            payload = next(held, payload)
        return payload

    def held(self, since: int = 0) -> list[MemoryContent]:
        entries = []
        for version in self._ledger.newest_first(self.key(ITEM), after=since):
            if not version.payload.exists:
                break
            with suppress(KeyError, TypeError, InvalidInput):
                entries.append(from_entry(version.payload.plain()["added"]))
        return entries[::-1]

    def _has_arrived(self, value: Any) -> bool:
        try:
            content = from_entry(value["added"])
        except (KeyError, TypeError, InvalidInput):
            return True  # There is nothing to add again.
        try:
            found = self._call("query", content)
        except Exception:
            return False  # An entry twice is better than none.
        return words(content) in map(words, found.results)

    def with_entry(self, current: Version, entry: Any) -> Any:
        return {"id": new_id(), "added": entry}

    def store(self, item: str, value: Any) -> None:
        if not (isinstance(value, dict) and "added" in value):
            raise InvalidInput("Only a version that added an entry can be put back in this memory.")
        self._call("add", from_entry(value["added"]))


def source_for(
    memory: Memory, guard: Guard, name: str | None
) -> tuple[CoherenceAdapterCore, EntriesSource]:
    """The memory's source, attached to the core that guards its storage."""
    if isinstance(memory, ListMemory) and _is_plain_list(memory):
        core, name = claim_storage("list", guard.core)
        return core, core.engine.attach(ListSource(memory, name, core.engine))
    core, chroma = guard.core, seams.chroma_config(memory)
    if name is None and chroma is not None:
        if chroma.client_type == "persistent":
            path = Path(chroma.persistence_path)
            core, place = claim_storage("chroma", guard.given_core, path=path)
        else:
            place = f"chroma:{chroma.host}:{chroma.port}"
        name = f"{place}/{chroma.tenant}/{chroma.database}/{chroma.collection_name}"
    server = f"A {seams.own_class(memory).__name__}" if _is_on_a_server(memory) else None
    core, name = claim_storage("memory", core, name=name or _remote_name(memory), server=server)
    source = core.engine.attach(JournalSource(memory, name, core.engine))
    warn_of_a_rival(name, core, source)
    return core, source


def is_in_process(memory: Memory) -> bool:
    return _is_plain_list(memory) or seams.is_a(memory, "TextCanvasMemory")


def _is_plain_list(memory: Memory) -> bool:
    kind = type(memory)
    return kind.add is ListMemory.add and kind.clear is ListMemory.clear


def _is_on_a_server(memory: Any) -> bool:
    if seams.is_a(memory, "Mem0Memory"):
        store = (memory.config or {}).get("vector_store", {}).get("config", {})
        return bool(memory.is_cloud or any(map(store.get, _SERVER_SETTINGS)))
    chroma = seams.chroma_config(memory)
    return seams.is_a(memory, "RedisMemory") or bool(chroma and chroma.client_type == "http")


def _remote_name(memory: Any) -> str | None:
    if seams.is_a(memory, "RedisMemory"):
        config, url = memory.config, urlsplit(memory.config.redis_url)
        return f"redis:{url.hostname}:{url.port or 6379}{url.path}/{config.index_name}"
    if seams.is_a(memory, "Mem0Memory"):
        store = (memory.config or {}).get("vector_store", {}).get("config", {})
        place = [str(store.get(part, "")) for part in ("host", "port", "path", "collection_name")]
        return "/".join(["mem0", *([] if memory.is_cloud else place), memory.user_id])
    return None
