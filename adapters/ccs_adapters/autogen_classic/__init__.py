"""Classic AutoGen, the one with `ConversableAgent`: `manager = coherent(manager)`.

One agent's model asks for a tool, and another agent runs it. So each agent is patched for both
parts (`agents`), and the call is judged by the view of the one that asked (`speakers`).
"""

from ccs_core import MissingDependency

try:
    import autogen  # noqa: F401
except ImportError as error:
    raise MissingDependency(
        f"Classic AutoGen is not installed ({error}). The autogen extra leaves the choice to you: "
        'pip install "autogen>=0.14,<0.15", or pip install pyautogen==0.2.35'
    ) from error

from ccs_adapters.autogen_classic.covered import coverage
from ccs_adapters.autogen_classic.wrap import coherent, memory_tools

__all__ = ["coherent", "coverage", "memory_tools"]
