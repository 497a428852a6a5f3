"""The trace as OpenTelemetry spans. We use only the API: the user's SDK decides where they go."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ccs_core.diagnose.events import component
from ccs_core.diagnose.timeline import in_order, makes_version
from ccs_core.protocol.errors import MissingDependency
from ccs_core.protocol.records import Event

try:
    from opentelemetry import context, trace
except ImportError as error:
    raise MissingDependency.for_extra("otel", error) from error

__all__ = ["emit_spans"]

_FAILURES = frozenset(
    {"failed-read", "failed-save", "hook-failed", "lost-under-tombstone", "missed-heartbeat"}
)


def emit_spans(events: Iterable[Event], provider: trace.TracerProvider | None = None) -> int:
    """Make a trace of each run, with a span for each agent and under it one for each event.

    An event links to the commit of the version that it met. Returns the number of spans.
    """
    tracer = trace.get_tracer("ccs_core", tracer_provider=provider)
    ordered = in_order(list(events))
    times: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for event in ordered:
        times[event.run,].append(event.at)
        times[event.run, event.agent].append(event.at)
    parents: dict[tuple[str, ...], context.Context] = {(): context.Context()}
    for path, moments in times.items():
        attributes = dict(zip(("ccs.run", "ccs.agent"), path, strict=False))
        name = "ccs.agent" if path[1:] else "ccs.run"
        span = tracer.start_span(
            name, parents[path[:-1]], attributes=attributes, start_time=_ns(min(moments))
        )
        span.end(_ns(max(moments)))
        parents[path] = trace.set_span_in_context(span, parents[()])
    commits: dict[tuple[str | None, int | None], trace.SpanContext] = {}
    for event in ordered:
        met = commits.get((event.key, event.detail.get("over", event.version)))
        span = tracer.start_span(
            f"ccs.{event.kind}",
            parents[event.run, event.agent],
            attributes=_attributes(event),
            links=[trace.Link(met)] if met and met.is_valid else [],
            start_time=_ns(event.at),
        )
        if event.kind in _FAILURES or event.detail.get("stale"):
            span.set_status(trace.StatusCode.ERROR)
        span.end(_ns(event.at))
        if makes_version(event):
            commits[event.key, event.version] = span.get_span_context()
    return len(times) + len(ordered)


def _attributes(event: Event) -> dict[str, Any]:
    fields = {f"detail.{name}": value for name, value in event.detail.items()}
    fields |= {n: getattr(event, n) for n in ("agent", "run", "key", "version", "rested_on")}
    return {"ccs.component": component(event)} | {
        f"ccs.{name}": value if isinstance(value, str | int | float) else json.dumps(value)
        for name, value in fields.items()
        if value is not None
    }


def _ns(seconds: float) -> int:
    return round(seconds * 1e6) * 1000
