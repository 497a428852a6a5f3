"""What goes into a replay, and what comes out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from ccs_core.diagnose.findings import Finding
from ccs_core.protocol.records import Record

if TYPE_CHECKING:
    from ccs_core.core import CoherenceAdapterCore


@dataclass(frozen=True)
class Operation:
    """What a live function is told of the recorded call that it stands in."""

    kind: str
    """read, write or search."""
    agent: str
    run: str
    key: str
    """As recorded. For a search, its scope."""


class Live(TypedDict, total=False):
    """The cut points. Whatever is not given comes from the record."""

    key: Callable[[Operation], str]
    """Returns the key to read or write."""
    retrieval: Callable[[Operation, list[Record]], Iterable[Record]]
    """Chooses a search's hits among all the records in its scope."""
    compaction: Callable[[list[str]], str | Iterable[str]]
    """Turns the messages that a compaction took out into what stands for them."""
    policy: Mapping[str, Any]
    """A core's `on_stale_write`, `on_blind_write` and `observe_only`."""
    health: Callable[["CoherenceAdapterCore"], object]
    """Runs as each run starts, and at the end. It fails by raising, or by returning False."""


@dataclass(frozen=True)
class Step:
    agent: str
    kind: str
    key: str | None
    outcome: str
    recorded: str
    how: str
    """"rerun" through the protocol, "live" through the user's function, or "recorded"."""

    @property
    def differs(self) -> bool:
        return self.outcome != self.recorded


@dataclass(frozen=True)
class Replay:
    steps: list[Step]
    findings: list[Finding]
    """The doctor's, on the replayed trace."""
    values: dict[str, Any]
    """What each key holds at the end. Empty if the export has no values."""
    prompts: dict[str, list[list[str]]]
    """Agent → for each of its model calls, the keys that reached the prompt."""
    problems: list[str]
    """What the live health check said, each time that it failed."""
    suspicions: list[Finding] = field(default_factory=list)

    @property
    def differences(self) -> list[Step]:
        return [step for step in self.steps if step.differs]
