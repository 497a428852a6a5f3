"""Every scenario, in the order of the matrix. Each judges only what a user could see."""

from ccs_core.conformance.scenarios import (
    allowed,
    detected,
    forgetting,
    races,
    repairs,
    storage,
    transactions,
)
from ccs_core.conformance.scenarios.catalogue import Scenario

_MODULES = (races, repairs, forgetting, transactions, storage, detected, allowed)

SCENARIOS = {
    found.name: found
    for module in _MODULES
    for found in vars(module).values()
    if isinstance(found, Scenario)
}

__all__ = ["SCENARIOS", "Scenario"]
