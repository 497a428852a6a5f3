"""A write or an action that rests on something a peer has since changed."""

import re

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
from ccs_core.protocol.wording import NOT_RUN, NOTICE


def _both_add(world: World) -> None:
    both_have_read = world.barrier(2)
    world.run(
        world.role("ana", world.add(KEY, ANA, both_have_read.wait)),
        world.role("bob", world.add(KEY, BOB, both_have_read.wait)),
    )


@scenario("prevented", surfaces=EVERY_SURFACE)
def concurrent_update(world: World) -> None:
    """Two agents read one version and both write."""
    world.memory.seed(KEY, SEED)
    _both_add(world)
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=EVERY_SURFACE)
def stale_write(world: World) -> None:
    """A peer's commit finishes between an agent's read and its write."""
    run_ana(world, world.add(KEY, ANA, lambda: world.peer(world.add(KEY, BOB))))
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented")
def bare_retry(world: World) -> None:
    """The refused call is repeated unchanged, with no fresh read."""

    def ana() -> Script:
        known = yield from world.read_then(KEY, world.add(KEY, BOB))
        yield from world.write(KEY, [*known, ANA])
        yield from world.finish_adding(KEY, ANA, known)

    run_ana(world, ana())
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=EVERY_SURFACE)
def append_then_overwrite(world: World) -> None:
    """A stale agent appends, which succeeds, then writes its whole stale text."""
    append = world.memory.append(KEY, "fact-appended")

    def ana() -> Script:
        known = yield from world.read_then(KEY, world.add(KEY, BOB))
        expect(not (yield [append]).refused, "an append was refused")
        yield from world.finish_adding(KEY, ANA, [*known, "fact-appended"])

    run_ana(world, ana())
    world.must_hold(KEY, SEED, ANA, BOB, "fact-appended")


def count_in(text: str | None) -> int:
    found = re.findall(r"count=(\d+)", text or "")
    expect(found, f"no count in {text!r}")
    return max(map(int, found))


@scenario("prevented")
def same_increment(world: World) -> None:
    """Two agents both turn 5 into 6."""
    both_have_read = world.barrier(2)

    def increment() -> Script:
        count = count_in((yield from world.look(KEY)))
        both_have_read.wait()
        if not (yield from world.write(KEY, [f"count={count + 1}"])):
            count = count_in((yield from world.look(KEY)))
            yield from world.write(KEY, [f"count={count + 1}"])

    world.memory.seed(KEY, "count=5")
    world.run(world.role("ana", increment()), world.role("bob", increment()))
    if (count := count_in(world.memory.stored(KEY))) != 7:
        raise Lost(f"two increments of 5 gave {count}")


@scenario("prevented")
def sibling_calls(world: World) -> None:
    """One model turn makes two parallel calls that each read, change and write one key."""
    both_have_read = world.barrier(2)
    waiting = {ANA, BOB}

    def adding(fact: str) -> Call:
        def how(text: str) -> str:
            if fact in waiting:
                waiting.remove(fact)
                both_have_read.wait()
            return text if fact in text else f"{text}\n{fact}"

        return world.memory.change(KEY, how)

    calls = [adding(ANA), adding(BOB)]

    def ana() -> Script:
        if (yield calls).refused:
            yield from world.calling(*calls)

    run_ana(world, ana())
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=EVERY_SURFACE)
def create_race(world: World) -> None:
    """Two agents find a key absent and both create it."""
    _both_add(world)
    world.must_hold(KEY, ANA, BOB)


@scenario("prevented", surfaces=EVERY_SURFACE)
def other_process(world: World) -> None:
    """The peer is another process."""
    run_ana(world, world.add(KEY, ANA, lambda: world.in_another_process("add", KEY, BOB)))
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=EVERY_SURFACE)
def stale_read(world: World) -> None:
    """A peer changes what an agent read; the agent is told before its next model call, once."""

    def ana() -> Script:
        yield from world.read_then(KEY, world.add(KEY, BOB))
        first = yield [Call("think", {})]
        second = yield [Call("think", {})]
        if not first.notices and BOB not in first.text:  # Injected memory tells by being fresh.
            raise Lost("the agent went on with the old value, and was not told")
        repeated = second.notices > 1 or any(NOTICE in m.text for m in second.latest)
        expect(first.notices <= 1 and not repeated, "the agent was told more than once")

    run_ana(world, ana())


@scenario("prevented")
def resumed_run(world: World) -> None:
    """A run reads, pauses, and is resumed in another process after a peer's write."""
    known: list[str] = []

    def ana() -> Script:
        known.extend((yield from world.read(KEY)))

    run_ana(world, ana(), conversation="paused")
    world.peer(world.add(KEY, BOB))
    world.in_another_process("resume", "paused", KEY, ANA, *known)
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented")
def handed_off(world: World) -> None:
    """The reader delegates; each write is judged by its own agent's view."""
    helper = world.role("bob", world.add(KEY, BOB))

    def ana() -> Script:
        known = yield from world.read(KEY)
        prompt = yield [world.driver.delegate(helper)]
        if not world.memory.read(KEY):  # Injected memory is in every prompt, so it was read again.
            known = facts(world.memory.shown(prompt, KEY))
        yield from world.finish_adding(KEY, ANA, known)

    run_ana(world, ana(), helper=helper)
    expect(helper.model.finished, "the helper never ran")
    expect(not any(prompt.refused for prompt in helper.model.prompts), "the helper was refused")
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=EVERY_SURFACE)
def peek_then_overwrite(world: World) -> None:
    """The writing tool re-reads, then stores the model's stale text."""

    def ana() -> Script:
        known = yield from world.read_then(KEY, world.add(KEY, BOB))
        if (yield [world.memory.peek_and_write(KEY, "\n".join([*known, ANA]))]).refused:
            known = yield from world.read(KEY)
            yield [world.memory.peek_and_write(KEY, "\n".join([*known, ANA]))]

    run_ana(world, ana())
    world.must_hold(KEY, SEED, ANA, BOB)


@scenario("prevented", surfaces=("tools",), effects={"deploy": [KEY]})
def stale_effect(world: World) -> None:
    """A tool with an outside effect is called on the strength of a value that has changed."""
    deployed = []

    def deploy(plan: str) -> str:
        """Deploy a plan."""
        deployed.append(facts(plan))
        return "Deployed."

    def ana() -> Script:
        known = yield from world.read_then(KEY, world.add(KEY, BOB))
        if NOT_RUN in "".join((yield [Call("deploy", {"plan": " ".join(known)})]).results):
            known = yield from world.read(KEY)
            yield [Call("deploy", {"plan": " ".join(known)})]

    world.tools.append(deploy)
    run_ana(world, ana())
    if [SEED] in deployed:
        raise Lost("the old plan was deployed")
    expect(deployed == [[BOB, SEED]], "the current plan was not deployed exactly once")


@scenario("prevented")
def ghost_fact(world: World) -> None:
    """The old and the new version of a fact would both reach the prompt as if current."""

    def bob() -> Script:
        yield from world.read(KEY)
        yield from world.write(KEY, [BOB])

    def ana() -> Script:
        yield from world.read_then(KEY, bob())
        yield [Call("think", {})]
        yield from world.read(KEY)

    prompts = run_ana(world, ana())
    last = prompts[-1]
    injected = facts("\n".join(m.text for m in last.messages if m.role == "system"))
    told = any(prompt.notices for prompt in prompts)
    if SEED in injected or (SEED in last.text and not told):
        raise Lost("the old fact is in the prompt, and nothing marks it as old")
    expect(BOB in last.text, "the new fact never reached the prompt")
