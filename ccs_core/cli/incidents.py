"""`ccs export`, `report` and `replay`."""

import sys
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import click

from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.cli.filters import filter_options, selection_of
from ccs_core.cli.opening import open_core, url_option, with_core
from ccs_core.cli.output import json_option, say, say_json
from ccs_core.diagnose import export as exports
from ccs_core.diagnose.doctor import diagnose
from ccs_core.diagnose.evidence import Evidence
from ccs_core.diagnose.export_reader import load
from ccs_core.diagnose.incident import Incident, capture
from ccs_core.diagnose.live_evidence import LiveEvidence
from ccs_core.diagnose.replay import replay as run_again
from ccs_core.diagnose.report.clashes import Values
from ccs_core.diagnose.selection import Selection
from ccs_core.diagnose.settings import Settings
from ccs_core.ledger.ledger import Ledger
from ccs_core.protocol.values import PURGED, Payload
from ccs_core.protocol.wording import quote


def _capture(ledger: Ledger, selection: Selection, *, values: bool) -> Incident:
    incident = capture(ledger, selection, values=values)
    if selection and not incident.trace:
        raise InvalidInput(f"No event in {ledger.url} matches. `ccs status` lists its keys.")
    return incident


def _write_output(output: str, parts: Any, what: str) -> None:
    if output == "-":
        sys.stdout.buffer.writelines(part.encode(errors="backslashreplace") for part in parts)
    else:
        exports.save(output, parts)
        say(f"Wrote {output}: {what}.", err=True)


@click.command()
@click.option("--output", "-o", metavar="FILE", default="-", help="Default: standard output.")
@click.option("--values", is_flag=True, help="Include values and kept prompt text.")
@filter_options
@url_option
@with_core
def export(core: CoherenceAdapterCore, output: str, values: bool, **filters: Any) -> None:
    """Write the trace as JSON Lines, for `ccs replay` or your own tools."""
    incident = _capture(core.engine.ledger, selection_of(core, filters), values=values)
    what = f"{len(incident.trace):,} events, {'with' if values else 'without'} values"
    _write_output(output, exports.lines(incident), what)


@click.command()
@click.option("--output", "-o", metavar="FILE", required=True)
@click.option("--no-values", is_flag=True, help="Leave out diffs and quotes.")
@click.option("--from", "source", metavar="EXPORT", help="Use an export instead of a ledger.")
@filter_options
@url_option
def report(
    output: str, no_values: bool, source: str | None, url: str | None, **filters: Any
) -> None:
    """Write one HTML page with the outcomes, the findings and a timeline of each agent."""
    from ccs_core.diagnose.report.page import page

    if source is not None and (url or any(filters.values())):
        raise click.UsageError("--from shows a whole export. Select when you export it.")
    evidence: Evidence
    with ExitStack() as opened:
        if source is None:
            core = opened.enter_context(open_core(url))
            ledger, selection = core.engine.ledger, selection_of(core, filters)
            evidence, incident = (
                LiveEvidence(core.engine),
                _capture(ledger, selection, values=False),
            )
            values = Values(ledger.payload, lambda id_: _refused(ledger, id_))
        else:
            evidence = incident = load(source)
            no_values, selection = no_values or not incident.has_values, Selection()
            kept = {one.id: one.content.known for one in incident.refusals}
            values = Values(incident.payload, kept.get)
        # The doctor sees the whole trace, since a part of it can look like a fault.
        diagnosis = diagnose(evidence, Settings(**vars(selection)))
        html = page(incident, diagnosis, None if no_values else values)
    what = f"{len(incident.trace):,} events, {'without' if no_values else 'with'} diffs of values"
    _write_output(output, [html], what)


def _refused(ledger: Ledger, id_: str) -> Payload | None:
    write = ledger.refusals.write(id_)
    return write.payload if write and write.payload != PURGED else None


@click.command()
@click.argument("file")
@json_option
def replay(file: str, as_json: bool) -> None:
    """Re-run an export offline. Exits with 1 if a step ends otherwise than was recorded."""
    result = run_again(file)
    if as_json:
        steps = [asdict(step) | {"differs": step.differs} for step in result.steps]
        found = {"findings": result.findings, "suspicions": result.suspicions}
        say_json({"steps": steps} | {name: list(map(asdict, some)) for name, some in found.items()})
    else:
        for number, step in enumerate(result.steps, 1):
            mark = "!" if step.differs else "=" if step.how == "rerun" else " "
            words = [quote(step.agent), step.kind, *([quote(step.key)] if step.key else [])]
            ending = f": {step.outcome}" if step.outcome else ""
            ending += f" (recorded: {step.recorded})" if step.differs else ""
            say(f"{number:>4} {mark} {' '.join(words)}{ending}".replace("\n", "\\n"))
        rerun = sum(step.how == "rerun" for step in result.steps)
        say(
            f"{len(result.steps):,} steps: {rerun:,} re-run, {len(result.steps) - rerun:,} from "
            f"the record, {len(result.differences):,} different."
        )
        for finding in result.findings:
            say(f"{finding.kind}: {finding.summary}")
        for finding in result.suspicions:
            say(f"{finding.kind}, suspected: {finding.summary}")
    sys.exit(bool(result.differences))
