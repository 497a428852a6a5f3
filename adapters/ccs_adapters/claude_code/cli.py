"""`ccs claude-code`."""

import sys
from pathlib import Path

import click

from ccs_adapters.claude_code import hook as hooks
from ccs_adapters.claude_code import install as settings
from ccs_adapters.claude_code.config import guarded_roots
from ccs_core.cli.output import say

_project = click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="Default: the working folder.",
)


@click.group("claude-code")
def claude_code() -> None:
    """Guard memory files in Claude Code, with hooks."""


@claude_code.command()
@_project
@click.option("--managed", multiple=True, metavar="PATTERN", help="The project's memory files.")
@click.option("--folder", "folders", multiple=True, metavar="DIR",
              help="Also guard every file in this folder, which may be anywhere.")  # fmt: skip
@click.option("--shared", is_flag=True,
              help="Use settings.json, for a team that has ccs on its PATH.")  # fmt: skip
def install(
    project: Path, managed: tuple[str, ...], folders: tuple[str, ...], shared: bool
) -> None:
    """Add the hooks to the project's settings. What is there is kept."""
    _report(settings.install(project, list(managed), list(folders), shared=shared))
    for root, patterns in guarded_roots(project).items():
        say(f"Guarded in {root}: {', '.join(patterns)}")
    say("Also guarded: auto memory, and your own CLAUDE.md, rules and subagents' memory.")


@claude_code.command()
@_project
def uninstall(project: Path) -> None:
    """Take the hooks out again. The files' history stays in the ledger."""
    _report(settings.uninstall(project))


@claude_code.command()
def hook() -> None:
    """Answer one hook event from stdin. Claude Code runs this."""
    sys.exit(hooks.main())


def _report(changed: list[Path]) -> None:
    say("\n".join(f"Wrote {path}" for path in changed) or "Nothing to change.")
