"""Runs the benchmark, and writes its results into docs/performance.md."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import click

from benchmarks import plots, report
from benchmarks.parts import PARTS, ROOT, run_part


@click.command(help=__doc__)
@click.option(
    "--only",
    type=click.Choice(PARTS),
    multiple=True,
    help="Run this part, and keep the other parts' results. May be repeated.",
)
@click.option("--quick", is_flag=True, help="Tiny counts, as a check of the code. Needs --out.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the page, plots and results to this folder instead of the repository.",
)
def main(only: tuple[str, ...], quick: bool, out: Path | None) -> None:
    if quick and out is None:
        raise click.UsageError("--quick measures nothing worth keeping: give it --out.")
    page, saved = ROOT / "docs/performance.md", ROOT / "benchmarks/results.json"
    if out:
        out.mkdir(parents=True, exist_ok=True)
        page, saved = Path(shutil.copy(page, out)), out / saved.name
    results = json.loads(saved.read_bytes()) if saved.exists() else {}
    chosen, failed, start = [part for part in PARTS if part in (only or PARTS)], [], time.time()
    for number, part in enumerate(chosen, 1):
        click.secho(f"[{number}/{len(chosen)}] {part}, at {time.time() - start:.0f} s", bold=True)
        try:
            results[part] = run_part(part, quick=quick)
        except subprocess.CalledProcessError:
            failed.append(part)
            results.pop(part, None)  # Its old figures must not pass for this run's.
        for row in report.rows_of(results, part):
            click.echo(f"      {row.work}: {row.result or row.ours} {report.verdict(row.met)}")
        results = {name: results[name] for name in PARTS if name in results}
        saved.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    plots.draw(results, page.parent / "images")
    page.write_text(report.fill(page.read_text("utf-8"), results), "utf-8")
    click.echo(f"Wrote {page} after {time.time() - start:.0f} s.")
    if failed:
        raise click.ClickException(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
