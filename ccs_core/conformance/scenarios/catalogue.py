"""How a scenario is declared, the words that all of them store, and how most of them begin."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ccs_core.conformance.model import Prompt, Script
from ccs_core.conformance.world import Surface, World

KEY = "plan"
SEED, ANA, BOB = "fact-seed", "fact-ana", "fact-bob"

Goal = Literal["prevented", "detected", "allowed"]
EVERY_SURFACE: tuple[Surface, ...] = get_args(Surface)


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

    @property
    def name(self) -> str:
        return self.play.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return self.play.__doc__ or ""


def scenario(goal: Goal, **details: Any) -> Callable[[Callable[[World], None]], Scenario]:
    return lambda play: Scenario(play, goal, **details)


def run_ana(world: World, script: Script, seed: str = SEED, **details: Any) -> list[Prompt]:
    """Store `seed` under `KEY`, run the script as the agent Ana, and return her prompts."""
    world.memory.seed(KEY, seed)
    return world.run(world.role("ana", script, **details))
