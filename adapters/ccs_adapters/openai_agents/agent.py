"""Guarding an agent: its model calls through its hooks, and its tools as each turn lists them."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any
from weakref import WeakValueDictionary

from agents import Agent, AgentHooks, FunctionTool, ModelResponse, RunContextWrapper, Tool
from agents.lifecycle import AgentHooksBase

from ccs_adapters.openai_agents import approvals, items, seams, tools
from ccs_adapters.openai_agents.copies import PicklableGuard
from ccs_adapters.openai_agents.covered import announce_run, announce_wrapped
from ccs_adapters.openai_agents.items import LOOKBACK
from ccs_adapters.openai_agents.parts import agents_from, guard_of
from ccs_adapters.openai_agents.runs import RunnerRun, run_of
from ccs_core.calls import Guard, GuardedAgent, GuardOptions
from ccs_core.kit import Author, offload

_classes: WeakValueDictionary[tuple[type, int], type[Agent[Any]]] = WeakValueDictionary()
"""By the plain class and the guard's id. Dataclasses are equal only if their class is the same."""


def guard_agent(agent: Agent[Any], options: GuardOptions) -> None:
    """Wrapping again changes only the options that are given again."""
    old = guard_of(agent)
    if old and not options:
        return
    if old:  # So that no default ledger is opened.
        options = options | {"core": options.get("core") or old.core}
    guard = PicklableGuard(**options)
    agents = agents_from(agent)
    functions = (tool for one in agents for tool in one.tools if isinstance(tool, FunctionTool))
    guard.check_tools(
        ((tool.name, tool.params_json_schema.get("properties")) for tool in functions),
        complete=not any(one.mcp_servers for one in agents),
    )
    both = old.combined(guard) if old else guard
    _spread(agent, both, replacing=old)
    for one in agents:  # Those that a tool runs by itself.
        if guard_of(one) in (None, old) and guard_of(one) is not both:
            _spread(one, both.without_session() if both.session else both, replacing=old)
    for one in agents if guard.stores else ():  # Its tools were checked, so they must be guarded.
        if (own := guard_of(one)) and not set(guard.stores) <= set(own.stores):
            more = PicklableGuard(core=own.core, stores=guard.stores)
            _spread(one, own.combined(more), replacing=own)
    announce_wrapped(agents)


def _spread(start: Agent[Any], guard: Guard, replacing: Guard | None = None) -> None:
    """Guard all that can be reached from `start`. One that was wrapped by itself is left so."""
    waiting = [start]
    while waiting:
        agent = waiting.pop()
        if guard_of(agent) in (None, replacing):
            plain = type(agent).__base__ if guard_of(agent) else type(agent)
            agent.__class__ = _guarded_class(plain, guard)
            agent.hooks = agent.hooks
            waiting += seams.neighbours(agent)


def _guarded_class(plain: Any, guard: Guard) -> type[Agent[Any]]:
    """The guard lives in a subclass, because clones and copies keep their class and no more."""

    def set_attribute(self: Agent[Any], name: str, value: Any) -> None:
        if name == "hooks":
            theirs = value.theirs if isinstance(value, _Hooks) else value
            value = _Hooks(guard, theirs) if isinstance(theirs, AgentHooksBase | None) else theirs
        plain.__setattr__(self, name, value)

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        if (run := run_of(run_context)).prompts is None:
            run.given = [seams.session_of_run()]
        prompts = run.begin(run_context)
        if not prompts.has_called_model:  # Where a run's chat is kept is settled by then.
            prompts.on_server = prompts.on_server or seams.on_server()
        found: list[Tool] = await plain.get_all_tools(self, run_context)
        for other in seams.neighbours(self):  # They may have been added since.
            _spread(other, guard)
        return tools.guarded(found, seams.public_agent(self), guard, run_context)

    async def get_system_prompt(self: Agent[Any], run_context: RunContextWrapper[Any]) -> Any:
        if not callable(self.instructions):
            return await plain.get_system_prompt(self, run_context)
        run = run_of(run_context)
        reader = GuardedAgent(guard.core.engine, Author(self.name, run.id))
        with reader.showing():
            text = await plain.get_system_prompt(self, run_context)
        run.instructed = reader if reader.all_turns() else None
        return text

    def reduce(self: Agent[Any], protocol: int) -> tuple[Any, ...]:
        """Pickle finds a class by its name, and this one has the plain class's."""
        bare = object.__new__(plain)
        vars(bare).update(vars(self))
        make, arguments, *state = bare.__reduce_ex__(protocol)
        return _blank, (make, arguments, guard), *state

    members = {
        "__reduce_ex__": reduce,
        "__module__": plain.__module__,
        "__qualname__": plain.__qualname__,
        "__setattr__": set_attribute,
        "get_all_tools": get_all_tools,
        "get_system_prompt": get_system_prompt,
        "_ccs_guard": guard,
    }
    made: type[Agent[Any]] = type(plain)(plain.__name__, (plain,), members)
    return _classes.setdefault((plain, id(guard)), made)


def _blank(make: Any, arguments: Any, guard: Guard) -> Any:
    agent = make(*arguments)
    agent.__class__ = _guarded_class(type(agent), guard)
    return agent


class _Hooks(AgentHooks[Any]):
    """Ours, then the user's, whose attributes stay within reach as `agent.hooks.name`."""

    def __init__(self, guard: Guard, theirs: AgentHooks[Any] | None) -> None:
        self._guard = guard
        self.theirs = theirs
        self._next = AgentHooks() if theirs is None else theirs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or vars(self).get("theirs") is None:
            raise AttributeError(name)
        return getattr(self.theirs, name)

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        """`input_items` is the very list that the model gets. The runner doesn't save it."""
        run = run_of(context)
        if run.given:
            replies = any(items.field(item, "role") == "assistant" for item in input_items)
            await announce_run(
                self._guard, run.given.pop(), has_history=replies and not seams.call_ids(context)
            )
        member = await run.member(agent, self._guard, _latest_labels(run, input_items))
        if not member.checked:
            await run.check(member, input_items)
        if run.speaking is not None and run.speaking is not member and _last_call(input_items):
            await offload(member.view.inherit, run.speaking.view)
        if run.instructed:
            await offload(member.view.inherit, run.instructed, only_new=False)
        run.speaking, run.may_pause, run.instructed = member, False, None
        histories = list(run.histories.values())
        for history in histories:
            history.reader.author = member.view.author
            member.view.private |= history.encrypted
            member.view.conversation = history.sequence.key
        await run.begin(context).brief(member.view, histories, system_prompt, input_items, context)
        if member.view.notice:
            await member.checkpoint()  # So that a later run knows that it has been given.
        if member.needs_checkpoints and (last := _last_call(input_items)):
            await member.checkpoint_under(last)
        await self._next.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        run = run_of(context)
        member = await run.member(agent, self._guard, ())
        await run.begin(context).answered(member.view, list(run.histories.values()), response)
        calls = [item for item in response.output if items.is_call(item)]
        pausing = [call for call in calls if _tool_name(call) in run.pausing_tools]
        member.calls, run.may_pause = pausing + calls[-1:], bool(pausing)
        if pausing:
            await member.checkpoint(even_if_untouched=True)
            await offload(approvals.note_asked, member.view, list(map(items.label_of, pausing)))
            for history in run.histories.values():
                await offload(history.save, items.field(pausing[-1], "call_id"))
        await self._next.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Tool, result: Any) -> None:
        await tools.finish(context)
        await self._next.on_tool_end(context, agent, tool, result)

    async def on_handoff(self, context: Any, agent: Agent[Any], source: Agent[Any]) -> None:
        _spread(agent, self._guard)  # A custom handoff may choose its target only now.
        await self._next.on_handoff(context, agent=agent, source=source)

    async def on_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._next.on_start(context, agent)

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        await self._next.on_end(context, agent, output)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Tool) -> None:
        await self._next.on_tool_start(context, agent, tool)


def _last_call(prompt: list[Any]) -> object:
    return next(filter(items.is_call, reversed(prompt)), None)


def _latest_labels(run: RunnerRun, prompt: list[Any]) -> Iterator[str]:
    """Those of the conversation's calls, newest first."""
    hidden = (call for history in run.histories.values() for call in history.hidden_calls)
    calls = chain(filter(items.is_call, reversed(prompt)), hidden)
    yield from map(items.label_of, islice(calls, LOOKBACK))


def _tool_name(call: object) -> str:
    """A `shell_call` has no name of its own."""
    return str(items.field(call, "name") or items.field(call, "type").removesuffix("_call"))
