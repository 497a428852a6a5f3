"""A write on its way to the ledger: what was asked for, and what was decided."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.records import CURRENT, Author, Standing, Version
from ccs_core.protocol.seen import Repair, Seen
from ccs_core.protocol.values import ABSENT, Payload
from ccs_core.views.policy import StalePolicy

if TYPE_CHECKING:
    from ccs_core.views.lost import LostView

SUPERSEDE = "supersede"
"""The op that keeps a key's value and marks it historical."""


class Tool(Protocol):
    """The tool call that a write is made in, so that its model is answered in its own terms."""

    @property
    def name(self) -> str: ...

    @property
    def arguments(self) -> Mapping[str, Any]: ...

    @property
    def run(self) -> Any:
        """The framework's own object for the run that the call is a part of, if it has one."""

    def remark(self, words: str) -> None:
        """Add to the call's result something about a write that did pass."""


class Asked(NamedTuple):
    """How a write came about."""

    tool: Tool | None = None
    rereads: bool = False
    """The call read the key by itself, and so would read it again."""
    author: Author | None = None


_BY_CODE = Asked()


@dataclass(slots=True)
class Change:
    """What a caller asked for, with all that it rested on at the moment of asking."""

    key: str
    op: str
    payload: Payload = ABSENT
    derive: Callable[[Version], Any] | None = None
    """Works out the value or its `Payload` from the current one, so that it is never stale."""
    expected: int | None = None
    force: bool = False
    ttl: float | None = None
    standing: Standing = CURRENT
    caller_saw: Seen | None = None
    model_saw: Seen | None = None
    """What the model saw, if `caller_saw` is a tool's own later peek."""
    lease: str | None = None
    caught: Repair | None = None
    """A refusal that the calling code has caught. One that reached a model is in `caller_saw`."""
    on_stale_write: StalePolicy | None = None
    """Comes before the core's."""
    asked: Asked = _BY_CODE
    lost: "LostView | None" = None
    """Set if the writer may have seen the key in a view that the ledger no longer has."""
    model_knows: Seen | None = None
    """What the model saw, whatever its tool has read since."""
    sent: object = None
    """The messages of the model's last call, if the adapter has them all."""
    overheard: int | None = None
    """A version that another agent has read or written in the model's chat."""
    declared: bool = False
    """A declared tool is about to make it, so it is the model's own and not worked out by code."""
    given: Any = None
    """For the key's source: see `Source.apply`."""


class Verdict(NamedTuple):
    payload: Payload
    conflict: Conflict | None = None
    merged: bool = False
    unenforced_conflict: Conflict | None = None
    """What would have refused the change, if the core did more than observe."""
    repair: Repair | None = None
    """With a stale refusal: what its writer is to remember. A new one has no id yet."""
    rested_on: int | None = None
    """The version that the write builds on, where a refusal has shown more than was read."""
    upsert: bool = False
    """It passes as if its writer had never seen the key."""
    remark: str | None = None
    """What to tell the model of a merge, if that is not the usual."""
