"""Telling the user what the line leaves out, and the ledger what it covers."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

from ccs_core.calls.guard import Guard
from ccs_core.concurrency import keep_off_loop
from ccs_core.coverage.report import Coverage, Entry, lines_for
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.notes import Notes
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError, Unguarded
from ccs_core.protocol.values import digest_of, utf8
from ccs_core.views.engine import Engine

listeners: list[Callable[[Coverage], object]] = []
"""While there is one, as under `ccs run`, it hears of each coverage, and the user of none."""

_RECORDED_EVERY = 60
_REMEMBERED = 4096
_said: dict[Hashable, float] = {}


def announce(
    guard: Guard, coverage: Coverage, *, more_may_come: bool = False, is_part: bool = False
) -> None:
    """Do as `on_unguarded` says. Each gap is warned of once, though an app wraps for each request.

    With `more_may_come`, the first run may yet bring something to guard, such as a session.
    What `is_part` of something wrapped need not guard anything itself.
    """
    choice = guard.options.get("on_unguarded") or "warn"
    for listener in listeners:
        listener(coverage)
        choice = "ignore"
    check_coverage(guard, coverage, is_part=is_part)
    engine = guard.core.engine
    ledger, nothing = engine.ledger, coverage.guards_nothing and not (more_may_come or is_part)
    if choice == "warn":
        new = [gap for gap in _gaps(coverage) if _is_due((ledger.instance, str(gap), gap.fix))]
        nothing = nothing and _is_due((ledger.instance, coverage.target)) and not _has_pins(engine)
        if new or (nothing and not _gaps(coverage)):
            log.warning("%s", _message(coverage, new, nothing))
    if _is_due((ledger.instance, text := str(coverage)), every=_RECORDED_EVERY):
        keep_off_loop(partial(_record, ledger, digest_of("coverage", utf8(text)), coverage))


def check_coverage(guard: Guard, coverage: Coverage, *, is_part: bool = False) -> None:
    """Only the part of `announce` that raises, which needs no ledger."""
    nothing, gaps = coverage.guards_nothing and not is_part, _gaps(coverage)
    if (nothing or gaps) and guard.options.get("on_unguarded") == "raise" and not listeners:
        raise Unguarded(_message(coverage, gaps, nothing))


def recorded(ledger: Ledger, limit: int) -> list[tuple[float, Coverage]]:
    """The latest coverage of each target that was wrapped on this ledger, newest first."""
    found: dict[str, tuple[float, Coverage]] = {}
    for at, note in Notes(ledger.database, "coverage").newest(limit):
        entries = (
            Entry(e["what"], e["status"], e["note"], e["fix"], e["kind"]) for e in note["entries"]
        )
        found.setdefault(note["target"], (at, Coverage(note["target"], entries)))
    return list(found.values())


def _record(ledger: Ledger, name: str, coverage: Coverage) -> None:
    with suppress(LedgerError):
        Notes(ledger.database, "coverage").put(name, coverage.to_dict(), wait=False)


def _has_pins(engine: Engine) -> bool:
    """They are put back into any wrapped agent's prompt."""
    with suppress(LedgerError):
        return bool(engine.pins.get(engine.ledger, afresh=True))
    return False


def _gaps(coverage: Coverage) -> list[Entry]:
    """Without the tools that only repeat what is said of their state."""
    gaps = [entry for entry in coverage if entry.status == "unguarded"]
    named = {gap.fix for gap in gaps if gap.kind == "state"}
    return [gap for gap in gaps if gap.kind == "state" or gap.fix not in named]


def _message(coverage: Coverage, gaps: list[Entry], nothing: bool) -> str:
    if nothing:
        lead = f"coherent guards nothing in {coverage.target}"
        lead += ":" if gaps else ": it found no memory, store or saved conversation."
        gaps = gaps or [entry for entry in coverage if not entry.guarded][:3]
    else:
        lead = f"coherent leaves out state of {coverage.target} that can lose writes:"
    end = 'print(coverage(...)) lists everything. To go on as it is, pass on_unguarded="ignore".'
    return "\n".join([lead, *lines_for(gaps), end])


def _is_due(what: Hashable, every: float = float("inf")) -> bool:
    if len(_said) > _REMEMBERED:
        _said.clear()
    now = time.monotonic()
    last = _said.setdefault(what, now)
    if last is not now and now - last < every:
        return False
    _said[what] = now
    return True
