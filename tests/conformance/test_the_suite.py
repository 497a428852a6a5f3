"""The suite can fail, runs on any ledger, and takes drivers from other packages."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import psycopg
import pytest

from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard
from ccs_core.conformance import NotApplicable, check, runner
from ccs_core.conformance.world import World
from examples import own_framework
from examples.own_framework import LoopDriver
from tests.conformance import unguarded
from tests.support import drivers

pytestmark = pytest.mark.usefixtures("warm_processes")


class DoesNothing(LoopDriver):
    wrap = staticmethod(lambda agent, **_: agent)


class GuardsOnlyTools(LoopDriver):
    @staticmethod
    def wrap(agent, **options):
        del own_framework.coherent(agent, **options).prepare
        return agent


class GuardsOnlyPrompts(LoopDriver):
    @staticmethod
    def wrap(agent, **options):
        del own_framework.coherent(agent, **options).call_tool
        return agent


class GuardsOnlyAna(LoopDriver):
    @staticmethod
    def wrap(agent, **options):
        return own_framework.coherent(agent, **options) if agent.name == "ana" else agent


class IgnoresTheDeclaration(LoopDriver):
    @staticmethod
    def wrap(agent, stores=None, **options):
        return own_framework.coherent(agent, **options)


class RefusesEverything(LoopDriver):
    @staticmethod
    def wrap(agent, **options):
        call_tool = own_framework.coherent(agent, **options).call_tool
        agent.call_tool = lambda call: (
            "Not saved: no." if "text" in call.arguments else call_tool(call)
        )
        return agent


class OneViewForAll(LoopDriver):
    def wrap(self, agent, **options):
        shared = vars(self).setdefault("shared", Guard(**options).agent("all"))
        with BUILDING, pytest.MonkeyPatch.context() as patch:
            patch.setattr(Guard, "agent", lambda *_: shared)
            return own_framework.coherent(agent, **options)


class SendsNoNotices(LoopDriver):
    @staticmethod
    def wrap(agent, **options):
        prepare = own_framework.coherent(agent, **options).prepare
        agent.prepare = lambda messages: prepare(list(messages))
        return agent


class RunsNothing(LoopDriver):
    def run(self, roles):
        pass


class Excuses(LoopDriver):
    def run(self, roles):
        raise NotApplicable("too hard")


BUILDING = threading.Lock()


def failures(driver, url=None):
    return {result.scenario for result in check(driver, url) if result.status == "failed"}


@pytest.mark.parametrize(
    ("driver", "caught_by"),
    [
        (RefusesEverything, {"lone-agent", "plain-upsert", "taking-turns", "stale-write"}),
        (OneViewForAll, {"stale-write", "handed-off", "peek-then-overwrite"}),
        (SendsNoNotices, {"stale-read", "ghost-fact"}),
    ],
)
def test_a_broken_adapter_fails(driver, caught_by):
    assert failures(driver) >= caught_by


@pytest.mark.parametrize("driver", [DoesNothing, GuardsOnlyTools, RunsNothing, Excuses])
def test_an_adapter_or_driver_that_does_nothing_passes_nothing(driver):
    for result in check(driver):
        assert result.status == ("not applicable" if result.surface == "memory" else "failed")


@pytest.mark.parametrize("adapter", drivers.WITH_MEMORY)
def test_a_frameworks_own_memory_passes_nothing_unguarded(adapter, monkeypatch):
    def play(driver, scenario, surface, url, play=runner._play):
        """Grant that every control loses. That can only help a cell, and halves the time."""
        return "lost" if url is None else play(driver, scenario, surface, url)

    monkeypatch.setattr(runner, "_play", play)
    driver = getattr(unguarded, adapter.replace("-", "_"))
    cells = [cell for cell in runner.CELLS if cell[1] == "memory"]
    results = {name: runner.run_cell(driver, name, surface) for name, surface in cells}
    assert [name for name, result in results.items() if result.status == "passed"] == []
    assert [result.reason for result in results.values() if "Traceback" in result.reason] == []
    assert "the guard saw 0 of" in results["lone-agent"].reason


def test_without_the_seam_around_tools_only_what_rests_on_prompts_passes():
    passed = {result.scenario for result in check(GuardsOnlyPrompts) if result.status == "passed"}
    assert passed == {"compaction-drop", "pinned-rule", "dead-hook"}


@pytest.mark.parametrize(
    ("driver", "scenario", "reason"),
    [
        (DoesNothing, "lone-agent", "the guard saw 0 of 5 model calls"),
        (GuardsOnlyAna, "appends", "the guard saw 3 of 9 model calls"),
        (GuardsOnlyPrompts, "lone-agent", "the guard never saw ana use the memory"),
        (IgnoresTheDeclaration, "lone-agent", "the guard never saw ana use the memory"),
    ],
)
def test_ordinary_work_fails_unless_the_guard_was_live(driver, scenario, reason):
    result = runner.run_cell(driver, scenario, "store")
    assert (result.status, result.reason) == ("failed", reason)


def test_an_adapter_that_ignores_a_declaration_fails_the_whole_store_surface():
    failed = {(r.scenario, r.surface) for r in check(IgnoresTheDeclaration) if r.status == "failed"}
    assert failed == {cell for cell in runner.CELLS if cell[1] == "store"}


def test_a_control_that_loses_nothing_fails_a_cell_that_has_to_apply(monkeypatch):
    monkeypatch.setattr(World, "must_hold", lambda *_: None)
    result = runner.run_cell(LoopDriver, "stale-write", "tools")
    assert result.status == "failed"
    assert "the control loses nothing" in result.reason


def test_a_cell_whose_control_loses_nothing_does_not_pass():
    result = runner.run_cell(runner.load_driver("openai-agents"), "stale-write", "memory")
    assert result.status == "not applicable"
    assert "the control loses nothing" in result.reason


def test_a_run_on_postgresql_leaves_what_was_there(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        core.agent("user").write("plan", "mine")
        assert failures(LoopDriver, postgres_url) == set()
        assert [record.value for record in core.history("plan")] == ["mine"]
    with psycopg.connect(postgres_url) as connection:
        query = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'ccs%'"
        assert connection.execute(query).fetchall() == [("ccs",)]


@pytest.fixture
def ccs(tmp_path):
    """The command, with another package's drivers installed."""
    package = tmp_path / "theirs-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[ccs.drivers]\nloop = examples.own_framework:LoopDriver\n"
        f"broken = {__name__}:DoesNothing\n"
    )
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    return lambda *arguments: subprocess.run(
        [sys.executable, "-m", "ccs_core.cli", "conformance", *arguments],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def test_the_command_runs_another_packages_driver(ccs, tmp_path):
    done = ccs("--adapter", "loop", "--json", "--url", "sqlite:///mine.db", "--matrix", "matrix.md")
    assert done.returncode == 0
    results = json.loads(done.stdout)["adapters"]["loop"]["results"]
    assert len(results) == len(runner.CELLS) == done.stderr.count("] loop ")
    assert "| stale-write | tools | lost → prevented |" in (tmp_path / "matrix.md").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"matrix.md", "theirs-1.dist-info"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--adapter", "broken", "--scenario", "stale-write"], "FAILED"),
        (["--adapter", "loop", "--scenario", "failed-save"], "0 passed"),
        (["--adapter", "nope"], "There is no adapter 'nope'"),
        (["--url", "nope"], "ledger URL"),
    ],
)
def test_the_command_fails_on_a_failure_and_when_nothing_ran(ccs, arguments, cause):
    done = ccs(*arguments)
    assert done.returncode != 0
    assert cause in done.stdout + done.stderr
