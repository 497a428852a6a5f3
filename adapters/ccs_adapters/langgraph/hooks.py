"""Around a model call and around a tool call, for the middleware and for `coherent(graph)`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt.tool_node import ToolCallRequest

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.conversation import Call, Conversation
from ccs_adapters.langgraph.file_tools import stock_tool
from ccs_adapters.langgraph.messages import with_text
from ccs_adapters.langgraph.opening import LazyGuard
from ccs_adapters.langgraph.prompts import Notice, Prompt, keep
from ccs_adapters.langgraph.runs import Here, Task, task_of
from ccs_adapters.langgraph.store import GuardedStore
from ccs_core.calls import Guard, GuardOptions
from ccs_core.kit import StockTool, acting, conflict_in, offload, setting

_briefed: ContextVar[Task | None] = ContextVar("ccs_langgraph_briefed", default=None)


class CoherenceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives each tool call of a `create_agent` its view, and tells the model what has changed.

    List it last, so that it sees the prompt as the model gets it. Without `core=` it uses the
    core of the agent's guarded store, or else the default one.
    """

    def __init__(self, **options: Unpack[GuardOptions]) -> None:
        super().__init__()
        seams.verify()
        self._guard = LazyGuard(**options)

    def _guard_for(self, store: object) -> LazyGuard:
        if self._guard.given_core or not isinstance(store, GuardedStore):
            return self._guard
        return LazyGuard(**self._guard.options | {"core": store._guard.core})

    async def _aguard_for(self, store: object) -> LazyGuard:
        """With its ledger open."""
        if isinstance(store, GuardedStore):
            await store._aopen()
        guard = self._guard_for(store)
        await guard.aopen()
        return guard

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (task := _unbriefed(guard)) is None:
            return handler(request)
        with setting(_briefed, task):
            conversation = task.graph.conversation(guard, hooked=True)
            agent, prompt = conversation.agent, Prompt(request, conversation.agent)
            _begin_turn(conversation, task, request, prompt)
            notice = task.notice or Notice(agent.author.name)
            text = agent.before_model_call(**prompt.texts(notice))
            task.notice = notice = notice.extended(text, agent)
            return keep(notice, handler(prompt.request(notice)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        guard = await self._aguard_for(request.runtime.store)
        if (task := _unbriefed(guard)) is None:
            return await handler(request)
        with setting(_briefed, task):
            conversation = task.graph.conversation(guard, hooked=True)
            agent, prompt = conversation.agent, Prompt(request, conversation.agent)
            if agent.saved or prompt.quoting or agent.files:
                await offload(_begin_turn, conversation, task, request, prompt)
            else:
                _begin_turn(conversation, task, request, prompt)
            notice = task.notice or Notice(agent.author.name)
            text = await agent.abefore_model_call(**prompt.texts(notice))
            task.notice = notice = notice.extended(text, agent)
            return keep(notice, await handler(prompt.request(notice)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (call := _open(guard, request, _stock_tool(guard, request))) is None:
            return handler(request)
        result, error = None, None
        try:
            if not call.begin().refusal:
                with call.current(), acting_as(guard, call):
                    result = handler(request)
        except BaseException as raised:
            error = raised
        call.note_result(result)
        call.finish(error or _failure(call, result))
        if call.touched_memory:
            call.settle(result, failed=error is not None)
        return _reply(call, request, result, error)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        guard = await self._aguard_for(request.runtime.store)
        known = await offload(_stock_tool, guard, request) if guard.has_files else None
        if (call := _open(guard, request, known)) is None:
            return await handler(request)
        result, error = None, None
        try:
            if not (await call.abegin()).refusal:
                with call.current(), acting_as(guard, call):
                    result = await handler(request)
        except BaseException as raised:
            error = raised
        call.note_result(result)
        await call.afinish(error or _failure(call, result))
        if call.touched_memory:
            await offload(call.settle, result, failed=error is not None)
        return _reply(call, request, result, error)


class GraphHooks(CoherenceMiddleware):
    """Those of `coherent(graph)`, whose guard is settled."""

    def __init__(self, guard: LazyGuard) -> None:
        self._guard = guard

    def _guard_for(self, store: object) -> LazyGuard:
        return self._guard


def acting_as(guard: Guard, place: Task | Call) -> AbstractContextManager[None]:
    return setting(acting, Here(guard, place))


def _unbriefed(guard: Guard) -> Task | None:
    """The model call's task; None if an outer hook of ours has it, or if no graph is running."""
    task = task_of(seams.running_config(), guard)
    return None if task is _briefed.get() else task


def _begin_turn(
    conversation: Conversation, task: Task, request: ModelRequest[Any], prompt: Prompt
) -> None:
    """On each ledger where this run, or an earlier one on its thread, may have seen something."""
    store, saved = request.runtime.store, conversation.agent.saved
    earlier = [store.core.engine] if saved and isinstance(store, GuardedStore) else []
    conversation.begin_turn(task, [*task.run.engines(), *earlier])
    prompt.withdraw_the_forgotten()
    if files := conversation.agent.files:  # Their folders' files may be in the prompt.
        tools = (stock_tool(tool) for tool in request.tools if isinstance(tool, BaseTool))
        files.meet(filter(None, tools))


def _stock_tool(guard: Guard, request: ToolCallRequest) -> StockTool | None:
    return stock_tool(request.tool) if request.tool and guard.has_files else None


def _open(guard: Guard, request: ToolCallRequest, known: StockTool | None) -> Call | None:
    """None if an outer hook of ours has this call already, or if no graph is running."""
    task, current = task_of(request.runtime.config, guard), acting.get()
    outer = current.place if isinstance(current, Here) else None
    if task is None or (isinstance(outer, Call) and outer.task is task):
        return None
    call = task.call(guard, request.tool_call, hooked=True, stock=known)
    call.run = request.runtime
    return call


def _failure(call: Call, result: object) -> ToolException | None:
    """An error that `handle_tool_errors` has already turned into a message."""
    return ToolException() if any(m.status == "error" for m in call.answers(result)) else None


def _reply(call: Call, request: ToolCallRequest, result: Any, error: BaseException | None) -> Any:
    """The tool's result, with the refusal in it even if the tool hid that."""
    if error is not None and conflict_in(error) is None:
        raise error
    if (refusal := call.refusal) is None:
        is_final = request.tool is not None and request.tool.return_direct  # The app's, to parse.
        if not is_final and (answers := call.answers(result)) and (remarks := call.take_remarks()):
            answers[-1].content = with_text(answers[-1].content, remarks)
        return result
    if result is None:
        return ToolMessage(refusal, name=call.name, tool_call_id=call.id, status="error")
    if not (answers := call.answers(result)):
        call.agent.tell(refusal)
    for message in answers:
        if isinstance(message.content, list):
            message.content = with_text(message.content, refusal)
        elif message.status == "error" and repr(refusal) in message.content:
            message.content = refusal  # `handle_tool_errors=True` gives it escaped, on one line.
        else:
            message.content = call.with_refusal(message.content)
        message.status = "error"
    return result
