"""The conformance suite: the ways memory is lost, run on a real framework through its `Driver`."""

from ccs_core.conformance.driver import Driver, Memory, NotApplicable, Role
from ccs_core.conformance.model import Call, Message, Prompt, ScriptedModel
from ccs_core.conformance.runner import check

__all__ = [
    "Call",
    "Driver",
    "Memory",
    "Message",
    "NotApplicable",
    "Prompt",
    "Role",
    "ScriptedModel",
    "check",
]
