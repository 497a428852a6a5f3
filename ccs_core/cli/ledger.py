"""`ccs status`, `audit`, `backup` and `copy`."""

import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import click

from ccs_core import CoherenceAdapterCore
from ccs_core.calls.turns import PENDING
from ccs_core.cli.filters import filter_options, selection_of
from ccs_core.cli.opening import as_url, ledger_command, open_core
from ccs_core.cli.output import json_option, say, say_json, say_table, when
from ccs_core.coverage.announce import recorded
from ccs_core.coverage.report import Entry
from ccs_core.diagnose.audit import Audit
from ccs_core.diagnose.runs import recent_runs
from ccs_core.diagnose.selection import Focus
from ccs_core.ledger.copy import back_up, copy_ledger

_SHOWN = 200
_RECENT = 10
_NOTHING = Entry("nothing is guarded", "no state")


@ledger_command
@click.argument("prefix", default="")
@filter_options
def status(core: CoherenceAdapterCore, prefix: str, as_json: bool, **filters: Any) -> None:
    """Show what recent runs guarded, and the keys, leases, saved views and unfinished writes."""
    ledger = core.engine.ledger
    selection = selection_of(core, filters | {"keys": [*filters["keys"], *filter(None, [prefix])]})
    focus = Focus(selection, ledger.trace.events())
    found = {one for start in selection.keys or [""] for one in ledger.statuses_under(start)}
    keys = [one for one in sorted(found) if focus.has([one.key], one.writer, one.at or 0)]
    leases = [lease for lease in ledger.leases.live() if focus.has_key(lease.key)]
    views = ledger.saved_views.all()
    views = [view._replace(agent=view.agent.replace(PENDING, " (mid-turn)")) for view in views]
    unfinished = [key for key in keys if key.unfinished]
    wrapped, runs = recorded(ledger, _SHOWN)[:_RECENT], recent_runs(ledger, _RECENT)
    runs = [
        run
        for run in runs
        if selection.has_time(run.at) and any(selection.has_author(a, run.run) for a in run.agents)
    ]
    if as_json:
        parts: dict[str, Sequence[NamedTuple]]
        parts = {"keys": keys, "leases": leases, "views": views, "unfinished": unfinished}
        tables = {name: [row._asdict() for row in rows] for name, rows in parts.items()}
        tables["runs"] = [run._asdict() for run in runs]
        tables["coverage"] = [{"at": at, **coverage.to_dict()} for at, coverage in wrapped]
        say_json({"url": core.url, **tables})
        return
    say(core.url)
    covered = [
        (coverage.target, when(at), entry.status, entry.what)
        for at, coverage in wrapped
        for entry in [one for one in coverage if one.status != "no state"] or [_NOTHING]
    ]
    say_table("Coverage", ("target", "wrapped", "status", "what"), covered)
    run_rows = [(run.run, when(run.at), ", ".join(run.agents), *run[3:]) for run in runs]
    headings = ("run", "when", "agents", "model calls", "tool calls", "reads", "writes", "refusals")
    say_table("Recent runs", headings, run_rows)
    key_rows = [
        (k.key, k.version, "exists" if k.exists else "forgotten", k.writer, when(k.at))
        for k in keys[:_SHOWN]
    ]
    say_table("Keys", ("key", "version", "state", "writer", "when"), key_rows)
    if len(keys) > _SHOWN:
        say(f"… and {len(keys) - _SHOWN:,} more. Give a prefix, or use --json.")
    lease_rows = [(key, holder, f"{left:.0f} s") for key, holder, left in leases]
    say_table("Leases", ("key", "holder", "left"), lease_rows)
    view_rows = [(v.session, v.agent, v.keys, v.stale, when(v.at)) for v in views]
    say_table("Saved views", ("session", "agent", "keys", "stale", "when"), view_rows)
    unfinished_rows = [(key.key, key.version, key.writer) for key in unfinished]
    say_table("Unfinished writes", ("key", "version", "writer"), unfinished_rows)


@ledger_command
@click.option("--repair", is_flag=True, help="Put right what is found. Nothing is destroyed.")
@click.option("--every", type=click.FloatRange(0, min_open=True), metavar="SECONDS",
              help="Keep auditing until interrupted.")  # fmt: skip
def audit(core: CoherenceAdapterCore, repair: bool, every: float | None, as_json: bool) -> None:
    """Compare each acknowledged write with what its store holds. Exits 1 on a finding."""
    while True:
        result = core.audit(repair=repair)
        say_json(asdict(result)) if as_json else _say_audit(result)
        if every is None:
            sys.exit(not result.clean)
        time.sleep(every)


def _say_audit(result: Audit) -> None:
    say(f"Checked {result.checked:,} keys against their stores.")
    rows = [(f.kind, f.key, f.version, "yes" if f.repaired else "no") for f in result.findings]
    say_table("Findings", ("kind", "key", "version", "repaired"), rows)
    for prefix, reason in result.unreachable.items():
        say(f"Not checked: {prefix} ({reason})")


@ledger_command
@click.argument("target", type=click.Path(path_type=Path))
def backup(core: CoherenceAdapterCore, target: Path, as_json: bool) -> None:
    """Save a live ledger, as it is at one instant, to a new file."""
    back_up(core.engine.ledger, target := target.absolute())
    size = target.stat().st_size
    if as_json:
        say_json({"source": core.url, "target": str(target), "bytes": size})
    else:
        say(f"Saved {core.url} to {target} ({size:,} bytes).")


@click.command()
@click.argument("source", callback=as_url)
@click.argument("target", callback=as_url)
@json_option
def copy(source: str, target: str, as_json: bool) -> None:
    """Copy a ledger, whole, into an empty ledger. Stop its writers first."""
    with open_core(source) as old, open_core(target, create=True) as new:
        counts = copy_ledger(old.engine.ledger, new.engine.ledger)
        if as_json:
            say_json({"source": old.url, "target": new.url, "rows": counts})
        else:
            say(
                f"Copied {counts['heads']:,} keys and {counts['versions']:,} versions to {new.url}."
                f"\nPoint every process at it: later writes to {old.url} stay there."
            )
