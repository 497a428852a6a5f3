"""What the doctor hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from ccs_core.diagnose.events import Component

Kind: TypeAlias = Literal[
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

WORST_FIRST: tuple[Kind, ...] = get_args(Kind)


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


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    """Worst first."""
    counts: dict[str, int]
    """What is worth knowing and is no fault, such as the losses that were prevented."""
