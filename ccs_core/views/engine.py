"""The parts behind a core, which its views, the adapters and the commands share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ccs_core.diagnose.pins import PinCache
from ccs_core.ledger.ledger import Ledger
from ccs_core.sources import addresses
from ccs_core.sources.source import Source
from ccs_core.sources.write_through import WriteThrough
from ccs_core.views.open_refusals import OpenRefusals
from ccs_core.views.policy import Policy
from ccs_core.views.queueing import Queue

if TYPE_CHECKING:
    from ccs_core.core import CoherenceAdapterCore
    from ccs_core.diagnose.vitals import Vitals

S = TypeVar("S", bound=Source)


@dataclass(frozen=True, eq=False)
class Engine:
    ledger: Ledger
    keyspace: WriteThrough
    policy: Policy
    named: bool
    """The user chose the ledger, by an argument or by `CCS_URL`."""
    sibling: Callable[[str], "CoherenceAdapterCore"]
    """Opens a core with the same settings on another URL."""
    queue: Queue
    open_refusals: OpenRefusals
    pins: PinCache = field(default_factory=PinCache)
    watching: "dict[str, Vitals]" = field(default_factory=dict)
    """Holds `vitals` from their first use. Copies of the engine share it."""

    @property
    def vitals(self) -> "Vitals":
        from ccs_core.diagnose.vitals import Vitals

        return self.watching.get("vitals") or self.watching.setdefault("vitals", Vitals())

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
