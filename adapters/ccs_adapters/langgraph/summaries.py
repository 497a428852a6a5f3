"""A node that replaces messages by a summary, recorded for the doctor.

It often runs before a turn's first model call, so no two prompts of one run show what it dropped.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command


class Summary(NamedTuple):
    dropped: list[str]
    left: list[str]


def summary_in(state: Any, result: Any) -> Summary | None:
    """None unless the node's result removes messages, and has a new one or a `summary` field."""
    if isinstance(result, list) and len(result) == 1:  # A node's chunks, if it was streamed.
        (result,) = result
    update = result.update if isinstance(result, Command) else result
    if not (isinstance(update, dict) and isinstance(written := update.get("messages"), list)):
        return None
    if not (removed := {one.id for one in written if isinstance(one, RemoveMessage)}):
        return None
    held = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    old = [one for one in held or () if isinstance(one, BaseMessage)]
    try:
        given = convert_to_messages(one for one in written if not isinstance(one, RemoveMessage))
    except (ValueError, NotImplementedError):  # The channel will say what is wrong with it.
        return None
    old_ids, given_ids = ({one.id for one in some} for some in (old, given))
    fields = [str(getattr(v, "summary", v)) for name, v in update.items() if "summary" in name]
    if not (fields or given_ids - old_ids):
        return None
    going = old_ids if REMOVE_ALL_MESSAGES in removed else removed
    dropped = [str(one.text) for one in old if one.id in going - given_ids and one.text]
    left = [str(one.text) for one in (*given, *(one for one in old if one.id not in going))]
    return Summary(dropped, [*fields, *left]) if dropped else None
