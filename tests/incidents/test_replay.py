import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ccs_core import CoherenceAdapterCore, Conflict, InvalidInput
from ccs_core.calls import Guard
from ccs_core.diagnose.export import export
from ccs_core.diagnose.export_reader import parse
from ccs_core.diagnose.replay.player import play
from ccs_core.views import judge
from examples.incidents import record
from tests.incidents.support import ccs, exported, joined, outcomes, race, records, replayed

REFUSED = "refused (stale_view)"


def _transact(view, key, value):
    with view.transaction() as tx:
        tx.read("a")
        tx.write(key, value)


OPERATIONS = {
    "read": lambda view, key, value: view.read(key),
    "write": lambda view, key, value: view.write(key, value),
    "force": lambda view, key, value: view.write(key, value, force=True),
    "append": lambda view, key, value: view.append(key, value),
    "edit": lambda view, key, value: view.edit(key, "x", value),
    "forget": lambda view, key, value: view.forget(key),
    "create": lambda view, key, value: view.write_cas(key, value, 0),
    "cas": lambda view, key, value: view.write_cas(key, value, 2),
    "publish": lambda view, key, value: view.atomic_publish({"a": value, "b": value}),
    "supersede": lambda view, key, value: view.write("b", value, supersedes="a"),
    "transact": _transact,
    "notices": lambda view, key, value: view.notices(),
}
POLICIES = [{}, {"on_stale_write": "merge"}, {"observe_only": True}, {"on_blind_write": "raise"}]
STEP = st.tuples(
    st.integers(0, 2),
    st.sampled_from([*OPERATIONS, "read", "write"]),
    st.sampled_from("ab"),
    st.sampled_from(["x\n", "y\n", "x\ny\n", "z\nx\n"]),
)


@settings(max_examples=int(os.environ.get("CCS_FUZZ", 100)))
@given(st.sampled_from(POLICIES), st.lists(STEP, min_size=8, max_size=25), st.booleans())
@example({}, [(0, name, "a", "x\n") for name in ("supersede", "append", "create")], True)
@example(
    POLICIES[3],
    [(0, "publish", "a", "x"), (1, "supersede", "a", "y"), (1, "forget", "a", "")],
    True,
)
def test_any_history_replays_as_it_was_recorded(policy, steps, values):
    with CoherenceAdapterCore("memory://", **policy) as core:
        views = [core.agent(name) for name in ("ana", "bob", "ana")]
        for who, operation, key, value in steps:
            with suppress(Conflict):
                OPERATIONS[operation](views[who], key, value)
        result = replayed(core, values)
        ending = {key: r.value for key in "ab" for r in core.history(key)[-1:] if r.exists}
    assert result.differences == []
    assert result.values == (ending if values else {})


def test_racing_threads_replay_as_they_were_recorded(core):
    def work(name):
        view = core.agent(name)
        for _ in range(25):
            with suppress(Conflict):
                view.write("count", (view.read("count").value or 0) + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    result = replayed(core)
    assert result.differences == []
    assert result.values == {"count": core.history("count")[-1].value}


@pytest.mark.parametrize("skew", [0, -3600, 3600])
def test_a_read_that_was_saved_late_or_timed_by_another_clock(core, skew):
    with CoherenceAdapterCore(core.url) as other:
        ana, bob = core.agent("ana"), other.agent("bob")
        ana.write("plan", "1")
        bob.read("plan")
        ana.write("plan", "2")
        with suppress(Conflict):
            bob.write("plan", "3")
        ana.write("plan", "4")
    lines = records(exported(core))
    assert [line.get("kind") for line in lines[1:4]] == ["write", "write", "read"]
    for line in lines:
        if line.get("agent") == "bob":
            line["at"] += skew
    result = play(parse(joined(lines)), {})
    assert result.differences == []
    if not skew:
        assert [step.kind for step in result.steps[:4]] == ["write", "read", "write", "refusal"]


def test_sibling_calls_a_peek_and_a_gate(memory):
    agent, peer = Guard(core=memory, effects={"send": ["plan"]}).agent("ana"), memory.agent("bob")
    peer.write("plan", "a\n")
    with agent.tool_call("read"):
        memory.current().read("plan")
    agent.before_model_call()
    peer.append("plan", "b\n")
    for text in ("a\nb\nkeeps the peer's line\n", "a\ndrops it\n"):
        with agent.tool_call("save"):
            memory.current().read("plan")
            memory.current().write("plan", text)
    with agent.tool_call("send"):
        pass
    for values in (True, False):
        result = replayed(memory, values)
        assert result.differences == []
        judged = [s for s in result.steps if s.agent == "ana" and s.kind in ("write", "refusal")]
        assert [(step.outcome, step.how) for step in judged] == [
            ("version 3", "rerun" if values else "recorded"),
            (REFUSED, "rerun"),
            (REFUSED, "rerun"),
        ]


def test_a_write_after_a_failed_save_rests_on_the_version_before_it(memory):
    index, ana = memory.engine.attach(record.Index()), memory.agent("ana")
    ana.write(index.key("k"), "one")
    index.embedder_is_up = False
    with pytest.raises(ConnectionError):
        ana.write(index.key("k"), "two")
    index.embedder_is_up = True
    ana.write(index.key("k"), "three")
    index.texts["k"] = "edited outside"
    ana.read(index.key("k"))
    result = replayed(memory)
    assert result.differences == []
    assert result.values == {index.key("k"): "edited outside"}
    assert "failed-save" in [finding.kind for finding in result.findings]


def test_it_is_the_real_protocol_that_decides(memory, monkeypatch):
    race(memory)
    assert outcomes(replayed(memory))[-1] == ("bob", "refusal", REFUSED)
    monkeypatch.setattr(judge, "_judge", lambda _, change, head: judge.Verdict(change.payload))
    (step,) = replayed(memory).differences
    assert (step.recorded, step.outcome) == (REFUSED, "version 3")


def test_a_record_that_the_protocol_would_not_have_made_exits_with_1(memory, tmp_path):
    race(memory)
    lines = records(exported(memory))
    lines[3]["rested_on"] = 0
    lines[3]["agent"] = "cy"
    (tmp_path / "x.jsonl").write_bytes(joined(lines))
    result = ccs("replay", "x.jsonl")
    assert result.exit_code == 1
    assert f'! "cy" write "plan": {REFUSED} (recorded: version 2)' in result.stdout


def test_the_output_is_the_same_bytes_in_every_process(memory):
    for key in "abc":
        race(memory, key)
    for incident in (record.wrong_key, record.old_address, record.dead_embedder):
        incident(memory)
    export(memory, "x.jsonl", values=True)
    command = [sys.executable, "-m", "ccs_core.cli", "replay", "x.jsonl", "--json"]
    first, second = (
        subprocess.run(command, capture_output=True, env={**os.environ, **settings}, check=True)
        for settings in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "TZ": "Asia/Tokyo"})
    )
    assert (first.stdout, first.stderr) == (second.stdout, b"")
    assert "failed-save" in [finding["kind"] for finding in json.loads(first.stdout)["findings"]]
    assert os.listdir() == ["x.jsonl"]


def test_names_cannot_act_on_the_terminal(memory):
    race(memory, key="\x1b[2J\nplan", names=("\x9bana", "bob"))
    export(memory, "x.jsonl")
    output = ccs("replay", "x.jsonl").stdout
    assert not {"\x1b", "\x9b"} & set(output)
    assert output.splitlines()[4] == "4 steps: 4 re-run, 0 from the record, 0 different."


def test_a_live_policy_carries_through_the_later_steps(memory):
    ana, _ = race(memory)
    ana.append("plan", "appended\n")
    merged = replayed(memory, policy={"on_stale_write": "merge"})
    assert sorted(merged.values["plan"].splitlines()) == ["a", "appended", "from ana", "from bob"]
    observed = replayed(memory, policy={"observe_only": True})
    assert "lost-update" in [finding.kind for finding in observed.findings]


def test_a_live_key_function_can_end_a_conflict(memory):
    race(memory)
    result = replayed(memory, key=lambda operation: f"{operation.agent}/{operation.key}")
    assert result.values == {"ana/plan": "a\nfrom ana\n", "bob/plan": "a\nfrom bob\n"}


@pytest.mark.parametrize(
    ("values", "live", "message"),
    [
        (True, {"keys": str}, "Unknown cut point 'keys'"),
        (True, {"key": "plan"}, "takes a function"),
        (True, {"key": lambda _: None}, "A key must be text"),
        (True, {"policy": {"strategy": "eager"}}, "policy= takes"),
        (True, {"policy": {"on_stale_write": "ignore"}}, "on_stale_write must be"),
        (True, {"compaction": list}, "nothing for compaction= to run on"),
        (True, {"retrieval": max}, "nothing for retrieval= to run on"),
        (False, {"policy": {"on_stale_write": "merge"}}, "needs values"),
    ],
)
def test_a_cut_point_that_cannot_run_is_an_error(memory, values, live, message):
    race(memory)
    with pytest.raises(InvalidInput, match=message):
        replayed(memory, values, **live)
