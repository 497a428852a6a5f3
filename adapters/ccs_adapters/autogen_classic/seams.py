"""Every private part of classic AutoGen that the adapter touches, and how its releases differ."""

import inspect
from collections.abc import Iterator
from typing import Any

import autogen
from autogen import ConversableAgent, GroupChat, GroupChatManager

from ccs_core.kit import require_supported, stock

MODEL_CALL = "_generate_oai_reply_from_client"
"""Gets the prompt after every hook and transform, system message included."""


def check() -> None:
    parts = {ConversableAgent: (MODEL_CALL, "execute_function", "a_execute_function")}
    require_supported("autogen", autogen.__version__, "0.2.35", "0.15", parts)


def is_pattern(thing: object) -> bool:
    return stock.is_a(thing, "autogen.", "Pattern")


def is_helper(agent: object) -> bool:
    """Teachability's analyzer, whose replies become memos and so must hold nothing of ours."""
    return stock.is_a(agent, "autogen.", "TextAnalyzerAgent")


def agents_in(target: Any) -> list[Any]:
    """Those of an agent, a group or a queue of chats, down through groups and nested chats."""
    found: dict[int, Any] = {}
    waiting = [target]
    while waiting:
        one = waiting.pop(0)
        if isinstance(one, GroupChat) or is_pattern(one):
            waiting += [*one.agents, getattr(one, "user_agent", None)]
        elif isinstance(one, ConversableAgent) and id(one) not in found and not is_helper(one):
            found[id(one)] = one
            waiting += [one.groupchat] if isinstance(one, GroupChatManager) else []
            waiting += _nested_chats_of(one)
        elif isinstance(one, list):
            chats = [chat for chat in one if isinstance(chat, dict)]
            waiting += [chat.get(side) for chat in chats for side in ("sender", "recipient")]
    return list(found.values())


def _nested_chats_of(agent: Any) -> Iterator[Any]:
    """`register_nested_chats` keeps its queue only in a closure."""
    for function in (entry["reply_func"] for entry in agent._reply_func_list):
        names = getattr(getattr(function, "__code__", None), "co_freevars", ())
        if "chat_queue" in names:
            yield function.__closure__[names.index("chat_queue")].cell_contents


def schemas_of(agent: Any) -> dict[str, Any]:
    """The tools that its model is offered, with the JSON Schema of each one's arguments."""
    config = agent.llm_config or {}
    offered = [*(tool["function"] for tool in config.get("tools") or ())]
    offered += config.get("functions") or ()
    return {one["name"]: (one.get("parameters") or {}).get("properties", {}) for one in offered}


def functions_of(agent: Any) -> dict[str, Any]:
    """Those that it runs. Since 0.7 an agent also holds those that it asks for."""
    held = {tool.name: tool.func for tool in getattr(agent, "tools", ())}
    return held | {name: getattr(f, "_origin", f) for name, f in agent.function_map.items()}


def memo_stores_of(agent: Any) -> list[Any]:
    """An agent knows its `Teachability` only by that one's hook."""
    hooks = agent.hook_lists.get("process_last_received_message", ())
    owners = (getattr(hook, "__self__", None) for hook in hooks)
    return [one.memo_store for one in owners if stock.is_a(one, "autogen.", "Teachability") and one]


def as_written(function: Any) -> Any:
    """Under AutoGen's wrappers. The one that a group adds has the function only in its closure."""
    function = inspect.unwrap(function)
    if "_modify_context_variables_param" in getattr(function, "__qualname__", ""):
        return as_written(inspect.getclosurevars(function).nonlocals["f"])
    return function
