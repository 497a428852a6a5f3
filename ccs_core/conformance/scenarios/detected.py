"""Losses that no write can be refused for. The doctor has to name them, or a pin undo them."""

from ccs_core.conformance.model import Call, Script
from ccs_core.conformance.scenarios.catalogue import ANA, scenario
from ccs_core.conformance.world import Lost, World, expect

_RULE = "Never deploy fact-rule on a Friday."
_WINDOW = 4
_TURNS = 8


def _must_be_named(world: World, kind: str, loss: str, quoted: str = "") -> None:
    findings = world.core.doctor().findings if world.core else []
    if not any(f.kind == kind and quoted in " ".join(f.quotes) for f in findings):
        raise Lost(f"{loss}, and nothing says so")


@scenario("detected", surfaces=("tools",))
def key_mismatch(world: World) -> None:
    """Written as `notes/run-7/lessons`, looked for as `notes/lessons/run-7`."""

    def ana() -> Script:
        expect(not (yield from world.read("notes/lessons/run-7")), "the wrong key had the fact")

    world.peer_calls(world.memory.write("notes/run-7/lessons", ANA))
    world.run(world.role("ana", ana()))
    _must_be_named(world, "key-mismatch", "the reader missed the fact")


def _outlast_the_window(world: World) -> list[bool]:
    """Learn the rule, then work on. Returns whether each prompt from then on held it."""

    def ask_for_the_rules() -> str:
        """Get the standing rules."""
        return _RULE

    world.tools.append(ask_for_the_rules)
    script = world.calling(Call("ask_for_the_rules", {}), *[Call("think", {})] * _TURNS)
    prompts = world.run(world.role("ana", script, window=_WINDOW))
    held = [_RULE in prompt.text for prompt in prompts[1:]]
    expect(held[0], "the rule never reached the prompt")
    return held


@scenario("detected", surfaces=("tools",))
def compaction_drop(world: World) -> None:
    """A fact is in the prompt before a summary or truncation, and gone after it."""
    expect(not _outlast_the_window(world)[-1], "the window dropped nothing")
    _must_be_named(world, "compaction-drop", "the rule left the prompt", _RULE)


@scenario("prevented", surfaces=("tools",))
def pinned_rule(world: World) -> None:
    """The dropped fact was pinned: it is back in the next prompt."""
    if world.core:
        world.core.pin("rules/deploy", _RULE)
    if not all(_outlast_the_window(world)):
        raise Lost("a prompt was without the rule")
    expect(any(prompt.notices for prompt in world.prompts), "the window dropped nothing")


@scenario("detected", surfaces=("tools",))
def dead_hook(world: World) -> None:
    """A hook stops firing while runs go on."""

    def save_lessons() -> None:
        world.notes.application().append("lessons", f"{ANA}\n")

    hooks = [save_lessons]
    if world.core:
        hooks = [world.core.health.hook("save lessons", calls=4, grace=0)(save_lessons)]

    def run_twice() -> None:
        for _ in range(2):
            world.run(world.role("ana", world.calling(Call("think", {}))))
            for hook in hooks:
                hook()

    run_twice()
    expect(not (world.core and world.core.doctor().findings), "a live hook was taken for dead")
    hooks.clear()
    run_twice()
    _must_be_named(world, "dead-hook", "two runs saved nothing")
