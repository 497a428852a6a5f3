"""Any memory but the canvas: `query` is a read, `add` an append and `clear` a forget."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from autogen_core.memory import Memory, MemoryContent, MemoryQueryResult
from autogen_ext.memory.canvas import TextCanvasMemory

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.canvas import GuardedCanvasMemory
from ccs_adapters.autogen.edits import Edit, Edits, edits
from ccs_adapters.autogen.entries import to_entry, words
from ccs_adapters.autogen.guarded import (
    GuardedMemory,
    Heads,
    callers_writer,
    is_unguarded,
    unguarded,
    writer_for,
)
from ccs_adapters.autogen.ordering import Method
from ccs_adapters.autogen.patch import patch_on
from ccs_adapters.autogen.provenance import values_in
from ccs_adapters.autogen.routed import who_is_acting
from ccs_adapters.autogen.stores import ITEM, Intent, ListSource, is_in_process, source_for
from ccs_core import MISSING, Conflict, EditMismatch, InvalidInput, kit
from ccs_core.calls import Guard, GuardedAgent, ToolCall

_LOOKS_KEPT = 8
_KEPT_CHARS = 1200
_DONT_RESTORE = "This entry repeats a fact that was cleared. Do not bring it back."


class GuardedEntries(GuardedMemory):
    def __init__(self, memory: Memory, guard: Guard, name: str | None) -> None:
        core, self._source = source_for(memory, guard, name)
        super().__init__(memory, core, self._source.order)
        self._key = self._source.key(ITEM)
        self._shown: WeakKeyDictionary[object, dict[int, set[str]]] = WeakKeyDictionary()
        """For each agent, the words of the entries that it saw at its last few versions."""
        self._assigned: dict[str, int] = {}
        """For each writer, the last version in which it took entries out by setting `content`."""
        self._add, self._clear, self._query = memory.add, memory.clear, memory.query
        self.install(memory, {"add": self.add, "clear": self.clear, "query": self.query})
        seams.on_hidden_search_failure(memory, self._search_failed)
        if isinstance(self._source, ListSource):
            seams.watch_content(self._source.memory, self._content_used, self._content_set)

    def only_added(self, key: str, version: int) -> bool:
        return key == self._key and self._source.only_added(version)

    def heads(self) -> Heads:
        return self.core.engine.keyspace.heads([self._key])

    def count_as_read(self, heads: Heads, found: MemoryQueryResult) -> None:
        if writer := callers_writer(self.core):
            head = heads[self._key]
            if not found.results:
                writer.observe(head)
            writer.found(self._source.prefix, [head] if found.results else [])
            if agent := _calling_agent():
                shown = self._shown.setdefault(agent, {})
                texts = filter(None, map(words, found.results))
                shown.setdefault(head.version, set()).update(texts)
                for version in sorted(shown)[:-_LOOKS_KEPT]:
                    shown.pop(version, None)

    async def query(self, *args: Any, **kwargs: Any) -> MemoryQueryResult:
        if is_unguarded(self.memory) or who_is_acting(self.core) is None:
            return await self._query(*args, **kwargs)
        edit = self._edit()  # Before what the tool finds is among what its agent was shown.
        heads, found = await self.look(lambda: self._query(*args, **kwargs))
        await self.order.run(self.count_as_read, heads, found)
        if edit:
            edit.read.update(map(words, found.results))
        return found

    def _content_used(self, content: list[MemoryContent]) -> None:
        if is_unguarded(self.memory) or who_is_acting(self.core) is None:
            return
        if edit := self._edit():
            edit.listed = list(content)
            edit.read.update(map(words, content))
        else:  # An agent class of the user's own, for which to look is to read.
            self.count_as_read(self.heads(), MemoryQueryResult.model_construct(results=content))

    def _content_set(self, content: list[MemoryContent], assign: Callable[[], None]) -> None:
        """`memory.content = ...` is judged as a `clear` and adds are, but is one commit."""
        if (
            is_unguarded(self.memory)
            or who_is_acting(self.core) is None
            or not isinstance(content, list)
        ):
            assign()
            return
        held, entries = self._source.held(), list(map(to_entry, content))
        if entries == list(map(to_entry, held)):  # As after `+=`, which changes the list in place.
            assign()
            return

        async def own_call() -> None:
            assign()

        writer, edit = writer_for(self.core), self._edit()
        head, call = self.heads()[self._key], Intent(own_call)
        call.value = entries or MISSING
        change = writer.change(self._key, "write" if entries else "forget", call.value)
        seen = writer.observations.decided_on(self._key)
        texts = list(map(words, content))
        if seen and any(self._brings_back(text, writer, seen.version, edit) for text in texts):
            refusal = self._bringing_back(writer, seen.version, head)
            writer.refuse_or_trace(
                refusal, [kit.Write(head, change.payload, "write", seen.version)]
            )
        head = self._replace_all(writer, change, head, call)
        if not set(map(words, held)) <= set(texts):
            self._assigned[writer.author.name] = head.version
        if entries and writer.engine.policy.purge_on_forget:  # An empty list was a forget.
            assert isinstance(self._source, ListSource)
            left = list(map(to_entry, self._source.held()))
            if removed := [entry for entry in map(to_entry, held) if entry not in left]:
                self._source.purge(removed, before=head.version)
        if edit:
            edit.added += texts

    def _edit(self) -> Edit | None:
        """What the running tool call has done here. None outside a tool call."""
        call, running = kit.acting.get(), edits.get()
        if running is None or not isinstance(call, ToolCall):
            return None
        if self not in running.by_memory:
            shown = self._shown.get(call.agent, {}).copy()
            running.by_memory[self] = Edit(
                known=set().union(*shown.values()), given=set(values_in(call.arguments))
            )
        return running.by_memory[self]

    def _own_versions(self) -> dict[int, str]:
        running = edits.get()
        return running.own.setdefault(self._key, {}) if running else {}

    async def add(self, content: MemoryContent, *args: Any, **kwargs: Any) -> Any:
        return await self._write(
            "add",
            lambda: self._add(content, *args, **kwargs),
            lambda writer, call: self._append(writer, call, content),
        )

    async def clear(self, *args: Any, **kwargs: Any) -> Any:
        return await self._write("clear", lambda: self._clear(*args, **kwargs), self._forget)

    async def _write(
        self,
        method: Method,
        call: Callable[[], Awaitable[Any]],
        commit: Callable[[kit.Writer, Intent], None],
    ) -> Any:
        async def own_call() -> Any:
            with unguarded(self.memory):
                return await call()

        def write() -> None:
            commit(writer_for(self.core), waiting)

        if is_unguarded(self.memory):
            return await call()
        who_is_acting(self.core)
        waiting = Intent(own_call)
        await self.order.run(write, method=method)
        # If the ledger had nothing to forget, the memory may know better.
        return waiting.result if waiting.made else await own_call()

    def _append(self, writer: kit.Writer, call: Intent, content: MemoryContent) -> None:
        entry, text, edit = to_entry(content), words(content), self._edit()
        seen = writer.observations.decided_on(self._key)

        def derive(current: kit.Version) -> Any:
            if seen and self._brings_back(text, writer, seen.version, edit):
                writer.refuse_while_deriving(
                    self._bringing_back(writer, seen.version, kit.Head(*current))
                )
            call.value = self._source.with_entry(current, entry)
            return call.value

        change = writer.change(self._key, "append", entry, derive=derive)
        heads = writer.commit([replace(change, given=call)])
        if edit:
            edit.added.append(text)
            self._own_versions()[heads[self._key].version] = text

    @staticmethod
    def _bringing_back(writer: kit.Writer, seen: int, head: kit.Head) -> Conflict:
        return kit.stale(writer.engine, seen, head, advice=_DONT_RESTORE, error=EditMismatch)

    def _brings_back(self, text: str, writer: kit.Writer, seen: int, edit: Edit | None) -> bool:
        """Whether the text repeats a fact that its agent saw, and a peer has removed since."""
        agent = _calling_agent()
        shown = self._shown.get(agent, {}).copy() if agent else {}
        repeats = {fact: at for at in sorted(shown) for fact in list(shown[at]) if fact in text}
        if not repeats:
            return False
        since = max(seen, *repeats.values())
        removers = {name for name, version in self._assigned.copy().items() if version > since}
        clears = writer.engine.ledger.tombstones(self._key, after=since)
        if {*removers, *(clear.writer for clear in clears)} <= {writer.author.name}:
            return False
        # A peer that edits the memory clears it too, and adds most of it again.
        kept = {*map(words, self._source.held()), *(edit.cleared if edit else ())}
        return not all(any(fact in other for other in kept) for fact in repeats)

    def _forget(self, writer: kit.Writer, call: Intent) -> None:
        # To clear what a peer has just cleared is not to have seen that it did.
        head = self.heads()[self._key]
        if not head.payload.exists:
            return
        call.value = MISSING
        change = writer.change(self._key, "forget", force=kit.acting.get() is None)
        self._replace_all(writer, change, head, call)

    def _replace_all(
        self, writer: kit.Writer, change: kit.Change, head: kit.Head, call: Intent
    ) -> kit.Head:
        change.given = call
        edit, model = self._edit(), writer.observations.decided_on(self._key)
        if edit is None or model is None or model.version == head.version:
            head = writer.commit([change])[self._key]
        else:
            head = self._forget_unseen(writer, change, head, model.version, edit)
        if edit:
            self._own_versions()[head.version] = ""
        return head

    def _forget_unseen(
        self, writer: kit.Writer, change: kit.Change, head: kit.Head, model_saw: int, edit: Edit
    ) -> kit.Head:
        """A tool clears a memory that has changed since its model saw it. See `edits`."""
        held, own = self._source.held(), self._own_versions()
        saw = change.caller_saw
        looked = edit.listed == held or (saw and saw.version == head.version)
        only_own = all(version in own for version in range(model_saw + 1, head.version + 1))
        if writer.engine.policy.observe_only or not (looked or only_own):
            return writer.commit([change])[self._key]
        known = edit.known | set(own.values() if looked else ())
        unseen = [e for e in self._source.held(model_saw) if words(e) not in known]
        head = writer.commit([replace(change, expected=head.version, model_saw=None)])[self._key]
        edit.cleared.update(map(words, held), map(words, edit.listed or ()))
        edit.owed = edit.dropped()
        edit.unseen, edit.only_if_it_adds, edit.added = unseen, not looked, []
        edit.read_before = frozenset(edit.read)
        return head

    async def put_back(self, entries: Sequence[MemoryContent]) -> str:
        """Returns the words for the model."""
        for entry in entries:
            await self.add(entry)
        label = kit.quote(self._source.label(ITEM))
        kept = kit.clip("\n".join(str(entry.content) for entry in entries), _KEPT_CHARS)
        lead = f"{kit.NOTICE} {label} had entries that you had not seen, and they were kept."
        return lead + kit.quoted_block("Kept", kept)

    def _search_failed(self, error: Exception) -> None:
        label, cause = self._source.label(ITEM), type(error).__name__
        kit.log.error(
            "A search of %r failed (%s), and the memory reports no results.", label, cause
        )
        writer_for(self.core).trace("failed-read", self._key, error=cause)
        if agent := _calling_agent():
            agent.tell(
                f"Searching {kit.quote(label)} failed. It may hold facts that you can't see."
            )


def _calling_agent() -> GuardedAgent | None:
    return getattr(kit.acting.get(), "agent", None)


async def end_edits(done: Edits) -> list[str]:
    """As a tool call ends, put back what it dropped unseen. Returns words for its result."""
    return [
        await memory.put_back(dropped)
        for memory, edit in done.by_memory.items()
        if isinstance(memory, GuardedEntries) and (dropped := edit.dropped())
    ]


def guard_memory(memory: Memory, guard: Guard, name: str | None = None) -> GuardedMemory:
    guarded: GuardedMemory | None = patch_on(memory)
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
