"""The doctor-model extra. nox runs this file in an environment of its own, which has torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import doctor_accuracy
from ccs_core import InvalidInput
from ccs_core.diagnose.wording import entailment
from tests.diagnose.support import all_kinds, ccs, kinds


@pytest.fixture(scope="module")
def folder():
    command = [sys.executable, "-m", "ccs_core.cli", "doctor", "--fetch-model", "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["model"]


def test_the_held_back_samples_meet_the_targets_and_the_docs_have_their_figures(folder):
    found = doctor_accuracy.table(list(doctor_accuracy.verdicts("held_back", model=True)))["All"]
    assert found.precision >= 0.9
    assert found.recall >= 0.8
    page = (Path(__file__).parents[2] / "docs/wording.md").read_text(encoding="utf-8")
    row = next(line for line in page.splitlines()[::-1] if line.startswith("| All |"))
    # Another processor's rounding may tip one sample.
    assert [float(cell) for cell in row.split("|")[3:6]] == pytest.approx(found[:3], abs=0.03)


def test_it_clears_a_paraphrase_and_confirms_a_drop_in_another_language(core, folder):
    core.compacted("The physician prescribed tablets.", "The doctor gave a prescription for pills.")
    assert (kinds(core, model=True), all_kinds(core) != []) == ([], True)
    core.compacted("Il ne faut pas appeler le propriétaire.", "They talked about the flat.")
    done = ccs(core, "doctor", "--model", folder)  # Short, and we know rules only in English.
    assert (done.exit_code, "propriétaire" in done.output) == (0, True)
    core.compacted("Marie est allergique aux arachides.", "They talked about the dinner menu.")
    assert kinds(core) == []
    done = ccs(core, "doctor", "--model", folder)
    assert (done.exit_code, "arachides" in done.output) == (1, True)
    assert "physician" not in done.output


def test_a_fact_is_looked_for_in_the_right_part_of_a_long_prompt(core, folder):
    filler = [f"Room {n} was painted on day {n + 200}." for n in range(200)]
    after = [*filler[:150], "Ida's flight departs at dawn.", *filler[150:]]
    core.compacted(["Ida flies out very early in the morning."], after)
    assert kinds(core, model=True) == []


def test_nothing_is_fetched_unasked(core, tmp_path):
    empty = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-m", "ccs_core.cli", "doctor", "--url", core.url, "--model"]
    done = subprocess.run(command, env=empty, capture_output=True, text=True, check=False)
    assert (done.returncode, "--fetch-model" in done.stderr) == (2, True)
    assert list(tmp_path.rglob("*.safetensors")) == []


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="can't be loaded"):
        entailment.load(tmp_path)
