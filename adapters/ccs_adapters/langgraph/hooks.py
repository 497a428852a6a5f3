"""Around a model call and around a tool call, for the middleware and for `coherent(graph)`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest

from ccs_adapters.langgraph import seams
from ccs_adapters.langgraph.conversation import Call, tool_messages
from ccs_adapters.langgraph.runs import Here, Task, task_of
from ccs_adapters.langgraph.store import GuardedStore
from ccs_core.calls import Guard, GuardOptions
from ccs_core.calls.tool_call import conflict_in
from ccs_core.concurrency import offload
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
        with _Briefing(self._guard_for(request.runtime.store), request) as briefing:
            return handler(briefing.request())

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        with _Briefing(self._guard_for(request.runtime.store), request) as briefing:
            told = await offload(briefing.request) if briefing.queries else briefing.request()
            return await handler(told)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (call := _open(guard, request)) is None:
            return handler(request)
        _begin(call)
        result, error = None, None
        try:
            if not call.refusal:
                with acting_as(guard, call):
                    result = handler(request)
        except BaseException as raised:
            error = raised
        _end(call, result, error)
        return _reply(call, result, error)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        guard = self._guard_for(request.runtime.store)
        if (call := _open(guard, request)) is None:
            return await handler(request)
        if call.agent.saved or call.name in call.agent.effects:
            await offload(_begin, call)
        result, error = None, None
        try:
            if not call.refusal:
                with acting_as(guard, call):
                    result = await handler(request)
        except BaseException as raised:
            error = raised
        if call.touched_memory:
            await offload(_end, call, result, error)
        else:
            _end(call, result, error)
        return _reply(call, result, error)


@contextmanager
def acting_as(guard: Guard, place: Task | Call) -> Iterator[None]:
    token = acting.set(Here(guard, place))
    try:
        yield
    finally:
        acting.reset(token)


class _Briefing:
    """One model call. If two of our hooks are around it, the outer one speaks."""

    def __init__(self, guard: Guard, request: ModelRequest[Any]) -> None:
        self._guard = guard
        self._request = request
        task = task_of(seams.running_config(), guard)
        self._task = None if task is _briefed.get() else task

    def __enter__(self) -> "_Briefing":
        self._token = _briefed.set(self._task or _briefed.get())
        return self

    def __exit__(self, *_: object) -> None:
        _briefed.reset(self._token)

    @property
    def queries(self) -> bool:
        if self._task is None:
            return False
        graph = self._task.graph
        return bool(graph.run.histories) or graph.conversation(self._guard, hooked=True).agent.saved

    def request(self) -> ModelRequest[Any]:
        task, request = self._task, self._request
        if task is None:
            return request
        conversation = task.graph.conversation(self._guard, hooked=True)
        engines: list[Engine] = [engine for engine, _ in list(task.graph.run.histories.values())]
        if conversation.agent.saved and isinstance(store := request.runtime.store, GuardedStore):
            engines.append(store.core.engine)
        prompt = [str(message.text) for message in request.messages]
        task.notice = conversation.before_model_call(task, prompt, engines) or task.notice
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


def _begin(call: Call) -> None:
    if call.agent.saved:
        call.view_on(call.engine)  # Loaded here, so that `core.current()` does no I/O.
    call.begin()


def _end(call: Call, result: Any, error: BaseException | None) -> None:
    call.finish(error)
    call.settle(result, failed=error is not None)


def _reply(call: Call, result: Any, error: BaseException | None) -> Any:
    """The tool's result, with the refusal in it even if the tool hid that."""
    refusal = call.refusal
    if error is not None and conflict_in(error) is None:
        raise error
    if refusal is None:
        return result
    if result is None:
        return ToolMessage(refusal, name=call.name, tool_call_id=call.id, status="error")
    answers = [message for message in tool_messages(result) if message.tool_call_id == call.id]
    if not answers:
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
