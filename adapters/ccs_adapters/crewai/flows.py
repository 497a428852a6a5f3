"""A guarded flow: its methods share one view, and the crews and agents they run are guarded."""

from typing import Any

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import enclosing, guard_here, kicked_off, own_guard
from ccs_adapters.crewai.storage import guard_memory
from ccs_core.calls import Guard, GuardedAgent, ToolCall
from ccs_core.calls.own_code import OwnCode
from ccs_core.concurrency import offload, on_behalf_of, setting
from ccs_core.views.current import acting


def _own_code(guard: Guard, flow: Any) -> OwnCode:
    """The methods hand on what they read through the flow's state, which no session keeps."""
    author = guard.agent(flow.name or type(flow).__name__).author
    return OwnCode(GuardedAgent(guard.core.engine, author))


def flow_run(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    if seams.note_on(flow, "run"):
        seams.put_note(flow, "run", None)
    return original(flow, *args, **kwargs)


def flow_step(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Not a coroutine itself: CrewAI's executors take many such steps, which pass straight on."""
    guard = None if seams.is_internal(flow) and not own_guard(flow) else guard_here(flow)
    if guard is None:
        return original(flow, *args, **kwargs)
    return _guarded_step(guard, original, flow, *args, **kwargs)


async def _guarded_step(
    guard: Guard, original: Any, flow: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not (run := seams.note_on(flow, "run")):
        seams.put_note(flow, "run", run := _own_code(guard, flow))
        for memory in seams.memories(flow):
            await offload(guard_memory, memory, guard)
    if isinstance(acting.get(), ToolCall):  # The flow is part of a tool, and acts for its agent.
        run = acting.get()
    # Steps run on reused threads, so each is named as a reader of its own.
    with (
        setting(enclosing, guard),
        setting(kicked_off, None),
        setting(acting, run),
        on_behalf_of(_Step()),
    ):
        return await original(flow, *args, **kwargs)


class _Step:
    pass
