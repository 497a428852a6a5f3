"""Guarding `OpenAIResponsesCompactionSession`: a summary replaces only what it summarises."""

from contextlib import suppress
from typing import Any

from agents.memory import OpenAIResponsesCompactionSession

from ccs_adapters.openai_agents import seams
from ccs_adapters.openai_agents.session import GuardedSession
from ccs_core import StaleView


def guard_compaction(layer: OpenAIResponsesCompactionSession, session: GuardedSession) -> None:
    covers: dict[str, int] = {}
    """The latest response, and the version of the session that it is known to hold all of."""

    async def around(args: Any, wrapper: Any, proceed: seams.Method) -> None:
        async with session.visit(wrapper) as visit:
            base, cleared = await session.locked(
                visit, lambda found: (found.snapshot(), found.cleared_since(visit.reader))
            )
            response = (args or {}).get("response_id") or seams.last_response_id(layer)
            guarding = not visit.sequence.engine.policy.observe_only
            if guarding and visit.history and cleared:
                return
            if response and visit.history and visit.reader.seen and not visit.history.truncated:
                covers.clear()
                covers[response] = visit.reader.seen.version
            mode = (args or {}).get("compaction_mode") or layer.compaction_mode
            if (
                guarding
                and response
                and mode != "input"
                and covers.get(response, 0) != base.version
            ):
                # The server would summarise that response, which is not what is stored now.
                if not base.items:
                    return
                args = {**(args or {}), "compaction_mode": "input"}
            async with session.visit(compacting=base, observes=False):
                with suppress(StaleView):  # Kept, logged and traced; the history is as it was.
                    await proceed(args)

    async def replace(summary: list[Any]) -> None:
        async with session.visit(replaces=True):  # Through the layers below, which may encrypt.
            await layer.underlying_session.add_items(summary)

    seams.intercept_compaction(layer, around, replace)
