"""Any memory but the canvas: `query` is a read, `add` an append and `clear` a forget."""

from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from autogen_core.memory import Memory, MemoryContent, MemoryQueryResult
from autogen_ext.memory.canvas import TextCanvasMemory

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.canvas import GuardedCanvasMemory
from ccs_adapters.autogen.entries import to_entry, words
from ccs_adapters.autogen.guarded import (
    GuardedMemory,
    Heads,
    calling_view,
    is_unguarded,
    object_to,
    unguarded,
    writing_view,
)
from ccs_adapters.autogen.stores import ITEM, Intent, intent, is_in_process, source_for
from ccs_core import EditMismatch, InvalidInput
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.concurrency import offload
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.records import Version
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import MISSING
from ccs_core.views.current import acting
from ccs_core.views.judge import stale
from ccs_core.views.view import observe, trace_search, writer_of
from ccs_core.views.writer import Writer

_LOOKS_KEPT = 8
_DONT_RESTORE = "This entry repeats a fact that was cleared. Do not bring it back."


class GuardedEntries(GuardedMemory):
    def __init__(self, memory: Memory, guard: Guard, name: str | None) -> None:
        core, self._source = source_for(memory, guard, name)
        super().__init__(memory, core)
        self._key = self._source.key(ITEM)
        self._shown: WeakKeyDictionary[GuardedAgent, dict[int, set[str]]] = WeakKeyDictionary()
        """For each agent, the words of the entries that it saw at its last few versions."""
        self._add, self._clear, self._query = memory.add, memory.clear, memory.query
        self.install(memory, {"add": self.add, "clear": self.clear, "query": self.query})
        seams.on_hidden_search_failure(memory, self._search_failed)

    def heads(self) -> Heads:
        return self.core.engine.keyspace.heads([self._key])

    def count_as_read(self, heads: Heads, found: MemoryQueryResult) -> None:
        if view := calling_view(self.core):
            observe(view, head := heads[self._key])
            trace_search(view, self._source.prefix, [self._key] if found.results else [])
            if agent := _calling_agent():
                shown = self._shown.setdefault(agent, {})
                shown.setdefault(head.version, set()).update(
                    filter(None, map(words, found.results))
                )
                for version in sorted(shown)[:-_LOOKS_KEPT]:
                    shown.pop(version, None)

    async def query(self, *args: Any, **kwargs: Any) -> MemoryQueryResult:
        if is_unguarded(self.memory) or acting.get() is None:
            return await self._query(*args, **kwargs)
        heads, found = await self.look(lambda: self._query(*args, **kwargs))
        await offload(self.count_as_read, heads, found)
        return found

    async def add(self, content: MemoryContent, *args: Any, **kwargs: Any) -> None:
        await self._write(
            lambda: self._add(content, *args, **kwargs),
            lambda writer, call: self._append(writer, call, content),
        )

    async def clear(self) -> None:
        await self._write(self._clear, self._forget)

    async def _write(
        self, call: Callable[[], Awaitable[None]], commit: Callable[[Writer, Intent], None]
    ) -> None:
        async def own_call() -> None:
            with unguarded(self.memory):
                await call()

        def write() -> None:
            intent.set(waiting)
            commit(writer_of(writing_view(self.core)), waiting)

        if is_unguarded(self.memory):
            return await call()
        waiting = Intent(self._key, own_call)
        await offload(write)
        if not waiting.made:  # The ledger had nothing to forget. The memory may know better.
            await own_call()
        return None

    def _append(self, writer: Writer, call: Intent, content: MemoryContent) -> None:
        entry, text = to_entry(content), words(content)
        seen = writer.observations.decided_on(self._key)
        agent = _calling_agent()
        shown = self._shown.get(agent, {}).copy() if agent else {}
        repeats = [version for version, facts in shown.items() if any(f in text for f in facts)]

        def derive(current: Version) -> Any:
            if seen and repeats and self._cleared_by_peer(writer, max(seen.version, *repeats)):
                head, advice = Head(*current), _DONT_RESTORE
                conflict = stale(
                    writer.engine, seen.version, head, advice=advice, error=EditMismatch
                )
                object_to(writer, conflict)
            call.value = self._source.with_entry(current, entry)
            return call.value

        writer.commit([writer.change(self._key, "append", entry, derive=derive)])

    def _cleared_by_peer(self, writer: Writer, since: int) -> bool:
        clears = writer.engine.ledger.tombstones(self._key, after=since)
        return any(clear.writer != writer.author.name for clear in clears)

    def _forget(self, writer: Writer, call: Intent) -> None:
        # To clear what a peer has just cleared is not to have seen that it did.
        if self.heads()[self._key].payload.exists:
            call.value = MISSING
            writer.commit([writer.change(self._key, "forget", force=acting.get() is None)])

    def _search_failed(self, error: Exception) -> None:
        label, cause = self._source.label(ITEM), type(error).__name__
        log.error("A search of %r failed (%s), and the memory reports no results.", label, cause)
        author = writer_of(writing_view(self.core)).author
        self.core.engine.ledger.trace.add(event("failed-read", author, self._key, error=cause))
        if agent := _calling_agent():
            agent.tell(f"Searching {quote(label)} failed. It may hold facts that you can't see.")


def _calling_agent() -> GuardedAgent | None:
    return getattr(acting.get(), "agent", None)


def guard_memory(memory: Memory, guard: Guard, name: str | None = None) -> GuardedMemory:
    guarded: GuardedMemory | None = seams.patch_on(memory)
    if name is not None and is_in_process(memory):
        raise InvalidInput(f"A {type(memory).__name__} lives in one object, and takes no name=.")
    if guarded is None:
        if isinstance(memory, TextCanvasMemory):
            guarded = GuardedCanvasMemory(memory, guard.core)
        else:
            guarded = GuardedEntries(memory, guard, name)
        guarded.name = name
    elif name not in (None, guarded.name):
        raise InvalidInput("This memory is already guarded. Give name= when you first wrap it.")
    return guarded
