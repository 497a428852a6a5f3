"""Putting the guard on a session's layers, and on their copies."""

import copy
import gc
import time
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from ccs_adapters.openai_agents import copies
from ccs_adapters.openai_agents.postgres import Pending, is_in_postgres
from ccs_adapters.openai_agents.session import GuardedSession
from ccs_adapters.openai_agents.storage import Place, layers, locate
from ccs_core import CoherenceAdapterCore
from ccs_core.core import check_core, is_open, require_one_ledger
from ccs_core.ledger.retention import IN_MEMORY
from ccs_core.protocol.values import check_label
from ccs_core.sources.source import prefix_for
from ccs_core.stand_ins import passing_for

_MARK = "_ccs_session"
_stand_ins: "WeakValueDictionary[int, _StandIn]" = WeakValueDictionary()
_guarded: WeakValueDictionary[str, GuardedSession] = WeakValueDictionary()
"""By key. It finds a second ledger where no marker on disk can."""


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
            place = Pending(storage, core, name, _register)
        else:
            place = locate(storage, core, name)
            key = place.sequence(storage).key
            _require_one_ledger(key, place.core)
        before = dict(vars(stand_in))
        guarded = GuardedSession(stand_in, place)
        if isinstance(place, Place):
            _guarded[key] = guarded
        _mark(stand_in, guarded, before)
    elif core is not None:
        guarded.place.check_core(core)

    if stand_in is not storage:
        vars(outer[-1])["underlying_session"] = stand_in
    for layer in reversed(outer):
        if _MARK not in vars(layer):
            before = dict(vars(layer))
            guarded.add_layer(layer)
            _mark(layer, guarded, before)
    return session


def _register(key: str, core: CoherenceAdapterCore, guarded: GuardedSession) -> None:
    _require_one_ledger(key, core)
    _guarded[key] = guarded


def _require_one_ledger(key: str, core: CoherenceAdapterCore) -> None:
    def rival() -> CoherenceAdapterCore | None:
        other = (guarded.place.core if (guarded := _guarded.get(key)) else None) or core
        differs = other.engine.ledger.instance != core.engine.ledger.instance
        return other if differs and is_open(other) else None

    # A session that the app has let go of is no rival, but a cycle or a worker may still hold it.
    for pause in (0, 0.05, 0.25):
        if rival():
            time.sleep(pause)
            gc.collect()
    if other := rival():
        require_one_ledger("This session", other.engine, core.engine)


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
        in_memory = prefix_for(self.name or "").startswith(IN_MEMORY)
        return _Name, (None if in_memory else self.name,)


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
