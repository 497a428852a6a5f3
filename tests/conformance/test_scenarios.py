"""Every scenario on every adapter, and the matrix against what really happened."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ccs_core.conformance import matrix, runner
from tests.support import drivers
from tests.support.processes import QUICK, quick_path

ROOT = Path(__file__).parents[2]
ADAPTERS = runner.driver_names()
MATRIX = (ROOT / "compat_matrix.md").read_text(encoding="utf-8")


def recorded_verdicts(text):
    """(adapter, scenario, surface) → verdict, from a matrix that `render` wrote."""
    verdicts, adapters = {}, []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[:2] == ["Scenario", "Surface"]:
            adapters = cells[2:]
        elif cells[1:2] in (["tools"], ["store"], ["memory"]):
            for adapter, verdict in zip(adapters, cells[2:], strict=True):
                verdicts[adapter, cells[0], cells[1]] = verdict
    return verdicts


RECORDED = recorded_verdicts(MATRIX)


@pytest.fixture
def url(request):
    if request.config.getoption("--on-postgres"):
        return request.getfixturevalue("postgres").url("postgres")
    return None


@pytest.mark.usefixtures("warm_processes")
@pytest.mark.parametrize(("scenario", "surface"), runner.CELLS)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_scenario(adapter, scenario, surface, url):
    result = runner.run_cell(runner.load_driver(adapter), scenario, surface, url)
    assert result.status != "failed", result.reason
    assert result.verdict == RECORDED.get((adapter, scenario, surface)), "Run `make matrix`."


def test_across_frameworks(url, monkeypatch):
    monkeypatch.syspath_prepend(QUICK)
    result = runner.run_together(list(map(runner.load_driver, drivers.WITH_AGENTS)), url)
    assert result.status == "passed", result.reason
    assert matrix.across_line(result) in MATRIX.splitlines(), "Run `make matrix`."


def test_across_frameworks_as_an_example(url):
    environment = os.environ | {
        "PYTHONPATH": quick_path(ROOT),
        "CCS_URL": url or "sqlite:///ledger.db",
    }
    command = [sys.executable, "-m", "examples.all_frameworks"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("from version 1, and was refused") == 6
    assert done.stdout.count("- a step from") == 7


def test_the_matrix_has_no_verdict_that_is_not_checked():
    assert set(RECORDED) == {(adapter, *cell) for adapter in ADAPTERS for cell in runner.CELLS}
    assert {"autogen", "crewai", "langgraph", "openai-agents"} <= set(ADAPTERS)
    assert {"autogen-classic", "google-adk", "mem0", "pydantic-ai"} <= set(ADAPTERS)
