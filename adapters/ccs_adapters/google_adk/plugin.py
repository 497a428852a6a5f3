"""The plugin. ADK has no wrapper around a tool, so a call is begun and finished in callbacks."""

import asyncio
import re
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from google.adk.agents.invocation_context import InvocationContext
from google.adk.plugins import BasePlugin

from ccs_adapters.google_adk import contents, seams
from ccs_adapters.google_adk.covered import NAME, announce_agents, stock_tool
from ccs_adapters.google_adk.runs import Run
from ccs_adapters.google_adk.services import loading
from ccs_adapters.google_adk.state import SessionState
from ccs_core import MISSING, CoherenceError
from ccs_core.calls import Guard, GuardOptions, ToolCall
from ccs_core.kit import Asked, Participant, acting, caller, keep_off_loop, offload

_UNSEEN = CoherenceError("The call's result never came.")


@dataclass
class _OpenCall:
    run: Run
    agent: Participant
    asked: Asked
    call: ToolCall
    context: Any
    outer: "_OpenCall | None"
    is_open: bool = True


_open: ContextVar[_OpenCall | None] = ContextVar("ccs_adk_call", default=None)


def _run_of(context: Any) -> Run | None:
    state = context.session.state
    return state.run if isinstance(state, SessionState) else None


class CoherencePlugin(BasePlugin):
    """Guards every agent of the app that it is given to. It takes the options of `coherent`."""

    def __init__(self, **options: Unpack[GuardOptions]) -> None:
        seams.check()
        super().__init__(NAME)
        self.guard = Guard(**options)
        self.is_announced = False
        self._last = _BeforeTheModel(f"{NAME}-prompts")

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, **_: Any
    ) -> None:
        await self.before_run_callback(invocation_context=invocation_context)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        """A plugin that answers cuts off those after it, and one that trims must come before us."""
        context, manager = invocation_context, invocation_context.plugin_manager
        others = [one for one in manager.plugins if one not in (self, self._last)]
        manager.plugins = [self, *others, self._last]
        run = _run_of(context)
        if run is None or run.context.invocation_id != context.invocation_id:
            if not self.is_announced:
                await offload(announce_agents, context, self.guard)
                self.is_announced = True
            run, outer = Run(context, self.guard), _open.get()
            try:
                await run.begin(outer.context if outer and outer.is_open else None)
            except BaseException:
                await run.end()
                raise

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if run := _run_of(invocation_context):
            await run.end()

    async def on_run_error_callback(
        self, *, invocation_context: InvocationContext, **_: Any
    ) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Any) -> None:
        if run := _run_of(invocation_context):
            await run.resume()
            if event.content and event.is_final_response() and not event.branch:
                run.pause()

    async def before_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        if run := _run_of(callback_context):
            async with run.in_order:
                await run.resume()
                await run.state.refresh()
            run.begin_agent(agent, callback_context.branch)
            loading.set([])

    async def after_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        if agent.after_agent_callback and (run := _run_of(callback_context)):
            async with run.in_order:
                await run.state.refresh()

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if not llm_response.partial and llm_response.content and (run := _run_of(callback_context)):
            agent = run.agent(callback_context.agent_name, callback_context.branch)
            await agent.aanswered(list(contents.spoken([llm_response.content]).values()))

    async def before_tool_callback(
        self, *, tool: Any, tool_args: dict[str, Any], tool_context: Any
    ) -> dict[str, Any] | None:
        if (run := _run_of(tool_context)) is None:
            return None
        agent = run.agent(tool_context.agent_name, tool_context.branch)
        async with run.in_order:
            await run.resume()
            await run.catch_up(agent, tool_context.branch)
            if seams.can_see_state(tool, tool_context):
                await run.state.refresh()
        asked = Asked(tool_context.function_call_id, tool.name, scope=tool_context.session.id)
        stock = stock_tool(tool) if agent.view.has_files else None
        call = agent.tool_call(asked, arguments=tool_args, run=tool_context, stock=stock)
        opened = _OpenCall(run, agent, asked, call, tool_context, _open.get())
        if not seams.is_a(tool, "AgentTool"):  # That one's state is its own agent's to write.
            run.state.watch(call)
            state = tool_context.state
            state.to_dict = partial(_after_reading_all, run.state, state.to_dict)
        _open.set(opened)
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: _abandon(opened))
        if (await call.abegin()).refusal:
            return await _finish(opened, None)
        call.make_current()
        return None

    async def after_tool_callback(
        self, *, tool_context: Any, result: Any, **_: Any
    ) -> dict[str, Any] | None:
        if (opened := _open.get()) and opened.context is tool_context:
            opened.call.result = result
            return await _finish(opened, None)
        return None

    async def on_tool_error_callback(
        self, *, tool_context: Any, error: BaseException, **_: Any
    ) -> dict[str, Any] | None:
        opened = _open.get()
        return await _finish(opened, error) if opened and opened.context is tool_context else None


async def _finish(opened: _OpenCall, error: BaseException | None) -> dict[str, Any] | None:
    state, call = opened.run.state, opened.call
    opened.is_open = False
    try:
        if state.is_watching(call):
            await _judge_state(opened, failed=error is not None)
    finally:
        _open.set(opened.outer)
        acting.set(opened.outer.call if opened.outer else None)
        refusal = await opened.agent.afinish(opened.asked, call, error)
    return {"error": refusal} if refusal else None


async def _judge_state(opened: _OpenCall, *, failed: bool) -> None:
    state, call, delta = opened.run.state, opened.call, opened.context.actions.state_delta
    left = state.left.setdefault(opened.asked.id, {})
    for name in delta.keys() - state.written_by(call) - left.keys():
        state[name] = delta[name]  # It was put straight into the event.
    written = state.close(call, failed=failed)
    values = {name: deepcopy(delta[name]) for name in written if name in delta}
    if state.is_unsettled:
        await offload(state.settle)
        state.catch_up()
    if call.is_untrue:
        for name in written:
            delta.pop(name, None)
            delta.update({name: left[name]} if name in left else {})
    else:
        state.owed |= written - delta.keys()  # It went to `session.state`, or to an old copy.
        left |= values
    if not left:
        del state.left[opened.asked.id]


def _after_reading_all(state: SessionState, to_dict: Any) -> Any:
    if not seams.is_adk_looking():
        state.read_all()
    return to_dict()


def _abandon(opened: _OpenCall) -> None:
    """No callback ends a call whose own callbacks have raised."""
    if opened.is_open:
        opened.is_open = False
        opened.run.state.close(opened.call, failed=True)
        keep_off_loop(lambda: opened.call.finish(_UNSEEN))


class _BeforeTheModel(BasePlugin):
    """The part that comes after all other plugins."""

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        if (run := _run_of(callback_context)) is None:
            return
        await run.resume()
        agent = run.agent(callback_context.agent_name, callback_context.branch)
        await run.catch_up(agent, callback_context.branch, llm_request.tools_dict)
        instructions = str(llm_request.config.system_instruction or "")
        spoken = contents.spoken(llm_request.contents)
        if shown := _shown(run.state, instructions.lower()):
            await offload(_count, agent, shown)
        words, places = await agent.abrief([instructions], list(spoken.values())), list(spoken)
        if words:
            placed = {places[at]: text for at, text in words.items()}
            llm_request.contents = contents.with_words(llm_request.contents, placed)


def _shown(state: SessionState, instructions: str) -> list[tuple[Any, dict[str, Any]]]:
    """What this agent has read into its prompt: `{key}` in its instructions, and artifacts."""
    values = {}
    for name in [name for name, who in state.read_outside.items() if who is caller()]:
        state.read_outside[name], value = None, state.peek(name)
        is_stored = state.guards(name, value) and not state.is_changed(name)
        if is_stored and (
            value is MISSING or all(word.lower() in instructions for word in _strings(value))
        ):
            values[state.item_of(name) or ""] = value
    loaded = loading.get() or []
    artifacts, loaded[:] = list(loaded), []
    return [*([(state.store, values)] if values else []), *artifacts]


def _strings(value: Any) -> list[str]:
    """Whichever way the value was formatted, these are in it."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _strings(part)]
    return [] if value is None else re.findall(r"[A-Za-z0-9]+", str(value)) or [str(value)]


def _count(agent: Participant, shown: list[tuple[Any, dict[str, Any]]]) -> None:
    with agent.view.showing():
        for store, values in shown:
            store.saw(values)
