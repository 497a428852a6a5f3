"""Every private part of ADK that the adapter touches."""

import sys
from inspect import signature
from pathlib import Path
from typing import Any

from google.adk import __version__
from google.adk.agents.invocation_context import InvocationContext
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session

from ccs_core.kit import require_supported, stock


def check() -> None:
    parts = {
        BasePlugin: ("on_run_error_callback", "on_tool_error_callback"),
        InvocationContext: ("is_aborted",),
    }
    require_supported("google-adk", __version__, "2.17.1", "3", parts)


def is_a(thing: object, *classes: str) -> bool:
    return stock.is_a(thing, "google.adk", *classes)


def place_of(service: Any) -> dict[str, Any]:
    """What tells a service's storage from any other, for `claim_storage`."""
    if is_a(service, "BufferedSessionService"):
        return place_of(service._delegate)
    if is_a(service, "FileArtifactService"):
        return {"path": service.root_dir}
    if is_a(service, "SqliteSessionService"):
        return _file(service._db_path)
    if is_a(service, "DatabaseSessionService"):
        url = service.db_engine.url
        if url.get_backend_name() == "sqlite":
            return _file(url.database)
        return {
            "name": f"adk:{url.get_backend_name()}/{url.database}",
            "server": "A DatabaseSessionService",
        }
    if is_a(service, "InMemorySessionService", "InMemoryArtifactService"):
        return {}
    kind = type(service).__name__  # Its items' names have the app's in them.
    return {"name": f"adk:{kind}/{getattr(service, 'bucket_name', '')}", "server": f"A {kind}"}


def _file(name: str | None) -> dict[str, Any]:
    return {"path": Path(name)} if name and ":memory:" not in name else {}


def take_events(session: Session, newer: Session) -> None:
    """The runner holds `session`, and a database checks its private marker at each event."""
    session.events = newer.events
    session.last_update_time = newer.last_update_time
    session.__pydantic_private__ = newer.__pydantic_private__


def is_adk_looking() -> bool:
    """ADK reads state to merge events and to start an `AgentTool`. That is nobody's read."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("google.adk.")


def context_parameter(tool: Any) -> str:
    return str(getattr(tool, "_context_param_name", "tool_context"))


def can_see_state(tool: Any, context: Any) -> bool:
    """A callback or another plugin gets the call's context too, and may hand it to the tool."""
    run = context._invocation_context
    callbacks = (getattr(run.agent, f"{when}_tool_callback", None) for when in ("before", "after"))
    if any(callbacks) or len(run.plugin_manager.plugins) > 1:
        return True
    is_plain_function = type(tool).__name__ == "FunctionTool"
    return not is_plain_function or context_parameter(tool) in signature(tool.func).parameters


def folder_of(tool: Any) -> Path | None:
    """For a tool of `EnvironmentToolset`, or that toolset, if it works on this machine."""
    environment = getattr(tool, "_environment", None)
    return (
        environment.working_dir if environment and is_a(environment, "LocalEnvironment") else None
    )


def langchain_tool_in(tool: Any) -> Any:
    return getattr(tool, "_langchain_tool", None)


def name_on_server(tool: Any) -> str:
    return str(tool.raw_mcp_tool.name)
