"""All that a team, an agent or a memory works with."""

from collections.abc import Iterator

from autogen_agentchat.base import ChatAgent, Team
from autogen_core.memory import Memory
from autogen_core.tools import BaseTool, Workbench
from autogen_ext.memory.canvas._text_canvas import TextCanvas

from ccs_adapters.autogen import seams
from ccs_core.kit import reachable

STATEFUL = (Team, ChatAgent, Memory, TextCanvas)
_PARTS = (*STATEFUL, Workbench, BaseTool)


def walk(root: object) -> Iterator[object]:
    """The root and all that is in it, each once, in a stable order."""
    seen, waiting = set(), [root]
    while waiting:
        part = waiting.pop()
        if id(part) not in seen and isinstance(part, _PARTS):
            seen.add(id(part))
            yield part
            waiting += reversed(seams.parts_of(part))


def held_by_code(root: object) -> list[object]:
    """The memories, agents and teams that are not in the root, but that its code can get at."""
    parts, found = list(walk(root)), []
    seen = set(map(id, parts))
    for part in parts:
        for held in reachable([seams.code_of(part)], lambda it: issubclass(type(it), STATEFUL)):
            if id(held) not in seen:
                found.append(held)
                parts += [inner for inner in walk(held) if id(inner) not in seen]
                seen.update(map(id, parts))
    return found
