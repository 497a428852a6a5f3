"""A session's own methods, as they were before the patch, and as the core calls them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from agents import RunContextWrapper

from ccs_adapters.openai_agents import items, seams
from ccs_adapters.openai_agents.history import History
from ccs_adapters.openai_agents.storage import METHODS
from ccs_core.kit import ItemSequence, ListSnapshot, Reader, wait_for

_EVERYTHING = 2**31 - 1


@dataclass
class Visit:
    """One call of the outermost session, on its way down through the layers."""

    session: object
    sequence: ItemSequence
    reader: Reader
    wrapper: RunContextWrapper[Any] | None = None
    history: History | None = None
    fenced: bool = False
    """The call is a run's, or comes from one of its tools."""
    observes: bool = True
    length: int = 0
    compacting: ListSnapshot | None = None
    """What a compaction reads, however the session changes meanwhile."""
    replaces: bool = False
    """The items being added are that compaction's result."""
    locked: bool = False
    """We are inside the storage's own method, which may well call its others."""


class Methods:
    def __init__(self, layer: object) -> None:
        self.layer = layer
        self.methods = {name: getattr(layer, name) for name in METHODS}
        self._takes_wrapper = seams.takes_wrapper(layer)

    async def call(self, name: str, visit: Visit, /, *arguments: Any, **named: Any) -> Any:
        if self._takes_wrapper and visit.wrapper is not None:
            named["wrapper"] = visit.wrapper
        result = self.methods[name](*arguments, **named)
        return await result if inspect.isawaitable(result) else result

    def forwarding(self, name: str) -> seams.Method:
        return lambda visit, *arguments, **named: self.call(name, visit, *arguments, **named)


@dataclass(frozen=True)
class Store:
    """The storage as the core's `ItemStore`: blocking, and run on the caller's event loop."""

    plain: Methods
    visit: Visit
    default_limit: int | None
    decode: Callable[[list[Any]], list[Any]]
    special: dict[str, seams.Method]
    """In place of the method of that name: the caller's own call, with all its arguments."""

    def load(self, last: int | None = None) -> list[Any]:
        limit = last or (None if self.default_limit is None else _EVERYTHING)
        with seams.without_window():
            found = wait_for(self.plain.call("get_items", self.visit, limit))
        return list(found[-last:] if last else found)

    def add(self, items: list[Any]) -> Any:
        return self._call("add_items", items)

    def pop(self) -> Any:
        return self._call("pop_item")

    def clear(self) -> Any:
        return self._call("clear_session")

    def skipped(self) -> int:
        return seams.unreadable_rows(self.plain.layer)

    def _call(self, name: str, *arguments: Any) -> Any:
        method = self.special.get(name) or partial(self.plain.call, name, self.visit)
        return wait_for(method(*arguments))

    def whole(self, new: list[Any]) -> tuple[list[Any], list[Any]]:
        """A paused run has stored its call already. If a trim has removed it, it is added again.

        If another worker has resumed that run too, the call has its result, and can't have two.
        """
        missing = set(map(items.answers, self._each(new))) - self._calls_in(new) - {None}
        if not missing:
            return new, []
        stored = self.load()
        last = {items.field(item, "call_id"): item for item in self.decode(stored)}
        answered = {id_ for id_ in missing if items.answers(last.get(id_))}
        pairs = zip(new, self._each(new), strict=True)
        new = [item for item, shown in pairs if items.answers(shown) not in answered]
        if not (missing := missing - answered - self._calls_in(stored)):
            return new, []
        past = self.visit.sequence.past_items()
        calls = [past[at] for at in items.places_of_calls(self._each(past), missing)]
        missing -= self._calls_in(calls)
        loose = [items.answers(item) in missing for item in self._each(new)]
        kept = [item for item, is_loose in zip(new, loose, strict=True) if not is_loose]
        return calls + kept, [item for item, is_loose in zip(new, loose, strict=True) if is_loose]

    def _each(self, stored: list[Any]) -> list[Any]:
        """Decoded one for one. An encrypted item that has expired is None."""
        return [next(iter(self.decode([item])), None) for item in stored]

    def _calls_in(self, stored: list[Any]) -> set[str]:
        return {items.field(item, "call_id") for item in self.decode(stored) if items.is_call(item)}
