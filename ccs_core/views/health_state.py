"""What one process knows of its memory's health: checks, heartbeats and open alerts."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ccs_core.concurrency import keep_off_loop
from ccs_core.forks import mutex
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.records import Author
from ccs_core.protocol.wording import quote

MONITOR = Author("health", "")
OPEN_ALERT = "alert "
"""Starts the name of the ledger's fact that says whether a condition holds."""

REVIVE = "Check that it is still registered and called. If it was removed on purpose, retire it."


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "failing", "skipped"]
    problem: str = ""
    fix: str = ""


@dataclass(frozen=True)
class Alert:
    check: str
    state: Literal["started", "ended"]
    problem: str
    fix: str


class OwnCheck(NamedTuple):
    run: Callable[[], object]
    fix: str
    timeout: float


@dataclass
class Heartbeat:
    """A hook is due after `calls` model calls without a beat, and dead `grace` seconds later.

    Time alone never makes it due, so an idle system is not a dead one. The grace is for the runs
    that made those calls, which may all be under way at once.
    """

    name: str
    calls: int
    grace: float
    agent: str | None
    silent_for: int = 0
    due_at: float | None = None

    def beat(self) -> None:
        self.silent_for, self.due_at = 0, None

    def model_called(self, agent: str, at: float) -> None:
        if self.agent in (None, agent):
            self.silent_for += 1
            if self.silent_for == self.calls:
                self.due_at = at

    def is_dead(self, now: float) -> bool:
        return self.due_at is not None and now - self.due_at >= self.grace

    def terms(self) -> dict[str, Any]:
        return {"hook": self.name, "calls": self.calls, "grace": self.grace, "agent": self.agent}

    def missed(self) -> Check:
        problem = f"It has not fired in {self.silent_for:,} model calls."
        return Check(hook_check(self.name), "failing", problem, REVIVE)


def hook_check(name: str) -> str:
    return f"hook {quote(name)}"


class HealthState:
    def __init__(self) -> None:
        self.checks: dict[str, OwnCheck] = {}
        self.heartbeats: dict[str, Heartbeat] = {}
        self.callbacks: list[Callable[[Alert], object]] = []
        self.gate_passed_at = -float("inf")
        self.open: dict[str, Check] = {}
        self._mutex = mutex()

    def model_called(self, ledger: Ledger, agent: str) -> None:
        for heartbeat in list(self.heartbeats.values()):
            heartbeat.model_called(agent, now := time.time())
            if heartbeat.is_dead(now):
                self.missed(ledger, heartbeat)

    def missed(self, ledger: Ledger, heartbeat: Heartbeat) -> None:
        if self.note(ledger, heartbeat.missed()):
            terms = heartbeat.terms()
            ledger.trace.add(event("missed-heartbeat", MONITOR, **terms))

    def note(self, ledger: Ledger, check: Check, *, open_elsewhere: bool = False) -> bool:
        """Alert if this starts or ends a condition, and return whether it did."""
        failing = check.status == "failing"
        with self._mutex:
            if failing == (check.name in self.open) and (failing or not open_elsewhere):
                return False
            cause = self.open.setdefault(check.name, check)
            if not failing:
                del self.open[check.name]
        alert = Alert(check.name, "started" if failing else "ended", cause.problem, cause.fix)
        if failing:
            log.error("Memory is unhealthy: %s: %s %s", check.name, check.problem, check.fix)
        else:
            log.warning("Memory has recovered: %s.", check.name)
        ledger.trace.add(event("alert", MONITOR, check=check.name, state=alert.state))
        keep_off_loop(lambda: self._record(ledger, check.name))
        for callback in list(self.callbacks):
            try:
                callback(alert)
            except Exception:
                log.exception("An alert callback failed.")
        return True

    def _record(self, ledger: Ledger, name: str) -> None:
        if "ledger" not in self.open and "probe" not in self.open:
            with suppress(LedgerError):
                ledger.set_fact(OPEN_ALERT + name, "open" if name in self.open else "")
