"""What the doctor hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from ccs_core.diagnose.events import Component

Kind: TypeAlias = Literal[
    "mass-deletion",
    "history-lost",
    "cut-short",
    "erased-fields",
    "wrong-scope",
    "lost-update",
    "unsaved-write",
    "lost-under-tombstone",
    "failed-save",
    "dead-hook",
    "stale-write",
    "key-mismatch",
    "compaction-drop",
    "ghost-memory",
    "repeated-work",
    "context-degradation",
]
Outcome: TypeAlias = Literal["both kept", "merged", "overridden", "unsaved", "forgotten"]

WORST_FIRST: tuple[Kind, ...] = get_args(Kind)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause, however often it occurred. Only `quotes` holds text from values or prompts."""

    kind: Kind
    component: Component
    summary: str
    evidence: tuple[str, ...]
    """What the trace shows, a sentence each, for the first few times that it happened."""
    fix: str
    at: float
    """When it first happened."""
    key: str | None = None
    agent: str | None = None
    count: int = 1
    quotes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    id: str = ""
    """For `ccs undo` and `ccs doctor --dismiss`. It stays the same when the cause recurs."""
    last_at: float = 0
    keys: tuple[str, ...] = ()
    """All that it concerns."""
    undo: str | None = None
    """The command that undoes the damage, if there is one."""


@dataclass(frozen=True)
class ConflictEnding:
    """What became of one change that met a peer's, however often it was refused."""

    outcome: Outcome
    key: str
    agent: str
    at: float


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    """What the trace proves, or nearly so. Worst first."""
    counts: dict[str, int]
    """What is worth knowing and is no fault, such as the losses that were prevented."""
    suspicions: list[Finding] = field(default_factory=list)
    """What rests on a guess about wording or intent."""
    outcomes: dict[Outcome, int] = field(default_factory=dict)
    """How many of the conflicts ended in each way."""
    conflicts: list[ConflictEnding] = field(default_factory=list)
    """Oldest first."""
