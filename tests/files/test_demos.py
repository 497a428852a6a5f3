import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("module", "told"),
    [
        ("shared_knowledge_base.demo", '"corpus.json" was changed by "policy"'),
        ("conversations_stale_read.main", 'Not run: "ticket-7" was changed by "support"'),
        ("coherent_volume.main", 'exists (version 2, by "run 2") and you have not read it'),
    ],
)
def test_a_demo_shows_the_loss_and_then_its_prevention_the_same_each_time(module, told):
    command = [sys.executable, "-m", f"examples.{module}"]
    first, second = (
        subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        for _ in range(2)
    )
    assert (first.returncode, first.stderr) == (0, "")
    assert first.stdout.index("LOST") < first.stdout.index(told) < first.stdout.index("KEPT")
    assert second.stdout == first.stdout
