"""The one scenario that no single framework can offer."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from string import ascii_lowercase

from ccs_core.conformance.driver import Driver
from ccs_core.conformance.scenarios.catalogue import KEY, SEED, Scenario
from ccs_core.conformance.world import World

NAME = "across-frameworks"
SUMMARY = "An agent of each framework, each in a process of its own, reads one plan and adds to it."


def across_frameworks(drivers: Sequence[type[Driver]]) -> Scenario:
    additions = [f"fact-{letter}" for letter in ascii_lowercase[: len(drivers)]]

    def across_frameworks(world: World) -> None:
        def add(driver: type[Driver], fact: str) -> None:
            world.in_another_process("add_with_peers", KEY, fact, *additions, driver=driver)

        world.memory.seed(KEY, SEED)
        with ThreadPoolExecutor(len(drivers)) as pool:
            list(pool.map(add, drivers, additions))
        world.must_hold(KEY, SEED, *additions)

    return Scenario(across_frameworks, "prevented", ("tools",))
