"""`ccs coverage`."""

import asyncio
import inspect
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ccs_core import InvalidInput
from ccs_core.cli.output import json_option, say, say_json
from ccs_core.coverage import announce, entrances
from ccs_core.coverage.report import Coverage


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="MODULE:OBJECT...")
@click.option("--strict", is_flag=True, help="Also fail on what we can't see into.")
@json_option
def coverage(targets: Sequence[str], strict: bool, as_json: bool) -> None:
    """Say what the line guards. Exits with 1 if that is nothing, or leaves out known state.

    OBJECT is a crew, team, agent, graph, store or session, or a function that returns one.
    """
    announce.listeners.append(lambda _: None)  # We print it ourselves.
    try:
        with redirect_stdout(sys.stderr):
            found = [_coverage_of(name) for name in targets]
    finally:
        announce.listeners.pop()
    together = Coverage("", [entry for one in found for entry in one])
    ok = together.ok and (not strict or all(entry.guarded for entry in together))
    if as_json:
        say_json({"ok": ok, "targets": [one.to_dict() for one in found]})
    else:
        say("\n\n".join(map(str, found)))
    sys.exit(not ok)


def _coverage_of(name: str) -> Coverage:
    try:
        target = _load(name)
        if _adapter_for(target) is None and callable(target):
            target = target()
            target = asyncio.run(target) if inspect.iscoroutine(target) else target
        if _adapter_for(target) is None and callable(getattr(target, "crew", None)):  # `@CrewBase`.
            target = target.crew()
    except (Exception, SystemExit) as error:
        raise InvalidInput(f"{name!r} can't be loaded: {type(error).__name__}: {error}") from error
    if (adapter := _adapter_for(target)) is None:
        raise InvalidInput(
            f"{name!r} is of the type {type(target).__name__}, which no adapter takes."
        )
    found: Coverage = import_module(adapter).coverage(target)
    return found


def _load(name: str) -> Any:
    module, _, path = name.rpartition(":")
    if not (module and path):
        raise ValueError("name it as module:object, or file.py:object")
    sys.path.insert(0, os.getcwd())
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).absolute().parent))
        module = Path(module).stem
    return reduce(getattr, path.split("."), import_module(module))


def _adapter_for(target: object) -> str | None:
    if isinstance(target, type):  # Its metaclass may be the framework's.
        return None
    modules = [f"{kind.__module__}." for kind in type(target).__mro__]
    for one in entrances.installed():
        if any(module.startswith(f"{name}.") for module in modules for name in one.packages):
            return one.adapter
    return None
