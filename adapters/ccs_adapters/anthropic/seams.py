"""Every private part of the SDK that the adapter touches.

A tool is told nothing of who calls it. The runner that does is a few frames up the stack.
"""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import anthropic
from anthropic.lib.tools import _beta_runner

from ccs_core import MissingDependency

SUPPORTED = "anthropic>=2.25,<3"

_RUNS_A_TOOL = "_run_tool"


class Caller(NamedTuple):
    runner: object
    call_id: str
    messages: Sequence[Mapping[str, Any]]
    """The whole conversation so far."""


@cache
def check() -> None:
    for name in ("BaseSyncToolRunner", "BaseAsyncToolRunner"):
        method = getattr(getattr(_beta_runner, name, None), _RUNS_A_TOOL, None)
        takes_the_call = method and "tool_use" in inspect.signature(method).parameters
        if not (takes_the_call and hasattr(_beta_runner, "BetaMessageThread")):
            raise MissingDependency(
                f"anthropic {anthropic.__version__} has no {name}.{_RUNS_A_TOOL} on a thread, "
                f"which the guard needs. The supported range is {SUPPORTED}."
            )


def caller() -> Caller | None:
    """None if the app calls the tool from a loop of its own."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == _RUNS_A_TOOL and frame.f_globals is vars(_beta_runner):
            runner = frame.f_locals["self"]
            return Caller(runner, frame.f_locals["tool_use"].id, runner._thread.messages)
        frame = frame.f_back
    return None
