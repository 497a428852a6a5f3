"""What every adapter shares: before a model call, and around a tool call."""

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
