"""`ccs doctor` and `ccs health`."""

import gc
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pkgutil import resolve_name
from typing import Any

import click

from ccs_core import CoherenceAdapterCore, InvalidInput, LedgerError
from ccs_core.cli.opening import ledger_command, open_core, url_option
from ccs_core.cli.output import json_option, say, say_json, say_table, when
from ccs_core.diagnose.checks import FIX_LEDGER
from ccs_core.diagnose.findings import Diagnosis
from ccs_core.diagnose.health import HealthReport
from ccs_core.diagnose.why import Explanation
from ccs_core.views.health_state import Check

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_VERDICTS = {
    "reached": "It reached the prompt.",
    "never-written": "It was never written, so it was not lost.",
    "forgotten": "It was forgotten on purpose.",
}


@ledger_command
@click.option("--why", "subject", metavar="KEY_OR_TEXT", help="Follow one fact instead.")
@click.option("--agent", help="With --why: the agent that should have known it.")
@click.option("--since", metavar="AGE", help="Only what happened in the last 30m, 12h, 7d, ...")
@click.option("--matcher", metavar="MODULE:FUNCTION", help="Your own matcher of dropped facts.")
@click.option("--memory-tokens", type=int, help="The budget for injected memory. Default: 4000.")
@click.option("--expect", multiple=True, metavar="AGENT=KEYS", help="What should be injected.")
@click.option("--min-precision", type=float, help="For --expect. Default: 0.5.")
def doctor(
    core: CoherenceAdapterCore,
    subject: str | None,
    agent: str | None,
    since: str | None,
    matcher: str | None,
    expect: Sequence[str],
    as_json: bool,
    **numbers: float | None,
) -> None:
    """Name the causes of lost memory, worst first. Exits with 1 if there are any."""
    if agent is not None and subject is None:
        raise InvalidInput("--agent goes with --why.")
    settings: dict[str, Any] = {name: n for name, n in numbers.items() if n is not None}
    settings["expected"] = _expected(expect)
    if since is not None:
        settings["since"] = time.time() - _seconds(since)
    if matcher is not None:
        settings["matcher"] = _function(matcher)
    if subject is not None:
        explanation = core.why(subject, agent=agent, **settings)
        say_json(asdict(explanation)) if as_json else _say_why(explanation)
        sys.exit(explanation.verdict != "reached")
    gc.disable()  # The rules make no cycles, and collecting would only rescan their tables.
    try:
        diagnosis = core.doctor(**settings)
    finally:
        gc.enable()
    say_json(asdict(diagnosis)) if as_json else say_findings(diagnosis)
    sys.exit(bool(diagnosis.findings))


def say_findings(diagnosis: Diagnosis, say: Callable[[str], object] = say) -> None:
    for finding in diagnosis.findings:
        times = f", {finding.count:,} times" if finding.count > 1 else ""
        say(f"{finding.kind} ({finding.component}, {when(finding.at)}{times}): {finding.summary}")
        for line in (*finding.evidence, *(f"> {text}" for text in finding.quotes)):
            say(f"  {line}")
        say(f"  Fix: {finding.fix}\n")
    counts = [f"{n.replace('_', ' ')}: {c:,}" for n, c in diagnosis.counts.items() if c]
    found = len(diagnosis.findings)
    noun = "finding" if found == 1 else "findings"
    say(f"{found or 'No'} {noun} ({', '.join(counts) or 'no events'}).")


def _say_why(explanation: Explanation) -> None:
    for step in explanation.steps:
        say(f"{step.question} {'Yes' if step.answer else 'No'}. {step.evidence}")
    say(_VERDICTS.get(explanation.verdict, f"Lost: {explanation.kind}."))
    say(explanation.fix)


@click.command()
@url_option
@click.option("--check", "own", multiple=True, metavar="MODULE:FUNCTION", help="A check of yours.")
@json_option
def health(url: str | None, own: Sequence[str], as_json: bool) -> None:
    """Say what is broken now, and how to fix it. Exits with 1 if anything is."""
    checks = {name: _function(name) for name in own}
    try:
        core = open_core(url)
    except LedgerError as error:
        report = HealthReport([Check("ledger", "failing", str(error), FIX_LEDGER)], {})
    else:
        with core:
            for name, check in checks.items():
                core.health.check(name, check)
            report = core.health.report()
    if as_json:
        say_json({"healthy": report.healthy, **asdict(report)})
    else:
        rows = [(c.name, c.status, c.problem, c.fix) for c in report.checks]
        say_table("Checks", ("check", "status", "problem", "fix"), rows)
        counts = [(name, *count.values()) for name, count in report.counts.items()]
        say_table("Hooks", ("hook", "calls", "failures"), counts)
    sys.exit(not report.healthy)


def _expected(pairs: Sequence[str]) -> dict[str, list[str]]:
    expected: dict[str, list[str]] = {}
    for pair in pairs:
        agent, _, pattern = pair.partition("=")
        if not (agent and pattern):
            raise InvalidInput(f"--expect takes AGENT=KEYS, as in writer='style/*', not {pair!r}.")
        expected.setdefault(agent, []).append(pattern)
    return expected


def _seconds(age: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", age)
    if found is None:
        raise InvalidInput(f"--since takes an age such as 30m, 12h or 7d, not {age!r}.")
    return float(found[1]) * _SECONDS[found[2]]


def _function(name: str) -> Callable[..., Any]:
    sys.path.append(os.getcwd())
    try:
        found: Callable[..., Any] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"{name!r} can't be loaded: {error}") from None
    if not callable(found):
        raise InvalidInput(f"{name!r} is not a function.")
    return found
