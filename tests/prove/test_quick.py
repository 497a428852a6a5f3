"""The checks at a small size. `python -m tests.prove` runs them whole."""

import logging
from collections import Counter

import pytest

from tests.prove import Violation, bad_input, checker, long_run, operations, parts, plants
from tests.prove.cases import CASES, LARGE
from tests.prove.faults import CRASH, KILL, self_inflicted
from tests.prove.interleavings import explore


@pytest.fixture(autouse=True)
def _no_logs():
    """pytest would keep a record of each of many thousands of refusals."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("case", [case for case in CASES if case not in LARGE])
def test_every_schedule_keeps_the_promises(case):
    assert explore(case) > 1


@pytest.mark.parametrize(
    ("plant", "case"),
    [(name, plant.checks[0]) for name, plant in plants.PLANTS.items() if plant.checks[0] in CASES],
)
def test_a_planted_fault_is_caught(plant, case):
    with plants.planted(plant), pytest.raises(Violation):
        explore(case)


def test_a_history_on_sqlite_with_each_kind_of_fault(tmp_path):
    result = parts.on_sqlite(tmp_path, 1, calls=1000, each_fault=2)
    assert set(result["faults"]) == {KILL, *self_inflicted("sqlite")}
    assert result["outcomes"]["ok"] > 500


def test_a_history_on_postgres_with_each_kind_of_fault(tmp_path):
    result = parts.on_postgres(tmp_path, 1, calls=1000, each_fault=1, crashes=1)
    assert set(result["faults"]) == {KILL, CRASH, *self_inflicted("postgres")}
    assert result["outcomes"]["ok"] > 500


@pytest.mark.parametrize("ledger", ["SQLite", "PostgreSQL"])
def test_a_ledger_that_is_deleted_and_restored_under_its_users(tmp_path, ledger):
    counts = parts.operate(ledger, tmp_path, 1, each_fault=3)
    assert min(counts[kind] for kind in ("delete", "restore", "written", "failed closed")) >= 3


def test_operations_show_a_planted_fault(tmp_path):
    caught = parts.catch("never notice a restore", plants.OPERATIONS, tmp_path, 1)
    assert caught == operations.STALE


def test_a_history_shows_a_planted_fault(tmp_path):
    caught = parts.catch("skip the version check", plants.SQLITE_HISTORY, tmp_path, 1)
    assert caught == checker.LOST


@pytest.mark.parametrize("name", bad_input.PROPERTIES)
def test_a_property_holds(name, tmp_path):
    assert bad_input.fuzz(name, tmp_path, seed=1, examples=60) >= 60


def test_a_short_run_levels_off(tmp_path):
    assert all(late for _, late in long_run.run(tmp_path, seed=1, runs=2000).values())


def test_a_run_that_is_too_small_fails():
    small = {"SQLite": {"outcomes": Counter(ok=99_999), "faults": Counter(kill=500)}}
    with pytest.raises(Violation, match="99,999 calls"):
        list(parts.PARTS["histories"].report(small))
