"""Each test runs one part of the application live, and all the rest from the record.

pytest examples/incidents                     # passes
pytest examples/incidents --app faulty        # each test fails
pytest examples/incidents --app refactored    # passes
"""

from pathlib import Path

from ccs_core.diagnose.replay import replay

HERE = Path(__file__).parent


def kinds(replayed):
    return [finding.kind for finding in replayed.findings]


def test_the_reviewer_finds_the_lessons(app):
    def key(operation):
        return app.lessons_key(operation.run, writing=operation.kind == "write")

    replayed = replay(HERE / "wrong_key.jsonl", key=key)
    (read,) = [step for step in replayed.steps if step.kind == "read"]
    assert "miss" not in read.outcome
    assert "key-mismatch" not in kinds(replayed)


def test_the_summary_keeps_the_facts(app):
    replayed = replay(HERE / "lossy_summary.jsonl", compaction=app.summarise)
    assert "compaction-drop" not in kinds(replayed)


def test_only_the_current_address_reaches_the_prompt(app):
    replayed = replay(HERE / "old_address.jsonl", retrieval=lambda _, records: app.recall(records))
    (prompt,) = replayed.prompts["shipping"]
    assert [key for key in prompt if "address" in key] == ["customer/7/address/leeds"]


def test_the_security_step_stays_in_the_plan(app):
    replayed = replay(HERE / "lost_update.jsonl", policy=app.POLICY)
    assert "Rotate the API keys" in replayed.values["plan"]
    assert "lost-update" not in kinds(replayed)


def test_a_merge_keeps_both_guests(app):
    replayed = replay(HERE / "lossy_merge.jsonl", policy={"on_stale_write": app.merge_guests})
    assert sorted(replayed.values["launch"]["guests"]) == ["legal", "press", "sales"]


def test_the_health_check_notices_the_dead_embedder(app):
    replayed = replay(HERE / "dead_embedder.jsonl", health=app.check_index)
    *_, before, after = [step.outcome for step in replayed.steps if step.kind == "health"]
    assert not before
    assert after
