"""An incident as JSON Lines: a header, its records, and a last line that counts them."""

import base64
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ccs_core.diagnose.events import component
from ccs_core.diagnose.export_reader import FORMAT
from ccs_core.diagnose.incident import Content, Incident, capture
from ccs_core.diagnose.selection import Selection
from ccs_core.protocol.errors import InvalidInput

if TYPE_CHECKING:
    from ccs_core.core import CoherenceAdapterCore

__all__ = ["export"]


def export(
    core: "CoherenceAdapterCore",
    path: str | os.PathLike[str],
    *,
    values: bool = False,
    keys: Sequence[str] = (),
    runs: Sequence[str] = (),
    since: float | None = None,
    until: float | None = None,
) -> int:
    """Write the trace, or a part of it, to a file. Returns the number of events.

    Without `values`, the file has no value, no prompt text and no hash of either.
    """
    ledger = core.engine.ledger
    until = math.inf if until is None else until
    selection = Selection(keys=keys, runs=runs, since=since or 0, until=until)
    incident = capture(ledger, selection, values=values)
    save(path, lines(incident))
    return len(incident.trace)


def save(path: str | os.PathLike[str], parts: Iterable[str]) -> None:
    """All of the file or none, and private to its owner, as the ledger is."""
    target = Path(os.path.realpath(path))
    in_place = target.exists() and not target.is_file()  # A pipe or a device must stay one.
    draft = target if in_place else target.with_name(f".{target.name}-{os.urandom(4).hex()}")
    try:
        number = os.open(draft, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        with open(number, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.writelines(parts)
        if not in_place:
            draft.replace(target)
    except OSError as error:
        raise InvalidInput(f"Can't write {os.fspath(path)}: {error.strerror}.") from error
    finally:
        if not in_place:
            with suppress(OSError):
                draft.unlink()


def lines(incident: Incident) -> Iterator[str]:
    count = 0
    yield _line("ccs-export", {"format": FORMAT, "values": incident.has_values})
    for type_, fields in _records(incident):
        count += 1
        yield _line(type_, fields)
    yield _line("end", {"records": count})


def _records(incident: Incident) -> Iterator[tuple[str, dict[str, Any]]]:
    for event in incident.trace:
        labelled = {"kind": event.kind, "component": component(event)}
        yield "event", labelled | event._asdict() | {"detail": event.detail or None}
    for version in incident.versions.values():
        yield "version", version._asdict() | _content_fields(version.content)
    for refusal in incident.refusals:
        yield "refused", refusal._asdict() | _content_fields(refusal.content)
    for text in incident.kept_texts:
        yield "text", text._asdict()


def _line(type_: str, fields: dict[str, Any]) -> str:
    present = {name: value for name, value in fields.items() if value is not None}
    return json.dumps({"type": type_, **present}, separators=(",", ":")) + "\n"


def _content_fields(content: Content) -> dict[str, Any]:
    """A JSON value goes as its text, which keeps NaN and the order of fields."""
    value = None
    if payload := content.payload:
        data = base64.b64encode(payload.data) if payload.kind == "bytes" else payload.data
        value = data.decode("utf-8", "surrogatepass")
    return {"content": content.mark, "holds": content.kind, "value": value}
