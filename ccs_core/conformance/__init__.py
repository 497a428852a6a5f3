"""The conformance suite: the ways memory is lost, run on a real framework through its `Driver`.

A *scenario* (`scenarios/`) is a function that stages one loss, or one piece of ordinary work. It
gives each agent a script: a generator that yields tool calls and is sent the next prompt. The
driver builds real agents whose model (`model.py`) plays that script. A script may stop at a
barrier or run a peer to its end, which is how a race gets its order. In `stale-write`, Ana reads,
Bob reads and writes, and Ana writes. If Bob's fact is then gone, the scenario raises `Lost`.

A scenario reaches storage only through a `Memory`, so the same one runs on several *surfaces*:
tools that call `core.current()`, ordinary tools over a declared store (both in `notes.py`), and the
framework's own memory, which the driver provides. A `World` (`world.py`) holds one such run.

A scenario on a surface is a *cell* of the matrix. `runner.py` passes a cell only if the guard
earned it:

1. The wrapped run loses nothing.
2. For a loss, the same run with nothing wrapped, its *control*, does lose.
3. The ledger's trace shows that the guard was live in the wrapped run.
"""

from ccs_core.conformance.driver import Driver, Memory, NotApplicable, Role, TextMemory, on_a_thread
from ccs_core.conformance.loop import StoreDriver
from ccs_core.conformance.model import Call, Message, Prompt, ScriptedModel
from ccs_core.conformance.runner import check

__all__ = [
    "Call",
    "Driver",
    "Memory",
    "Message",
    "NotApplicable",
    "Prompt",
    "Role",
    "ScriptedModel",
    "StoreDriver",
    "TextMemory",
    "check",
    "on_a_thread",
]
