"""Copying and pickling what is wrapped. The copy is guarded too, by the same ledger."""

import pickle
from collections.abc import Callable
from typing import Any, Self
from weakref import WeakValueDictionary

from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard
from ccs_core.kit import Uncopied, default_core, is_named, is_open, log

_pickled: WeakValueDictionary[tuple[str, int], CoherenceAdapterCore] = WeakValueDictionary()


class Core(Uncopied):
    """A core in a pickle. In this process it is the same core; another opens its ledger."""

    def __init__(self, core: CoherenceAdapterCore) -> None:
        self.core = core

    def __reduce__(self) -> tuple[Any, ...]:
        engine = self.core.engine
        _pickled[identity := (engine.ledger.id, id(self.core))] = self.core
        settings = {**vars(engine.policy), "retention": engine.ledger.sweeper.retention}
        return _reopen, (identity, self.core.url, _picklable(settings))


def _reopen(identity: tuple[str, int], url: str, settings: dict[str, Any]) -> Core:
    core = _pickled.get(identity)
    if core is None or not is_open(core):
        # A pickle holds no password. `CCS_URL` may, if it names the same ledger.
        same = is_named(None) and default_core().engine.ledger.id == identity[0]
        core = _pickled[identity] = CoherenceAdapterCore(None if same else url, **settings)
    return Core(core)


def _picklable(settings: dict[str, Any]) -> dict[str, Any]:
    try:
        pickle.dumps(settings.get("on_stale_write"))
    except (pickle.PicklingError, AttributeError, TypeError):
        log.warning(
            "A merge function can't be pickled, so the copy may refuse what it would merge."
        )
        return {**settings, "on_stale_write": "raise"}
    return settings


class PicklableGuard(Guard):
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _guard, (Core(self.core), _picklable({**self.options, "core": None}))


def _guard(core: Core, options: Any) -> Guard:
    return PicklableGuard(**{**options, "core": core.core})


def reduced(bare: object, protocol: int, guard: Callable[[Any], object]) -> tuple[Any, ...]:
    """How to copy `bare` as its class would, and then to `guard` the copy.

    That waits until the copy has its state, which may well lead back to the copy itself.
    """
    make, arguments, state, *items = (*bare.__reduce_ex__(protocol), None, None, None)[:5]
    return _blank, (make, arguments, guard), [state], *items


def _blank(make: Any, arguments: Any, guard: Callable[[Any], object]) -> object:
    def set_state(packed: list[Any]) -> None:
        del vars(twin)["__setstate__"]
        (state,) = packed
        if state is not None and hasattr(twin, "__setstate__"):
            twin.__setstate__(state)
        else:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            vars(twin).update(attributes or {})
            for name, value in slots.items():
                setattr(twin, name, value)
        guard(twin)

    twin = make(*arguments)
    vars(twin)["__setstate__"] = set_state
    return twin
