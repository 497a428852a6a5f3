"""A forgotten fact, or a peer's newer one, against a slow writer."""

from collections.abc import Callable

from ccs_core.conformance.model import Call, Script
from ccs_core.conformance.scenarios.catalogue import (
    ANA,
    BOB,
    EVERY_SURFACE,
    KEY,
    SEED,
    run_ana,
    scenario,
)
from ccs_core.conformance.world import Lost, World, expect, facts


@scenario("prevented", surfaces=EVERY_SURFACE)
def write_after_forget(world: World) -> None:
    """An agent writes from a value that has since been forgotten."""

    def ana() -> Script:
        known = yield from world.read(KEY)
        expect(known == [SEED], "the agent could not read the fact")
        world.memory.forget(KEY)
        yield from world.write(KEY, [*known, ANA])

    run_ana(world, ana())
    world.must_lack(KEY, SEED)
    if not (world.prompts[-1].refused or world.prompts[-1].notices):
        raise Lost("the write went nowhere, and the agent was not told")


@scenario("prevented")
def read_after_forget(world: World) -> None:
    """After one forget, each of five readers is told, and none can read or search the value."""
    all_have_read = world.barrier(5, lambda: world.memory.forget(KEY))

    def reader() -> Script:
        expect((yield from world.read(KEY)) == [SEED], "an agent could not read the fact")
        all_have_read.wait()
        prompt = yield [Call("think", {})]
        if SEED in prompt.text and not prompt.notices:
            raise Lost("an agent went on with the forgotten fact, and was not told")
        if SEED in (yield from world.read(KEY)):
            raise Lost("an agent read the forgotten fact")

    world.memory.seed(KEY, SEED)
    world.run(*(world.role(name, reader()) for name in ("ana", "bob", "cy", "dee", "eli")))


def _consolidate(world: World, meanwhile: Callable[[], None]) -> None:
    pending = [meanwhile]

    def rewrite(text: str) -> str:
        while pending:
            pending.pop()()
        return "\n".join([*facts(text), "fact-tidied"])

    world.memory.seed(KEY, SEED)
    world.memory.consolidate(KEY, rewrite)
    expect(not pending, "the rewrite never ran")


@scenario("prevented")
def stale_consolidation(world: World) -> None:
    """A slow background rewrite of memory finishes after a newer write."""
    _consolidate(world, lambda: world.peer(world.add(KEY, BOB)))
    world.must_hold(KEY, SEED, BOB)


@scenario("prevented")
def forget_during_consolidation(world: World) -> None:
    """A slow background rewrite of memory finishes after a forget."""
    _consolidate(world, lambda: world.memory.forget(KEY))
    world.must_lack(KEY, SEED)
