"""Stops AI agents from silently losing what they write to shared memory."""

from ccs_core.calls.effects import requires_current
from ccs_core.core import CoherenceAdapterCore
from ccs_core.ledger.retention import Retention
from ccs_core.protocol.errors import (
    CoherenceError,
    Conflict,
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
    Unhealthy,
    VersionConflict,
)
from ccs_core.protocol.records import Record, State
from ccs_core.protocol.values import Limits
from ccs_core.sources.volume import CoherentVolume
from ccs_core.sources.watcher import Watcher
from ccs_core.views.view import View

__all__ = [
    "CoherenceAdapterCore",
    "CoherenceError",
    "CoherentVolume",
    "Conflict",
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
    "Unhealthy",
    "VersionConflict",
    "View",
    "Watcher",
    "requires_current",
]
