"""`ccs health`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict

import click

from ccs_core import LedgerError
from ccs_core.cli.opening import open_core, url_option, users_function
from ccs_core.cli.output import json_option, say_json, say_table
from ccs_core.diagnose.checks import FIX_LEDGER
from ccs_core.diagnose.health import HealthReport
from ccs_core.views.health_state import Check


@click.command()
@url_option
@click.option("--check", "own", multiple=True, metavar="MODULE:FUNCTION", help="A check of yours.")
@json_option
def health(url: str | None, own: Sequence[str], as_json: bool) -> None:
    """Say what is broken now, and how to fix it. Exits with 1 if anything is."""
    checks = {name: users_function(name) for name in own}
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
