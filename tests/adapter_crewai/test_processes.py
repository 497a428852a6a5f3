"""Real processes on one LanceDB folder. They name no ledger, and follow the folder's marker."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from ccs_adapters.crewai import retry_saves, unsaved
from tests.adapter_crewai.other_process import add
from tests.adapter_crewai.support import open_memory, records, stored
from tests.support.processes import quick_path

ROOT = str(Path(__file__).parents[2])


def start(module, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        env={**os.environ, "PYTHONPATH": quick_path(ROOT, *sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def errand(*arguments):
    return start("tests.adapter_crewai.other_process", *arguments)


def test_a_finished_update_is_erased_and_a_save_pending_at_exit_is_lost(memory):
    plain = open_memory("plain")
    plain.remember("Budget 100")
    other = errand("update_then_exit_with_a_save_pending")
    _, errors = other.communicate()
    assert other.returncode == 0, errors
    for its_memory, folder in ((plain, "plain"), (memory, "memory")):
        its_memory.update(records(folder)[0].id, importance=0.9)

    assert stored("plain") == ["Budget 100"]
    assert stored() == ["Budget 90"]
    assert errors.count("A background save by 'application' failed") == 1
    assert [kept.contents for kept in unsaved(memory)] == [["Parcel sent"]]
    retry_saves(memory)
    assert stored() == ["Budget 90", "Parcel sent"]


def test_two_processes_lose_no_increment(core, memory):
    memory.remember("Count 0", scope="/count")
    other = errand("count", "4")
    assert other.stdout.readline() == "ready\n"
    print(file=other.stdin, flush=True)
    add(memory, 4)
    _, errors = other.communicate()
    assert other.returncode == 0, errors
    assert stored()[:2] == ["Budget 100", "Count 8"]
    assert len(stored()) == 2 + 8
    assert "external" not in [event.kind for event in core.trace()]


def test_a_consolidation_killed_halfway_is_finished_by_the_next_reader(memory):
    other = errand("die_between_delete_and_insert")
    other.communicate()
    assert other.returncode == -signal.SIGKILL
    assert stored() not in (["Budget 100"], ["Budget 90"])
    assert [match.record.content for match in memory.recall("Budget")] == ["Budget 90"]
    assert stored() == ["Budget 90"]


def test_the_example_loses_an_update_and_then_keeps_both():
    example = start("examples.crewai_lost_update")
    output, errors = example.communicate()
    assert example.returncode == 0, errors
    assert "Not saved:" in output
    assert output.endswith("coherent(crew):  ['Budget left: 60']\n")
