"""Programs written against a release keep working: no public name or parameter goes away.

After adding to the interface, run `python -m tests.compatibility.test_public_names`.
"""

import dataclasses
import importlib
import inspect
import tempfile
from pathlib import Path

import click

from ccs_core import CoherentVolume
from ccs_core.calls import GuardOptions, memory_tools
from ccs_core.calls.volume_tools import volume_tools
from ccs_core.cli import main
from ccs_core.diagnose.audit import Audit, Discrepancy
from ccs_core.protocol.records import Event, Notice, Refusal
from ccs_core.stores.guarded import GuardedStore
from ccs_core.views.lease import Lease
from ccs_core.views.transactions import Snapshot, Transaction

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = [
    "ccs_core",
    "ccs_core.calls",
    "ccs_core.conformance",
    "ccs_core.diagnose.export",
    "ccs_core.diagnose.replay",
    "ccs_core.diagnose.spans",
    *(f"ccs_adapters.{name}" for name in ("autogen", "crewai", "langgraph", "openai_agents")),
    *(f"ccs_adapters.{name}" for name in ("autogen_classic", "google_adk", "mem0", "pydantic_ai")),
    "ccs_adapters.anthropic",
]
BUILT_BY_USERS = {
    *("CCSStore", "CoherenceAdapterCore", "CoherenceMiddleware", "CoherentVolume", "Driver"),
    *("Guard", "Limits", "Retention", "Watcher"),
    *("Coherence", "CoherencePlugin"),
}
# Reached through a public call, and not exported by name.
RETURNED = [Audit, Discrepancy, Event, GuardedStore, Lease, Notice, Refusal, Snapshot, Transaction]
# Their other members serve this package's own adapters.
ONLY = {
    "Coherence": set(),
    "CoherencePlugin": set(),
    "Guard": {"agent", "check_tools"},
    "GuardedAgent": {
        "before_model_call",
        "abefore_model_call",
        "tool_call",
        "begin_run",
        "end_run",
        "aend_run",
    },
    "ToolCall": {"refusal", "with_refusal", "begin", "abegin", "make_current", "finish", "afinish"},
}


def parameters(name, function):
    """One line for each, so that adding an optional one changes no line."""
    yield f"{name}()"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            named = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            bare = parameter.replace(annotation=parameter.empty)
            yield f"{name}({'' if named else f'{place}: '}{bare})"


def members(name, cls):
    if issubclass(cls, BaseException):
        bases = ", ".join(base.__name__ for base in cls.__bases__)
        yield f"{name}({bases}) {getattr(cls, 'code', '')}".strip()
        return
    if dataclasses.is_dataclass(cls) and cls.__name__ not in ONLY:
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(cls))
    for owner in cls.__mro__:
        if owner.__module__.startswith("ccs_"):
            for member in vars(owner):
                if not member.startswith("_") and member in ONLY.get(cls.__name__, [member]):
                    found = inspect.getattr_static(cls, member)
                    full = f"{name}.{member}"
                    yield from parameters(full, found) if inspect.isfunction(found) else [full]
    if cls.__name__ in BUILT_BY_USERS:
        yield from parameters(name, cls)


def commands(name, command):
    yield name
    for parameter in command.params:
        yield f"{name} {'/'.join(parameter.opts)}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for sub in command.list_commands(context):
            yield from commands(f"{name} {sub}", command.get_command(context, sub))


def interface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found, full = getattr(module, name), f"{module.__name__}.{name}"
            yield full
            if inspect.isclass(found):
                yield from members(full, found)
            elif inspect.isfunction(found):
                yield from parameters(full, found)
    for cls in RETURNED:
        yield from members(cls.__name__, cls)
    with tempfile.TemporaryDirectory() as root:
        file_tools = volume_tools(CoherentVolume(root))
    for tool in file_tools:
        yield from parameters(f"MCP tool {tool.name}", tool.run)
    yield from (f"coherent option {option}" for option in GuardOptions.__annotations__)
    for tool in memory_tools():
        yield from parameters(f"tool {tool.name}", tool.run)
    yield from commands("ccs", main)


def test_nothing_pinned_is_gone_or_changed():
    assert set(PINNED.read_text().splitlines()) - set(interface()) == set()


def test_nothing_is_public_by_accident():
    assert set(interface()) - set(PINNED.read_text().splitlines()) == set()


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted({*interface(), *PINNED.read_text().splitlines()})) + "\n")
