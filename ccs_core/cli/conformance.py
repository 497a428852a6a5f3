"""`ccs conformance`."""

import os
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path

import click

from ccs_core import InvalidInput, MissingDependency
from ccs_core.cli.output import json_option, say, say_json
from ccs_core.conformance import Driver, matrix, runner
from ccs_core.conformance.scenarios import SCENARIOS, together
from ccs_core.ledger.urls import scratch_url

_NAMES = [*SCENARIOS, together.NAME]


@click.command()
@click.option("--adapter", "adapters", multiple=True, help="Default: all that are installed.")
@click.option("--scenario", "scenarios", multiple=True, type=click.Choice(_NAMES),
              metavar="NAME", help="Default: all.")  # fmt: skip
@click.option("--url", help="Use scratch ledgers on this database. Its data is not touched.")
@click.option("--matrix", "matrix_file", type=click.Path(dir_okay=False, path_type=Path),
              help="Write the results to this file, as Markdown.")  # fmt: skip
@json_option
def conformance(
    adapters: tuple[str, ...],
    scenarios: tuple[str, ...],
    url: str | None,
    matrix_file: Path | None,
    as_json: bool,
) -> None:
    """Run every way of losing memory on your installed frameworks, offline."""
    if matrix_file and not matrix_file.parent.is_dir():
        raise InvalidInput(f"There is no folder {matrix_file.parent} for the matrix.")
    if url is not None:
        with scratch_url(url):  # A bad URL fails once, and before the slow imports.
            pass
    cells = [cell for cell in runner.CELLS if not scenarios or cell[0] in scenarios]
    reports = {}
    os.environ.update(OTEL_SDK_DISABLED="true", MEM0_TELEMETRY="False")  # These are read on import.
    across = None
    with redirect_stdout(sys.stderr):  # Frameworks print.
        drivers = _drivers(adapters)
        for adapter, driver in drivers.items() if cells else ():
            results = []
            for number, (name, surface) in enumerate(cells, 1):
                results.append(runner.run_cell(driver, name, surface, url))
                _say_progress(f"[{number:2}/{len(cells)}] {adapter}", results[-1])
            reports[adapter] = matrix.Report(runner.versions(driver), results)
        drivers = {adapter: driver for adapter, driver in drivers.items() if driver.has_agents}
        if len(drivers) > 1 and (not scenarios or together.NAME in scenarios):
            across = runner.run_together(list(drivers.values()), url)
            _say_progress(" + ".join(drivers), across)
    verdicts = [report.passed for report in reports.values()]
    verdicts += [across.status == "passed"] if across else []
    if not verdicts:
        raise InvalidInput(f"Nothing ran: {together.NAME} needs two frameworks or more.")
    passed = all(verdicts)
    if matrix_file:
        matrix_file.write_text(matrix.render(reports, across), encoding="utf-8")
    if as_json:
        by_adapter = {name: asdict(report) for name, report in reports.items()}
        say_json({"passed": passed, "adapters": by_adapter, "across": across and asdict(across)})
    else:
        for adapter, report in reports.items():
            counts = Counter(result.status for result in report.results)
            say(
                f"{adapter}: {counts['passed']} passed, {counts['failed']} failed, "
                f"{counts['not applicable']} not applicable"
            )
        if across:
            say(matrix.across_line(across))
    sys.exit(not passed)


def _say_progress(who: str, result: runner.Result) -> None:
    failure = f"\n  FAILED: {result.reason}" if result.status == "failed" else ""
    say(f"{who} {result.scenario} ({result.surface}): {result.verdict}{failure}", err=True)


def _drivers(chosen: tuple[str, ...]) -> dict[str, type[Driver]]:
    drivers = {}
    for name in chosen or runner.driver_names():
        try:
            drivers[name] = runner.load_driver(name)
        except MissingDependency as error:
            if chosen:
                raise
            say(f"Leaving out {name}. {error}", err=True)
    if not drivers:
        raise MissingDependency("Nothing ran: no framework is installed.")
    return drivers
