"""From a command's arguments to an open ledger and a key."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.cli.output import json_option
from ccs_core.ledger.retention import KEEP_ALL
from ccs_core.ledger.urls import default_url, named_url, open_ledger
from ccs_core.protocol.values import check_key
from ccs_core.sources.source import OWN_STORE

url_option = click.option("--url", help="The ledger. Default: CCS_URL, else .ccs/ledger.db.")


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


def find_key(core: CoherenceAdapterCore, name: str) -> str:
    """A key, or the item of a wrapped store that goes by this name, such as a file's path."""
    ledger = core.engine.ledger
    check_key(name, core.engine.policy.limits)
    candidates = [name, OWN_STORE + name, *(prefix + name for prefix in ledger.source_prefixes())]
    written = {status.key for status in ledger.statuses(candidates) if status.version}
    found = sorted(written or {key for key in candidates if ledger.refusals.of(key)})
    if name in found or len(found) == 1:
        return name if name in found else found[0]
    if found:
        raise InvalidInput(f"{name!r} is in several stores. Name one of: {', '.join(found)}.")
    raise InvalidInput(f"{core.url} has no key {name!r}. `ccs status` lists its keys.")
