"""Finds the drivers, and runs each scenario wrapped and as its unwrapped control."""

import logging
import os
import tempfile
import traceback
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Literal
from unittest.mock import patch

from ccs_core.conformance.driver import Driver, NotApplicable
from ccs_core.conformance.scenarios import SCENARIOS, Scenario
from ccs_core.conformance.scenarios.together import across_frameworks
from ccs_core.conformance.world import Broken, Lost, Setting, Surface, World, expect
from ccs_core.ledger.urls import scratch_url
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Event

CELLS = [(s.name, surface) for s in SCENARIOS.values() for surface in s.surfaces]
NO_AGENTS = "a store has no agents, so no scenario on tools or on a declared store applies"


@dataclass(frozen=True)
class Result:
    scenario: str
    surface: Surface
    status: Literal["passed", "failed", "not applicable"]
    verdict: str
    """As in the matrix, such as "lost → prevented"."""
    reason: str = ""


def driver_names() -> list[str]:
    return sorted(entry_points(group="ccs.drivers").names)


def load_driver(name: str) -> type[Driver]:
    """Raises `MissingDependency` if its framework is not installed."""
    for entry in entry_points(group="ccs.drivers", name=name):
        driver: type[Driver] = entry.load()
        return driver
    raise InvalidInput(f"There is no adapter {name!r}. There are: {', '.join(driver_names())}.")


def versions(driver: type[Driver]) -> dict[str, str]:
    return {package: version(package) for package in driver.packages}


def check(
    driver: type[Driver], url: str | None = None, *, scenarios: Collection[str] | None = None
) -> list[Result]:
    """Run the suite, or some of its scenarios, on one driver."""
    scenarios = SCENARIOS if scenarios is None else scenarios
    if unknown := set(scenarios) - set(SCENARIOS):
        raise InvalidInput(f"There is no scenario {min(unknown)!r}.")
    return [run_cell(driver, name, surface, url) for name, surface in CELLS if name in scenarios]


def run_cell(driver: type[Driver], name: str, surface: Surface, url: str | None = None) -> Result:
    """`url` says which database to use. Its data is not touched: the run has a scratch ledger."""
    return _run(driver, SCENARIOS[name], surface, url)


def run_together(drivers: Sequence[type[Driver]], url: str | None = None) -> Result:
    return _run(drivers[0], across_frameworks(drivers), "tools", url)


def _run(driver: type[Driver], scenario: Scenario, surface: Surface, url: str | None) -> Result:
    """The one place that decides whether a cell has passed."""
    name, control = scenario.name, ""
    if surface != "memory" and not driver.has_agents:
        return Result(name, surface, "not applicable", "not applicable", NO_AGENTS)
    try:
        if surface == "memory" and name in driver.memory_exceptions:
            raise NotApplicable(driver.memory_exceptions[name])
        if scenario.goal != "allowed":
            control = "not lost" if _play(driver, scenario, surface, None) is None else "lost"
        loss = _play(driver, scenario, surface, url or "")
        if loss is None and control == "not lost":
            raise NotApplicable("the control loses nothing, and neither does the wrapped run")
    except NotApplicable as error:
        if surface == "memory" and str(error):
            return Result(name, surface, "not applicable", "not applicable", str(error))
        return Result(name, surface, "failed", "error", f"it has to apply, but {error}")
    except Broken as error:
        return Result(name, surface, "failed", "error", str(error))
    except Exception:
        return Result(name, surface, "failed", "error", traceback.format_exc(limit=-6))
    before = f"{control} → " if control else ""
    if loss is not None:
        return Result(name, surface, "failed", f"{before}lost", loss)
    return Result(name, surface, "passed", f"{before}{scenario.goal}")


def _play(
    driver: type[Driver], scenario: Scenario, surface: Surface, url: str | None
) -> str | None:
    """Return the loss, if there was one. `url` is None for the control, "" for any ledger."""
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="ccs-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        stack.enter_context(patch.dict(os.environ, driver.environment))
        log, quiet = logging.getLogger("ccs"), logging.NullHandler()
        log.addHandler(quiet)  # Refusals are expected here, so they aren't logged to the terminal.
        stack.callback(log.removeHandler, quiet)
        if url is not None:
            url = stack.enter_context(scratch_url(url or f"sqlite:///{folder}/ledger.db"))
        options = (scenario.effects, scenario.observe_only, scenario.merges)
        setting = Setting(driver, scenario.name, surface, folder, url, *options)
        world = stack.enter_context(World(setting))
        try:
            scenario.play(world)
        except Lost as loss:
            return str(loss)
        if world.core:
            _expect_a_live_guard(world, scenario, world.core.trace())
    return None


def _expect_a_live_guard(world: World, scenario: Scenario, trace: Sequence[Event]) -> None:
    """The ledger's trace has to show that the guard took part in the run.

    It must have seen every model call. Where a loss is at stake, the control shows the rest. But
    ordinary work goes through just as well with no guard, so there it must also have seen each
    agent use the memory.
    """
    seen = [(event.agent, event.run) for event in trace if event.kind == "model-call"]
    made = len(world.prompts)
    expect(len(seen) >= made, f"the guard saw {len(seen)} of {made} model calls")
    # Only a framework's own memory is ever rewritten with no agent, by its background work.
    expect(seen or world.setting.surface == "memory", "the guard saw no model call")
    if scenario.goal == "allowed":
        used_memory = {(event.agent, event.run) for event in trace if event.key}
        for agent, run in seen:
            expect((agent, run) in used_memory, f"the guard never saw {agent} use the memory")
