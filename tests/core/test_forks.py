"""A forked child has none of its parent's locks, mutexes or connections."""

import os
import re
import signal
import threading
from importlib import import_module
from pathlib import Path

import ccs_adapters
import ccs_core
from ccs_core.concurrency import workers
from ccs_core.forks import mutex
from tests.support.processes import Peer
from tests.support.systems import forks

pytestmark = forks


def in_a_child(work):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_a_mutex_that_another_thread_held_is_free_in_the_child(core):
    view = core.agent("ana", session="saved")
    view.write("plan", 1)
    locks = [mutex(), view._writer.observations._mutex, core.engine.open_refusals._mutex]
    held, done = threading.Event(), threading.Event()

    def hold():
        with locks[0], locks[1], locks[2]:
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    try:
        assert in_a_child(lambda: locks[0].acquire(timeout=5) and view.write("plan", 2))
    finally:
        done.set()
    assert view.read("plan").value == 2


def test_every_mutex_is_of_that_kind():
    exempt = {"forks.py", "waiting.py", "sqlite.py"}  # They see to forks themselves.
    packages = [Path(package.__path__[0]) for package in (ccs_core, ccs_adapters)]
    files = [path for folder in packages for path in folder.rglob("*.py")]
    plain = {path.name for path in files if re.search(r"threading\.R?Lock\(", path.read_text())}
    assert plain == exempt


def test_a_child_has_workers_of_its_own():
    assert workers().submit(int, "1").result() == 1
    assert in_a_child(lambda: workers().submit(int, "1").result(30))


def test_a_child_that_leaves_a_block_does_not_free_its_parents_lock(url, core):
    holding = core.engine.ledger.locks.hold(["plan"])
    with holding, Peer(url, timeout=0.2) as peer:
        assert in_a_child(lambda: holding.close() is core.close() is None)
        peer.open()("(take := lambda: core.engine.ledger.locks.take(['plan']))")
        peer.send("take()")
        assert "LockTimeout" in peer.process.stdout.readline()


def test_a_child_does_not_keep_a_dead_parents_lock_alive(url, open_core):
    with Peer(url, first="import os, signal") as parent:
        parent.open()("(hold := core.engine.ledger.locks.take(['plan']))")
        child = parent("os.fork() or (os.close(0), os.close(1), signal.pause())")
    try:
        open_core(timeout=10).engine.ledger.locks.take(["plan"]).release()
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_module_that_another_thread_was_importing_can_be_imported(monkeypatch, tmp_path):
    begun, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def halfway():
        begun.set()
        assert os.getpid() != parent or forked.wait(60)

    Path(tmp_path, "slow_to_import.py").write_text("import os\nos.halfway()\nWHOLE = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(os, "halfway", halfway, raising=False)
    (importer := threading.Thread(target=import_module, args=["slow_to_import"])).start()
    assert begun.wait(60)
    is_whole = in_a_child(lambda: import_module("slow_to_import").WHOLE)
    forked.set()
    importer.join()
    assert is_whole
