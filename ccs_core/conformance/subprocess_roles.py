"""What scenarios have another process do. Run as a module, with the request on standard input."""

import json
import os
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

from ccs_core.conformance.model import Script
from ccs_core.conformance.world import KILL, PATIENCE, Setting, World, expect


def add(world: World, key: str, fact: str) -> None:
    world.peer(world.add(key, fact))


def add_with_peers(world: World, key: str, fact: str, *all_facts: str) -> None:
    """Write once the process of each of `all_facts` has read, and retry until it is accepted."""
    folder, deadline = world.setting.folder, time.monotonic() + PATIENCE

    def script() -> Script:
        known = yield from world.read(key)
        (folder / fact).touch()
        while not all((folder / other).exists() for other in all_facts):
            expect(time.monotonic() < deadline, "another process never read")
            time.sleep(0.01)
        while not (yield from world.write(key, [*known, fact])):
            known = yield from world.read(key)

    world.peer(script())


def resume(world: World, conversation: str, key: str, fact: str, *known: str) -> None:
    script = world.finish_adding(key, fact, known)
    world.run(world.role("ana", script, conversation=conversation))


def die_while_adding(world: World, key: str, fact: str) -> None:
    world.peer(world.add(key, fact, pause=lambda: world.memory.before_next_save(_die)))
    world.memory.stored(key)


def die_after_overwriting(world: World, key: str, fact: str) -> None:
    """A peer adds `fact`. A stale tool overwrites it, and dies before that can be taken back."""

    def overtake() -> None:
        add(world, key, fact)
        world.notes.plain.after_write = _die

    world.peer(world.add(key, "fact-stale", pause=overtake))


def _die() -> None:
    os.kill(os.getpid(), KILL)


def main() -> None:
    request = json.load(sys.stdin)
    name, *arguments = request.pop("call")
    request.update(driver=resolve_name(request["driver"]), folder=Path(request["folder"]))
    with World(Setting(**request)) as world:
        globals()[name](world, *arguments)


if __name__ == "__main__":
    main()
