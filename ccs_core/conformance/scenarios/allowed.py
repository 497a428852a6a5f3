"""Ordinary work, which must go through with no refusal and no needless notice."""

from collections.abc import Callable

from ccs_core.conformance.model import Call, Message, Script
from ccs_core.conformance.scenarios.catalogue import (
    ANA,
    BOB,
    EVERY_SURFACE,
    KEY,
    SEED,
    run_ana,
    scenario,
)
from ccs_core.conformance.scenarios.races import count_in
from ccs_core.conformance.world import World, expect, facts
from ccs_core.views.current import acting


def _undisturbed(world: World, *, notices: bool = False) -> None:
    expect(not any(prompt.refused for prompt in world.prompts), "a model was given a refusal")
    expect(not (world.core and world.core.refused()), "a write was refused")
    expect(notices or not any(p.notices for p in world.prompts), "a model was given a notice")


@scenario("allowed", surfaces=EVERY_SURFACE)
def lone_agent(world: World) -> None:
    """One agent reads once and writes three times, in successive turns."""
    additions = ["fact-one", "fact-two", "fact-three"]

    def ana() -> Script:
        known = yield from world.read(KEY)
        for count in (1, 2, 3):
            yield from world.write(KEY, known + additions[:count])

    run_ana(world, ana())
    _undisturbed(world)
    world.must_hold(KEY, SEED, *additions)


@scenario("allowed")
def taking_turns(world: World) -> None:
    """Agents alternate, each reading before it writes."""
    turn_over = world.barrier(2)
    turns = [("ana", "fact-one"), ("bob", "fact-two"), ("ana", "fact-three"), ("bob", "fact-four")]

    def script(name: str) -> Script:
        for whose, fact in turns:
            if whose == name:
                yield from world.add(KEY, fact)
            turn_over.wait()

    world.memory.seed(KEY, SEED)
    world.run(world.role("ana", script("ana")), world.role("bob", script("bob")))
    _undisturbed(world, notices=True)
    world.must_hold(KEY, SEED, *(fact for _, fact in turns))


@scenario("allowed")
def separate_keys(world: World) -> None:
    """Parallel agents on different keys, and on one key name under different users."""
    keys = {"ana": "alice/notes", "bob": "bruno/notes", "cy": "alice/tasks"}
    all_have_read = world.barrier(len(keys))
    for key in keys.values():
        world.memory.seed(key, SEED)
    world.run(
        *(world.role(n, world.add(key, f"fact-{n}", all_have_read.wait)) for n, key in keys.items())
    )
    _undisturbed(world, notices=world.setting.surface == "memory")  # A search may span keys.
    for name, key in keys.items():
        world.must_hold(key, SEED, f"fact-{name}")


@scenario("allowed", surfaces=EVERY_SURFACE)
def appends(world: World) -> None:
    """Parallel appends: all are kept."""
    names = ("ana", "bob", "cy")
    together = world.barrier(len(names))

    def appending(name: str) -> Script:
        for ending in "xy":
            together.wait()
            yield [world.memory.append(KEY, f"fact-{name}{ending}")]

    world.memory.seed(KEY, SEED)
    world.run(*(world.role(name, appending(name)) for name in names))
    _undisturbed(world, notices=not world.memory.read(KEY))  # Injected memory counts as read.
    world.must_hold(KEY, SEED, *(f"fact-{name}{ending}" for name in names for ending in "xy"))


@scenario("allowed")
def same_content(world: World) -> None:
    """A peer rewrites the same content."""

    def bob() -> Script:
        yield from world.write(KEY, (yield from world.read(KEY)))

    run_ana(world, world.add(KEY, ANA, lambda: world.peer(bob())))
    _undisturbed(world)
    world.must_hold(KEY, SEED, ANA)


@scenario("allowed")
def plain_upsert(world: World) -> None:
    """A write with no read before it."""
    run_ana(world, world.calling(world.memory.write(KEY, ANA)))
    _undisturbed(world)
    world.must_hold(KEY, ANA)


@scenario("allowed")
def counter_tool(world: World) -> None:
    """Two agents in turn call a tool that does its own read-modify-write."""
    count_up = world.memory.change(KEY, lambda text: f"count={count_in(text) + 1}")

    def ana() -> Script:
        yield [count_up]
        world.peer_calls(count_up)
        yield [Call("think", {})]
        yield [count_up]

    run_ana(world, ana(), seed="count=0")
    _undisturbed(world)
    expect(count_in(world.memory.stored(KEY)) == 3, "a count is missing")


@scenario("allowed")
def recreate(world: World) -> None:
    """Forget, read the absence, write."""
    world.memory.seed(KEY, SEED)
    world.memory.forget(KEY)
    world.run(world.role("ana", world.add(KEY, ANA)))
    _undisturbed(world)
    expect(facts(world.memory.stored(KEY)) == [ANA], "the new fact is not all that is stored")


def _outcome(world: World, script: Script) -> tuple[list[list[Message]], list[str]]:
    """The prompts of one run, and the facts it leaves. A repeated memory snapshot counts once."""
    transcript = []
    for prompt in run_ana(world, script):
        steady = [Message(m.role, world.driver.steady(m.text)) for m in prompt.messages]
        transcript.append(
            [m for i, m in enumerate(steady) if m.role != "system" or m not in steady[:i]]
        )
    return transcript, facts(world.memory.stored(KEY))


def _same_as_unwrapped(world: World, script: Callable[[World], Script]) -> None:
    with world.unwrapped("plain") as plain:
        expected = _outcome(plain, script(plain))
    found = _outcome(world, script(world))
    expect(found == expected, f"the runs differ:\n{found}\ninstead of\n{expected}")


@scenario("allowed")
def same_prompts(world: World) -> None:
    """With no conflict and no memory change, the model gets what it would have unwrapped."""

    def ana(world: World) -> Script:
        expect((yield from world.read(KEY)) == [SEED], "the agent could not read the fact")
        yield [Call("think", {})]

    _same_as_unwrapped(world, ana)


@scenario("allowed", observe_only=True, surfaces=EVERY_SURFACE)
def observe_only(world: World) -> None:
    """In observe-only mode a stale write goes as it would unwrapped, and is recorded."""

    def ana(world: World) -> Script:
        known = yield from world.read_then(KEY, world.add(KEY, BOB))
        yield from world.write(KEY, [*known, ANA])

    _same_as_unwrapped(world, ana)
    _undisturbed(world)
    if BOB not in facts(world.memory.stored(KEY)) and world.core:
        noted = [e for e in world.core.trace() if e.kind == "would-refuse" or "stale" in e.detail]
        expect(noted, "the stale write was not recorded")


@scenario("allowed")
def bystander(world: World) -> None:
    """An unwrapped agent in the same process behaves as before."""

    def who_am_i() -> str:
        """Say whether this call is guarded."""
        return "Unguarded." if acting.get() is None else "Guarded."

    def overwrite(name: str) -> tuple[list[list[Message]], list[str]]:
        with world.unwrapped(name) as plain:

            def ana() -> Script:
                expect("Unguarded." in (yield [Call("who_am_i", {})]).text, "it was guarded")
                yield from plain.add(KEY, ANA, lambda: plain.peer(plain.add(KEY, BOB)))

            plain.tools.append(who_am_i)
            outcome = _outcome(plain, ana())
            _undisturbed(plain)
            return outcome

    before = overwrite("before")
    during = []
    run_ana(world, world.add(KEY, ANA, lambda: during.append(overwrite("during"))))
    expect(during == [before], f"the bystander changed:\n{during}\ninstead of\n{before}")
    world.must_hold(KEY, SEED, ANA)
