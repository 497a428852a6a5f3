"""Fill in the template. It escapes all text, and its policy lets no other script run or load."""

import base64
import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from ccs_core.diagnose.events import component
from ccs_core.diagnose.findings import Diagnosis, Finding
from ccs_core.diagnose.incident import Incident
from ccs_core.diagnose.report.clashes import Values, clashes
from ccs_core.diagnose.timeline import in_order
from ccs_core.protocol.records import Event

_FINDINGS = 500


def page(incident: Incident, diagnosis: Diagnosis, values: Values | None) -> str:
    """Without `values`, the page has no diff and no quote."""
    events = in_order(incident.trace)
    found = clashes(events, incident.refusals, values)
    style, script = _asset("page.css"), _asset("page.js")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    times = [event.at for event in events]
    return environment.from_string(_asset("page.html")).render(
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        period=_period(min(times), max(times)) if times else "The trace is empty",
        agents=len({event.agent for event in events}),
        keys=len({event.key for event in events if event.version is not None}),
        outcomes=diagnosis.outcomes,
        total=len(diagnosis.findings),
        findings=[(one, _keys_of(one)) for one in diagnosis.findings[:_FINDINGS]],
        suspected=len(diagnosis.suspicions),
        suspicions=[(one, _keys_of(one)) for one in diagnosis.suspicions[:_FINDINGS]],
        quotes=values is not None,
        data={**_table(events), "clashes": list(map(vars, found))},
    )


def _table(events: Sequence[Event]) -> dict[str, Any]:
    """Each text is stored once, and times are milliseconds from the start."""
    words: dict[str | None, int] = {}
    start = int(events[0].at * 1000) if events else 0
    rows = []
    for e in events:
        detail = json.dumps(e.detail, default=str) if e.detail else None
        texts = (e.kind, component(e), e.agent, e.run, e.key, detail)
        numbers = [words.setdefault(text, len(words)) for text in texts]
        rows.append([int(e.at * 1000) - start, e.version, e.rested_on, *numbers])
    return {"start": start, "words": list(words), "events": rows}


def _keys_of(finding: Finding) -> list[str]:
    keys = (
        *finding.keys[:_FINDINGS],
        finding.details.get("written"),
        finding.details.get("missed"),
    )
    return list(dict.fromkeys(key for key in keys if key and isinstance(key, str)))


def _period(first: float, last: float) -> str:
    start, end = (datetime.fromtimestamp(at, UTC) for at in (first, last))
    day = "" if start.date() == end.date() else f"{end:%Y-%m-%d} "
    return f"{start:%Y-%m-%d %H:%M:%S} to {day}{end:%H:%M:%S} UTC"


def _asset(name: str) -> str:
    return files("ccs_core.diagnose.report").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
