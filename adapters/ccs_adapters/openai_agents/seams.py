"""Every private part of the SDK that the adapter touches."""

import dataclasses
import inspect
import sqlite3
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import agents
from agents import Agent, FunctionTool, Handoff, RunContextWrapper
from agents import tool as tool_module
from agents.memory import OpenAIConversationsSession, OpenAIResponsesCompactionSession
from agents.memory import session as session_module
from agents.run_internal import run_loop

from ccs_core import MissingDependency
from ccs_core.kit import setting

SUPPORTED = "openai-agents>=0.20,<0.29"

Method = Callable[..., Awaitable[Any]]

_TRACKER = "server_conversation_tracker"
_WINDOW: ContextVar[Any] = getattr(
    session_module, "_current_history_window", ContextVar("ccs_no_window", default=None)
)


@cache
def check() -> None:
    def fields(cls: Any) -> set[str]:
        return {field.name for field in dataclasses.fields(cls)}

    invoker = agents.function_tool(lambda: "", name_override="probe").on_invoke_tool
    compaction = vars(OpenAIResponsesCompactionSession)
    caches = compaction["__init__"].__code__.co_names
    wanted = [
        ("FunctionTool", fields(FunctionTool), "_agent_instance"),
        ("FunctionTool", fields(FunctionTool), "_failure_error_function"),
        ("FunctionTool", fields(FunctionTool), "_use_default_failure_error_function"),
        ("FunctionTool.on_invoke_tool", dir(invoker), "_on_handled_error"),
        ("Handoff", fields(Handoff), "_agent_ref"),
        ("RunContextWrapper", fields(RunContextWrapper), "_tool_invocations"),
        ("RunContextWrapper", fields(RunContextWrapper), "_approvals"),
        ("agents.tool", dir(tool_module), "_computers_by_run_context"),
        ("agents.tool", dir(tool_module), "_ResolvedComputer"),
        ("run_single_turn", inspect.signature(run_loop.run_single_turn).parameters, _TRACKER),
        ("agents.memory.session", dir(session_module), "_session_accepts_wrapper"),
        ("OpenAIResponsesCompactionSession", compaction, "_ensure_compaction_candidates"),
        ("OpenAIResponsesCompactionSession", compaction, "_replace_underlying_session_items"),
        ("OpenAIResponsesCompactionSession", caches, "_response_id"),
        ("OpenAIResponsesCompactionSession", caches, "_session_items"),
    ]
    for owner, names, name in wanted:
        if name not in names:
            raise MissingDependency(
                f"openai-agents {agents.__version__} has no {owner}.{name}, which the guard needs. "
                f"The supported range is {SUPPORTED}."
            )


# Runs.


class OnServer(NamedTuple):
    conversation: str | None
    thread: str | None
    """The conversation, or else the response that the run goes on from."""


def on_server() -> OnServer | None:
    """Where OpenAI keeps the chat of the run that is listing its tools, if it does.

    No hook is told, so we look at the variables of the runner, which is up the stack.
    """
    frame: FrameType | None = sys._getframe()
    while frame and _TRACKER not in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
        frame = frame.f_back
    if tracker := frame and frame.f_locals.get(_TRACKER):
        conversation = tracker.conversation_id
        return OnServer(conversation, conversation or tracker.previous_response_id)
    return None


def session_of_run() -> object:
    """That of the run which is listing its tools. No hook is told of it either."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        names = (*frame.f_code.co_varnames, *frame.f_code.co_cellvars)
        if "session" in names and frame.f_globals.get("__package__", "").startswith("agents"):
            return frame.f_locals.get("session")
        frame = frame.f_back
    return None


class _NoTool:
    computer = None


def at_end(wrapper: RunContextWrapper[Any], finish: Callable[[], Awaitable[None]]) -> None:
    """No hook hears of a run that fails or is cancelled, but each disposes of its computers."""
    module: Any = tool_module
    disposer = module._ResolvedComputer(None, lambda **_: finish())
    module._computers_by_run_context.setdefault(wrapper, {})[_NoTool()] = disposer


# Agents and tools.


def neighbours(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """The agents that this one hands off to, or has as tools."""
    found: list[object] = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
    for target in agent.handoffs:
        reference = getattr(target, "_agent_ref", None)
        found.append(reference() if reference else target)
    return (other for other in found if isinstance(other, Agent))


def function_of(tool: object) -> object:
    """The user's function behind a function tool or a custom tool. None for an agent as a tool."""
    if getattr(tool, "_agent_instance", None) is not None:
        return None
    invoke = getattr(tool, "on_invoke_tool", None)
    return getattr(tool, "__wrapped__", None) or getattr(invoke, "_invoke_tool_impl", invoke)


def served_by(tool: object) -> tuple[object, str | None]:
    """An MCP tool's server, and its name there."""
    match getattr(function_of(tool), "args", None):
        case (server, served) if hasattr(server, "call_tool"):
            return server, getattr(served, "name", None)
    return None, None


def public_agent(agent: Agent[Any]) -> Agent[Any]:
    """A sandbox runs a clone, while hooks and guardrails are shown the original."""
    return getattr(agent, "_agents_public_agent", agent)


def may_pause(tool: object) -> bool:
    return bool(getattr(tool, "needs_approval", False) or getattr(tool, "_agent_instance", None))


def is_approved(wrapper: RunContextWrapper[Any], call_id: str) -> bool:
    """Whether a person approved this call, or all of some tool's. The records' keys vary."""
    approved = (getattr(record, "approved", False) for record in wrapper._approvals.values())
    return any(calls is True or call_id in (calls or ()) for calls in approved)


def call_ids(wrapper: RunContextWrapper[Any]) -> list[str]:
    """The run's tool calls so far, oldest first. Unlike the wrapper, they survive `RunState`."""
    return list(wrapper._tool_invocations)


def has_run_tools(wrapper: RunContextWrapper[Any]) -> bool:
    return any(getattr(call, "completed", False) for call in wrapper._tool_invocations.values())


def has_sdk_invoker(tool: FunctionTool) -> bool:
    """Such an invoker must stay in place: approval checks look at its type."""
    return hasattr(tool.on_invoke_tool, "_on_handled_error")


def watch_failures(
    copy: FunctionTool,
    note: Callable[[Any, Exception], None],
    words_for: Callable[[Exception], str | None],
) -> None:
    """Have a copied tool `note` each error that it hides, and survive those with `words_for`."""
    invoker: Any = copy.on_invoke_tool  # Copying a tool gives it an invoker of its own.
    handled, their_words = invoker._on_handled_error, copy._failure_error_function

    def on_handled_error(tool: FunctionTool, error: Exception, text: str, context: Any) -> None:
        note(context, error)
        handled(tool, error, text, context)

    def on_failure(context: Any, error: Exception) -> Any:
        return words_for(error) or (their_words(context, error) if their_words else None)

    invoker._on_handled_error = on_handled_error
    if not copy._use_default_failure_error_function:
        copy._failure_error_function = on_failure


# Sessions.


def takes_wrapper(session: object) -> bool:
    return session_module._session_accepts_wrapper(session)


def pass_window(patched: object, original: object) -> None:
    """Newer runners learn a store's own limit only from the very method that they called."""
    window = _WINDOW.get()
    if window is not None and window.reader is patched:
        window.reader = original


def without_window() -> AbstractContextManager[None]:
    """Keep a read of our own from being taken for the runner's."""
    return setting(_WINDOW, None)


VALIDATED_POP = "_pop_item_with_validation"
"""What a newer `EncryptedSession` calls on a `SQLiteSession`, in place of `pop_item`."""


def decrypted(layer: Any, items: list[Any]) -> list[Any]:
    """Stored items as an `EncryptedSession` shows them. Other layers change nothing."""
    unwrap = getattr(type(layer), "_unwrap_valid_items", None)
    return unwrap(layer, items) if unwrap else items


def foreign_items(layer: Any, items: list[Any]) -> int:
    """How many an `EncryptedSession` can't open, however young they are."""
    if not encrypts(layer):
        return 0
    timeless = object.__new__(type(layer))
    vars(timeless).update(vars(layer), ttl=None)
    return len(items) - len(decrypted(timeless, items))


def unreadable_rows(storage: Any) -> int:
    """A `SQLiteSession` skips a row that is not JSON."""
    path = Path(str(getattr(storage, "db_path", ":memory:")))
    if not (hasattr(storage, "messages_table") and path.is_file()):
        return 0
    table = storage.messages_table.replace('"', '""')
    query = f'SELECT count(*) FROM "{table}" WHERE session_id = ? AND NOT json_valid(message_data)'
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as connection:
        return int(connection.execute(query, [storage.session_id]).fetchone()[0])
    return 0


def encrypts(session: object) -> bool:
    return hasattr(type(session), "_unwrap_valid_items")


def branch(storage: Any) -> str:
    """Each branch of an `AdvancedSQLiteSession` is a history of its own."""
    return getattr(storage, "_current_branch_id", "")


def conversation_id(storage: OpenAIConversationsSession) -> str | None:
    return storage._session_id


def sqlalchemy_table(storage: Any) -> tuple[Any, str] | None:
    """The URL and the table of an `SQLAlchemySession`, whose module may not be importable."""
    if any(cls.__name__ == "SQLAlchemySession" for cls in type(storage).__mro__):
        return storage._engine.url, storage._messages.name
    return None


def sqlalchemy_engine(storage: Any) -> Any:
    return storage._engine


def sqlalchemy_messages(storage: Any) -> Any:
    return storage._messages


def last_response_id(layer: OpenAIResponsesCompactionSession) -> str | None:
    return layer._response_id


def intercept_compaction(
    layer: OpenAIResponsesCompactionSession,
    around: Callable[[Any, Any, Method], Awaitable[None]],
    replace: Callable[[list[Any]], Awaitable[None]],
) -> None:
    """Call `around(args, wrapper, proceed)` for each compaction, and `replace` for its result."""
    # Where there is an inner method, `EncryptedSession` goes straight to it.
    entry = "_run_compaction" if hasattr(layer, "_run_compaction") else "run_compaction"
    compact, candidates = getattr(layer, entry), layer._ensure_compaction_candidates
    wants_wrapper = "wrapper" in inspect.signature(compact).parameters

    async def run_compaction(args: Any = None, *, wrapper: Any = None, **more: Any) -> None:
        more |= {"wrapper": wrapper} if wants_wrapper else {}
        await around(args, wrapper, lambda changed: compact(changed, **more))

    def uncached_candidates(*args: Any, **kwargs: Any) -> Any:
        layer._session_items = None  # The cache knows nothing of other session objects.
        return candidates(*args, **kwargs)

    async def replace_items(*, output_items: list[Any], **_: object) -> None:
        await replace(output_items)

    vars(layer)[entry] = run_compaction
    vars(layer)["_ensure_compaction_candidates"] = uncached_candidates
    vars(layer)["_replace_underlying_session_items"] = replace_items


def intercept_native_compaction(storage: Any, around: Callable[[Method], Awaitable[bool]]) -> None:
    """Newer SQL stores replace a checked suffix in one transaction. Pass that to `around`."""
    if not hasattr(type(storage), "_get_compaction_snapshot"):
        return
    read = storage._get_compaction_snapshot

    @wraps(read)
    async def read_snapshot(*args: Any, **kwargs: Any) -> Any:
        snapshot = await read(*args, **kwargs)

        async def replace_suffix(start: int, items: list[Any]) -> bool:
            return await around(lambda: snapshot.replace_suffix(start, items))

        return snapshot and dataclasses.replace(snapshot, replace_suffix=replace_suffix)

    vars(storage)["_get_compaction_snapshot"] = read_snapshot
