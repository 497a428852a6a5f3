"""All that we use of AutoGen that is not its public interface.

Only instances are patched, and never one that unwrapped agents may share with wrapped ones
(a model client, a context, a workbench, a tool). Those are stood in for, one call at a time.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import cache, partial
from importlib.metadata import version
from types import MethodType
from typing import Any, TypeVar

from autogen_agentchat.agents import AssistantAgent, MessageFilterAgent, SocietyOfMindAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import BaseAgent, MessageHandlerContext
from autogen_core.memory import ListMemory, Memory, MemoryContent
from autogen_core.model_context import ChatCompletionContext, TokenLimitedChatCompletionContext
from autogen_core.models import ChatCompletionClient, LLMMessage, SystemMessage
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, Workbench
from autogen_ext.memory.canvas import TextCanvas
from autogen_ext.memory.canvas._canvas_writer import ApplyPatchTool, UpdateFileTool

from ccs_adapters.autogen.patch import ASSIGNING, LOOKED, patch_on
from ccs_core import MissingDependency
from ccs_core.kit import stock

T = TypeVar("T")

SUPPORTED = "autogen-agentchat and autogen-ext >=0.7.5,<0.8"

RECALL, CALL_MODEL, RUN_TOOLS = _STEPS = (
    "_update_model_context_with_memory",
    "_call_llm",
    "_process_model_result",
)
"""The steps of an `AssistantAgent`'s turn. It calls them on `self`, with keyword arguments."""

_STEP_ARGUMENTS = {
    RECALL: {"memory", "model_context", "agent_name"},
    CALL_MODEL: {"model_client", "model_context", "system_messages"},
    RUN_TOOLS: {"model_context", "workbench", "max_tool_iterations"},
}

_SNAPSHOT_HEADINGS = ("=== CANVAS FILES ===", "\nRelevant memory content", "\nRelevant memories:")


def _missing(owner: object, name: str) -> MissingDependency:
    return MissingDependency(
        f"{type(owner).__name__}.{name} is not as expected in autogen-agentchat "
        f"{version('autogen-agentchat')}. ccs-adapters supports {SUPPORTED}."
    )


def _private(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise _missing(owner, name) from None


def check_steps(agent: AssistantAgent) -> None:
    for step in _STEPS:
        _private(agent, step)
        parameters = inspect.signature(getattr(AssistantAgent, step)).parameters
        if not _STEP_ARGUMENTS[step] <= set(parameters):
            raise _missing(agent, step)


# Finding things.


def is_container(thing: object) -> bool:
    """It has agents do its work, and has no tools or memory of its own."""
    return isinstance(thing, Team | SocietyOfMindAgent | MessageFilterAgent)


def parts_of(thing: object) -> list[object]:
    """The agents, teams, workbenches, tools, memories and canvases that a thing works with."""
    if isinstance(thing, AssistantAgent):
        return [*memories_of(thing), *_private(thing, "_workbench")]
    if isinstance(thing, StaticWorkbench):
        return list(_private(thing, "_tools"))
    if isinstance(thing, FunctionTool):
        return [getattr(_private(thing, "_func"), "__self__", None)]
    for kind, name in (
        (SocietyOfMindAgent, "_team"),
        (MessageFilterAgent, "_wrapped_agent"),
        (AgentTool | TeamTool, "_task_runner"),
        (UpdateFileTool | ApplyPatchTool, "_canvas"),
    ):
        if isinstance(thing, kind):
            return [_private(thing, name)]
    if is_a(thing, "BaseGroupChat"):
        return list(_private(thing, "_participants"))
    return list(attributes_of(thing))


def code_of(part: object) -> object:
    """The user's function behind a tool, or behind an agent class of their own."""
    if isinstance(part, FunctionTool):
        return _private(part, "_func")
    names = ("run",) if isinstance(part, BaseTool) else ("on_messages_stream", "on_messages")
    for name in names if isinstance(part, BaseTool | ChatAgent) else ():
        method = getattr(type(part), name)
        stock = ("autogen_agentchat.", "autogen_ext.memory.")
        if not getattr(method, "__module__", "").startswith(stock):
            return MethodType(method, part)
    return None


def routed_agent_handling() -> BaseAgent | None:
    """The `autogen_core` agent whose handler is running, unless it is one of a team's own parts."""
    try:
        MessageHandlerContext.agent_id()
    except RuntimeError:
        return None
    frame = inspect.currentframe()
    while frame is not None:
        agent = frame.f_locals.get("self") if frame.f_code.co_name == "on_message" else None
        if isinstance(agent, BaseAgent):
            return None if is_a(agent, "SequentialRoutedAgent") else agent
        frame = frame.f_back
    return None


def tools_by_name(workbench: StaticWorkbench) -> dict[str, Any]:
    renamed = {old: new for new, old in _private(workbench, "_override_name_to_original").items()}
    return {renamed.get(tool.name, tool.name): tool for tool in _private(workbench, "_tools")}


def name_on_server(mcp_workbench: Workbench, name: str) -> str:
    return str(getattr(mcp_workbench, "_override_name_to_original", {}).get(name, name))


def langchain_tool_in(tool: object) -> object:
    return getattr(tool, "_langchain_tool", None)


def attributes_of(thing: object) -> Iterator[object]:
    """What an object of a class that we don't know holds, directly or in a collection."""
    for value in getattr(thing, "__dict__", {}).values():
        if isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list | tuple | set) else [value]


def memories_of(agent: AssistantAgent) -> list[Memory]:
    return list(_private(agent, "_memory") or ())


def handoffs_of(agent: AssistantAgent) -> set[str]:
    return set(_private(agent, "_handoffs"))


def agent_recalling(context: ChatCompletionContext) -> AssistantAgent | None:
    """From inside `Memory.update_context`, the agent whose turn is awaiting it.

    A memory is told nothing of its agent, but coroutines that await each other share one stack.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is AssistantAgent.on_messages_stream.__code__:
            agent: AssistantAgent = frame.f_locals["self"]
            return agent if agent.model_context is context else None
        frame = frame.f_back
    return None


def is_a(thing: object, class_name: str) -> bool:
    """`isinstance` for AutoGen's classes whose import needs an optional package."""
    return stock.is_a(thing, "autogen_", class_name)


# Standing in for things.


def _overlay(thing: T, **attributes: object) -> T:
    """The same object but for some attributes. Unlike a copy, it shares all its other state."""
    twin: T = object.__new__(_with_slots(type(thing), *attributes))  # type: ignore[arg-type]
    twin.__dict__ = thing.__dict__
    for name, value in attributes.items():
        setattr(twin, name, value)
    return twin


@cache
def _with_slots(kind: type, *names: str) -> Any:
    body: dict[str, object] = {"__slots__": names, "__module__": kind.__module__}
    if hasattr(kind, "__del__"):  # The original lives on.
        body["__del__"] = lambda self: None
    return type(kind.__name__, (kind,), body)


def for_this_call(workbench: Workbench, errors: list[Exception]) -> Workbench:
    """The workbench, with tools that see the running call.

    What a tool raises, which the workbench turns into text, is added to `errors`.
    """
    if not isinstance(workbench, StaticWorkbench):
        return workbench

    def as_text(error: Exception) -> Any:
        errors.append(error)
        return _private(workbench, "_format_errors")(error)

    tools = list(map(_tool_for_this_call, _private(workbench, "_tools")))
    return _overlay(workbench, _tools=tools, _format_errors=as_text)


def _tool_for_this_call(tool: object) -> object:
    if isinstance(tool, FunctionTool):
        function = _private(tool, "_func")
        if inspect.ismethod(function) and patch_on(function.__self__):  # Bound before the patch.
            function = vars(function.__self__).get(function.__name__, function)
        if not inspect.iscoroutinefunction(function):  # Its executor carries no ContextVars.
            function = partial(copy_context().run, function)
        return _overlay(tool, _func=function)
    return tool


class ToolRounds:
    """A `max_tool_iterations` that may grow while the turn runs, by up to `spare`.

    AutoGen loops over `range(it)`, and stops after the round whose index equals `it - 1`.
    """

    def __init__(self, allowed: int, spare: int) -> None:
        self._allowed = allowed
        self._most = allowed + spare

    def add_one(self) -> None:
        self._allowed = min(self._allowed + 1, self._most)

    def __index__(self) -> int:
        return self._most

    def __sub__(self, other: int) -> int:
        return self._allowed - other


# Model contexts and clients.


def leaving_room(
    context: ChatCompletionContext, extra: Sequence[LLMMessage]
) -> ChatCompletionContext:
    """The context, counting `extra` against its token limit if it has one."""
    if not extra or not isinstance(context, TokenLimitedChatCompletionContext):
        return context
    return _overlay(context, _model_client=_Counter(_private(context, "_model_client"), extra))


class _Counter:
    def __init__(self, client: ChatCompletionClient, extra: Sequence[LLMMessage]) -> None:
        self._client = client
        self._extra = extra

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._client.count_tokens([*messages, *self._extra], **options)

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._client.remaining_tokens([*messages, *self._extra], **options)


def untruncated(context: ChatCompletionContext) -> list[LLMMessage]:
    """The context's own list. A context of the user's own may keep its messages elsewhere."""
    messages: list[LLMMessage] = getattr(context, "_messages", [])
    return messages


def drop(context: ChatCompletionContext, unwanted: Sequence[LLMMessage]) -> None:
    """A context has no public way to lose a message."""
    if unwanted:
        messages = untruncated(context)
        messages[:] = [m for m in messages if not any(m is other for other in unwanted)]


def drop_built_in_snapshots(context: ChatCompletionContext) -> None:
    """Take out what AutoGen's own memories left in a context while it was not guarded."""
    system = [m for m in untruncated(context) if isinstance(m, SystemMessage)]
    drop(context, [message for message in system if message.content.startswith(_SNAPSHOT_HEADINGS)])


def takes_scattered_system_messages(client: ChatCompletionClient) -> bool:
    kinds = ("BaseOpenAIChatCompletionClient", "BaseAnthropicChatCompletionClient")
    strict = any(is_a(client, kind) for kind in kinds)
    return bool(client.model_info.get("multiple_system_messages", not strict))


# Memories.


def files_of(canvas: TextCanvas) -> dict[str, object]:
    """The canvas's own table. It has no public way to remove a file."""
    files: dict[str, object] = _private(canvas, "_files")
    return files


def watch_content(
    memory: ListMemory,
    looked: Callable[[list[MemoryContent]], None],
    assigning: Callable[[list[MemoryContent], Callable[[], None]], None],
) -> None:
    """Hear of each use of `memory.content`. Only a class can replace a property.

    `assigning` gets the new list, and the function that stores it.
    """
    vars(memory).update({LOOKED: looked, ASSIGNING: assigning})
    memory.__class__ = _watching(own_class(memory))


@cache
def _watching(kind: Any) -> Any:
    def content(memory: ListMemory) -> list[MemoryContent]:
        found: list[MemoryContent] = kind.content.fget(memory)
        if looked := vars(memory).get(LOOKED):
            looked(found)
        return found

    def set_content(memory: ListMemory, value: list[MemoryContent]) -> None:
        assign = partial(kind.content.fset, memory, value)
        if assigning := vars(memory).get(ASSIGNING):
            assigning(value, assign)
        else:
            assign()

    watched = kind.content.getter(content)
    watched = watched.setter(set_content) if watched.fset else watched
    body = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    body |= {"content": watched, "_ccs_class": kind}
    return type(kind)(kind.__name__, (kind,), body)


def own_class(thing: object) -> Any:
    return vars(type(thing)).get("_ccs_class", type(thing))


def chroma_config(memory: Memory) -> Any:
    return _private(memory, "_config") if is_a(memory, "ChromaDBVectorMemory") else None


def on_hidden_search_failure(memory: Memory, report: Callable[[Exception], None]) -> None:
    """`Mem0Memory.query` turns any error into "nothing found". Have `report` hear of it."""
    if not is_a(memory, "Mem0Memory"):
        return
    client = _private(memory, "_client")
    search = client.search

    def reporting_search(*args: Any, **kwargs: Any) -> Any:
        try:
            return search(*args, **kwargs)
        except Exception as error:
            report(error)
            raise

    client.search = reporting_search


# Our own marks on AutoGen's objects.
