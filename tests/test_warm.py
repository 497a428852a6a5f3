"""A warm process behaves as a fresh one does, with a fork and on systems that have none."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import warm


@pytest.fixture(params=[True, False], ids=["forked", "fresh"])
def run(request, monkeypatch, tmp_path):
    monkeypatch.setattr(warm, "FORKS", warm.FORKS and request.param)
    monkeypatch.syspath_prepend(tmp_path)

    def run(code, *arguments, **options):
        Path("program.py").write_text(f"import atexit, os, signal, sys\n{code}")
        return warm.run("program", *arguments, imports=["json"], **options)

    yield run
    warm.stop()


def test_it_has_its_own_arguments_streams_environment_and_exit(run):
    code = "atexit.register(print, sys.argv[1], input(), os.environ['WORD']); sys.exit('failed')"
    for word in ("one", "two"):
        done = run(code, word, input=word, env={"WORD": word, "PYTHONDONTWRITEBYTECODE": "1"})
        assert (done.returncode, done.stdout.split(), done.stderr) == (1, [word] * 3, "failed\n")


def test_a_kill_is_told_from_a_hang(run):
    assert run("os.kill(os.getpid(), signal.SIGKILL)").returncode == -signal.SIGKILL
    with pytest.raises(subprocess.TimeoutExpired):
        run("signal.pause()", timeout=1)
