"""`ccs conformance`."""

import os
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path

import click

from ccs_core.cli.output import json_option, say, say_json
from ccs_core.conformance import Driver, matrix, runner
from ccs_core.conformance.scenarios import SCENARIOS
from ccs_core.ledger.urls import scratch_url
from ccs_core.protocol.errors import InvalidInput, MissingDependency


@click.command()
@click.option("--adapter", "adapters", multiple=True, help="Default: all that are installed.")
@click.option("--scenario", "scenarios", multiple=True, type=click.Choice(list(SCENARIOS)),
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
    os.environ["OTEL_SDK_DISABLED"] = "true"  # Some frameworks set up telemetry on import.
    with redirect_stdout(sys.stderr):  # Frameworks print.
        for adapter, driver in _drivers(adapters).items():
            results = []
            for number, (name, surface) in enumerate(cells, 1):
                results.append(result := runner.run_cell(driver, name, surface, url))
                line = f"[{number:2}/{len(cells)}] {adapter} {name} ({surface}): {result.verdict}"
                if result.status == "failed":
                    line += f"\n  FAILED: {result.reason}"
                say(line, err=True)
            reports[adapter] = matrix.Report(runner.versions(driver), results)
    passed = all(report.passed for report in reports.values())
    if matrix_file:
        matrix_file.write_text(matrix.render(reports), encoding="utf-8")
    if as_json:
        say_json({"passed": passed, "adapters": {name: asdict(r) for name, r in reports.items()}})
    else:
        for adapter, report in reports.items():
            counts = Counter(result.status for result in report.results)
            say(
                f"{adapter}: {counts['passed']} passed, {counts['failed']} failed, "
                f"{counts['not applicable']} not applicable"
            )
    sys.exit(not passed)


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
