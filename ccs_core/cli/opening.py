"""From a command's arguments to an open ledger."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.cli.output import json_option
from ccs_core.ledger import FOLDER
from ccs_core.ledger.retention import KEEP_ALL
from ccs_core.ledger.urls import default_url, named_url, open_ledger


def as_url(_ctx: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    """A ledger may be named by its file, or by the project's folder."""
    if given is None or "://" in given or not os.path.exists(path := os.path.expanduser(given)):
        return given
    if os.path.isdir(path):
        folder = Path(path).resolve()
        return default_url(folder.parent if folder.name == FOLDER else folder)
    return f"sqlite:///{os.path.abspath(path)}"


url_option = click.option(
    "--url",
    callback=as_url,
    help="The ledger, its file or its project. Default: CCS_URL, else .ccs/ledger.db.",
)

managed_option = click.option(
    "--managed",
    multiple=True,
    metavar="PATTERN",
    help="Default: all but secrets and ignored files.",
)
volume_url_option = click.option(
    "--url", callback=as_url, help="The ledger. Default: CCS_URL, or else the folder's own."
)


def open_core(url: str | None, *, create: bool = False) -> CoherenceAdapterCore:
    """Unless asked to, a command never makes a ledger: that would hide a mistyped path."""
    if not create:
        open_ledger(
            named_url(url) or default_url(), retention=KEEP_ALL, timeout=30, create=False
        ).close()
    # The application's retention is not known here, so a command must not apply the default one.
    return CoherenceAdapterCore(url, retention=KEEP_ALL)


def with_core(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the open core as the first argument, in place of `url`."""

    @wraps(command)
    def run(url: str | None, **arguments: Any) -> None:
        with open_core(url) as core:
            command(core, **arguments)

    return run


def ledger_command(function: Callable[..., None]) -> click.Command:
    """A command that also takes `--json` and `--url`. Its function gets the open core first."""
    command = click.command()(with_core(function))
    return url_option(json_option(command))


def users_function(name: str) -> Callable[..., Any]:
    """From `module:function`, where the module may be in the working folder."""
    sys.path.append(os.getcwd())
    try:
        found: Callable[..., Any] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"{name!r} can't be loaded: {error}") from None
    if not callable(found):
        raise InvalidInput(f"{name!r} is not a function.")
    return found
