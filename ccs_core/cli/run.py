"""`ccs run`. The script runs in this process, so its input, signals and exit status are its own."""

import atexit
import os
import runpy
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from weakref import WeakSet, finalize

import click

from ccs_core import CoherenceAdapterCore, CoherenceError, InvalidInput
from ccs_core import core as cores
from ccs_core.cli import output, wrapping
from ccs_core.cli.doctor import say_findings
from ccs_core.cli.opening import open_core
from ccs_core.coverage import announce
from ccs_core.coverage.report import Coverage, Entry

_PATIENCE = 20
"""Seconds for the report, once a signal has told the script to end."""
say = partial(output.say, err=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "as_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(script: str, arguments: Sequence[str], as_module: bool) -> None:
    """Run a script unchanged, refusing nothing. Then say what the line would guard and prevent."""
    if not (as_module or Path(script).exists()):
        raise InvalidInput(f"There is no script {script!r}. For a module, use `ccs run -m`.")
    report = _Report()
    wrapping.wrap_what_runs()
    sys.argv = [script, *arguments]
    sys.path[0] = os.getcwd() if as_module else str(Path(script).resolve().parent)
    try:
        if as_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:  # As Python would, and not as click does.
        error.__traceback__ = _from_the_script_on(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        report.ending_signal = signal.SIGINT if isinstance(error, KeyboardInterrupt) else None
        sys.exit(1)


def _from_the_script_on(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        trace = trace.tb_next
    return trace


class _Report:
    """Gathers while the script runs, and prints as the process ends."""

    def __init__(self) -> None:
        self.ending_signal: int | None = None
        self._began, self._process = time.time(), os.getpid()
        self._found: dict[str, dict[str, Entry]] = {}
        self._ledgers: dict[str, CoherenceAdapterCore] = {}
        self._cores: WeakSet[CoherenceAdapterCore] = WeakSet()
        self._printed = threading.Semaphore()
        announce.listeners.append(self._hear_of_coverage)
        cores.on_open.append(self._hear_of_core)
        finalize(self, int)  # Cores close in `finalize`'s own exit hook, which so runs after ours.
        atexit.register(self._at_exit)
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and not signal.getsignal(number):
                signal.signal(number, self._on_signal)

    def _hear_of_coverage(self, coverage: Coverage) -> None:
        self._found.setdefault(coverage.target, {}).update({one.what: one for one in coverage})

    def _hear_of_core(self, core: CoherenceAdapterCore) -> None:
        self._cores.add(core)
        self._ledgers.setdefault(core.engine.ledger.instance, core)

    def _at_exit(self) -> None:
        self._print()
        if self.ending_signal:
            _die_of(self.ending_signal)

    def _on_signal(self, number: int, _frame: object) -> None:
        """On another thread, since this one may have been stopped in the middle of a commit."""
        printing = threading.Thread(target=self._print, daemon=True)
        printing.start()
        printing.join(_PATIENCE)
        _die_of(number)

    def _print(self) -> None:
        if os.getpid() != self._process or not self._printed.acquire(blocking=False):
            return
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            output.take_any_character(sys.stderr)
        say("\n--- ccs run: this only observed, so nothing was refused or merged. ---")
        if not (self._found or self._ledgers):
            say("No crew, team, agent or graph ran in this process. Its children are not watched.")
        for target, entries in list(self._found.items()):
            say(f"\n{Coverage(target, sorted(entries.values(), key=lambda entry: entry.kind))}")
        for core in list(self._cores):
            if cores.is_open(core):
                core.engine.ledger.trace.flush()
                core.engine.ledger.texts.flush()
        for core in list(self._ledgers.values()):
            say(f"\nWhat would have been refused or was lost, by the ledger {core.url}:")
            try:
                opened = core if cores.is_open(core) else open_core(core.url, create=True)
                say_findings(opened.doctor(since=self._began), say)
            except CoherenceError as error:
                say(f"It can't be read: {error}")
        if any(not one.guarded for entries in self._found.values() for one in entries.values()):
            say("Losses in what is not guarded can't be seen. Add its fix, and run this again.")
        for adapter in sorted(wrapping.wrapped_with):
            say(f"To turn the guard on: from {adapter} import coherent, then x = coherent(x).")


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
