"""What tests need that differs between systems."""

import os
import shutil
import sys

import pytest

WINDOWS = sys.platform == "win32"
KILLED = 9 if WINDOWS else -9
"""The exit code of a process that has called `die`."""

forks = pytest.mark.skipif(WINDOWS, reason="Windows has no fork.")
modes = pytest.mark.skipif(WINDOWS, reason="Windows has no such owners, modes or limits.")
links = pytest.mark.skipif(WINDOWS, reason="A link takes a privilege on Windows.")
unlinks_open_files = pytest.mark.skipif(WINDOWS, reason="Windows keeps an open file where it is.")
needs_git = pytest.mark.skipif(WINDOWS and not shutil.which("git"), reason="There is no git.")
on_windows = pytest.mark.skipif(not WINDOWS, reason="Only Windows has this.")


def die(*_):
    os.kill(os.getpid(), 9)
