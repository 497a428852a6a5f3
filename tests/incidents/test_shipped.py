import subprocess
import sys
from pathlib import Path

import pytest

from ccs_core.diagnose.replay import replay
from examples.incidents import faulty, fixed, record, refactored
from examples.incidents import test_incidents as shipped
from tests.incidents.support import outcomes

TESTS = [test for name, test in vars(shipped).items() if name.startswith("test_")]
CAUSES = {
    "wrong_key": "key-mismatch",
    "lossy_summary": "compaction-drop",
    "old_address": "ghost-memory",
    "lost_update": "lost-update",
    "dead_embedder": "failed-save",
}


@pytest.mark.parametrize("test", TESTS)
def test_each_fails_on_the_fault_and_passes_on_both_fixes(test):
    with pytest.raises(AssertionError):
        test(faulty)
    test(fixed)
    test(refactored)


def test_they_are_ordinary_pytest_tests():
    command = [sys.executable, "-m", "pytest", "examples/incidents", "--app=faulty", "-q"]
    options = ["--tb=no", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [*command, *options], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert result.stdout.splitlines()[-1].startswith("6 failed")


def test_the_script_records_what_is_shipped(tmp_path):
    record.record(tmp_path)
    paths = sorted(shipped.HERE.glob("*.jsonl"))
    assert len(paths) == len(TESTS) == 6
    for path in paths:
        old, new = replay(path), replay(tmp_path / path.name)
        assert old.differences == new.differences == []
        assert (old.values, shipped.kinds(old)) == (new.values, shipped.kinds(new))
        assert set(outcomes(old)) <= set(outcomes(new))


@pytest.mark.parametrize(("name", "kind"), CAUSES.items())
def test_the_doctor_names_the_cause_in_a_plain_replay(name, kind):
    assert kind in shipped.kinds(replay(shipped.HERE / f"{name}.jsonl"))
