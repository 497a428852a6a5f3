"""Runs of a `@persist` flow on one id take turns. Each loads and saves the whole state."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ccs_adapters.crewai import seams
from ccs_core import ConversationBusy
from ccs_core.calls import Guard
from ccs_core.kit import ConversationLock, Notes, offload, quote


def _lock(guard: Guard, flow: Any, id_: object) -> ConversationLock:
    """This blocks."""
    path = getattr(flow.persistence, "db_path", None)
    storage = Path(path) if isinstance(path, str | Path) else type(flow.persistence).__name__
    return guard.conversation(storage, str(id_), f"the flow state {quote(str(id_))}")


def _is_saved(guard: Guard | None, flow: Any) -> bool:
    return bool(guard and guard.takes_turns and flow.persistence is not None)


async def in_turn(guard: Guard, flow: Any, inputs: Any, run: Callable[[], Awaitable[Any]]) -> Any:
    """A kickoff. One that streams only starts another, which takes the turn."""
    if not (_is_saved(guard, flow) and inputs and "id" in inputs) or flow.stream:
        return await run()
    async with await offload(_lock, guard, flow, inputs["id"]):
        return await run()


async def resumed_in_turn(guard: Guard, flow: Any, run: Callable[[], Awaitable[Any]]) -> Any:
    """`from_pending` has loaded the state already, so another run may have gone on from it."""
    pause = seams.pause_of(flow)
    if pause is None or not _is_saved(guard, flow):
        return await run()
    lock = await offload(_lock, guard, flow, pause.flow_id)
    async with lock:
        answered = Notes(lock.engine.ledger.database, "answered pause")
        name = f"{pause.flow_id} {pause.requested_at.isoformat()}"
        before = await offload(answered.get, name)
        if before and lock.waits:
            now = await offload(flow.persistence.load_pending_feedback, pause.flow_id)
            if now is None or now[1].requested_at != pause.requested_at:
                raise ConversationBusy(
                    f"Another run has answered the pause of {lock.label} that this one was to "
                    "resume. Load it again with from_pending, if it is still paused."
                )
        await offload(answered.put, name, {"answered": True})
        return await run()


@contextmanager
def chat_turn(guard: Guard | None, flow: Any, session_id: str, scope: Any) -> Iterator[None]:
    """A conversational flow saves its reply once more after the kickoff."""
    with (
        _lock(guard, flow, session_id) if guard and _is_saved(guard, flow) else nullcontext(),
        scope,
    ):
        yield
