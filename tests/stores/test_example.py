import subprocess
import sys

from tests.support.release import ROOT


def test_the_example_loses_a_write_and_then_keeps_it():
    printed = subprocess.check_output(
        [sys.executable, "-m", "examples.any_store"], cwd=ROOT, text=True
    )
    assert "Plain:   ['likes tea', 'is vegan']" in printed
    assert "Guarded: ['likes tea', 'has a dog', 'is vegan']" in printed
