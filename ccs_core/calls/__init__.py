"""What every adapter shares: before a model call, and around a tool call.

A model knows only what is in its prompt, which is less than what its tools have read. So its view
moves in turns. Each tool call starts from a fork of what the model had seen, and what the call saw
counts only once its result is sent:

    model call 1                        the model has seen nothing
      read("plan"), write("plan", …)    in one turn, so the read can't vouch for the write
    model call 2                        now it has seen "plan"

A `Guard` holds the options of one `coherent(...)`, and makes a `GuardedAgent` for each agent in
each conversation. `before_model_call` ends a turn (`turns`) and returns any `notices`.
`tool_call` makes the fork, and turns a `Conflict` into words for the model.
"""

from ccs_core.calls.agent import GuardedAgent
from ccs_core.calls.guard import Guard, GuardOptions
from ccs_core.calls.memory_tools import MemoryTool, Prefix, memory_tools
from ccs_core.calls.tool_call import ToolCall

__all__ = [
    "Guard",
    "GuardOptions",
    "GuardedAgent",
    "MemoryTool",
    "Prefix",
    "ToolCall",
    "memory_tools",
]
