"""A guarded flow: its methods share one view, and the crews and agents they run are guarded."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ccs_adapters.crewai import restored, saved_flows, seams
from ccs_adapters.crewai.runs import enclosing, finished_runs, guard_here, kicked_off, own_guard
from ccs_adapters.crewai.storage import guard_memory
from ccs_core.calls import Guard, GuardedAgent, ToolCall
from ccs_core.kit import DirectActor, acting, offload, on_behalf_of, setting


def _new_actor(guard: Guard, flow: Any) -> DirectActor:
    """The methods hand on what they read through the flow's state, which no session keeps."""
    author = guard.agent(flow.name or type(flow).__name__).author
    return DirectActor(GuardedAgent(guard.core.engine, author, on_stale_write=guard.on_stale_write))


def flow_run(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    if seams.get_private(flow, "run"):
        seams.set_private(flow, "run", None)
    run = partial(original, flow, *args, **kwargs)
    if (guard := _guard_of(flow)) is None:
        return run()
    inputs = args[0] if args else kwargs.get("inputs")
    return _run_to_end(flow, partial(saved_flows.in_turn, guard, flow, inputs, run))


def flow_resume(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = partial(original, flow, *args, **kwargs)
    if (guard := _guard_of(flow)) is None:
        return run()
    return _run_to_end(flow, partial(saved_flows.resumed_in_turn, guard, flow, run))


def chat_turn(original: Any, flow: Any, /, session_id: str) -> Any:
    return saved_flows.chat_turn(_guard_of(flow), flow, session_id, original(flow, session_id))


async def _run_to_end(flow: Any, start: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await start()
    finally:
        if run := seams.get_private(flow, "run"):
            await run.agent.aend_run()


def _guard_of(flow: Any) -> Guard | None:
    return None if seams.is_internal(flow) and not own_guard(flow) else guard_here(flow)


def flow_step(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Not a coroutine itself: CrewAI's executors take many such steps, which pass straight on."""
    guard, step = _guard_of(flow), partial(original, flow, *args, **kwargs)
    return step() if guard is None else _guarded_step(guard, flow, step)


async def _guarded_step(guard: Guard, flow: Any, step: Callable[[], Awaitable[Any]]) -> Any:
    if not (run := seams.get_private(flow, "run")):
        seams.set_private(flow, "run", run := _new_actor(guard, flow))
        seams.set_private(flow, "finished_runs", [])
        restored.remember(flow, guard)  # Its id is settled only now.
        for memory in seams.memories(flow):
            await offload(guard_memory, memory, guard)
    if isinstance(acting.get(), ToolCall):  # The flow is part of a tool, and acts for its agent.
        run = acting.get()
    # A method has the answers of earlier methods' crews, but not of those running beside it.
    earlier = seams.get_private(flow, "finished_runs")
    finished, inherited = list(earlier), len(earlier)
    # Steps run on reused threads, so each is named as a reader of its own.
    with (
        setting(enclosing, guard),
        setting(kicked_off, None),
        setting(acting, run),
        setting(finished_runs, finished),
        on_behalf_of(step),
    ):
        result = await step()
    earlier += finished[inherited:]
    return result
