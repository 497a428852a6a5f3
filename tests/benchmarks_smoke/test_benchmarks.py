"""The benchmark's own code, on tiny counts. Nothing here depends on how long anything takes."""

import json
import random
from dataclasses import asdict

import pytest

from benchmarks import change_rate, conflicts, disks, report, steps, tokens
from benchmarks.parts import ON_EVERY_DISK, ROOT, run_part
from benchmarks.prompts import Knowledge, Meter, rewritten
from benchmarks.rows import Row, Side, compare
from benchmarks.timing import Bench, interleave
from ccs_core.conformance import Message, Prompt

PAGE = (ROOT / "docs/performance.md").read_text("utf-8")


def words(text):
    return len(text.split())


def measured(**parts):
    found = {name: {"machine": "an abacus", "result": result} for name, result in parts.items()}
    return json.loads(json.dumps(found, default=asdict))


def test_the_page_is_what_the_saved_results_generate():
    results = json.loads((ROOT / "benchmarks/results.json").read_bytes())
    assert report.fill(PAGE, results) == PAGE


@pytest.mark.parametrize("part", ["sqlite", "store", "files", "growth"])
def test_a_part_runs_and_each_missed_ratio_has_a_profile(part):
    found = run_part(part, quick=True)
    rows = [Row(**row) for row in found["result"]]
    if part in ON_EVERY_DISK:
        assert found["disks"][disks.SLOW]["flush"] >= 0.002  # A sleep never takes less.
        assert all(f"| {disk} |" in report.fill(PAGE, {part: found}) for disk in disks.available())
    assert any(row.ratio for row in rows)
    assert [
        r.work for r in rows if r.limit and not r.met and "µs" in r.ours and not r.profile
    ] == []
    assert [r.work for r in rows if r.met is False and not r.limit] == []  # These are counts.


def test_a_read_and_a_write_take_one_round_trip_each(postgres):
    assert "read 1, write 1" in [r["ours"] for r in run_part("postgres", quick=True)["result"]]


@pytest.mark.parametrize("framework", steps.FRAMEWORKS)
def test_the_timed_agent_is_guarded(framework, tmp_path, core):
    with steps.agent_run(framework, tmp_path / "ledger.db") as run:
        run()
    assert [event.kind for event in core.trace()].count("model-call") == steps.STEPS


def test_contenders_take_turns_to_lead(tmp_path):
    order = []

    class Fixed(int):
        def time(self, count):
            order.append(int(self))
            return self * count

    rounds = interleave(Bench(tmp_path), Fixed(1), Fixed(3), batch=5, batches=2, rounds=2)
    assert rounds == [[1, 1], [3, 3]]
    assert order[2:] == [1, 3, 3, 1] * 2


def test_a_missed_target_is_reported_with_its_profile():
    slow = compare("Slow", [2, 8, 3], Side("bare", [1, 4, 3]), at_most=1.5)
    fast = compare("Fast", [9], Side("bare", [10]), at_least=0.5)
    assert (slow.ratio, slow.met, fast.met) == (2, False, True)
    rows = [row.explained(lambda row=row: {f"inside {row.work}": 0.001}) for row in (slow, fast)]
    page = report.fill(PAGE, measured(sqlite=rows))
    assert page.count("**missed**") == 1
    assert "| `inside Slow` | 1,000 µs |" in page
    assert "inside Fast" not in page
    assert "Not measured: `postgres`" in page


def test_tokens_are_counted_in_every_prompt(tmp_path):
    found = tokens.measure(Bench(tmp_path, quick=True), words)
    once, planning = (
        found["workloads"][name] for name in ("Each reads once", "One planner, three readers")
    )
    assert once["plain"]["memory"] == 4 * words(rewritten(random.Random(0)))
    assert once["ours"]["whole"] > once["plain"]["whole"]
    assert planning["ours"]["memory"] < planning["plain"]["memory"]
    assert planning["ours"]["notices"] > 0
    assert f"{planning['plain']['memory']:,} → " in report.fill(PAGE, measured(tokens=found))


def test_only_a_long_prefix_that_the_last_prompt_had_too_is_cached():
    def saved(*prompts):
        meter = Meter(lambda text: text.count("x") * 1000)
        prompts = [Prompt(tuple(Message("user", text) for text in texts)) for texts in prompts]
        meter.add(prompts, [""] * len(prompts[-1].messages), [])
        return meter.total.whole - meter.total.with_cache

    assert saved(["xx"], ["xx", "x"]) == 1800
    assert saved(["xx"]) == saved(["x"], ["x", "x"]) == saved(["a", "xx"], ["b", "xx"]) == 0


def test_a_conflict_costs_a_change_or_calls():
    found = conflicts.measure(words)
    assert [
        [(cost["calls"], cost["lost"]) for cost in case.values()] for case in found.values()
    ] == [
        [(3, False)] * 3,
        [(3, True), (4, False), (3, False)],
        [(3, True), (5, False), (5, False)],
    ]
    assert report.fill(PAGE, measured(conflicts=found)).count("**lost**") == 2


def test_only_the_policy_that_never_reads_again_acts_on_stale_values(tmp_path):
    found = change_rate.measure(Bench(tmp_path, quick=True), words)
    for curves in found["sweeps"].values():
        stale = {policy: curve["stale"] for policy, curve in curves.items()}
        assert stale == {"always": [0, 0], "never": [0, 2], "lazy": [0, 0], "eager": [0, 0]}
    fetches = {policy: curve["fetches"] for policy, curve in found["sweeps"]["one line"].items()}
    assert fetches.pop("eager") < fetches["lazy"]  # It reads only once its diffs outgrow a notice.
    assert fetches == {"always": [8, 8], "never": [0, 0], "lazy": [0, 8]}
    assert "| never | 2 of 6 |" in report.fill(PAGE, measured(**{"change-rate": found}))


def test_the_model_rejects_a_diff_that_does_not_fit():
    known = Knowledge()
    known["plan"] = "one"
    notice = '[memory] "plan" was changed.\nWhat changed:\n> - two\n> + three'
    with pytest.raises(AssertionError, match="does not fit"):
        known.hear(Prompt((Message("user", notice),)))


@pytest.mark.parametrize(("ours", "end"), [([2, 8, 12], 0.75), ([2, 3, 4], None), ([10, 1, 1], 0)])
def test_where_the_saving_ends(ours, end):
    assert change_rate.saving_ends([0, 0.5, 1], ours, [10, 10, 10]) == end
