"""The kinds of event in a trace, and the part of the system that each is about."""

from typing import Literal, TypeAlias

from ccs_core.protocol.records import EXTERNAL, Event

Component: TypeAlias = Literal["model", "harness", "memory", "tool", "environment"]

KINDS: dict[Component, tuple[str, ...]] = {
    "model": ("model-call", "overrode"),
    "tool": ("tool-call", "overwrote"),
    "harness": (
        "compaction",
        "consolidation",
        "hook",
        "hook-call",
        "hook-failed",
        "left-prompt",
        "loss",
        "missed-heartbeat",
        "notice",
        "pin",
        "sent-diff",
        "shown",
        "truncated",
        "would-notify",
    ),
    "memory": (
        "audit",
        "expire",
        "finish",
        "forget",
        "lease",
        "list",
        "lost-under-tombstone",
        "misplaced",
        "over-broad-forget",
        "read",
        "refusal",
        "replan",
        "scope-mismatch",
        "search",
        "settled",
        "stale-read",
        "would-refuse",
        "write",
    ),
    "environment": (
        "adopt",
        "alert",
        "external",
        "failed-read",
        "failed-save",
        "repair",
        "unreadable",
    ),
}

_COMPONENTS = {kind: label for label, kinds in KINDS.items() for kind in kinds}


def component(event: Event) -> Component:
    """A kind that this version doesn't know, such as another adapter's, counts as memory."""
    if event.agent == EXTERNAL.name and event.kind in ("write", "forget"):
        return "environment"
    return _COMPONENTS.get(event.kind, "memory")
