"""dead-hook: a hook stopped firing, or only fails, while runs went on."""

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.hooks import FIX_FAILING, HookHistory
from ccs_core.diagnose.rules.rule import Rule, on
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote
from ccs_core.views.health_state import REVIVE

_SILENT_RUNS = 3
_RUNS = 20_000


class Heartbeats(Rule):
    def start(self) -> None:
        self._hooks = HookHistory()
        self._now = 0.0
        self._missed: dict[str, Event] = {}
        self._model_runs: dict[tuple[str, str], None] = {}
        """The agents and runs in which our hook has seen a model call, oldest first."""
        self._silent: dict[str, dict[str, float]] = {}
        """Agent → its runs that called tools since our hook last saw a model call of its."""

    @on("hook", "hook-call", "hook-failed")
    def _on_hook(self, event: Event) -> None:
        self._hooks.add(event)
        if event.kind == "hook-call" or event.detail.get("retired"):
            self._missed.pop(str(event.detail.get("hook")), None)

    @on("missed-heartbeat")
    def _on_missed(self, event: Event) -> None:
        self._missed.setdefault(self._hooks.declare(event.detail).name, event)

    @on("model-call")
    def _on_model_call(self, event: Event) -> None:
        self._now = event.at
        self._hooks.add(event)
        if self._silent.get(event.agent, True):
            self._silent[event.agent] = {}
        self._model_runs[event.agent, event.run] = None
        if len(self._model_runs) > 2 * _RUNS:
            self._model_runs = dict.fromkeys(list(self._model_runs)[_RUNS:])

    @on("tool-call")
    def _on_tool_call(self, event: Event) -> None:
        if (event.agent, event.run) not in self._model_runs and event.agent in self._silent:
            self._silent[event.agent].setdefault(event.run, event.at)

    def conclude(self) -> None:
        for name, heartbeat in self._hooks.heartbeats.items():
            missed = self._missed.get(name)
            if failures := self._hooks.failures.get(name):
                error = failures[-1].detail.get("error")
                said = f"Every call since it last worked has failed: {len(failures)}, with {error}."
                self._report(name, "is failing", said, FIX_FAILING, failures[-1].at)
            elif missed or heartbeat.is_dead(self._now):
                said = (
                    f"It should fire within {heartbeat.calls:,} model calls, and there have been "
                    f"{max(heartbeat.silent_for, heartbeat.calls):,} without it."
                )
                at = max(self._now, missed.at if missed else 0)
                self._report(name, "has stopped firing", said, REVIVE, at)
        for agent, runs in self._silent.items():
            if (count := len(runs)) >= _SILENT_RUNS:
                said = f"{count} runs of {quote(agent)} called tools, and no model call was seen."
                fix = "Wrap the agent with coherent(...) after its model or middleware is replaced."
                self._report("model-call", "has stopped firing", said, fix, max(runs.values()))

    def _report(self, name: str, how: str, said: str, fix: str, at: float) -> None:
        finding = Finding(
            kind="dead-hook",
            component="harness",
            summary=f"The hook {quote(name)} {how} while runs go on.",
            evidence=(said,),
            fix=fix,
            at=at,
            details={"hook": name},
        )
        self.report(finding, name)
