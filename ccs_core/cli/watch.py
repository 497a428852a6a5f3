"""`ccs watch`."""

import json
import signal
import threading
from pathlib import Path

import click

from ccs_core import CoherenceAdapterCore, CoherentVolume, Record, Watcher
from ccs_core.cli.opening import managed_option, volume_url_option
from ccs_core.cli.output import json_option, say, when
from ccs_core.files.volume import files_of
from ccs_core.views.stale import renamed_to


@click.command()
@click.option("--root", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".",
              help="The volume's folder. Default: the working folder.")  # fmt: skip
@managed_option
@volume_url_option
@click.option("--poll", is_flag=True, help="Poll, as a network disk needs.")
@click.option("--interval", default=2.0, show_default=True, help="Seconds between polls.")
@click.option("--once", is_flag=True, help="Look once, and exit.")
@json_option
def watch(
    root: Path,
    managed: tuple[str, ...],
    url: str | None,
    poll: bool,
    interval: float,
    once: bool,
    as_json: bool,
) -> None:
    """Record outside edits of memory files as they happen, so that agents are told."""

    def show(change: Record) -> None:
        files = files_of(volume)
        name = None if change.exists else renamed_to(files.engine, files.folder.key(change.key))
        if as_json:
            fields = {"path": change.key, "version": change.version, "exists": change.exists}
            fields |= {"renamed_to": name} if name else {}
            click.echo(json.dumps({**fields, "at": change.at}))
        else:
            verb = "changed" if change.exists else f"renamed to {name!r}" if name else "deleted"
            say(f"{when(change.at)} {change.key!r} {verb}: version {change.version}")

    core = None if url is None else CoherenceAdapterCore(url)
    volume = CoherentVolume(root, managed or "**", core=core)
    watcher = Watcher(volume, show, interval=interval, poll=poll)
    if once:
        watcher.check()
        return
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with watcher:
        say(f"Watching {volume.root}. Stop with Ctrl-C.", err=True)
        while not stop.wait(0.5):  # Windows can't interrupt an endless wait.
            pass
