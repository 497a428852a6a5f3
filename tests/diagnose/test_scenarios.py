"""The doctor on the conformance scenarios: it names each planted cause, and invents none."""

from contextlib import suppress

import pytest

from ccs_core.conformance import NotApplicable, runner
from ccs_core.conformance.scenarios import SCENARIOS
from ccs_core.conformance.world import Broken, Lost, Setting, World
from examples.own_framework import LoopDriver
from tests.support import drivers

OVERWRITE = {"lost-update", "stale-write"}

# With the guard only observing, each of these losses really happens.
GETS_THROUGH = {
    "concurrent-update": OVERWRITE,
    "stale-write": OVERWRITE,
    "bare-retry": OVERWRITE,
    "append-then-overwrite": OVERWRITE,
    "same-increment": OVERWRITE,
    "sibling-calls": OVERWRITE,
    "create-race": OVERWRITE,
    "other-process": OVERWRITE,
    "resumed-run": OVERWRITE,
    "handed-off": OVERWRITE,
    "peek-then-overwrite": OVERWRITE,
    "stale-consolidation": OVERWRITE,
    **dict.fromkeys(["repair", "read-and-resend", "drop-own-change", "merge"], OVERWRITE),
    "write-after-forget": {"stale-write"},
    "forget-during-consolidation": {"stale-write"},
    "stale-effect": {"stale-write"},
    "ghost-fact": {"ghost-memory"},
    "pinned-rule": {"compaction-drop"},
}
DETECTED = {
    **{name: name for name in ("key-mismatch", "compaction-drop", "dead-hook", "failed-save")},
    **dict.fromkeys(["resend", "give-up", "say-done"], "unsaved-write"),
    "insist": "lost-update",
}
# In these the refused writer never comes back, so its own change is missing.
ABANDONED = {"stale-consolidation", "write-skew", "expired-lease"}
# What the doctor counts instead, when the guard has kept the loss from happening.
COUNTED = {
    **dict.fromkeys([*GETS_THROUGH, "write-skew", "expired-lease", "external-edit"], "prevented"),
    **dict.fromkeys(["stale-read", "ghost-fact"], "notices"),
    "pinned-rule": "pins",
    "crash-mid-write": "interrupted_writes_finished",
    # A current read and a snapshot leave nothing to refuse.
    **dict.fromkeys(["read-after-forget", "torn-read", "merge"], "events"),
}
MUST_NOT = [s.name for s in SCENARIOS.values() if s.goal == "allowed" and not s.observe_only]


def diagnosis(driver, name, surface, folder, *, observe_only=False):
    scenario = SCENARIOS[name]
    url = f"sqlite:///{folder}/ledger.db"
    options = (scenario.effects, observe_only, scenario.merges)
    setting = Setting(driver, name, surface, folder, url, *options)
    with World(setting) as world:
        with suppress(*[Lost, Broken] * observe_only):
            scenario.play(world)
        return world.core.doctor()


def kinds(found):
    return {finding.kind for finding in found.findings}


def on_its_surface(name):
    if "tools" in SCENARIOS[name].surfaces:
        return LoopDriver, name, "tools"
    return runner.load_driver("langgraph"), name, "memory"


def test_every_scenario_has_an_expectation_here():
    assert {*COUNTED, *DETECTED, *MUST_NOT, "observe-only"} == set(SCENARIOS)


@pytest.mark.parametrize("name", GETS_THROUGH)
def test_a_loss_that_gets_through_is_named(name, tmp_path):
    assert (
        kinds(diagnosis(*on_its_surface(name), tmp_path, observe_only=True)) == GETS_THROUGH[name]
    )


@pytest.mark.parametrize("name", DETECTED)
def test_a_loss_that_cannot_be_refused_is_named(name, tmp_path):
    assert kinds(diagnosis(*on_its_surface(name), tmp_path)) == {DETECTED[name]}


@pytest.mark.parametrize("name", COUNTED)
def test_a_prevented_loss_is_counted_and_not_reported(name, tmp_path):
    found = diagnosis(*on_its_surface(name), tmp_path)
    assert [finding.kind for finding in found.findings] == ["unsaved-write"] * (name in ABANDONED)
    assert found.counts[COUNTED[name]] > 0


@pytest.mark.parametrize("observe_only", [False, True])
@pytest.mark.parametrize("name", MUST_NOT)
def test_ordinary_work_is_not_reported(name, observe_only, tmp_path):
    found = diagnosis(*on_its_surface(name), tmp_path, observe_only=observe_only)
    assert found.findings == []
    assert found.counts["events"] > 0 == found.counts["prevented"]


@pytest.mark.parametrize("adapter", drivers.WITH_MEMORY)
def test_ordinary_work_on_a_frameworks_own_memory_is_not_reported(adapter, tmp_path):
    driver, ran = runner.load_driver(adapter), 0
    for name in {"lone-agent", "taking-turns", "separate-keys", "appends", "recreate"}:
        if name not in driver.memory_exceptions:
            with suppress(NotApplicable):
                assert diagnosis(driver, name, "memory", tmp_path / name).findings == [], name
                ran += 1
    assert ran


@pytest.mark.parametrize("adapter", drivers.WITH_AGENTS)
def test_the_gate_stops_a_run_before_its_model_is_called(adapter, tmp_path):
    url = f"sqlite:///{tmp_path}/ledger.db"
    setting = Setting(runner.load_driver(adapter), "gate", "tools", tmp_path, url, {}, False)
    with World(setting) as world:
        world.driver.options["health"] = "raise"
        world.core.health.check("embedder", lambda: False, fix="Start the embedder.")
        with pytest.raises(Exception, match="Start the embedder"):
            world.peer(world.calling())
        assert world.prompts == []
