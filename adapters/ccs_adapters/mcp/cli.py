"""`ccs mcp`."""

from pathlib import Path

import click

from ccs_core import CoherenceAdapterCore, CoherentVolume
from ccs_core.cli.opening import managed_option, volume_url_option
from ccs_core.protocol.values import check_label


@click.command()
@click.option("--root", required=True, type=click.Path(file_okay=False, path_type=Path),
              help="The folder of memory files. It is made if it is missing.")  # fmt: skip
@managed_option
@volume_url_option
@click.option("--name", default="mcp", show_default=True, help="What others see as the writer.")
@click.option("--session", help="Save the view under this name, so that it survives a restart.")
@click.option("--merge", is_flag=True, help="Merge a stale write when the changes don't overlap.")
def mcp(
    root: Path,
    managed: tuple[str, ...],
    url: str | None,
    name: str,
    session: str | None,
    merge: bool,
) -> None:
    """Serve a folder of memory files to an MCP client, on stdin and stdout."""
    from ccs_adapters.mcp.server import build_server

    check_label("--name", name)
    volume = CoherentVolume(
        root,
        managed or "**",
        core=None if url is None else CoherenceAdapterCore(url),
        on_stale_write="merge" if merge else "raise",
    )
    build_server(volume, name, session).run("stdio")
