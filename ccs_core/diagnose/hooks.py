"""The user's own memory hooks: their heartbeats, and what the trace says of every hook."""

import inspect
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Self, TypeVar, cast

from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.trace import event
from ccs_core.protocol.records import Event
from ccs_core.views.engine import Engine
from ccs_core.views.health_state import MONITOR, Check, Heartbeat, hook_check

F = TypeVar("F", bound=Callable[..., Any])

DECLARED = "hook "
"""Starts the name of the ledger's fact that holds a hook's terms."""

FIX_FAILING = "Fix what it raises. Frameworks often swallow a hook's error."

_RECENT_EVENTS = 50_000


class Hook:
    """Decorate the hook's function with it, use it in `with`, or call `beat`."""

    def __init__(self, engine: Engine, heartbeat: Heartbeat) -> None:
        self._engine = engine
        self._heartbeat = heartbeat
        self._set(json.dumps(heartbeat.terms()))
        self._trace("hook")

    def beat(self) -> None:
        self._heartbeat.beat()
        self._trace("hook-call")
        self._engine.health.note(self._engine.ledger, Check(hook_check(self._heartbeat.name), "ok"))

    def retire(self) -> None:
        """Say that the hook is no longer meant to fire."""
        self._engine.health.heartbeats.pop(self._heartbeat.name, None)
        self._set("")
        self._trace("hook", retired=True)
        self._engine.health.note(self._engine.ledger, Check(hook_check(self._heartbeat.name), "ok"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        if error is None:
            self.beat()
        elif isinstance(error, Exception):
            self._trace("hook-failed", error=type(error).__name__)
            check = failing(self._heartbeat.name, type(error).__name__)
            self._engine.health.note(self._engine.ledger, check)

    def __call__(self, function: F) -> F:
        @wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @wraps(function)
        async def awatched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(F, awatched if inspect.iscoroutinefunction(function) else watched)

    def _set(self, terms: str) -> None:
        ledger, name = self._engine.ledger, DECLARED + self._heartbeat.name
        if ledger.facts().get(name) != terms:
            ledger.set_fact(name, terms)

    def _trace(self, kind: str, **detail: Any) -> None:
        detail |= self._heartbeat.terms()
        self._engine.ledger.trace.add(event(kind, MONITOR, **detail))


def failing(name: str, error: str) -> Check:
    return Check(hook_check(name), "failing", f"Its last call raised {error}.", FIX_FAILING)


class HookHistory:
    """Heartbeats as the trace tells them, over all the processes that share a ledger."""

    def __init__(self) -> None:
        self.heartbeats: dict[str, Heartbeat] = {}
        self.failures: dict[str, list[Event]] = {}
        """Each hook's failed calls since its last beat."""

    def declare(self, terms: Mapping[str, Any]) -> Heartbeat:
        name = str(terms.get("hook"))
        heartbeat = self.heartbeats.setdefault(name, Heartbeat(name, 0, 0, None))
        if heartbeat.calls != terms.get("calls", 0):
            heartbeat.beat()
        heartbeat.calls, heartbeat.grace = terms.get("calls", 0), terms.get("grace", 0)
        heartbeat.agent = terms.get("agent")
        return heartbeat

    def add(self, traced: Event) -> None:
        if traced.kind == "model-call":
            for heartbeat in self.heartbeats.values():
                heartbeat.model_called(traced.agent, traced.at)
            return
        heartbeat = self.declare(traced.detail)
        if traced.kind == "hook-failed":
            self.failures.setdefault(heartbeat.name, []).append(traced)
        elif traced.kind == "hook-call" or traced.detail.get("retired"):
            heartbeat.beat()
            self.failures.pop(heartbeat.name, None)
            if traced.detail.get("retired"):
                del self.heartbeats[heartbeat.name]


def recent_history(ledger: Ledger, facts: Mapping[str, str]) -> HookHistory:
    declared = [json.loads(v) for name, v in facts.items() if name.startswith(DECLARED) and v]
    history = HookHistory()
    if declared:
        ledger.trace.flush()
        query = """SELECT at, kind, agent, CASE WHEN kind <> 'model-call' THEN detail END
            FROM {ccs}trace WHERE seq > (SELECT MAX(seq) - ? FROM {ccs}trace)
            AND kind IN ('model-call', 'hook', 'hook-call', 'hook-failed') ORDER BY seq"""
        rows = ledger.database.rows(query, _RECENT_EVENTS)
        in_trace = {json.loads(detail)["hook"] for _, kind, _, detail in rows if kind == "hook"}
        for terms in declared:
            if terms["hook"] not in in_trace:
                history.declare(terms)
        for at, kind, agent, detail in rows:
            history.add(Event(at, kind, agent, run="", detail=json.loads(detail or "{}")))
    return history


def hook_counts(ledger: Ledger) -> dict[str, dict[str, int]]:
    """Hook → its calls and failures, as far back as the trace goes."""
    counts: defaultdict[str, dict[str, int]] = defaultdict(lambda: {"calls": 0, "failures": 0})
    ledger.trace.flush()
    query = """SELECT kind, detail, COUNT(*) FROM {ccs}trace
        WHERE kind IN ('model-call', 'tool-call', 'hook-call', 'hook-failed') GROUP BY 1, 2"""
    for kind, text, count in ledger.database.rows(query):
        detail = json.loads(text or "{}")
        its = counts[detail.get("hook", kind)]
        its["calls"] += count
        its["failures"] += count if "error" in detail else 0
    return dict(sorted(counts.items()))
