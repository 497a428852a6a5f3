"""Printing. Keys, names and values come from agents, so none may act on the terminal."""

import base64
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from io import TextIOWrapper
from textwrap import indent
from typing import NoReturn

import click

from ccs_core import CoherenceError

_SPOOLED_BYTES = 8_000_000
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _note_json_flag(ctx: click.Context, _: click.Parameter, value: bool) -> bool:
    ctx.meta["ccs.json"] = value
    return value


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_note_json_flag, help="Print JSON."
)


def _escaped(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def take_any_character(*streams: object) -> None:
    """Windows gives a pipe its local code page."""
    for stream in streams if sys.platform == "win32" else ():
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def say(text: str, *, err: bool = False) -> None:
    click.echo(_escaped(text), err=err)


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, default=_jsonable))


def say_json_reversed(fields: Mapping[str, object], name: str, entries: Iterable[object]) -> None:
    """As `say_json` prints `fields` and the list `name`, last entry first. Few stay in memory."""
    from tempfile import SpooledTemporaryFile  # Slow to import, and rarely needed.

    with SpooledTemporaryFile(_SPOOLED_BYTES) as spool:
        spans = []
        for entry in entries:
            text = indent(json.dumps(entry, indent=2, default=_jsonable), "    ")
            spans.append((spool.tell(), spool.write(text.encode())))
        click.echo(json.dumps({**fields, name: []}, indent=2).removesuffix("]\n}"))
        for start, size in reversed(spans):
            spool.seek(start)
            click.echo(spool.read(size).decode() + ("," if start else ""))
        click.echo("  ]\n}")


def say_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = ("" if cell is None else _escaped(str(cell)).replace("\n", "\\n") for cell in row)
        table.add_row(*map(Text, cells))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # One line for each row, for grep.
    console.print(Text(_escaped(title if table.rows else f"{title}: none"), style="bold"))
    if table.rows:
        console.print(table)


def when(seconds: float | None) -> str:
    return "" if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%SZ}"


def fail(ctx: click.Context, error: CoherenceError) -> NoReturn:
    if ctx.meta.get("ccs.json"):
        say_json({"error": {"code": error.code, "message": str(error)}})
    say(f"Error: {error}", err=True)
    ctx.exit(2)


def _jsonable(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    dump = getattr(value, "model_dump", None)
    return dump(mode="json") if dump else str(value)
