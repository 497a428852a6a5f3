"""The adapter's two public functions."""

from typing import TypeVar, Unpack

from google.adk.apps import App
from google.adk.runners import Runner
from google.adk.tools.function_tool import FunctionTool

from ccs_adapters.google_adk.covered import check_tools, coverage, plugin_of, plugins_of
from ccs_adapters.google_adk.plugin import CoherencePlugin
from ccs_adapters.google_adk.services import guard_services
from ccs_core import CoherenceAdapterCore, calls
from ccs_core.calls import GuardOptions
from ccs_core.kit import announce, require_one_ledger

T = TypeVar("T", App, Runner)


def coherent(target: T, **options: Unpack[GuardOptions]) -> T:
    """Guard an app or a runner in place, with all its agents and services, and return it."""
    first, ours = plugin_of(target), CoherencePlugin(**options)
    check_tools(target.agent if isinstance(target, Runner) else target.root_agent, ours.guard)
    if first:
        if ours.guard.given_core:
            require_one_ledger("This app", first.guard.core.engine, ours.guard.core.engine)
        first.guard, ours = first.guard.combined(ours.guard), first
    else:
        plugins_of(target).insert(0, ours)
    if isinstance(target, Runner):
        guard_services(target.artifact_service, target.memory_service, ours.guard)
    announce(ours.guard, coverage(target))
    ours.is_announced = True
    return target


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: calls.Prefix = ""
) -> list[FunctionTool]:
    """Tools to read, write, append, edit, forget and list the keys that start with `prefix`."""
    return [FunctionTool(tool.arun) for tool in calls.memory_tools(core, prefix=prefix)]
