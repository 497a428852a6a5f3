"""A guarded flow: its methods share one view, and the crews and agents they run are guarded."""

import threading
from dataclasses import replace
from typing import Any

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import enclosing, guard_here, kicked_off, own_guard, setting
from ccs_adapters.crewai.storage import guard_memory
from ccs_core import View
from ccs_core.calls import Guard, ToolCall
from ccs_core.concurrency import offload, on_behalf_of
from ccs_core.views.current import acting
from ccs_core.views.engine import Engine
from ccs_core.views.lease import Fences
from ccs_core.views.observations import Observations
from ccs_core.views.view import writer_of
from ccs_core.views.writer import Writer


class _FlowRun:
    """The view of a flow's own methods, which hand on what they read through the flow's state."""

    def __init__(self, guard: Guard, name: str) -> None:
        self.engine = guard.core.engine
        self._author = guard.agent(name).author
        self._mutex = threading.Lock()
        self._views: dict[str, View] = {}

    def view_on(self, engine: Engine) -> View:
        with self._mutex:
            view = View(Writer(engine, self._author, Observations(), Fences()))
            known = writer_of(self._views.setdefault(engine.ledger.id, view))
        return View(replace(known, engine=engine))

    def views(self) -> list[View]:
        return list(self._views.values())

    def __deepcopy__(self, memo: object) -> "_FlowRun":
        return self


def flow_run(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    if seams.note_on(flow, "run"):
        seams.put_note(flow, "run", None)
    return original(flow, *args, **kwargs)


async def flow_step(original: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    guard = None if seams.is_internal(flow) and not own_guard(flow) else guard_here(flow)
    if guard is None:
        return await original(flow, *args, **kwargs)
    if not (run := seams.note_on(flow, "run")):
        seams.put_note(flow, "run", run := _FlowRun(guard, flow.name or type(flow).__name__))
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
