"""The parts behind a core, which its views, the adapters and the commands share."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from ccs_core.ledger.ledger import Ledger
from ccs_core.sources import addresses
from ccs_core.sources.source import Source
from ccs_core.sources.write_through import WriteThrough
from ccs_core.views.open_refusals import OpenRefusals
from ccs_core.views.pins import PinCache
from ccs_core.views.policy import Policy
from ccs_core.views.queueing import Queue

if TYPE_CHECKING:
    from ccs_core.views.health_state import HealthState

S = TypeVar("S", bound=Source)


@dataclass(frozen=True, eq=False)
class Engine:
    ledger: Ledger
    keyspace: WriteThrough
    policy: Policy
    named: bool
    """The user chose the ledger, by an argument or by `CCS_URL`."""
    queue: Queue
    open_refusals: OpenRefusals
    pins: PinCache = field(default_factory=PinCache)
    watching: "dict[str, HealthState]" = field(default_factory=dict)
    """Holds `health` from its first use. Copies of the engine share it."""

    @property
    def health(self) -> "HealthState":
        from ccs_core.views.health_state import HealthState

        return self.watching.get("health") or self.watching.setdefault("health", HealthState())

    def through(self, source: Source) -> "Engine":
        """For one of several clients of a storage, each with its own connection."""
        return replace(self, keyspace=self.keyspace.through(source))

    def attach(self, source: S) -> S:
        """Make a source's items keys of every view, and finish its interrupted writes.

        Returns the source in use, which is an earlier one if that has the same name. The caller
        must keep hold of it.
        """
        attached: S = self.keyspace.sources.setdefault(source.prefix, source)  # type: ignore[assignment]
        if attached is source:
            addresses.record(self.ledger, source)
            self.keyspace.finish(source)
        return attached
