"""Around a model call and around a tool call, for the middleware and for `coherent(graph)`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.prebuilt.tool_node import ToolCallRequest

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.conversation import Call
from ccs_adapters.langgraph.runs import Here, Task, task_of
from ccs_adapters.langgraph.store import GuardedStore
from ccs_core.calls import Guard, GuardOptions
from ccs_core.calls.tool_call import conflict_in
from ccs_core.concurrency import offload, setting
from ccs_core.views.current import acting
from ccs_core.views.engine import Engine

_briefed: ContextVar[Task | None] = ContextVar("ccs_langgraph_briefed", default=None)


class CoherenceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives each tool call of a `create_agent` its view, and tells the model what has changed.

    List it last, so that it sees the prompt as the model gets it. Without `core=` it uses the
    core of the agent's guarded store, or else the default one.
    """

    def __init__(self, **options: Unpack[GuardOptions]) -> None:
        super().__init__()
        seams.verify()
        self._options = options
        self._guard = Guard(**options) if options.get("core") else None

    def _guard_for(self, store: object) -> Guard:
        if self._options.get("core") is None and isinstance(store, GuardedStore):
            return Guard(**self._options | {"core": store.core})
        self._guard = self._guard or Guard(**self._options)
        return self._guard

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (task := _unbriefed(guard)) is None:
            return handler(request)
        with setting(_briefed, task):
            conversation = task.graph.conversation(guard, hooked=True)
            conversation.begin_turn(task, _engines(task, request, conversation.agent.saved))
            notice = conversation.agent.before_model_call(**_texts(request))
            return handler(_with_notice(request, task, notice))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (task := _unbriefed(guard)) is None:
            return await handler(request)
        with setting(_briefed, task):
            conversation = task.graph.conversation(guard, hooked=True)
            engines = _engines(task, request, conversation.agent.saved)
            if conversation.agent.saved:
                await offload(conversation.begin_turn, task, engines)
            else:
                conversation.begin_turn(task, engines)
            notice = await conversation.agent.abefore_model_call(**_texts(request))
            return await handler(_with_notice(request, task, notice))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (call := _open(guard, request)) is None:
            return handler(request)
        result, error = None, None
        try:
            if not call.begin().refusal:
                with call.current(), acting_as(guard, call):
                    result = handler(request)
        except BaseException as raised:
            error = raised
        call.finish(error or _failure(call, result))
        if call.touched_memory:
            call.settle(result, failed=error is not None)
        return _reply(call, result, error)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (call := _open(guard, request)) is None:
            return await handler(request)
        result, error = None, None
        try:
            if not (await call.abegin()).refusal:
                with call.current(), acting_as(guard, call):
                    result = await handler(request)
        except BaseException as raised:
            error = raised
        await call.afinish(error or _failure(call, result))
        if call.touched_memory:
            await offload(call.settle, result, failed=error is not None)
        return _reply(call, result, error)


def acting_as(guard: Guard, place: Task | Call) -> AbstractContextManager[None]:
    return setting(acting, Here(guard, place))


def _unbriefed(guard: Guard) -> Task | None:
    """The model call's task; None if an outer hook of ours has it, or if no graph is running."""
    task = task_of(seams.running_config(), guard)
    return None if task is _briefed.get() else task


def _engines(task: Task, request: ModelRequest[Any], saved: bool) -> list[Engine]:
    """The ledgers on which this run, or an earlier one on its thread, may have seen something."""
    store = request.runtime.store
    earlier = [store.core.engine] if saved and isinstance(store, GuardedStore) else []
    return [*task.graph.run.engines(), *earlier]


def _texts(request: ModelRequest[Any]) -> dict[str, Any]:
    system = [_text(request.system_message)] if request.system_message else []
    whole = request.state["messages"]
    return {
        "prompt": [*system, *map(_text, request.messages)],
        "history": () if whole == request.messages else [*system, *map(_text, whole)],
        "fresh": system,
        "lasting": False,
    }


def _text(message: BaseMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)


def _with_notice(request: ModelRequest[Any], task: Task, notice: str | None) -> ModelRequest[Any]:
    task.notice = notice or task.notice
    if task.notice is None:
        return request
    return request.override(messages=[*request.messages, HumanMessage(task.notice)])


def _open(guard: Guard, request: ToolCallRequest) -> Call | None:
    """None if an outer hook of ours has this call already, or if no graph is running."""
    task, current = task_of(request.runtime.config, guard), acting.get()
    outer = current.place if isinstance(current, Here) else None
    if task is None or (isinstance(outer, Call) and outer.task is task):
        return None
    return task.call(guard, request.tool_call, hooked=True)


def _failure(call: Call, result: object) -> ToolException | None:
    """An error that `handle_tool_errors` has already turned into a message."""
    return ToolException() if any(m.status == "error" for m in call.answers(result)) else None


def _reply(call: Call, result: Any, error: BaseException | None) -> Any:
    """The tool's result, with the refusal in it even if the tool hid that."""
    if error is not None and conflict_in(error) is None:
        raise error
    if (refusal := call.refusal) is None:
        return result
    if result is None:
        return ToolMessage(refusal, name=call.name, tool_call_id=call.id, status="error")
    if not (answers := call.answers(result)):
        call.agent.tell(refusal)
    for message in answers:
        if isinstance(message.content, list):
            message.content = [*message.content, {"type": "text", "text": refusal}]
        elif message.status == "error" and repr(refusal) in message.content:
            message.content = refusal  # `handle_tool_errors=True` gives it escaped, on one line.
        else:
            message.content = call.with_refusal(message.content)
        message.status = "error"
    return result
