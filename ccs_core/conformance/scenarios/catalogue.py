"""How a scenario is declared, and the words that all of them store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from ccs_core.conformance.world import Surface, World

KEY = "plan"
SEED, ANA, BOB = "fact-seed", "fact-ana", "fact-bob"

Goal = Literal["prevented", "detected", "allowed"]


@dataclass(frozen=True)
class Scenario:
    play: Callable[[World], None]
    """Raises `Lost` if the loss happens."""
    goal: Goal
    surfaces: tuple[Surface, ...] = ("tools", "memory")
    effects: dict[str, list[str]] = field(default_factory=dict)
    observe_only: bool = False
    merges: bool = False
    """Wrap with `on_stale_write="merge"`."""
    plain_store_loses: bool = True
    """On the tools surface the control must lose, or the scenario shows nothing."""

    @property
    def name(self) -> str:
        return self.play.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return self.play.__doc__ or ""


def scenario(goal: Goal, **details: Any) -> Callable[[Callable[[World], None]], Scenario]:
    return lambda play: Scenario(play, goal, **details)
