"""The user's own store changes, fails or is left behind."""

from contextlib import suppress

from ccs_core.conformance.scenarios.catalogue import ANA, BOB, KEY, SEED, run_ana, scenario
from ccs_core.conformance.world import Lost, World, expect, facts


@scenario("prevented", surfaces=("store", "memory"))
def external_edit(world: World) -> None:
    """The user's store is changed directly, around the wrapper."""
    run_ana(world, world.add(KEY, ANA, lambda: world.memory.edit_outside(KEY, f"{SEED}\n{BOB}")))
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=("store", "memory"))
def crash_mid_write(world: World) -> None:
    """The writer is killed between the ledger and the user's store."""
    # A wrapped memory is written after the ledger, and a declared store before it.
    writer = "die_after_overwriting" if world.setting.surface == "store" else "die_while_adding"
    world.memory.seed(KEY, SEED)
    expect(world.in_another_process(writer, KEY, BOB), "the writer was not killed")
    world.run(world.role("ana", world.read(KEY)))
    world.must_hold(KEY, SEED, BOB)


@scenario("detected", surfaces=("memory",))
def failed_save(world: World) -> None:
    """The store fails during a save; the fact is kept and the failure shown."""
    failures = []

    def fail() -> None:
        failures.append(OSError("the store is down"))
        raise failures[-1]

    world.memory.seed(KEY, SEED)
    script = world.add(KEY, ANA, lambda: world.memory.before_next_save(fail))
    with suppress(Exception):  # Whether the run survives is the framework's choice.
        world.run(world.role("ana", script))
    stored = facts(world.memory.stored(KEY))
    expect(failures, "the store was never asked to save")
    refusals = world.core.refused() if world.core else []
    kept = facts(" ".join(str(refusal.value).replace("\\n", " ") for refusal in refusals))
    if ANA not in stored + kept:
        raise Lost(f"{ANA} is nowhere")
    world.must_hold(KEY, SEED)
    if world.core:
        expect(any(e.kind == "failed-save" for e in world.core.trace()), "it was not traced")
