"""Which runs the running code is a part of, as one of their hooks or tools.

The runner's tasks inherit its context. So does the app's own code once the run is over, which is
why each entry is closed then.
"""

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import Any

from agents import Model, RunContextWrapper, get_current_span

from ccs_adapters.openai_agents import seams
from ccs_adapters.openai_agents.runs import RunnerRun, run_of
from ccs_core.calls import ToolCall
from ccs_core.kit import log


@dataclass
class Inside:
    run: RunnerRun
    session: object = None
    """The session that the runner was given. None in a guarded tool, which may use any."""
    call_ids: Sequence[str] = ()
    open: bool = True


_entries: ContextVar[tuple[Inside, ...]] = ContextVar("ccs_inside_runs", default=())


def enter(entry: Inside) -> Inside:
    _entries.set((*(other for other in _entries.get() if other.open), entry))
    return entry


def enter_run(wrapper: RunContextWrapper[Any], session: object) -> None:
    """Call it in the runner's own task."""
    entry = enter(Inside(run_of(wrapper), session))

    async def close() -> None:
        entry.open = False

    seams.at_end(wrapper, close)


def runs_on(session: object) -> list[Inside]:
    """The runs for which this code uses the session. A model is neither a hook nor a tool."""
    found = [e for e in _entries.get() if e.open and (e.session is None or e.session is session)]
    frame: FrameType | None = sys._getframe()
    while found and frame:
        answering = frame.f_code.co_name in ("get_response", "stream_response")
        if answering and isinstance(frame.f_locals.get("self"), Model):
            return []
        frame = frame.f_back
    return found


def watch_for_inner_runs(call: ToolCall) -> None:
    """Warn if a run that the tool starts takes the tool's view, for want of one of its own.

    Only the SDK's current span shows such a run. It has one even with tracing off.
    """
    own, agent, tool = get_current_span(), call.agent.author.name, call.name

    def check_span() -> None:
        span = get_current_span()
        if span and span is not own and span.span_data.type in ("agent", "turn", "function"):
            _warn_of_an_inner_run(agent, tool)

    call.before_view = check_span


@lru_cache(maxsize=256)  # Which says it once.
def _warn_of_an_inner_run(agent: str, tool: str) -> None:
    log.warning(
        "The tool %r of %r runs an agent that uses memory without a view of its own, so such "
        "agents can overwrite each other. Wrap each one: Runner.run(coherent(agent), ...).",
        *(tool, agent),
    )
