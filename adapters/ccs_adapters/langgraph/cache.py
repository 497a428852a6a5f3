"""A `cache_policy`'s entries, each with the reads that made it.

An entry whose reads have been overtaken is a miss, so that its node runs again. Any other hit
repeats those reads for the nodes that follow.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langgraph.cache.base import BaseCache, FullKey

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.history import Mark
from ccs_adapters.langgraph.store import GuardedStore
from ccs_core.calls import Guard
from ccs_core.kit import Engine, Seen, is_repeated_in, normalised, offload

if TYPE_CHECKING:
    from ccs_adapters.langgraph.runs import Graph, Task

Entries = dict[FullKey, Any]
Pairs = Mapping[FullKey, tuple[Any, int | None]]
Reads = dict[str, dict[str, tuple[int, str | None]]]
"""Ledger id → key → version and digest. A ledger that is restored from a backup keeps its id, and
gives the same version numbers to other values."""


class RunCache:
    """Stands for the graph's cache in one run loop, which only gets and sets."""

    def __init__(self, cache: BaseCache[Any], graph: "Graph", guard: Guard, store: object) -> None:
        self._cache = cache
        self._graph = graph
        self._owners: list[Guard | GuardedStore] = (
            [guard, store] if isinstance(store, GuardedStore) else [guard]
        )
        self._missed: dict[FullKey, tuple[Task, dict[Engine, dict[str, Mark]]]] = {}

    def get(self, keys: Sequence[FullKey]) -> Entries:
        return self._current(keys, self._cache.get(keys))

    async def aget(self, keys: Sequence[FullKey]) -> Entries:
        return await offload(self._current, keys, await self._cache.aget(keys))

    def set(self, pairs: Pairs) -> None:
        self._cache.set(self._with_reads(pairs))

    async def aset(self, pairs: Pairs) -> None:
        await self._cache.aset(await offload(self._with_reads, pairs))

    def _current(self, keys: Sequence[FullKey], found: Entries) -> Entries:
        graph, hits = self._graph, {}
        known = [owner.core.engine for owner in self._owners] + graph.run.engines()
        engines = {engine.ledger.id: engine for engine in known}
        for key, (task_id, config) in graph.loop.tasks_cached_as(keys).items():
            task = graph.task(task_id, config, wired=True)
            writes, note = seams.without_note(found.get(key, ()))
            reads = _reads_in(note)
            if key in found and _still_hold(reads, engines):
                hits[key] = writes
                for ledger, versions in reads.items():
                    seen = {k: Seen(at, looked=True) for k, (at, _) in versions.items()}
                    graph.run.history_on(engines[ledger]).record(task.position, seen)
            elif not task.position.cached:
                task.position.cached = True
                histories = {engine: graph.run.history_on(engine) for engine in engines.values()}
                inherited = {e: its.all_inherited(task.position) for e, its in histories.items()}
                self._missed[key] = task, inherited
        return hits

    def _with_reads(self, pairs: Pairs) -> Pairs:
        noted = dict(pairs)
        for key in pairs.keys() & self._missed.keys():
            writes, ttl = pairs[key]
            if reads := self._reads(*self._missed[key], writes):
                noted[key] = seams.with_note(writes, reads), ttl
        return noted

    def _reads(
        self, task: "Task", inherited: Mapping[Engine, Mapping[str, Mark]], writes: object
    ) -> Reads:
        """The task's own, and those of earlier nodes whose values its result repeats."""
        run, result = self._graph.run, normalised(repr(writes))
        reads: Reads = {}
        for engine in run.engines():
            seen = {
                key: mark.seen
                for key, mark in inherited.get(engine, {}).items()
                if (value := engine.ledger.payload(key, mark.seen.version))
                and is_repeated_in(value, result)
            }
            seen |= run.history_on(engine).seen_within(task.position)
            for key, one in seen.items():
                if one.looked:
                    value = engine.ledger.payload(key, one.version)
                    read = one.version, value.digest if value else None
                    reads.setdefault(engine.ledger.id, {})[key] = read
        return reads


def _reads_in(note: Mapping[str, Mapping[str, Any]]) -> Reads:
    """Older entries have only the versions."""
    return {
        ledger: {k: (r, None) if isinstance(r, int) else (r[0], r[1]) for k, r in reads.items()}
        for ledger, reads in note.items()
    }


def _still_hold(reads: Reads, engines: Mapping[str, Engine]) -> bool:
    return all(
        ledger in engines
        and all(
            versions[key] in ((head.version, head.payload.digest), (head.version, None))
            for key, head in engines[ledger].keyspace.heads(versions).items()
        )
        for ledger, versions in reads.items()
    )
