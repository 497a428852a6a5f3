"""The `ccs` command. Other packages add subcommands under the entry point group `ccs.commands`."""

import sys
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

import click

from ccs_core.cli.output import take_any_character
from ccs_core.protocol.errors import CoherenceError

_MODULES = {
    "conformance": ("conformance",),
    "coverage": ("coverage",),
    "doctor": ("doctor", "undo"),
    "health": ("health",),
    "incidents": ("export", "replay", "report"),
    "ledger": ("audit", "backup", "copy", "status"),
    "run": ("run",),
    "values": ("diff", "history", "refused", "restore", "show"),
    "watch": ("watch",),
}
_BUILT_IN = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    """Loads only the command that is run, so that none pays for another's imports."""

    def main(self, *args: Any, **options: Any) -> Any:
        """On Windows click would expand `*` and `%X%` in keys, patterns and scripts' arguments."""
        return super().main(*args, **{"windows_expand_args": False, **options})

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_BUILT_IN, *entry_points(group="ccs.commands").names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name in _BUILT_IN:
            return resolve_name(f"ccs_core.cli.{_BUILT_IN[cmd_name]}:{cmd_name}")
        return next((e.load() for e in entry_points(group="ccs.commands", name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CoherenceError as error:
            from ccs_core.cli.output import fail

            fail(ctx, error)


@click.group(cls=_Commands)
@click.version_option(package_name="ccs-adapters")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Look into, repair and test the guard on your agents' shared memory."""
    if ctx.invoked_subcommand != "run":  # There the streams are the script's, until it ends.
        take_any_character(sys.stdout, sys.stderr)
