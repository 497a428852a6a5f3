"""Ctrl-C, or a time limit by signal, at each point of a call where Python can deliver one."""

import logging
import sys
from contextlib import contextmanager
from itertools import count

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume
from ccs_core.interrupts import block
from tests.support.processes import Peer, in_processes, in_thread


@contextmanager
def interrupt_at(point, only=""):
    """Signals are handled when a function begins, and when a built-in one has returned."""
    points = count()

    def strike(frame, event, _):
        reachable = event in ("call", "c_return") and frame.f_globals is not globals()
        if reachable and only in frame.f_code.co_filename and next(points) == point:
            raise KeyboardInterrupt

    sys.setprofile(strike)
    try:
        yield lambda: next(points) > point
    finally:
        sys.setprofile(None)


def _interrupt_everywhere(url, call):
    logging.disable()
    sys.unraisablehook = lambda _: None
    core = CoherenceAdapterCore(url, timeout=5, on_blind_write="allow")
    volume, view = CoherentVolume("files", core=core), core.agent("ana")
    key = "plan" if call == "write" else volume.key("plan.md")
    core.engine.queue.is_due = lambda *_: call != "write"
    notebook = []  # It keeps the last traceback, and with it every frame.
    with Peer(url, timeout=5) as peer:
        peer.open()("(volume := CoherentVolume('files', core=core))")
        for point in count():
            try:
                with interrupt_at(point, only="ccs_core") as struck:
                    view.append(key, "?") if call != "write" else view.write(key, "?", force=True)
                if not struck():
                    return point
            except KeyboardInterrupt as interrupt:
                notebook[:] = [interrupt]
            in_thread(lambda point=point: view.update(key, lambda _: f"{point}"))
            assert peer(f"view.append({key!r}, '!').value") == f"{point}!"
            assert view.read(key).value == f"{point}!"
    return None


@pytest.mark.parametrize("call", ["write", "queued file"])
def test_after_an_interrupt_other_threads_and_processes_can_write(url, call):
    (points,) = in_processes(_interrupt_everywhere, [(url, call)])
    assert points > 100


def test_a_block_ends_even_if_the_interrupt_comes_as_it_is_entered_or_left(core):
    locks = core.engine.ledger.locks

    @block
    def locked():
        with locks.hold(["plan"]):
            yield

    caught = []
    for point in count():
        try:
            with interrupt_at(point, only="interrupts.py") as struck, locked():
                pass
            if not struck():
                break
        except KeyboardInterrupt as interrupt:
            caught.append(interrupt)
        in_thread(lambda: locks.take(["plan"]).release())
    assert len(caught) > 5
