"""Is memory working right now? `core.health`, and the gate at the start of a run."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from ccs_core.concurrency import twin
from ccs_core.diagnose import checks, hooks
from ccs_core.protocol.errors import InvalidInput, LedgerError, Unhealthy
from ccs_core.protocol.values import check_key, check_label, require_positive
from ccs_core.protocol.wording import quote
from ccs_core.views.engine import Engine
from ccs_core.views.health_state import OPEN_ALERT, Alert, Check, Heartbeat, OwnCheck, hook_check
from ccs_core.views.policy import require_one_of

A = TypeVar("A", bound=Callable[[Alert], object])

_OWN = "check "
_GATE_PASS_SECONDS = 30.0


@dataclass(frozen=True)
class HealthReport:
    checks: list[Check]
    counts: dict[str, dict[str, int]]
    """Hook → its calls and failures."""

    @property
    def failing(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failing"]

    @property
    def healthy(self) -> bool:
        return not self.failing

    def __str__(self) -> str:
        lines = [f"- {check.name}: {check.problem} {check.fix}" for check in self.failing]
        return "\n".join(["Memory is unhealthy:" if lines else "Memory is healthy.", *lines])


class Health:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._state = engine.health

    def check(
        self,
        name: str,
        run: Callable[[], object],
        *,
        fix: str = "Repair it before the next run.",
        timeout: float = 10,
    ) -> None:
        """Add a check, sync or async. It fails if it raises, hangs, or returns False, 0 or []."""
        check_label("A check's name", name)
        require_positive("timeout", timeout)
        if not callable(run):
            raise InvalidInput(f"A check is a function, not {run!r}.")
        self._state.checks[_OWN + quote(name)] = OwnCheck(run, fix, timeout)
        self._state.gate_passed_at = -float("inf")

    def hook(
        self, name: str, *, calls: int = 50, grace: float = 300, agent: str | None = None
    ) -> hooks.Hook:
        """Watch a hook that should fire at least once in `calls` model calls, `agent`'s or all.

        It is dead if it still hasn't fired `grace` seconds after that.
        """
        check_label("A hook's name", name)
        if agent is not None:
            check_label("An agent's name", agent)
        require_positive("calls", calls)
        if grace != 0:
            require_positive("grace", grace)
        heartbeat = self._state.heartbeats.setdefault(name, Heartbeat(name, 0, 0, None))
        heartbeat.calls, heartbeat.grace, heartbeat.agent = max(int(calls), 1), grace, agent
        return hooks.Hook(self._engine, heartbeat)

    def fresh(self, key: str, seconds: float | None) -> None:
        """Require that the key was written within the last `seconds`. None drops the objective."""
        check_key(key, self._engine.policy.limits)
        if seconds is not None:
            require_positive("seconds", seconds)
        self._engine.ledger.set_fact(checks.FRESH + key, json.dumps(seconds) if seconds else "")

    def on_alert(self, callback: A) -> A:
        """Have `callback` called once when a condition starts, and once when it ends."""
        if not callable(callback):
            raise InvalidInput(f"on_alert takes a function, not {callback!r}.")
        self._state.callbacks.append(callback)
        return callback

    def report(self, *, counts: bool = True) -> HealthReport:
        """Run every check, and alert on what has changed. `counts` reads the whole trace."""
        ledger = self._engine.ledger
        facts: dict[str, str] = {}
        found: list[Check] = []
        counted = {}
        try:
            facts = ledger.facts()
            found += self._built_in(facts)
            counted = hooks.hook_counts(ledger) if counts else {}
            found.insert(0, Check("ledger", "ok"))
        except LedgerError as error:
            found.insert(0, Check("ledger", "failing", str(error), checks.FIX_LEDGER))
        found += [checks.own(name, check) for name, check in list(self._state.checks.items())]
        alerts = [name for name, value in facts.items() if name.startswith(OPEN_ALERT) and value]
        elsewhere = {name.removeprefix(OPEN_ALERT) for name in alerts}
        unchecked = sorted({*elsewhere, *self._state.open} - {check.name for check in found})
        for check in found:
            if check.status != "skipped":
                self._state.note(ledger, check, open_elsewhere=check.name in elsewhere)
        for name in unchecked:
            if name.startswith(_OWN):
                found.append(Check(name, "skipped", "It failed when the application last ran it."))
            elif found[0].status == "ok":  # Its objective or its hook has been dropped.
                self._state.note(ledger, Check(name, "ok"), open_elsewhere=True)
        return HealthReport(found, counted)

    def gate(self, mode: Literal["warn", "raise"] = "raise") -> None:
        """Check before a run. "warn" only alerts; "raise" also raises `Unhealthy`.

        A pass holds for 30 seconds, so that short runs don't each pay for the checks.
        """
        require_one_of("health", mode, "warn", "raise")
        recent = time.monotonic() - self._state.gate_passed_at < _GATE_PASS_SECONDS
        if recent and (mode == "warn" or not self._state.open):
            return
        report = self.report(counts=False)
        if mode == "raise" and not report.healthy:
            raise Unhealthy(str(report))
        self._state.gate_passed_at = time.monotonic()

    areport = twin(report)
    agate = twin(gate)

    def _built_in(self, facts: Mapping[str, str]) -> Iterator[Check]:
        engine = self._engine
        yield checks.probe(engine)
        yield from checks.sources(engine)
        yield checks.unfinished_writes(engine.ledger)
        yield from checks.freshness(engine, facts)
        history = hooks.recent_history(engine.ledger, facts)
        for name, heartbeat in sorted(history.heartbeats.items()):
            if failures := history.failures.get(name):
                yield hooks.failing(name, failures[-1].detail["error"])
            elif heartbeat.is_dead(time.time()):
                self._state.missed(engine.ledger, heartbeat)
                yield heartbeat.missed()
            else:
                if mine := self._state.heartbeats.get(name):  # It may have fired elsewhere.
                    mine.silent_for, mine.due_at = heartbeat.silent_for, heartbeat.due_at
                yield Check(hook_check(name), "ok")
