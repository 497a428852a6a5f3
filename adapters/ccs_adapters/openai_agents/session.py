"""Guarding a session, in place.

A session may wrap others, for encryption or compaction. Only the outermost hears from the runner
which run is calling, and only the innermost sees the items as they are stored. So each outer layer
just notes who is calling, and the innermost goes through the ledger.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from agents import RunContextWrapper
from agents.tool_context import ToolContext

from ccs_adapters.openai_agents import inside, items, seams
from ccs_adapters.openai_agents.callers import Callers
from ccs_adapters.openai_agents.history import POLL_SECONDS, History
from ccs_adapters.openai_agents.item_store import Methods, Store, Visit
from ccs_adapters.openai_agents.postgres import Pending
from ccs_adapters.openai_agents.queueing import turn_at
from ccs_adapters.openai_agents.runs import RunnerRun, run_of
from ccs_adapters.openai_agents.storage import METHODS, Place
from ccs_core import StaleView, kit

T = TypeVar("T")

_LATER = object()
_HIDDEN_READ = 1000
"""How far past a session's limit we look for what the limit drops."""


visiting: ContextVar[Visit | None] = ContextVar("ccs_session_visit", default=None)


class GuardedSession:
    def __init__(self, storage: Any, place: Place | Pending) -> None:
        self.place = place
        self._storage = storage
        self._layers: list[Any] = []
        self._callers = Callers()
        self._key_checked = False
        self._plain = Methods(storage)
        self._patch(storage, self._plain, self._get, self._add, self._pop, self._clear)
        if hasattr(type(storage), seams.VALIDATED_POP):
            self._patch_validated_pop(getattr(storage, seams.VALIDATED_POP))
        seams.intercept_native_compaction(storage, self._native_compaction)

    @property
    def default_limit(self) -> int | None:
        return getattr(getattr(self._storage, "session_settings", None), "limit", None)

    def add_layer(self, layer: Any) -> None:
        self._layers.append(layer)
        plain = Methods(layer)
        self._patch(layer, plain, *(plain.forwarding(method) for method in METHODS))

    @asynccontextmanager
    async def visit(self, wrapper: Any = None, **details: Any) -> AsyncIterator[Visit]:
        """Join the visit that an outer layer has begun, or begin one."""
        visit = self._current() or await self._begin(wrapper)
        visit = replace(visit, **details) if details else visit
        with kit.setting(visiting, visit):
            yield visit

    def _current(self) -> Visit | None:
        visit = visiting.get()
        return visit if visit and visit.session is self else None

    async def _begin(self, wrapper: Any) -> Visit:
        if isinstance(self.place, Pending):
            self.place = await self.place.settle()
        sequence = self.place.sequence(self._storage)
        if wrapper is None:
            reader, fenced = self._callers.direct(sequence.key)
            return Visit(self, sequence, reader, fenced=fenced)
        run = run_of(wrapper)
        history = run.histories.get(sequence.key)
        if history is None:
            history = self._new_history(sequence, run)
            if call_ids := seams.call_ids(wrapper):
                await kit.offload(history.restore, call_ids)
                # A tool that starts a run on its own context shares its caller's calls.
                history.resumed |= not isinstance(wrapper, ToolContext)
            run.histories[sequence.key] = history
        history.pass_own_clear()
        self._callers.running(sequence.key, history.reader)
        return Visit(self, sequence, history.reader, wrapper, history, fenced=True)

    def _new_history(self, sequence: kit.ItemSequence, run: RunnerRun) -> History:
        encrypted = any(map(seams.encrypts, self._layers))
        reader = kit.Reader(kit.Author("runner", run.id))
        return History(sequence, reader, self._decode, encrypted, self._look)

    async def _own_histories(self, sequence: kit.ItemSequence) -> list[History]:
        """Those of the runs whose hook or tool is calling."""
        found = []
        for entry in inside.runs_on(self):
            histories = entry.run.histories
            if sequence.key not in histories and entry.call_ids:
                # A resumed run calls its approved tool before it turns to its session.
                history = self._new_history(sequence, entry.run)
                await kit.offload(history.restore, entry.call_ids)
                if history.resumed:
                    histories.setdefault(sequence.key, history)
            if sequence.key in histories:
                found.append(histories[sequence.key])
        return found

    async def _look(self, history: History, wrapper: RunContextWrapper[Any]) -> None:
        await self.locked(Visit(self, history.sequence, history.reader, wrapper), lambda _: None)

    def _decode(self, stored: list[Any]) -> list[Any]:
        for layer in self._layers:
            stored = seams.decrypted(layer, stored)
        return stored

    def _patch(self, layer: Any, plain: Methods, *steps: seams.Method) -> None:
        """With `wrapper` in all four signatures, the runner says which run is calling."""
        get, add, pop, clear = steps

        async def get_items(
            limit: int | None = None, *more: Any, wrapper: Any = None, **named: Any
        ) -> Any:
            seams.pass_window(get_items, plain.methods["get_items"])
            outermost = self._current() is None
            async with self.visit(wrapper) as visit:
                history = visit.history if outermost else None
                # A resumed run peeks at the tail before it saves. Its model sees none of that.
                peeks = history and history.resumed and limit not in (None, self.default_limit)
                visit.observes &= not peeks
                found = await get(visit, limit, *more, **named)
                if history and visit.observes:
                    inside.enter_run(wrapper, self)
                    await self._note_opening(visit, history, found, limit)
                return found

        async def add_items(items: list[Any], *more: Any, wrapper: Any = None, **named: Any) -> Any:
            outermost = self._current() is None
            async with self.visit(wrapper) as visit:
                adding = partial(add, visit, items, *more, **named)
                if outermost and visit.history:
                    return await self._add_for_run(visit.history, items, adding)
                return await adding()

        async def pop_item(*more: Any, wrapper: Any = None, **named: Any) -> Any:
            async with self.visit(wrapper) as visit:
                return await pop(visit, *more, **named)

        async def clear_session(*more: Any, wrapper: Any = None, **named: Any) -> Any:
            async with self.visit(wrapper) as visit:
                return await clear(visit, *more, **named)

        patches: list[object] = [get_items, add_items, pop_item, clear_session]
        vars(layer).update(zip(METHODS, patches, strict=True))

    async def _note_opening(
        self, visit: Visit, history: History, found: list[Any], limit: int | None
    ) -> None:
        limited = len(found) == (self.default_limit if limit is None else limit)
        hidden, older = visit.length - len(found) if limited else 0, []
        if hidden > 0:
            older = await self._plain.call("get_items", visit, len(found) + _HIDDEN_READ)
        history.began_with(found, hidden, older[: len(older) - len(found)])
        if history.encrypted and len(found) < visit.length and not (limited or self._key_checked):
            self._key_checked = True
            stored = await self._plain.call("get_items", visit, visit.length)
            history.note_foreign(sum(seams.foreign_items(one, stored) for one in self._layers))

    @staticmethod
    async def _add_for_run(history: History, new: list[Any], add: seams.Method) -> None:
        with suppress(StaleView):  # Kept, logged and traced. The run still gives its answer.
            await add()
        history.reader.informed = bool(new) and items.field(new[-1], "role") == "assistant"
        if calls := list(filter(items.is_call, new)):
            await kit.offload(history.save, items.field(calls[-1], "call_id"))

    # The innermost layer.

    async def locked(
        self, visit: Visit, work: Callable[[kit.OpenSequence], T], **special: seams.Method
    ) -> T:
        def run() -> T:
            visiting.set(replace(visit, locked=True))
            store = Store(self._plain, visit, self.default_limit, self._decode, special)
            with visit.sequence.open(store) as sequence:
                return work(sequence)

        # Not by key: objects that we can't tell to share their storage may yet do so.
        async with turn_at((self._storage.__class__, visit.sequence.label)):
            return await kit.offload(run)

    async def _get(self, visit: Visit, limit: int | None, *more: Any, **named: Any) -> Any:
        def plainly() -> Any:
            return self._plain.call("get_items", visit, limit, *more, **named)

        def read(sequence: kit.OpenSequence) -> Any:
            found = kit.wait_for(plainly())
            visit.length = sequence.length
            if visit.observes:
                sequence.observe(visit.reader)
                visit.reader.informed = not visit.history  # A run's caller is, once it answers.
            return found

        if visit.locked or more or named:  # Further arguments ask for some other branch.
            return await plainly()
        if visit.compacting:
            limit = self.default_limit if limit is None else limit
            whole = visit.compacting.items
            return [] if limit == 0 else whole[-limit if limit and limit > 0 else 0 :]
        return await self.locked(visit, read)

    async def _add(self, visit: Visit, new: list[Any], /, *more: Any, **named: Any) -> Any:
        def plainly(these: list[Any]) -> Any:
            return self._plain.call("add_items", visit, these, *more, **named)

        def append(sequence: kit.OpenSequence) -> Any:
            if visit.history and visit.reader.seen is None and not sequence.length:
                # A resumed run whose place is unknown. It had stored its input, which is gone.
                visit.reader.seen = kit.Seen(0)
            guarding = not visit.sequence.engine.policy.observe_only
            if guarding and visit.history and sequence.refill_is_due(visit.reader):
                return _LATER
            return sequence.append(visit.reader, list(new), fenced=visit.fenced)

        if visit.replaces and not visit.locked and (base := visit.compacting):
            # What the limit hid from the compaction is not in its summary.
            limit = None if visit.sequence.engine.policy.observe_only else self.default_limit
            kept = base.items[: max(len(base.items) - limit, 0)] if limit and limit > 0 else []
            return await self.locked(visit, lambda it: it.replace(visit.reader, base, kept + new))
        if visit.locked or not (new or visit.reader.own_clear):  # A trim may keep nothing.
            return await plainly(new)
        while (result := await self.locked(visit, append, add_items=plainly)) is _LATER:
            await asyncio.sleep(POLL_SECONDS)
        return result

    async def _pop(self, visit: Visit, /, *more: Any, **named: Any) -> Any:
        plainly = partial(self._plain.call, "pop_item", visit, *more, **named)
        return await self._pop_by(visit, plainly)

    async def _pop_by(self, visit: Visit, pop: seams.Method) -> Any:
        if visit.locked:
            return await pop()
        return await self.locked(visit, lambda sequence: sequence.pop(visit.reader), pop_item=pop)

    async def _clear(self, visit: Visit, /, *more: Any, **named: Any) -> Any:
        plainly = partial(self._plain.call, "clear_session", visit, *more, **named)
        if visit.locked:
            return await plainly()
        own = [] if visit.history else await self._own_histories(visit.sequence)
        visit.reader.informed |= bool(own)

        def clear(sequence: kit.OpenSequence) -> Any:
            # A run's own clear doesn't free it from someone else's.
            free = [history for history in own if not sequence.cleared_since(history.reader)]
            result = sequence.clear(visit.reader)
            for history in free:
                history.own_clear = visit.reader.seen
                history.pass_own_clear()
            return result

        return await self.locked(visit, clear, clear_session=plainly)

    def _patch_validated_pop(self, plain: seams.Method) -> None:
        async def pop(*arguments: Any) -> Any:
            async with self.visit() as visit:
                return await self._pop_by(visit, lambda: plain(*arguments))

        vars(self._storage)[seams.VALIDATED_POP] = pop

    async def _native_compaction(self, swap: seams.Method) -> bool:
        def work(sequence: kit.OpenSequence) -> bool:
            base = sequence.snapshot()
            if swapped := bool(kit.wait_for(swap())):
                sequence.replaced(visit.reader, base)
            return swapped

        async with self.visit() as visit:
            return await self.locked(visit, work)
