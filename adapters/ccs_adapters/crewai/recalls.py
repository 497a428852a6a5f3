"""A recall is a read: of what it returned, and of the absence of what it would have returned."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from crewai.memory.types import MemoryMatch, MemoryRecord
from crewai.memory.unified_memory import Memory
from crewai.memory.utils import join_scope_paths

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import running, track_started_runs
from ccs_adapters.crewai.scopes import report_miss
from ccs_adapters.crewai.storage import noting_queries, store_of
from ccs_adapters.crewai.store import Caller, Search, Store, has_listed
from ccs_core.kit import Head, acting, setting

_slice: ContextVar[list[Search] | None] = ContextVar("ccs_crewai_slice", default=None)


def recall(proceed: Any, memory: Memory, store: Store, asked: dict[str, Any]) -> Any:
    scope = _full_scope(memory, asked["scope"])
    memory.drain_writes()
    started = time.time()
    with noting_queries() as queries:
        matches = proceed(memory)
    if not matches and asked["scope"]:
        report_miss(store, store.caller(), scope)
    floor = math.inf if asked["categories"] else _floor(store, queries, matches, asked["limit"])
    search = Search(started, scope, queries, floor)
    if (searches := _slice.get()) is not None:
        searches.append(search)
        return matches
    return _deliver(store, matches, [search], asked)


def recall_slice(original: Any, view: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A slice recalls more than it returns, and only what it returns was seen."""
    store = next(map(store_of, seams.memories(view)), None)
    if store is None:
        return original(view, *args, **kwargs)
    searches: list[Search] = []
    with setting(_slice, searches):
        matches = original(view, *args, **kwargs)
    asked = seams.arguments(original, view, *args, **kwargs)
    for index, search in enumerate(searches):
        if search.floor != math.inf:
            floor = _floor(store, search.queries, matches, asked["limit"])
            searches[index] = search._replace(floor=floor)
    return _deliver(store, matches, searches, asked)


def list_records(proceed: Any, memory: Memory, store: Store, asked: dict[str, Any]) -> Any:
    found = proceed(memory)
    scope = _full_scope(memory, asked["scope"])
    with _reader(store) as caller:
        if not found and asked["scope"]:
            report_miss(store, caller, scope)
        if caller is store.application:
            has_listed.set(True)
        current = _observe(store, caller, found)
        short = not asked["offset"] and len(found) < asked["limit"]
        if short and store.backend.ends_after(scope, len(found)):
            _observe_absences(store, caller, [Search(0, scope, [], None)])
    return list(current.values())


def _full_scope(memory: Memory, scope: str | None) -> str | None:
    if memory.root_scope:
        return memory.root_scope if scope is None else join_scope_paths(memory.root_scope, scope)
    return scope


def _floor(store: Store, queries: Any, matches: Sequence[MemoryMatch], limit: int) -> float | None:
    if len(matches) < limit:
        return None if queries else math.inf
    closeness = (store.closeness(queries, match.record.embedding) for match in matches)
    return min(closeness, default=0) or math.inf


@contextmanager
def _reader(store: Store) -> Iterator[Caller]:
    """What CrewAI recalls before an agent's first model call goes into its prompt."""
    run = running.get()
    if acting.get() is None and run is not None and not run.has_asked_model:
        with run.agent.showing() as call:
            yield store.caller(call)
    else:
        if acting.get() is None:
            track_started_runs()
        yield store.caller()


def _deliver(
    store: Store, matches: list[MemoryMatch], searches: list[Search], asked: dict[str, Any]
) -> list[MemoryMatch]:
    with _reader(store) as caller:
        matches = [*matches, *_missed_conflicts(store, caller, matches, searches, asked)]
        current = _observe(store, caller, [match.record for match in matches], is_search=True)
        caller.recall_state.recalled.update(current)
        _observe_absences(store, caller, searches)
        if caller.is_model:
            caller.recall_state.searches.extend(searches)
    for match in matches:
        match.record = current.get(match.record.id, match.record)
    return [match for match in matches if match.record.id in current]


def _observe(
    store: Store, caller: Caller, found: Sequence[MemoryRecord], *, is_search: bool = False
) -> dict[str, MemoryRecord]:
    """The records as they are now, since a search can take seconds."""
    heads = store.records.heads_of(found)
    current, hits = {}, []
    for record in found:
        head = heads[record.id]
        if head.payload.exists:
            hits.append(head)
            store.records.cache_version(head)
            same = store.records.holds(head, record)
            current[record.id] = (
                record if same else MemoryRecord(id=record.id, **head.payload.value())
            )
    caller.writer.found(store.records.prefix if is_search else None, hits)
    return current


def _moved(store: Store, caller: Caller) -> dict[str, tuple[int, Head]]:
    seen, records = store.seen_by(caller), store.records
    statuses = records.engine.ledger.statuses([records.key(id_) for id_ in seen])
    keys = [s.key for s in statuses if s.version != seen[records.item(s.key)]]
    heads = records.engine.ledger.heads(keys).values() if keys else ()
    return {records.item(head.key): (seen[records.item(head.key)], head) for head in heads}


def _observe_absences(store: Store, caller: Caller, searches: Sequence[Search]) -> None:
    for id_, (version, head) in _moved(store, caller).items():
        if head.payload.exists:
            continue
        was = store.records.at_version(id_, version)
        if was is not None and id_ not in caller.recall_state.must_show:
            ranked = any(search.floor not in (None, math.inf) for search in searches)
            vector = store.embed([was.content])[0] if ranked else None
            if not any(store.would_find(search, was.scope, vector) for search in searches):
                continue
        caller.writer.observe(head)


def _missed_conflicts(
    store: Store,
    caller: Caller,
    matches: Sequence[MemoryMatch],
    searches: Sequence[Search],
    asked: dict[str, Any],
) -> Iterator[MemoryMatch]:
    """Without these, an agent whose searches miss the record could never clear its refusal."""
    if store.observe_only:
        return
    missed = caller.recall_state.must_show - {match.record.id for match in matches}
    for id_, head in store.records.heads(missed).items():
        seen = caller.seen(head.key)
        if not head.payload.exists or (seen and seen.version == head.version):
            continue
        record = MemoryRecord(id=id_, **head.payload.value())
        own = asked["source"] is not None and asked["source"] == record.source
        unranked = (search._replace(floor=None) for search in searches)
        reached = any(store.would_find(search, record.scope, None) for search in unranked)
        if reached and (not record.private or own or asked["include_private"]):
            yield MemoryMatch(record=record, score=1.0, match_reasons=["changed"])
