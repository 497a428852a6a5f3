"""Putting the guard on a session's layers, and on their copies."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from agents.memory import OpenAIResponsesCompactionSession

from ccs_adapters.openai_agents import copies
from ccs_adapters.openai_agents.compaction import guard_compaction
from ccs_adapters.openai_agents.postgres import Pending, is_in_postgres
from ccs_adapters.openai_agents.session import GuardedSession
from ccs_adapters.openai_agents.storage import Place, layers, locate
from ccs_core import CoherenceAdapterCore
from ccs_core.kit import check_core, check_label, is_in_memory, passing_for

_MARK = "_ccs_session"
_stand_ins: "WeakValueDictionary[int, _StandIn]" = WeakValueDictionary()


def guard_session(session: Any, core: CoherenceAdapterCore | None, name: str | None) -> Any:
    check_core(core)
    if name is not None:
        check_label("A session's name", name)
    session = _patchable(session)
    *outer, storage = layers(session)
    stand_in = _patchable(storage)
    guarded: GuardedSession | None = vars(stand_in).get(_MARK)
    if guarded is None:
        place: Place | Pending
        if is_in_postgres(storage):
            place = Pending(storage, core, name)
        else:
            place = locate(storage, core, name)
        before = dict(vars(stand_in))
        guarded = GuardedSession(stand_in, place)
        _mark(stand_in, guarded, before)
    elif core is not None:
        guarded.place.check_core(core)

    if stand_in is not storage:
        vars(outer[-1])["underlying_session"] = stand_in
    for layer in reversed(outer):
        if _MARK not in vars(layer):
            before = dict(vars(layer))
            guarded.add_layer(layer)
            if isinstance(layer, OpenAIResponsesCompactionSession):
                guard_compaction(layer, guarded)
            _mark(layer, guarded, before)
    return session


def is_guarded(session: object) -> bool:
    return _MARK in getattr(session, "__dict__", ())


def _mark(layer: Any, guarded: GuardedSession, before: dict[str, Any]) -> None:
    """A copy must not get our patches, which are bound to the original. It gets its own."""

    def reduce(protocol: int) -> tuple[Any, ...]:
        core = guarded.place.core
        place = copies.Core(core) if core else None, _Name(guarded.place.name)
        if isinstance(layer, _StandIn):
            return _guard_copy, (*place, copy.copy(layer.__wrapped__))
        bare = object.__new__(type(layer))
        vars(bare).update({name: value for name, value in vars(layer).items() if name not in ours})
        vars(bare).update({name: before[name] for name in ours & before.keys()})
        return copies.reduced(bare, protocol, partial(_guard_copy, *place))

    vars(layer).update({_MARK: guarded, "__reduce_ex__": reduce})
    ours = {name for name, value in vars(layer).items() if value is not before.get(name)}


@dataclass
class _Name:
    """A shallow copy shares even a storage in memory. A deep copy or a pickle has its own."""

    name: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Name, (None if is_in_memory(self.name or "") else self.name,)


def _guard_copy(core: copies.Core | None, storage: _Name, session: Any) -> Any:
    return guard_session(session, core.core if core else None, storage.name)


def _patchable(session: Any) -> Any:
    if hasattr(session, "__dict__"):
        return session
    return _stand_ins.setdefault(id(session), passing_for(_StandIn, session.__class__)(session))


class _StandIn:
    """Takes the patches for a session that has `__slots__`, and passes for it."""

    def __init__(self, session: object) -> None:
        vars(self)["__wrapped__"] = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)
