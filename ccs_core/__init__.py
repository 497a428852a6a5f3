"""Stops AI agents from silently losing what they write to shared memory."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ccs_core.calls.effects import requires_current
    from ccs_core.core import CoherenceAdapterCore
    from ccs_core.files.volume import CoherentVolume
    from ccs_core.files.watcher import Watcher
    from ccs_core.ledger.retention import Retention
    from ccs_core.protocol.errors import (
        CoherenceError,
        Conflict,
        ConversationBusy,
        EditMismatch,
        Fenced,
        ForgetWriteOrderViolation,
        InvalidInput,
        LeaseUnavailable,
        LedgerError,
        LimitExceeded,
        LostWriteUnderTombstone,
        MissingDependency,
        OutcomeUnknown,
        StaleView,
        Unguarded,
        Unhealthy,
        VersionConflict,
    )
    from ccs_core.protocol.records import Record, State
    from ccs_core.protocol.values import Limits
    from ccs_core.sources.source import MISSING
    from ccs_core.stores.guarded import guard_store
    from ccs_core.views.view import View

__all__ = [
    "MISSING",
    "CoherenceAdapterCore",
    "CoherenceError",
    "CoherentVolume",
    "Conflict",
    "ConversationBusy",
    "EditMismatch",
    "Fenced",
    "ForgetWriteOrderViolation",
    "InvalidInput",
    "LeaseUnavailable",
    "LedgerError",
    "LimitExceeded",
    "Limits",
    "LostWriteUnderTombstone",
    "MissingDependency",
    "OutcomeUnknown",
    "Record",
    "Retention",
    "StaleView",
    "State",
    "Unguarded",
    "Unhealthy",
    "VersionConflict",
    "View",
    "Watcher",
    "guard_store",
    "requires_current",
]

if not TYPE_CHECKING:
    # Loaded on first use: the Claude Code hook starts for every tool call, and most need no ledger.
    _HOMES = {
        "CoherenceAdapterCore": "core",
        "CoherentVolume": "files.volume",
        "Limits": "protocol.values",
        "MISSING": "sources.source",
        "Record": "protocol.records",
        "Retention": "ledger.retention",
        "State": "protocol.records",
        "View": "views.view",
        "Watcher": "files.watcher",
        "guard_store": "stores.guarded",
        "requires_current": "calls.effects",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = import_module(f"{__name__}.{_HOMES.get(name, 'protocol.errors')}")
        return globals().setdefault(name, getattr(home, name))

    def __dir__():
        return sorted({*globals(), *__all__})
