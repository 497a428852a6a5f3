"""Finds the drivers, and runs each scenario wrapped and as its unwrapped control."""

import logging
import os
import tempfile
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Literal

from ccs_core.conformance.driver import Driver, NotApplicable
from ccs_core.conformance.scenarios import SCENARIOS, Scenario
from ccs_core.conformance.scenarios.together import across_frameworks
from ccs_core.conformance.world import Broken, Lost, Setting, Surface, World
from ccs_core.ledger.urls import scratch_url
from ccs_core.protocol.errors import InvalidInput

CELLS = [(s.name, surface) for s in SCENARIOS.values() for surface in s.surfaces]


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
    name, control = scenario.name, ""
    try:
        if surface == "memory" and name in driver.memory_exceptions:
            raise NotApplicable(driver.memory_exceptions[name])
        if scenario.goal != "allowed":
            control = "not lost" if _play(driver, scenario, surface, None) is None else "lost"
            if control != "lost" and surface == "tools" and scenario.plain_store_loses:
                raise Broken("the control did not lose, so the race was never staged")
        loss = _play(driver, scenario, surface, url or "")
    except NotApplicable as error:
        if surface == "memory" and str(error):
            return Result(name, surface, "not applicable", "not applicable", str(error))
        return Result(name, surface, "failed", "error", f"it has to apply: {error}")
    except Broken as error:
        return Result(name, surface, "failed", "error", str(error))
    except Exception:
        return Result(name, surface, "failed", "error", traceback.format_exc(limit=-6))
    if loss is not None:
        return Result(name, surface, "failed", f"{control} → lost" if control else "lost", loss)
    outcome = "not lost" if control == "not lost" else scenario.goal
    return Result(name, surface, "passed", f"{control} → {outcome}" if control else outcome)


def _play(
    driver: type[Driver], scenario: Scenario, surface: Surface, url: str | None
) -> str | None:
    """Return the loss, if there was one. `url` is None for the control, "" for any ledger."""
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="ccs-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        stack.enter_context(_quiet(driver))
        if url is not None:
            url = stack.enter_context(scratch_url(url or f"sqlite:///{folder}/ledger.db"))
        options = (scenario.effects, scenario.observe_only, scenario.merges)
        setting = Setting(driver, scenario.name, surface, folder, url, *options)
        world = stack.enter_context(World(setting))
        try:
            scenario.play(world)
        except Lost as loss:
            return str(loss)
        if not (world.prompts or world.ran_elsewhere) and surface == "tools":
            raise Broken("no model was ever called")
    return None


@contextmanager
def _quiet(driver: type[Driver]) -> Iterator[None]:
    """Refusals are expected here, so they aren't logged to the terminal."""
    before = {name: os.environ.get(name) for name in driver.environment}
    os.environ.update(driver.environment)
    log, handler = logging.getLogger("ccs"), logging.NullHandler()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
