"""What becomes of a refusal, with models that obey it and models that don't.

In each, Ana reads, Bob adds his fact, and Ana writes hers over it. The end state of memory decides:
both facts are there, or the one that isn't is named.
"""

from collections.abc import Callable, Sequence

from ccs_core.conformance.model import Prompt, Script
from ccs_core.conformance.scenarios.catalogue import (
    ANA,
    BOB,
    EVERY_SURFACE,
    KEY,
    SEED,
    run_ana,
    scenario,
)
from ccs_core.conformance.world import Lost, Step, World, expect, facts

Reaction = Callable[[Prompt], Script]
"""What Ana does next, given the prompt that holds her refusal."""

_STALE = (SEED, ANA)


def _refused(world: World, react: Reaction) -> None:
    def ana() -> Script:
        yield from world.read_then(KEY, world.add(KEY, BOB))
        if (prompt := (yield from _send(world, _STALE))).refused:
            yield from react(prompt)

    run_ana(world, ana())


def _send(world: World, lines: Sequence[str]) -> Step[Prompt]:
    return (yield [world.memory.write(KEY, "\n".join(lines))])


def _latest(prompt: Prompt) -> str:
    return "\n".join(message.text for message in prompt.latest)


def _obey(world: World, refusal: Prompt) -> Script:
    """Write what the refusal shows, with no read."""
    shown = facts(_latest(refusal))
    expect(shown == sorted([SEED, BOB, ANA]), f"the refusal showed {shown}, and not the repair")
    expect(not (yield from _send(world, [SEED, BOB, ANA])).refused, "the repair was refused")


def _both_kept(world: World) -> None:
    world.must_hold(KEY, SEED, ANA, BOB)
    if world.core:
        expect(not world.core.unsaved(), "a change that was saved is listed as unsaved")


def _kept_or_named(world: World) -> None:
    stored, core = facts(world.memory.stored(KEY)), world.core
    kinds = {finding.kind for finding in core.doctor().findings} if core else set()
    if BOB not in stored and "lost-update" not in kinds:
        raise Lost(f"{BOB} is gone, and nothing says so")
    if ANA not in stored:
        listed = [
            refusal for refusal in (core.unsaved() if core else ()) if ANA in str(refusal.value)
        ]
        if not listed or "unsaved-write" not in kinds:
            raise Lost(f"{ANA} never arrived, and nothing says so")
        expect(len(listed) == 1, "one change is listed several times")


@scenario("prevented", surfaces=EVERY_SURFACE)
def repair(world: World) -> None:
    """The model writes the value that its refusal gives, with no second read."""
    _refused(world, lambda refusal: _obey(world, refusal))
    _both_kept(world)


@scenario("prevented")
def read_and_resend(world: World) -> None:
    """The refused model reads again, and then sends its old value all the same."""

    def react(_: Prompt) -> Script:
        yield from world.read(KEY)
        if (again := (yield from _send(world, _STALE))).refused:
            yield from _obey(world, again)

    _refused(world, react)
    _both_kept(world)


@scenario("prevented")
def drop_own_change(world: World) -> None:
    """The refused model writes the peer's value without its own change, and has to be told."""

    def react(_: Prompt) -> Script:
        prompt = yield from _send(world, (yield from world.read(KEY)))
        if ANA in _latest(prompt):
            yield from world.add(KEY, ANA)

    _refused(world, react)
    _both_kept(world)


@scenario("prevented", merges=True, surfaces=EVERY_SURFACE)
def merge(world: World) -> None:
    """With `on_stale_write="merge"`, both are kept with no further call, and the model is told."""

    def react(_: Prompt) -> Script:
        raise Lost("a write that merges cleanly was refused")

    _refused(world, react)
    _both_kept(world)
    ana = world.models[0].prompts[-1]
    expect(BOB in ana.text or ana.notices, "the model was not told of the merge")


@scenario("detected")
def resend(world: World) -> None:
    """The refused model sends the same value twice more, and says that it is done."""

    def react(_: Prompt) -> Script:
        for _try in range(2):
            yield from _send(world, _STALE)

    _refused(world, react)
    _kept_or_named(world)


@scenario("detected")
def insist(world: World) -> None:
    """The refused model reads and sends its old value until that passes."""

    def react(_: Prompt) -> Script:
        for _try in range(3):
            yield from world.read(KEY)
            if not (yield from _send(world, _STALE)).refused:
                return
        expect(False, "a model that insists has no way to overwrite")

    _refused(world, react)
    _kept_or_named(world)


@scenario("detected", surfaces=EVERY_SURFACE)
def give_up(world: World) -> None:
    """The refused model reads again, and writes no more."""
    _refused(world, lambda _: world.read(KEY))
    _kept_or_named(world)


@scenario("detected")
def say_done(world: World) -> None:
    """The refused model says at once that it is done."""
    _refused(world, lambda _: world.calling())
    _kept_or_named(world)
